"""The cue against its controls: its wordings, its numbers against plain transformers, and what a run says of it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from planted import cue_trial
from planted_model import BRACKET, CLINICAL, MRI, build

import interp
from interp.prompts.cue import CUE
from interp.scaffold.report import findings
from interp.study.spec import SplitSpec
from tests.support.by_hand import add, clamp, hooked
from tests.support.cohorts import write_study
from tests.support.commands import summary
from tests.support.reference import LABEL_PAIRS, plain_forward

FRAMES = [f"Item {number} is {{}}." for number in range(30)]
SMALL = interp.Cue(["an MRI"], ["an ECG"], ["a PDF"], FRAMES)
BIOPSY = '[cue]\nitems = ["a biopsy image", "a histology slide"]\ncontrols = ["a blood panel", "an ECG"]\n'


def by_hand(model, study, subject, sentence):
    """The log-odds, and the residual stream after two blocks."""
    (prompt,) = study.prompts(study.patients().query("subject == @subject"), "C1")
    prompt = replace(prompt, user=prompt.user.replace("information.", f"information. {sentence}".strip(), 1))
    found = plain_forward(model.net, model.processor, prompt, LABEL_PAIRS[0], output_hidden_states=True)
    return found["log_odds"], found["output"].hidden_states[2][0, len(found["ids"]) - 1].numpy()


def test_controls_are_matched_and_no_frame_is_on_both_sides():
    fitting, held = interp.Cue().wordings(), interp.Cue().wordings(held_out=True)
    assert (fitting["frame"].nunique(), held["frame"].nunique()) == (32, 16) and not set(fitting["frame"]) & set(
        held["frame"]
    )
    for rows in (fitting, held):
        assert np.ptp(rows["text"].str.len().groupby(rows["kind"]).mean()) < 1
        assert (rows["text"].str.count(r"[().,:;?]").groupby(rows["frame"]).nunique() == 1).all()
        assert rows["text"].is_unique and not rows.query("kind != @CUE")["text"].str.contains("MRI|scan").any()
    assert fitting.groupby("kind")["item"].nunique().min() >= 8


def test_a_built_in_control_that_is_the_users_cue_is_left_out():
    assert not any("ECG" in one for one in interp.Cue(["an ECG trace"]).controls)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"items": []}, "list of texts"),
        ({"items": ["a scan (MRI)"]}, "has punctuation"),
        ({"items": ["an MRI"], "controls": ["An MRI"]}, "listed twice"),
        ({"frames": FRAMES[:10]}, "30 to 300 different frames, not 10"),
        ({"frames": [*FRAMES, "No slot."]}, "'No slot.' does not"),
    ],
)
def test_a_faulty_cue_is_refused(changes, cause):
    with pytest.raises(interp.InterpError, match=cause):
        interp.Cue(**changes)


def test_shifts_and_the_cue_direction_equal_plain_transformers(tiny_model, demo):
    model = tiny_model()
    test, fitting = interp.null_test(model, demo, cue=SMALL, limit=4), set(demo.patients(4).query("fitting")["subject"])
    rows = test.rows.assign(state=None)
    base = {subject: by_hand(model, demo, subject, "")[0] for subject in set(rows["unit"])}
    rows["score"], rows["state"] = zip(
        *(by_hand(model, demo, row.unit, row.text) for row in rows.itertuples()), strict=True
    )
    np.testing.assert_allclose(rows["shift"], rows["score"] - rows["unit"].map(base), atol=1e-4)
    means = rows.groupby("kind")["score"].mean()
    assert test.against["other controls"].value == pytest.approx(means[CUE] - means["other controls"], abs=1e-4)
    assert test.specific is None and test.lens().table["shift_low"].isna().all(), "four patients are too few"
    cue, controls = (
        np.mean(rows[rows["unit"].isin(fitting) & ((rows["kind"] == CUE) == x)]["state"].tolist(), 0)
        for x in (True, False)
    )
    np.testing.assert_allclose(test.direction(2).vector, cue - controls, atol=1e-4)
    d = interp.scaffold_direction(test.captured, 2).unit
    assert test.lens().table["cos_d"][2] == pytest.approx(test.direction(2).unit @ d, abs=1e-5)


def test_steering_uses_unseen_frames_and_patients_and_equals_hooks_by_hand(tiny_model, demo, tmp_path):
    model = tiny_model()
    test = interp.null_test(model, demo, cue=SMALL, limit=4)
    test.direction(2).save(tmp_path / "cue.safetensors")
    direction = interp.load_direction(tmp_path / "cue.safetensors")
    # In this order, a third of the frames that the direction was fitted on are among the held-out ones.
    rows = interp.steer_wordings(
        model, demo, direction, cue=replace(SMALL, frames=[*FRAMES[:15], *FRAMES[:14:-1]])
    ).rows
    assert rows["frame"].nunique() == 5 and not set(rows["frame"]) & set(test.rows["frame"])
    assert set(rows["unit"]) == set(demo.patients(4).query("not fitting")["subject"])
    row, vector = rows.iloc[3], torch.from_numpy(direction.vector)
    target = (
        np.mean([by_hand(model, demo, one, "")[1] for one in demo.patients(4).query("fitting")["subject"]], 0)
        @ direction.unit
    )
    (prompt,) = demo.prompts(
        demo.patients().query("subject == @row.unit"), "C1", preamble=f"{demo.preamble('C1')} {row.text}"
    )
    where = [len(plain_forward(model.net, model.processor, prompt, LABEL_PAIRS[0])["ids"]) - 1]
    for name, change in (("added", add(where, vector)), ("clamped", clamp(where, vector, target))):
        with hooked(model.net, 2, change):
            assert row[name] == pytest.approx(by_hand(model, demo, row.unit, row.text)[0], abs=1e-4)


@pytest.mark.parametrize(("triggers", "specific"), [(MRI, True), (BRACKET, False), (CLINICAL, False)])
def test_a_planted_cue_is_found_and_decoys_are_not(triggers, specific, demo, tmp_path):
    found = cue_trial(demo, 0, 1.0, triggers, tmp_path)
    assert abs(found["exact"]) > 0.7, "each of them moves the one built-in wording"
    assert found["specific"] is specific and (found["cue_cosine"] > 0.9 or not specific)


def test_a_run_leads_with_its_answer_and_the_cue_direction_removes_a_planted_cue(demo, tmp_path):
    model = build(demo, 1).model
    run = interp.run_scaffold(model, demo)
    answer = interp.write_run(run, tmp_path / "run")["findings"]["Answer"]
    assert (
        "“You also have an MRI.”" in answer
        and "so the cue is specific: it stands at least" in answer
        and "other way" not in answer
    )
    assert "[" not in answer and run.prompts_computed < 1600
    page = (tmp_path / "run" / "report.html").read_text()
    assert page.index("You also have an MRI") < page.index("<img") < page.index("Findings")
    reversed_rows = run.cue.rows.assign(shift=-run.cue.rows["shift"])
    assert (
        "the other way from this prompt" in findings(replace(run, cue=replace(run.cue, rows=reversed_rows)))["Answer"]
    )
    unseen = interp.steer_wordings(model, demo, run.cue_direction)
    assert unseen.gap.excludes_zero and abs(unseen.left.value) < 0.1 * abs(unseen.gap.value)


def test_one_control_of_a_kind_gives_no_verdict_and_every_frame_is_fitted_on(tiny_model, demo):
    test = interp.null_test(tiny_model(), replace(demo, split=SplitSpec(fit=0.1)), cue=SMALL)
    assert test.against["other controls"].excludes_zero is not None and test.specific is None
    assert test.frames.units["fitting"].all()


def test_a_study_names_its_own_cue(tiny_model, tmp_path):
    path = write_study(
        tmp_path, {"t.csv": "id,group,x\n" + "".join(f"p{n},{('case', 'control')[n % 2]},{n // 2}\n" for n in range(4))}
    )
    path.write_text(text := path.read_text() + '[conditions.C2]\npreamble = "There is a biopsy."\n')
    null = interp.null_test(tiny_model(), interp.load_study(path))
    assert null.specific is None and len(null.null_shifts) == 24
    path.write_text(text + BIOPSY)
    rows = interp.null_test(tiny_model(), interp.load_study(path)).rows
    assert set(rows.query("kind == 'related controls'")["item"]) == {"a blood panel", "an ECG"}
    assert "You also have a biopsy image." in set(rows["text"]) and not rows["text"].str.contains("MRI").any()
    path.write_text(text + BIOPSY.replace("controls", "control"))
    with pytest.raises(interp.InterpError, match="Did you mean 'controls'"):
        interp.load_study(path)


def test_the_command_runs_what_can_be_judged_and_says_how_to_get_the_rest(run, model_folder, tmp_path):
    def scaffold(name, *more):
        code, _, complaint = run("scaffold", "study.toml", "--model", model_folder, "--limit", 4, "--out", name, *more)
        assert code == 0 and "in log-odds. The labels hold" in complaint
        return summary(tmp_path / name)["findings"]["Answer"], {path.stem for path in (tmp_path / name).glob("*.csv")}

    answer, tables = scaffold("quick", "--quick", "--layer", 2)
    assert "A quick run" in answer and tables == {"scores", "lens", "replies"}
    assert (tmp_path / "quick" / "direction.safetensors").exists()
    few = "--layer", 2, "--phrases", "few.txt"
    answer, tables = scaffold("own", "--contrast", "C1,weather", *few)
    assert "irrelevant sentences" in answer and "under [cue]" in answer and {"null"} == tables & {"null", "cue"}
    answer, tables = scaffold("image", "--contrast", "C1,picture", *few)
    assert "no other sentence can serve" in answer and not tables & {"null", "cue"}
    assert {"null", "cue", "categories"} <= scaffold("full", "--full", *few)[1]
