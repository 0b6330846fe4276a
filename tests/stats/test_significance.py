"""Paired tests of two classifiers, against exhaustive counts and simulated nulls."""

import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from interp.stats import significance
from tests.support.predictions import cohort


@given(st.lists(st.tuples(*[st.integers(0, 1)] * 3), min_size=1, max_size=8))
def test_the_swap_test_equals_trying_every_swap(rows):
    labels, first, second = np.array([(1, 0, 0), *rows]).T

    def gain(a, b):
        return abs(2 * (labels @ b) / (labels.sum() + b.sum()) - 2 * (labels @ a) / (labels.sum() + a.sum()))

    swaps = np.array(list(itertools.product([False, True], repeat=len(labels))))
    gains = np.array([gain(np.where(swap, second, first), np.where(swap, first, second)) for swap in swaps])
    assert significance.swap_test(labels, first, second) == pytest.approx((gains >= gains[0] - 1e-9).mean())


def test_delongs_variance_is_the_jackknifes():
    random, labels, first = cohort(1, 400)
    second = (first + 0.2 * labels + random.normal(size=400) / 2).round(1)

    def gain(keep):
        wins = (stats.mannwhitneyu(s[keep & (labels == 1)], s[keep & (labels == 0)]).statistic for s in (second, first))
        return (next(wins) - next(wins)) / (labels[keep].sum() * (1 - labels[keep]).sum())

    left_out = np.array([gain(np.arange(400) != unit) for unit in range(400)])
    variance = sum(left_out[labels == one].var() * ((labels == one).sum() - 1) for one in (0, 1))
    want = 2 * stats.norm.sf(abs(gain(np.ones(400, dtype=bool))) / np.sqrt(variance))
    assert 0.001 < want < 0.5
    assert significance.auroc_test(labels, first, second) == pytest.approx(want, rel=0.05)


@pytest.mark.parametrize("n, prevalence", [(20, 0.5), (100, 0.1), (200, 0.5)])
def test_paired_tests_hold_their_level_on_simulated_nulls(n, prevalence):
    rejected = []
    for seed in range(1000):
        random, labels, shared = cohort(seed, n, prevalence)
        first, second = shared + random.normal(size=(2, n)) - 0.5
        said = (first > 0).astype(int), (second > 0).astype(int)
        # For ranking, a shift and a stretch of all scores are still the null.
        p_values = significance.f1_test(labels, *said), significance.accuracy_test(labels, *said)
        rejected.append(np.array([*p_values, significance.auroc_test(labels, first, 3 * second + 2)]) < 0.05)
    rates = np.mean(rejected, axis=0)
    assert (rates <= 0.05 + 2.5 * np.sqrt(0.05 * 0.95 / 1000)).all(), rates
    assert n < 200 or (rates > 0.025).all(), rates


@pytest.mark.parametrize(
    "positives, negatives, first, recall",
    [(120, 120, (0.5, 1 / 6), 0.75), (20, 180, (1, 1), 0.12), (200, 1800, (1, 1), 0.12), (15, 185, (0.9, 0.5), 0.2)],
)
def test_the_f1_test_holds_its_level_when_the_conditions_differ_in_all_but_f1(positives, negatives, first, recall):
    """`first` is a recall and a false-positive rate. The second's rate is the one that makes the two F1 equal."""
    f1 = 2 * first[0] * positives / ((1 + first[0]) * positives + first[1] * negatives)
    second = recall, (2 * recall / f1 - 1 - recall) * positives / negatives
    assert 0 < second[1] < 1
    labels, rejected = np.repeat([1, 0], [positives, negatives]), []
    for seed in range(1000):
        draw = np.random.default_rng(seed).random(len(labels))
        said = (draw < np.where(labels, *one) for one in (first, second))
        rejected.append(significance.f1_test(labels, *said) < 0.05)
    assert np.mean(rejected) <= 0.05 + 2.5 * np.sqrt(0.05 * 0.95 / 1000)


def test_holm():
    got = significance.holm(np.array([0.01, np.nan, 0.04, 0.03, 0.005, 0.6]))
    np.testing.assert_allclose(got, [0.04, np.nan, 0.09, 0.09, 0.025, 0.6])
