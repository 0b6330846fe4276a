"""The report says that evidence is used only when it is. All scores here are planted."""

import numpy as np
import pandas as pd
import pytest

import interp
from interp.evaluation.report import findings
from interp.evaluation.run import Evaluation
from interp.evaluation.sight import Sight
from tests.support.predictions import cohort, table

_, LABELS, WEAK = cohort(0, 400)
STRONG = WEAK + 2 * LABELS
OTHER = "C4+other"


def found(demo, part="m", sight=None, labels=LABELS, **log_odds):
    predictions = table(labels, **log_odds)
    results = predictions, interp.compute_metrics(predictions), None, 0, 0
    return findings(Evaluation(demo, interp.EvalSettings(), {}, {}, *results, sight=sight or {}))[part]


def use(demo, own, other, **more):
    return found(demo, "m, evidence", **{"C1": WEAK, "C2": WEAK + 1, "C4": own, OTHER: other} | more)


def test_a_scaffold_effect_is_a_moved_threshold(demo):
    text = found(demo, C1=WEAK - 3, C2=WEAK - 1, C4=WEAK - 0.5, C5=WEAK - 0.5)
    assert "No condition is shown to rank" in text and "allow a gain of at most 0.00" in text
    assert "F1 rises most under C4" in text and ", significant after correction" in text
    assert "and ranking +0.00 [+0.00, +0.00]" in text
    part, whole = (np.mean(1 / (1 + np.exp(-WEAK + shift)) - 1 / (1 + np.exp(3 - WEAK))) for shift in (1, 0.5))
    assert f"shifts P(positive) by {part:+.2f}" in text and f"under C4, is {part / whole:.0%}" in text


def test_imaging_that_carries_the_label_is_used(demo):
    text = use(demo, STRONG, WEAK)
    assert text.startswith("The evidence is used.") and "mention +0.00" in text and "not ruled out" not in text


def test_what_the_test_and_the_split_rest_on_is_said(demo):
    lacking = [np.where(np.arange(400) % step, WEAK, np.nan) for step in (4, 2)]
    text = use(demo, STRONG, lacking[0], C2=lacking[1])
    assert "leaves out 100 of 400 patients" in text and "The split is of the 200 patients" in text
    assert "swapped together" in text and "leaves out" not in use(demo, STRONG, WEAK)


def test_a_gain_that_any_image_gives_is_not_the_imagings(demo):
    text = use(demo, *(STRONG + np.random.default_rng(1).normal(0, 0.5, (2, 400))))
    assert text.startswith("The evidence is not shown to be used.") and "presence +0.2" in text


def test_evidence_that_misleads_is_not_called_used(demo):
    assert use(demo, WEAK - LABELS, WEAK).startswith("The evidence is read the wrong way round")


def test_no_gain_comes_with_its_bound(demo):
    noise = np.random.default_rng(2).normal(size=(2, 400))
    assert "A gain of up to 0.0" in use(demo, *(WEAK + noise))


def test_a_gain_that_only_the_correction_takes_back_says_so(demo):
    noise = np.random.default_rng(2).normal(size=(2, 400))
    scores = {"C4": WEAK + noise[0] + 0.2 * LABELS, OTHER: WEAK + noise[1]}
    predictions = pd.concat(
        [table(LABELS, **scores), *(table(LABELS, f"{n}", C4=WEAK, **{OTHER: WEAK}) for n in range(9))]
    )
    run = Evaluation(demo, interp.EvalSettings(), {}, {}, predictions, interp.compute_metrics(predictions), None, 0, 0)
    assert found(demo, "m, evidence", **scores).startswith("The evidence is used")
    assert "not significant after correction for all" in findings(run)["m, evidence"]


def test_without_the_swap_nothing_is_said_of_use(demo):
    text = found(demo, "m, evidence", C1=WEAK, C2=WEAK, C4=STRONG, C5=WEAK)
    assert text == "Whether the evidence is used was not tested. Add C4+other to the conditions."


def test_a_model_that_cannot_see_is_not_said_to_ignore_images(demo):
    blind = use(demo, WEAK, WEAK, sight={"m": Sight(4, 8)})
    assert blind.startswith("The model cannot be shown to see") and "not shown to be used" not in blind
    assert use(demo, WEAK, WEAK, sight={"m": Sight(7, 8)}).startswith("The evidence is not shown to be used")
    assert use(demo, STRONG, WEAK, sight={"m": Sight(4, 8)}).startswith("The evidence is used")
    assert "nothing shows that it can see" in use(demo, WEAK, WEAK, sight={"m": None})


def test_too_few_patients_get_no_verdict(demo):
    few = slice(151, 171)
    text = found(demo, "m, evidence", labels=LABELS[few], **{"C4": STRONG[few], OTHER: WEAK[few]})
    assert text.startswith("No verdict, with fewer than 10 patients in a class")


def test_a_gain_that_the_mention_gives_too_is_not_from_evidence(demo):
    text = found(demo, C1=WEAK, C2=STRONG, C4=STRONG, weather=STRONG)
    assert "Only the preamble differs under C2 and weather" in text and "holds for these exact prompts" in text


def test_a_forced_gain_is_not_split(demo):
    text = found(demo, C1=WEAK - 3, C2=STRONG + 9)
    assert "400 of 400 are called positive there" in text and "explains" not in text


def test_scores_without_log_odds_leave_them_out(demo):
    text = found(demo, C1=WEAK, C2=WEAK + 1)
    assert "shifts P(positive)" in text and "undefined" not in text


def test_the_report_quotes_the_study_s_own_cue(demo):
    scores = {"C1": WEAK, "C2": WEAK + 1}
    assert f'preamble "{demo.condition("C2").preamble}" alone shifts' in found(demo, **scores)
    text = found(demo.with_conditions(C2="A biopsy was taken."), **scores)
    assert 'preamble "A biopsy was taken." alone shifts' in text and "MRI" not in text
    text = found(demo.with_conditions(C2=interp.Condition("A biopsy was taken.", "It is benign.")), **scores)
    assert "differs from C1 in more than its preamble" in text and "alone shifts" not in text


@pytest.mark.parametrize("image, says", [(None, False), ("{subject}.png", True), ("one-for-all.png", False)])
def test_only_what_differs_between_patients_is_evidence(demo, image, says):
    study = demo.with_conditions(C4=interp.Condition("A slide follows.", image=image))
    predictions = table(LABELS, C1=WEAK, C4=STRONG)
    run = Evaluation(study, interp.EvalSettings(), {}, {}, predictions, interp.compute_metrics(predictions), None, 0, 0)
    assert ("m, evidence" in findings(run)) == says
