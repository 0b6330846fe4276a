"""Statistics against scikit-learn, scipy and known answers."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import optimize, stats
from scipy.special import expit
from sklearn.decomposition import PCA
from sklearn.metrics import f1_score, roc_auc_score

import interp
from interp import InterpError
from interp.prompts.phrases import inventory
from interp.stats.bootstrap import mean_estimates, resample_counts, share_estimates
from interp.stats.classification import auroc, compare, f1
from interp.stats.vectors import cosine, logistic_axis, mean_vector, principal_axis

# The paper's own numbers: Table 8 of "The Scaffold Effect".
TABLE_8 = pd.read_csv(Path(__file__).parents[2] / "experiments" / "results" / "published" / "phrases.csv")


@given(st.lists(st.tuples(st.integers(0, 1), st.integers(-3, 3), st.integers(0, 3)), max_size=30))
def test_weighted_metrics_equal_scikit_learn(rows):
    labels, scores, counts = np.array([(0, 1, 1), (1, -1, 1), *rows], dtype=float).T
    assert auroc(labels, scores, counts[None])[0] == pytest.approx(roc_auc_score(labels, scores, sample_weight=counts))
    assert f1(labels, scores, counts[None])[0] == pytest.approx(f1_score(labels, scores > 0, sample_weight=counts))


def test_a_mean_and_its_interval_agree_with_scipy_and_are_seeded():
    values = np.random.default_rng(0).exponential(size=60)
    ours = mean_estimates(values[None], seed=1)[0]
    theirs = stats.bootstrap([values], np.mean, method="percentile", rng=0).confidence_interval
    assert (ours.value, ours.low, ours.high) == pytest.approx((values.mean(), *theirs), abs=0.03)
    assert ours == mean_estimates(values[None], seed=1)[0] != mean_estimates(values[None], seed=2)[0]


def test_intervals_cover_the_truth():
    estimates = mean_estimates(np.random.default_rng(0).normal(size=(1000, 50)), seed=0)
    assert 0.92 <= np.mean([not one.excludes_zero for one in estimates]) <= 0.97


def test_below_twenty_units_there_is_no_interval_and_no_verdict():
    values = np.tile(np.arange(1.0, 21), (2, 1))
    values[1, 0] = np.nan
    enough, too_few = mean_estimates(values, seed=0)
    assert enough.excludes_zero is True
    assert (too_few.excludes_zero, too_few.n, f"{too_few:.1f}") == (None, 19, "11.0")


def test_strata_keep_their_sizes():
    strata = np.array([0, 1, 1, 0, 1])
    assert (resample_counts(5, 0, strata)[:, strata == 1].sum(axis=1) == 3).all()


def test_a_moved_threshold_changes_f1_and_not_auroc():
    labels = np.arange(200) % 2
    base = np.random.default_rng(0).normal(size=200) + labels - 3
    moved = np.stack([base, base + 2.5])
    assert compare(auroc, labels, moved, 0)[2].excludes_zero is False
    assert compare(f1, labels, moved, 0)[2].low > 0.4
    assert compare(auroc, labels, np.stack([base, base + labels]), 0)[2].low > 0


def test_reliability_tells_a_shared_direction_from_noise():
    random = np.random.default_rng(0)
    noise, planted = random.normal(size=(40, 400)), np.eye(400)[0]
    assert abs(mean_vector(noise, planted, 0).reliability.value) < 0.1
    # Each half's mean has a signal of 20 against noise of 400 / 20.
    assert mean_vector(noise + 20**0.5 * planted, planted, 0).reliability.value == pytest.approx(0.5, abs=0.08)


def test_the_fit_reproduces_table_8():
    curve = interp.fit_response_curve(TABLE_8["cos"], TABLE_8["delta"])
    assert (curve.a, curve.b) == pytest.approx((2.156, 2.957), abs=1e-3)
    assert curve.mse == pytest.approx(4.53e-4, abs=5e-7)
    assert (curve.r2, curve.implied_baseline) == pytest.approx((0.65, 0.95), abs=5e-3)
    assert curve.estimates["a"].low < curve.a < curve.estimates["a"].high
    assert "only 19 phrases" in repr(curve)


def test_the_inventory_starts_with_table_8():
    phrases = [[one.category, one.text] for one in inventory()[:19]]
    assert phrases == TABLE_8[["category", "phrase"]].to_numpy().tolist()


@settings(max_examples=12)
@given(size=st.floats(0.5, 12), sign=st.sampled_from([-1, 1]), b=st.floats(-5, 5))
def test_the_fit_recovers_planted_values_of_either_sign(size, sign, b):
    cos = np.linspace(-0.8, 0.9, 9)
    curve = interp.fit_response_curve(cos, expit(sign * size * cos + b) - expit(b))
    assert (curve.a, curve.b) == pytest.approx((sign * size, b), abs=1e-3)
    assert curve.loo_mse < 1e-9 and not curve.at_bound


@pytest.mark.parametrize("seed", range(6))
def test_the_fit_is_as_good_as_a_global_search(seed):
    random = np.random.default_rng(seed)
    cos, (a, b) = random.uniform(-0.6, 0.6, 15), random.normal(0, (4, 2))
    delta = expit(a * cos + b) - expit(b) + random.normal(0, 0.03, 15)

    def mse(ab):
        return np.mean((delta - expit(ab[0] * cos + ab[1]) + expit(ab[1])) ** 2)

    best = optimize.differential_evolution(mse, [(-30, 30), (-10, 10)], tol=1e-8, rng=0)
    curve = interp.fit_response_curve(cos, delta)
    assert mse((curve.a, curve.b)) == pytest.approx(curve.mse) and curve.mse <= best.fun * 1.001
    others = (interp.fit_response_curve(np.delete(cos, i), np.delete(delta, i)).predict(cos[i]) for i in range(15))
    assert seed or curve.loo_mse == pytest.approx(np.mean((delta - list(others)) ** 2), rel=1e-3)


def test_many_patients_do_not_hide_that_phrases_differ():
    random = np.random.default_rng(0)
    cos = np.linspace(-0.5, 0.7, 31)[:, None].repeat(60, axis=1)
    delta = expit(3 * cos - 1) - expit(-1) + random.normal(0, 0.08, (31, 1)) + random.normal(0, 0.02, cos.shape)
    cos[0] = np.nan
    curve, flat = interp.fit_response_curve(cos, delta), interp.fit_response_curve(cos[:, 0], delta.mean(axis=1))
    a, alone = curve.estimates["a"], flat.estimates["a"]
    assert len(curve.cos) == 30 and a.low < 3 < a.high and curve.is_fit
    assert a.high - a.low == pytest.approx(alone.high - alone.low, rel=0.2)
    lines = [np.polyfit(np.delete(curve.cos, out), np.delete(curve.delta, out), 1) for out in range(30)]
    errors = [np.polyval(line, x) - y for line, x, y in zip(lines, curve.cos, curve.delta, strict=True)]
    assert curve.left_out["line"] == pytest.approx(np.mean(np.square(errors)))


def test_a_curve_that_is_no_fit_is_not_drawn():
    random = np.random.default_rng(0)
    curve = interp.fit_response_curve(random.uniform(-0.3, 0.8, 31), random.normal(0.1, 0.1, 31))
    assert not curve.is_fit and curve.headline().startswith("no fit")
    assert all(len(line.get_xdata()) == 2 for line in curve.plot(Figure().subplots()).lines), "only the axes"


@pytest.mark.parametrize(
    "cos, delta, cause",
    [
        ([0.1, 0.2], [0.0, 0.1], "Too few phrases"),
        ([0.1] * 5, [0.0] * 5, "Too few phrases"),
        ([0.1, 0.2, 0.3], [0.0, 0.1], "one shape"),
        ([0.1, 0.2, 0.3], [0.0, 1.0, 2.0], "change in probability"),
    ],
)
def test_data_that_cannot_be_fitted_is_refused(cos, delta, cause):
    with pytest.raises(InterpError, match=cause):
        interp.fit_response_curve(cos, delta)


@settings(max_examples=10)
@given(seed=st.integers(0, 999), sign=st.sampled_from([-1, 1]))
def test_a_shares_interval_equals_scipys_paired_bootstrap(seed, sign):
    random = np.random.default_rng(seed)
    whole = sign * random.normal(2, 1, 60)
    part = 0.7 * whole + random.normal(0, 0.3, 60)
    ours, itself = share_estimates(np.stack([part, whole]), whole, seed)
    theirs = stats.bootstrap(
        (part, whole), lambda a, b, axis: a.mean(axis) / b.mean(axis), paired=True, method="percentile", rng=random
    ).confidence_interval
    assert ours.value == pytest.approx(part.sum() / whole.sum())
    assert (ours.low, ours.high) == pytest.approx(tuple(theirs), abs=0.1 * (theirs.high - theirs.low))
    assert (itself.value, itself.low, itself.high) == pytest.approx((1, 1, 1))


def test_a_share_of_no_clear_effect_is_undefined():
    for whole in (np.tile([-1.0, 1.01], 20), np.zeros(4), np.full(30, 1e-6)):
        assert np.isnan(share_estimates(np.ones((1, len(whole))), whole, 0)[0].value)


@given(seed=st.integers(0, 999))
def test_the_principal_axis_equals_scikit_learns_on_centred_pairs(seed):
    baseline, treated = np.random.default_rng(seed).normal(size=(2, 12, 5)) + np.arange(2)[:, None, None]
    middle = (baseline + treated) / 2
    expected = PCA(1).fit(np.concatenate([baseline - middle, treated - middle])).components_[0]
    assert abs(cosine(principal_axis(baseline, treated), expected)) == pytest.approx(1)


def test_the_logistic_axis_discounts_an_axis_on_which_patients_vary():
    baseline = np.random.default_rng(0).normal(size=(2000, 2)) * [1, 4]
    # The best linear rule for two Gaussians is the mean difference over the variance.
    assert cosine(logistic_axis(baseline, baseline + 1), np.array([1, 1 / 16])) > 0.999
