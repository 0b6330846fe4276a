"""Verdicts and intervals over wordings. All data are simulated, by the experiment that the manual reports."""

import numpy as np
import pandas as pd
import pytest
from cue_simulation import ITEMS, MEASURED, PATIENTS, SPELLINGS, simulate, trials
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from interp.prompts.cue import CUE, OTHER, RELATED
from interp.stats.wordings import against_rest, item_offsets, over_wordings


def test_with_frames_alone_it_is_the_paired_t_interval():
    rows = simulate(np.random.default_rng(0), 1, MEASURED | {"noise": 0})
    rows["item"] = rows["item"].mask(rows["kind"] == CUE, "one spelling")
    means = rows.pivot_table("shift", "frame", "kind")
    found, expected = over_wordings(rows, "shift", CUE, [OTHER]), stats.ttest_rel(means[CUE], means[OTHER])
    assert (found.low, found.high) == pytest.approx(expected.confidence_interval())


def test_the_items_own_variance_is_recovered():
    random = np.random.default_rng(1)
    found = [item_offsets(simulate(random, 0, ITEMS).query("kind != @CUE"), "shift").variance for _ in range(60)]
    assert np.mean(found) == pytest.approx(ITEMS["item"] ** 2, rel=0.2)


def test_units_that_react_to_the_cue_in_their_own_way_widen_the_interval():
    rows = simulate(np.random.default_rng(2), 0, PATIENTS)
    means = rows.pivot_table("shift", "frame", "kind")
    found, frames_alone = over_wordings(rows, "shift", CUE, [RELATED]), stats.ttest_rel(means[CUE], means[RELATED])
    assert found.high - found.low > 1.1 * np.ptp(frames_alone.confidence_interval())


@pytest.mark.parametrize(
    ("effect", "spread", "related", "least", "most"),
    [
        (0, MEASURED, 0, 0, 0.06),
        (0, ITEMS, 0, 0, 0.1),
        (1, MEASURED, 1, 0, 0.06),
        (1, MEASURED, 0, 0.9, 1),
        (-1, MEASURED, 0, 0.9, 1),
    ],
    ids=["no effect", "just another item", "any clinical word", "towards", "away"],
)
def test_how_often_a_cue_is_called_specific(effect, spread, related, least, most):
    found = trials(100, effect, spread, related)
    assert least <= found["specific"] <= most and found["covers_against"] >= 0.88 and found["covers_worded"] >= 0.88


def test_spellings_that_differ_are_a_sample_too():
    assert trials(150, 0, SPELLINGS)["covers_worded"] >= 0.9


@given(st.floats(-5, 5), st.floats(0.5, 4), st.integers(0, 99))
def test_an_estimate_follows_the_scale_and_ignores_a_common_offset_and_the_order(offset, scale, seed):
    rows = simulate(np.random.default_rng(seed), 1, ITEMS)
    moved = rows.assign(shift=offset - scale * rows["shift"]).sample(frac=1, random_state=seed)
    one, other = (over_wordings(x, "shift", CUE, [OTHER], item_offsets(x, "shift")) for x in (rows, moved))
    assert (other.low, other.high) == pytest.approx((-scale * one.high, -scale * one.low))


def test_few_frames_few_units_or_no_variance_give_no_verdict():
    rows = simulate(np.random.default_rng(3), 3, MEASURED)
    few_frames = rows.assign(shift=rows["shift"].where(pd.factorize(rows["frame"])[0] < 7))
    for few in (few_frames, rows.assign(unit=rows["unit"] % 19), rows.assign(shift=np.nan)):
        assert over_wordings(few, "shift", CUE, [OTHER], item_offsets(few, "shift")).excludes_zero is None
    rounding = rows.assign(shift=1e-5 * (rows["kind"] == CUE))
    assert over_wordings(rounding, "shift", CUE, [OTHER]).excludes_zero is False


def test_a_category_is_tested_as_by_students_t_and_many_hold_the_level():
    random = np.random.default_rng(4)
    values, categories = pd.Series(random.normal(size=30), name="cos"), pd.Series(["a"] * 6 + [None] * 24)
    found, expected = against_rest(categories, values).loc["a"], stats.ttest_ind(values[:6], values[6:])
    assert found[["cos_low", "cos_high", "cos_p_holm"]].tolist() == pytest.approx(
        [*expected.confidence_interval(), expected.pvalue]
    )
    many = pd.Series([*"aabbbccccdddddeefgghhh", *[None] * 24])
    tests = [against_rest(many, pd.Series(random.normal(size=len(many)), name="x")) for _ in range(200)]
    assert np.mean([(one["x_p_holm"] <= 0.05).any() for one in tests]) < 0.08
