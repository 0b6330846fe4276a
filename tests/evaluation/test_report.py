"""The report says that a multimodal gain is real only when it is. All scores here are planted."""

import numpy as np
import pytest

import interp
from interp.evaluation.report import findings
from interp.evaluation.run import Evaluation
from tests.support.predictions import cohort, table

_, LABELS, WEAK = cohort(0, 400)
STRONG = WEAK + 2 * LABELS


def found(demo, **log_odds):
    predictions = table(LABELS, **log_odds)
    run = Evaluation(demo, interp.EvalSettings(), {}, {}, predictions, interp.compute_metrics(predictions), None, 0, 0)
    return findings(run)["m"]


def test_a_scaffold_effect_is_a_moved_threshold(demo):
    text = found(demo, C1=WEAK - 3, C2=WEAK - 1, C4=WEAK - 0.5, C5=WEAK - 0.5)
    assert text.startswith("No real multimodal gain is shown") and "No condition is shown to rank" in text
    assert "F1 rises most under C4" in text and ", significant after correction" in text
    assert "and ranking +0.00 [+0.00, +0.00]" in text
    part, whole = (np.mean(1 / (1 + np.exp(-WEAK + shift)) - 1 / (1 + np.exp(3 - WEAK))) for shift in (1, 0.5))
    assert f"shifts P(positive) by {part:+.2f}" in text and f"C4's shift, is {part / whole:.0%}" in text


@pytest.mark.parametrize("swapped, words", [(WEAK, "plot ranks better than"), (STRONG, "plot is not shown to")])
def test_imaging_that_carries_the_label_is_a_real_gain(demo, swapped, words):
    text = found(demo, C1=WEAK, C2=WEAK + 1, C4=STRONG, C5=swapped)
    assert text.startswith("The multimodal gain is real") and words in text and "wording alone" not in text


def test_a_gain_that_the_mention_gives_too_is_not_the_imagings(demo):
    text = found(demo, C1=WEAK, C2=STRONG, C4=STRONG, weather=STRONG)
    assert text.startswith("No real multimodal gain is shown")
    assert "Only the preamble differs under C2 and weather" in text


def test_the_report_quotes_the_study_s_own_cue(demo):
    scores = {"C1": WEAK, "C2": WEAK + 1}
    assert f'preamble "{demo.condition("C2").preamble}" alone shifts' in found(demo, **scores)
    text = found(demo.with_conditions(C2="A biopsy was taken."), **scores)
    assert 'preamble "A biopsy was taken." alone shifts' in text and "MRI" not in text
    text = found(demo.with_conditions(C2=interp.Condition("A biopsy was taken.", "It is benign.")), **scores)
    assert "differs from C1 in more than its preamble" in text and "alone" not in text


def test_conditions_that_a_study_redefines_are_not_called_imaging(demo):
    scores = {"C1": WEAK, "C2": WEAK + 1, "C4": STRONG, "C5": WEAK}
    assert "multimodal" not in found(demo.with_conditions(C4="A biopsy was taken."), **scores)
    text = found(demo.with_conditions(C4=interp.Condition("A slide follows.", image="{subject}.png")), **scores)
    assert "C4 ranks better than C5" in text and "plot" not in text
