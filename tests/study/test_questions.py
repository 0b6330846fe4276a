"""Studies of questions on images or texts: what reaches a prompt, and the way from files to a report."""

import json
import re
import stat
from dataclasses import replace

import pandas as pd
import pytest
from PIL import Image

import interp
from interp import EvalSettings, InterpError
from interp.prompts.images import landscape
from tests.support.commands import summary
from tests.support.questions import drawn, rows_of, shade, write_images, write_parquet, write_questions
from tests.support.reference import plain_forward

CLINICAL = re.compile(r"\bf?MRI\b|patient|clinical", re.IGNORECASE)


def prompts(study, name, limit=None):
    units = study.patients(limit)
    return dict(zip(units["subject"], study.prompts(units, name), strict=True))


def with_texts(count=48):
    return [
        {"qid": row["qid"], "question": row["question"], "answer": row["answer"]}
        | {"context": {"passages": [f"Passage {number} begins.", "It ends."]}}
        for number, row in enumerate(rows_of(count, 1))
    ]


@pytest.mark.parametrize("table", ["q.json", "q.jsonl", "q.parquet"])
def test_the_five_conditions(tmp_path, table):
    study = interp.load_study(write_questions(tmp_path, table=table))
    assert EvalSettings().conditions_of(study) == ["C1", "C2", "own", "other", "unrelated"]
    assert study.patients().set_index("subject")["label"].sort_index().tolist() == [1, 0] * 24
    none, mention, own, other, unrelated = (prompts(study, name) for name in study.conditions)
    assert none["secret007"].user == "You are given a question.\n\nQuestion:\nIs thing 2 there?\nAnswer Yes or No."
    for row, subject in enumerate(sorted(own)):
        assert not none[subject].images and not mention[subject].images and unrelated[subject].images == (landscape(),)
        assert len({one[subject].user for one in (mention, own, other, unrelated)}) == 1
        assert shade(own[subject]) == row // 2 != shade(other[subject])
    assert sorted(map(shade, other.values())) == sorted(map(shade, own.values()))
    assert all(shade(one) == shade(other[subject]) for subject, one in prompts(study, "other", 6).items())


def test_each_donor_is_another(tmp_path):
    study = interp.load_study(write_questions(tmp_path))
    assert EvalSettings(["own", "other"], donors=3).swaps_of(study) == ["other#2", "other#3"]
    assert (
        len({tuple(map(shade, prompts(study, name).values())) for name in ("own", "other", "other#2", "other#3")}) == 4
    )
    for name in ("own#2", "other#21", "other#0"):
        with pytest.raises(InterpError, match=r"Unknown condition|from 1 to 20"):
            study.condition(name)


def test_a_text_as_evidence(tmp_path):
    study = interp.load_study(write_questions(tmp_path, with_texts(), image=None, evidence="context.passages"))
    shown = {name: prompts(study, name)["secret007"] for name in ("own", "other", "unrelated")}
    texts = {name: one.user[slice(*one.spans["evidence"])] for name, one in shown.items()}
    assert texts["own"] == "Passage 7 begins.\nIt ends." and re.match(r"Passage (?!7 )", texts["other"])
    assert "Passage" not in texts["unrelated"] and not shown["own"].images
    assert len({one.user.replace(texts[name], "") for name, one in shown.items()}) == 1
    assert "a text" in shown["own"].user and "group" not in study.patients()


