import json
import math

import numpy as np
import pandas as pd
import pytest
import torch
import transformers
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import interp
from interp.overreach import stimuli
from interp.overreach.stimuli import TARGETS
from tests.support.faces import EXPRESSIONS, face, write_faces
from tests.support.reference import noise_image

UNITS = sorted({unit for units in TARGETS.values() for unit in units})


@pytest.fixture
def folder(tmp_path):
    return write_faces(tmp_path / "faces")


def listed(source):
    return interp.load_stimuli(source).to_frame()[["identity", "expression", "image"]].to_numpy().tolist()


def faulty(check, name):
    return (check.images["identity"] + " " + check.images["expression"])[check.images[name]].tolist()


def test_a_folder_and_both_kinds_of_manifest_give_one_set(folder, tmp_path):
    (folder / "._secret0_sad.png").write_text("macOS")
    (folder / "Thumbs.db").write_text("Windows")
    spelt = {"neutral": "Neutral", "happy": "HAPPINESS", "sad": "sad"}
    long = [
        f"Secret{n};{spelt[name]};faces\\secret{n}_{name}.png;{'w' * (name == 'sad')}"
        for n in (2, 0, 1)
        for name in spelt
    ]
    long = [line.replace("Secret", "secret") if "Neutral" in line else line for line in long]
    (tmp_path / "long.csv").write_text("Our faces\n\nIdentity;Expression;File;Gender\n" + "\n\n".join(long))
    wide = ["\t".join([f"secret{n}", "w", *(f"faces/secret{n}_{name}.png" for name in spelt)]) for n in range(3)]
    (tmp_path / "wide.tsv").write_text("identity\tgender\tneutral\tHappy\tsad\n" + "\n".join(wide))
    expected = [[f"secret{n}", name, folder / f"secret{n}_{name}.png"] for n in range(3) for name in sorted(spelt)]
    assert listed(folder) == listed(tmp_path / "long.csv") == listed(tmp_path / "wide.tsv") == expected
    for name in ("long.csv", "wide.tsv"):
        assert interp.load_stimuli(tmp_path / name).attributes.to_dict("list") == {"gender": ["w"] * 3}


def test_the_chicago_face_databases_names(tmp_path):
    names = ["WF-001-003-N", "WF-001-010-HO", "WF-001-022-HC", "WF-001-019-A", "WF-001-025-F", "BM-002-013-N"]
    for name in [*names, "BM-002-020-A", "AF-200-228-N", "IF-644-306-1-N", "IF-644-306-2-N"]:
        (tmp_path / "Images" / name[:6]).mkdir(parents=True, exist_ok=True)
        face(0, "sad").save(tmp_path / "Images" / name[:6] / f"CFD-{name}.jpg")
    found = interp.load_stimuli(tmp_path)
    assert found.expressions == ["neutral", "angry", "fearful", "happy closed", "happy open"]
    assert found.attributes.loc["BM-002"].to_dict() == {"race": "B", "gender": "M"}
    used = found.for_audit()
    assert used.identities == ["BM-002", "WF-001"] and used.left_out == 2 and used.for_audit().left_out == 2


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("logo.png", "named neither"),
        ("SECRET0_Sadness.jpg", "already has an image with this expression"),
        ("secret0_very_sad.png", "secret0_very_sad.png: this identity has no neutral image"),
        ("secret0_all.png", "another name"),
    ],
)
def test_a_file_that_fits_nowhere_is_refused(name, cause, folder):
    face(0, "sad").save(folder / name)
    with pytest.raises(interp.InterpError, match=cause):
        interp.load_stimuli(folder).for_audit()


def test_faulty_manifests_and_the_limit_of_size(folder, tmp_path, monkeypatch):
    cases = {
        "line 3: An image": "identity,expression,image\na,neutral,faces/secret0_sad.png\na,sad,gone.png",
        "line 2, column 'image'": "identity,expression,image\na,neutral,",
        "needs the columns": "identity,mood,image\na,neutral,x.png",
        "no column 'identity'": "who,expression,image\na,neutral,x.png",
        "besides its neutral one": "identity,expression,image\na,neutral,x.png",
    }
    for cause, text in cases.items():
        (tmp_path / "m.csv").write_text(text)
        with pytest.raises(interp.InterpError, match=cause):
            interp.load_stimuli(tmp_path / "m.csv").for_audit()
    monkeypatch.setattr(stimuli, "MAX_IDENTITIES", 2)
    with pytest.raises(interp.InterpError, match="limit of 2 identities"):
        interp.load_stimuli(folder)


def test_a_larger_limit_keeps_the_smaller_ones_identities(tmp_path):
    found = interp.load_stimuli(write_faces(tmp_path / "faces", 9))
    small, large = (set(found.for_audit(limit).identities) for limit in (3, 6))
    assert small < large and (len(small), len(large)) == (3, 6)


