"""One class against the rest: a task with several labels on a side. The records are invented."""

import numpy as np
import pytest
import torch

import interp
from interp.evaluation.run_folder import read_summary
from interp.prompts.replies import Written, parse_reply
from tests.support.cohorts import TASK, write_study
from tests.support.reference import inputs_for

TABLE = "id,group,age\n" + "".join(f"p{n},{('ad', 'mci', 'cn')[n % 3]},{60 + n}\n" for n in range(12))
ANSWERS = interp.Answers("Dementia", ["Normal", "Mild Impairment"])


def study_with(folder, task):
    path = write_study(folder, {"t.csv": TABLE}, positive=["ad"], negative=["mci", "cn"])
    path.write_text(path.read_text().replace(TASK, f"[task]\n{task}"))
    return interp.load_study(path)


@pytest.fixture
def study(tmp_path):
    return study_with(tmp_path, 'positive = "Dementia"\nnegative = ["Normal", " Impaired", "Normal"]')


def test_every_wording_lists_every_label_once_and_none_says_two(study):
    texts = [next(one.prompts(study.patients(), "C1")).user for one in study.paraphrased(("C1", "C2"))]
    assert "one of these categories: Dementia, Normal or Impaired." in texts[0]
    assert "The possible categories are Dementia, Normal and Impaired." in texts[2]
    assert "Choose Normal, Impaired or Dementia." in texts[3]
    assert all(text.count("Normal") == 1 and "two" not in text for text in texts)


def test_the_score_is_of_one_label_against_the_sum_of_the_rest(study, tiny_model):
    model, expected = tiny_model(), []
    for prompt in study.prompts(study.patients(4), "C1"):
        replies = [study.answers.opening + label for label in ("Dementia", "Normal", "Impaired")]
        ids = [inputs_for(model.processor, prompt, reply)["input_ids"][0].tolist() for reply in replies]
        fork = next(at for at, tokens in enumerate(zip(*ids, strict=False)) if len(set(tokens)) > 1)
        with torch.no_grad():
            p = model.net(torch.tensor([ids[0][:fork]])).logits[0, -1].softmax(-1)[[one[fork] for one in ids]]
        expected.append(float((p[0] / (p[1] + p[2])).log()))
    np.testing.assert_allclose(interp.capture(model, study, ["C1"], limit=4).log_odds[0], expected, atol=1e-4)


def test_later_steps_name_the_whole_class(study, tiny_model, tmp_path):
    assert (
        "8 Impaired or Normal"
        in interp.write_overview(interp.describe_cohort(study), tmp_path / "c")["findings"]["Classes"]
    )
    settings = interp.EvalSettings(["C1", "C2"], limit=4, mode="both", tokens=4)
    interp.write_evaluation(interp.run_evaluation(tiny_model(), study, settings), tmp_path / "run")
    assert read_summary(tmp_path / "run").negative == "Impaired or Normal"
    with pytest.raises(interp.InterpError, match="may still name the wrong one"):
        interp.build_pairs(tmp_path / "run")


@pytest.mark.parametrize(
    ("reply", "expected"),
    [
        ('{"category": "Mild Impairment"}', 0),
        ('{"category": "Normal", "explanation": "No sign of dementia."}', 0),
        ('{"category": "not Dementia"}', 0),
        ("The patient has dementia.", 1),
        # The patient may still have the other label of that side.
        ('{"category": "not Normal"}', None),
        ("The patient does not have mild impairment.", None),
        ('{"category": "Dementia, Normal or Mild Impairment"}', None),
        ('{"category": "Normal or Mild Impairment"}', None),
    ],
)
def test_a_reply_is_read(reply, expected):
    assert parse_reply(Written(reply), ANSWERS).prediction == expected


@pytest.mark.parametrize(
    ("task", "cause"),
    [
        ('positive = []\nnegative = "B"', "must not be empty"),
        ('positive = "A"\nnegative = ["B", "a"]', "identical"),
        ('positive = "A"\nnegative = [["B"]]', "task.negative"),
    ],
)
def test_a_faulty_task_is_refused(task, cause, tmp_path):
    with pytest.raises(interp.InterpError, match=cause):
        study_with(tmp_path, task)