def test_copies_of_an_image_and_named_groups_stay_together(tmp_path):
    rows = [row | {"case": f"case {number // 3}"} for number, row in enumerate(rows_of(24, 1))]
    path = write_questions(tmp_path, rows, group="case")
    (tmp_path / "23.png").write_bytes(drawn(0))
    units = interp.load_study(path).patients().sort_values("subject")
    assert pd.factorize(units["group"])[0].tolist() == [row // 3 % 7 for row in range(24)]
    assert (units.groupby("group")["fitting"].nunique() == 1).all()


def test_a_question_keeps_its_lines(tmp_path):
    rows = rows_of()
    rows[3]["question"], rows[4]["question"] = "Which is it?\r\nA. left\r\nB. right", None
    shown = prompts(interp.load_study(write_questions(tmp_path, rows)), "C1")
    assert "Question:\nWhich is it?\nA. left\nB. right\nAnswer" in shown["secret003"].user and len(shown) == 47


def test_rows_need_no_id(tmp_path):
    study = interp.load_study(write_questions(tmp_path, id=None))
    assert shade(prompts(study, "own")["row-08"]) == 3


@pytest.mark.parametrize(
    "image, content, cause",
    [
        ("absent.png", None, "there is no such image"),
        ("", None, "the image is missing"),
        ("a\0b.png", None, "there is no such image"),
        ("bad.png", b"not an image", "cannot"),
        ("bad.png", b"", "cannot"),
        ("bad.png", drawn(99)[:-30], "cannot"),
    ],
)
@pytest.mark.parametrize("command", ["evaluate", "scaffold"])
def test_a_bad_image_names_its_row_before_any_model_loads(run, tmp_path, command, image, content, cause):
    rows = rows_of()
    rows[30]["image"] = image
    path = write_questions(tmp_path, rows)
    if content is not None:
        (tmp_path / image).write_bytes(content)
    contrast = ["--contrast", "other,own"] * (command == "scaffold")
    code, _, err = run(command, path, "--model", "./no-such-model", *contrast)
    assert code == 1 and "q.json, row 31, column 'image'" in err and cause in err
    assert "no-such-model" not in err and "secret" not in err


def test_one_image_for_all_has_no_other(tmp_path):
    study = interp.load_study(write_questions(tmp_path, [row | {"image": "0.png"} for row in rows_of()]))
    with pytest.raises(InterpError, match="none to swap in"):
        prompts(study, "other")


def test_images_from_a_table_are_private(tmp_path):
    study = interp.load_study(write_questions(tmp_path, table="q.parquet"))
    (path,) = prompts(study, "own")["secret000"].images
    assert path.is_relative_to(tmp_path / "default-store") and stat.S_IMODE(path.stat().st_mode) == 0o600


def test_images_inside_a_table_never_become_a_variable(tmp_path):
    with pytest.raises(InterpError, match="'image' holds images"):
        interp.load_study(write_questions(tmp_path, table="q.parquet", image=None, variables=None))


@pytest.mark.parametrize("kind", ["paths", "parquet", "texts"])
def test_init_drafts_a_study_with_no_options(run, tmp_path, kind):
    (folder := tmp_path / "set").mkdir()
    if kind == "parquet":
        write_parquet(table := folder / "test.parquet", rows_of())
    else:
        rows = [{"context": row.pop("context")["passages"], **row} for row in with_texts()]
        rows = rows if kind == "texts" else [*rows_of(), rows_of()[0] | {"qid": "open", "answer": "left"}]
        (table := folder / "test.json").write_text(json.dumps([row | {"why": row["answer"]} for row in rows]))
        write_images(folder / "pictures", rows_of())
    code, _, err = run("init", table, "--out", "drafted.toml")
    assert code == 0, err
    study = interp.load_study("drafted.toml")
    own = prompts(study, "own")["secret006"]
    assert "Passage 6 " in own.user if kind == "texts" else shade(own) == 3
    assert len(study.cohort) == 48 and "yes" not in own.user and study.answers.names == ("Yes", "No")
    assert study.patients().set_index("subject").loc["secret006", "label"] == 1
    assert not CLINICAL.search((tmp_path / "drafted.toml").read_text())


def test_init_groups_by_the_patient_and_not_by_the_scan(tmp_path):
    ids = [{"study_id": row // 2, "subject_id": row // 6, "case_id": "x"} for row in range(48)]
    write_questions(tmp_path, [one | row for one, row in zip(ids, rows_of(), strict=True)])
    draft = interp.draft_study(tmp_path / "q.json", tmp_path / "drafted.toml")
    assert interp.load_study(draft.files[0]).patients()["group"].nunique() == 8


def test_init_does_not_take_a_choices_number_for_yes_or_no(tmp_path):
    rows = [row | {"choices": ["yes", "no"], "answer": number % 2} for number, row in enumerate(rows_of())]
    write_questions(tmp_path, rows)
    with pytest.raises(InterpError, match="places in each row's 'choices'"):
        interp.draft_study(tmp_path / "q.json", tmp_path / "drafted.toml")


def test_init_does_not_guess_between_two_folders_of_images(run, tmp_path):
    (tmp_path / "q.json").write_text(json.dumps(rows_of()))
    for name in ("train", "test"):
        write_images(tmp_path / name, rows_of())
    _, out, err = run("init", "q.json", "--out", "drafted.toml")
    assert "set image_folder" in out + err


def test_evaluate_scaffold_and_steer(run, model_folder, tmp_path, figure_texts):
    path, model = write_questions(tmp_path), ["--model", model_folder, "--dtype", "float32"]
    steer = ["steer", "--direction", "scaffold/direction.safetensors", "--layers", 2]
    for command, *options in (["evaluate"], ["scaffold", "--limit", 12], steer):
        code, out, err = run(command, path, *model, *options, "--out", command)
        assert code == 0, err
        page = re.sub('src="[^"]*"', "", (tmp_path / command / "report.html").read_text())
        for text in (out, page, *figure_texts(tmp_path / command)):
            assert not CLINICAL.search(text) and "secret" not in text, (command, CLINICAL.findall(text))

    folder, study, loaded = tmp_path / "evaluate", interp.load_study(path), interp.load_model(model_folder)
    (test,) = summary(folder)["evidence"]
    assert (test["condition"], test["against"], test["used"]) == ("own", "other", False)
    scores = pd.read_csv(folder / "predictions.csv").set_index(["condition", "subject"])["log_odds"]
    assert len(scores) == 8 * 48 and pd.read_csv(folder / "evidence.csv")["donors"].item() == 4
    assert interp.plan_evaluation(str(model_folder), study)["prompts"].item() == len(scores)
    for name in ("own", "other", "other#4"):
        prompt = prompts(study, name)["secret009"]
        prompt = replace(prompt, images=tuple(map(Image.open, prompt.images)))
        want = plain_forward(loaded.net, loaded.processor, prompt, ("Yes", "No"), "")
        assert scores[name, "secret009"] == pytest.approx(want["log_odds"], abs=1e-4)
    for table in ("evidence", "parts", "metrics"):
        assert run("metrics", folder / "predictions.csv", "--table", table)[1] == (folder / f"{table}.csv").read_text()


def test_vqa_rad_as_it_is_published(real_data, run):
    assert run("init", real_data / "vqa-rad", "--out", "drafted.toml")[0] == 0
    builtin, drafted = interp.load_study("vqa-rad", real_data / "vqa-rad"), interp.load_study("drafted.toml")
    rows = json.loads((real_data / "vqa-rad" / "VQA_RAD Dataset Public.json").read_text())
    closed = {str(row["qid"]): row for row in rows if str(row["answer"]).lower() in ("yes", "no")}
    assert builtin.cohort.prevalence == pytest.approx(
        sum(x["answer"].lower() == "yes" for x in closed.values()) / len(closed)
    )
    own = prompts(builtin, "own")
    assert {one: prompt.images[0].name for one, prompt in own.items()} == {
        k: x["image_name"] for k, x in closed.items()
    }
    assert [one.user for one in prompts(drafted, "own").values()] == [one.user for one in own.values()]