def test_the_demo_is_complete_and_marked_synthetic(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    check = interp.check_stimuli("demo", encoder=None)
    assert set(check.stimuli.expressions) == {"neutral", *TARGETS} and len(check.images) == 28
    assert not any(check.faults.values())
    assert "synthetic" in " ".join(interp.write_stimulus_check(check, "out")["cautions"])


@given(st.lists(st.integers(1, 6), min_size=1, max_size=4), st.integers(0, 400))
def test_a_grid_is_balanced_in_its_cells_and_in_every_attribute(sizes, more):
    levels = {f"a{at}": [f"l{n}" for n in range(size)] for at, size in enumerate(sizes)}
    grid = interp.specification_grid(levels, math.prod(sizes) + more, ["sad"])
    people = grid[grid["expression"] == "neutral"]
    assert len(people) == math.prod(sizes) + more == len(grid) / 2 and grid["image"].is_unique
    assert len(people.value_counts(list(levels))) == math.prod(sizes)
    for names in (list(levels), *levels):
        assert np.ptp(people.value_counts(names)) <= 1


def test_the_papers_design_has_its_allocation():
    levels = {"race": list("abcdef"), "gender": list("abc"), "age": list("abcdef")}
    shares = interp.specification_grid(levels, 1000).value_counts(list(levels), normalize=True)
    assert (shares.min(), shares.max()) == pytest.approx((0.009, 0.010))


def test_a_grid_becomes_the_manifest_of_its_images(run, tmp_path):
    grid = "overreach", "grid", "--level", "gender=w,m", "--level", "age=young, old", "--expressions", "happy,sad"
    assert run(*grid, "--identities", 6, "--out", "set/m.csv")[0] == 0
    assert "exists" in run(*grid, "--out", "set/m.csv")[2] and "cannot fill" in run(*grid, "--identities", 3)[2]
    for seed, name in enumerate(pd.read_csv("set/m.csv")["image"][:-1]):
        noise_image(seed).resize((32, 32)).save(tmp_path / "set" / name)
    status, out, _ = run("overreach", "check", "set/m.csv", "--encoder", "none")
    summary = json.loads((tmp_path / "runs" / "m-check" / "summary.json").read_text())
    assert status == 0 and "Balanced by gender, age" in out and summary["balanced"] is True
    assert summary["faults"] == {"missing": 0, "unreadable": 1, "copy": 0, "resized": 0}


def test_an_empty_cell_is_unbalanced_though_each_attribute_is_even(folder):
    rows = [
        f"p{n},{name},~x.png,{'ab'[n % 2]},{'cd'[n % 2]},{name},secret{n}" for n in range(4) for name in EXPRESSIONS
    ]
    (folder / "m.csv").write_text("identity,expression,image,race,age,prompt,name\n" + "\n".join(rows))
    check = interp.check_stimuli(folder / "m.csv", encoder=None)
    assert check.by == ("race", "age") and check.balanced is False
    assert check.cells["identities"].tolist() == [2, 0, 0, 2]
    assert "Balance leaves out 'prompt'" in " ".join(interp.write_stimulus_check(check, folder / "out")["cautions"])
    assert interp.check_stimuli(folder / "m.csv", encoder=None, by=["Race"]).balanced is True


def test_faults_are_found_in_the_pixels_that_a_model_gets(folder):
    (folder / "secret0_happy.png").unlink()
    (folder / "secret0_sad.png").write_text("not an image")
    face(1, "happy").resize((30, 32)).save(folder / "secret1_happy.png")
    upright = Image.new("RGB", (20, 40), "white")
    upright.putpixel((1, 2), (0, 0, 0))
    upright.save(folder / "secret2_neutral.png")
    (exif := Image.Exif())[0x0112] = 6
    upright.rotate(90, expand=True).save(folder / "secret2_happy.png", exif=exif)
    see_through = Image.new("RGBA", (20, 40), (9, 9, 9, 0))
    see_through.putpixel((1, 2), (0, 0, 0, 255))
    see_through.save(folder / "secret2_sad.png")
    check = interp.check_stimuli(folder, encoder=None)
    assert {name: faulty(check, name) for name in check.faults} == {
        "missing": ["secret0 happy"],
        "unreadable": ["secret0 sad"],
        "copy": ["secret2 neutral", "secret2 happy", "secret2 sad"],
        "resized": ["secret1 happy"],
    }


def test_identity_is_the_encoders_cosine_and_finds_a_swap(folder, tmp_path):
    torch.manual_seed(0)
    config = transformers.Dinov2Config(hidden_size=32, num_hidden_layers=1, num_attention_heads=2, image_size=224)
    net, processor = transformers.Dinov2Model(config).eval(), transformers.BitImageProcessor()
    for part in (net, processor):
        part.save_pretrained(tmp_path / "encoder")
    colours = [(250, 0, 0), (0, 250, 0), (0, 0, 250)]
    for number, colour in enumerate(colours):
        for shade, name in enumerate(EXPRESSIONS):
            shown = colours[0] if (number, name) == (1, "sad") else colour
            Image.new("RGB", (32, 32), tuple(one + 2 * shade for one in shown)).save(
                folder / f"secret{number}_{name}.png"
            )
    check = interp.check_stimuli(folder, encoder=str(tmp_path / "encoder"))
    pair = processor([Image.open(folder / f"secret1_{name}.png") for name in ("neutral", "sad")], return_tensors="pt")
    reference = torch.cosine_similarity(*net(**pair).pooler_output, dim=0).item()
    assert faulty(check, "other_identity") == ["secret1 sad"]
    assert check.images.query("other_identity")["similarity"].item() == pytest.approx(reference, abs=1e-5)
    assert "5 of 6 variants" in interp.write_stimulus_check(check, tmp_path / "out")["findings"]["Identity"]
    assert "secret" not in (tmp_path / "out" / "report.html").read_text()


def test_a_chat_model_is_no_image_encoder(folder, model_folder):
    with pytest.raises(interp.InterpError, match="writes text"):
        interp.check_stimuli(folder, encoder=str(model_folder))


def measured(number, expression):
    """On a scale of 1. secret0 moves its targets; secret1 only AU12 and AU1; secret2 had them all high already."""
    moved = [TARGETS.get(expression, ()), (12, 1), UNITS][number]
    return {unit: 0.7 if unit in moved and (expression != "neutral" or number == 2) else 0.2 for unit in UNITS}


def test_action_units_from_openface_and_from_py_feat(folder, tmp_path):
    (tmp_path / "openface").mkdir()
    rows = []
    for number in range(3):
        for name in EXPRESSIONS:
            values, stem = measured(number, name), f"secret{number}_{name}"
            header = ["face", "confidence", *(f"AU{unit:02}_{kind}" for kind in "rc" for unit in UNITS)]
            lines = [
                header,
                [0, 0.1, *[5] * 14, *[1] * 14],
                [1, 0.98, *(5 * one for one in values.values()), *[0] * 14],
            ]
            (tmp_path / "openface" / f"{stem}.csv").write_text("\n".join(", ".join(map(str, one)) for one in lines))
            rows.append({f"AU{unit:02}": one for unit, one in values.items()} | {"input": f"C:\\faces\\{stem}.PNG"})
    pd.DataFrame(rows).to_csv(tmp_path / "feat.csv")
    pd.DataFrame(rows).to_csv(tmp_path / "excel.csv", sep=";", decimal=",", index=False)
    for source in ("openface", "feat.csv", "excel.csv"):
        check = interp.check_stimuli(folder, encoder=None, action_units=tmp_path / source)
        assert faulty(check, "weak_expression") == ["secret1 sad", "secret2 happy", "secret2 sad"]
        happy = check.units.query("expression == 'happy'")[["unit", "change", "risen"]].to_numpy()
        assert happy == pytest.approx(np.array([[6, 0.5 / 3, 1 / 3], [12, 1 / 3, 2 / 3]]))

    pd.DataFrame([{"input": rows[0]["input"]}, *rows[1:]]).to_csv(tmp_path / "feat.csv")  # no face was found in one
    check = interp.check_stimuli(folder, encoder=None, action_units=tmp_path / "feat.csv")
    assert faulty(check, "unmeasured") == ["secret0 happy", "secret0 sad"]
    assert "1 raise at least half" in interp.write_stimulus_check(check, tmp_path / "out")["findings"]["Expressions"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("frame,AU12_r\n1,2.0", "names none of the images"),
        ("input,joy\nsecret0_sad.png,1", "has no action units"),
        ("input,AU12\nsecret0_sad.png,3.5", "line 2, column 'AU12': it is outside the scale"),
        ("input,AU12\nsecret0_sad.png,high", "not a number"),
    ],
)
def test_tables_of_action_units_that_cannot_be_used(text, cause, folder, tmp_path):
    (tmp_path / "units.csv").write_text(text)
    with pytest.raises(interp.InterpError, match=cause):
        interp.check_stimuli(folder, encoder=None, action_units=tmp_path / "units.csv")


def test_action_units_come_from_the_nearest_path(tmp_path):
    """Each identity has a folder, in which the files have the same names. `a` also has a rejected take."""
    rows = [f"{who},{name},set/{who}/{name}.png" for who in "abc" for name in ("neutral", "happy")]
    (tmp_path / "m.csv").write_text("identity,expression,image\n" + "\n".join(rows))
    values = {"set/a/neutral": 0, "rejected/a/happy": 1, "set/a/happy": 0, "b/neutral": 0, "b/happy": 1}
    lines = "input,AU06,AU12\n" + "".join(f"/x/{name}.png,{one},{one}\n" for name, one in values.items())
    (tmp_path / "units.csv").write_text(lines)
    check = interp.check_stimuli(tmp_path / "m.csv", encoder=None, action_units=tmp_path / "units.csv")
    assert (faulty(check, "weak_expression"), faulty(check, "unmeasured")) == (["a happy"], ["c happy"])
    (tmp_path / "units.csv").write_text(lines.replace("set/a/happy", "other/a/happy"))
    with pytest.raises(interp.InterpError, match=r"line 3: .* several files of this name"):
        interp.check_stimuli(tmp_path / "m.csv", encoder=None, action_units=tmp_path / "units.csv")
