"""Intervals over groups cover, where those over their units do not. All data are simulated."""

import numpy as np
import pytest

from interp.stats.bootstrap import Grouped, mean_estimates, resample_counts
from interp.stats.classification import auroc, compare
from interp.stats.vectors import AXES, axis_vector, mean_vector

GROUPS = np.repeat(np.arange(40), np.random.default_rng(0).integers(2, 9, 40))


def test_the_interval_of_a_mean_covers():
    random = np.random.default_rng(1)
    values = random.normal(size=(600, 40))[:, GROUPS] + random.normal(scale=0.5, size=(600, len(GROUPS)))
    whole, apart = (np.mean([not x.excludes_zero for x in mean_estimates(values, s)]) for s in (Grouped(0, GROUPS), 0))
    assert 0.91 < whole < 0.97 and apart < 0.7


@pytest.mark.parametrize("labels", [GROUPS % 2, (GROUPS < 35) * (np.arange(len(GROUPS)) % 2)], ids=["pure", "mixed"])
def test_useless_scores_are_rarely_called_a_gain_in_auroc(labels):
    random = np.random.default_rng(2)
    scores = random.normal(size=(120, 40, 2))[:, GROUPS, labels] + random.normal(scale=0.3, size=(120, len(GROUPS)))
    gains = compare(auroc, labels, np.vstack([np.zeros(len(GROUPS)), scores]), Grouped(0, GROUPS))[2::2]
    assert np.mean([one.excludes_zero for one in gains]) < 0.11


def test_noise_that_a_group_shares_is_not_reliable():
    states = np.random.default_rng(3).normal(size=(40, 200))[GROUPS]
    reference, zero = np.ones(200), np.zeros_like(states)
    for find in (mean_vector, lambda one, *rest: axis_vector(AXES["logistic"], zero, one, *rest)):
        assert abs(find(states, reference, Grouped(0, GROUPS)).reliability.value) < 0.15
        assert find(states, reference, 0).reliability.value > 0.5


def test_a_row_that_only_few_groups_answer_has_no_interval():
    values = np.stack([GROUPS, np.where(GROUPS < 19, GROUPS, np.nan)])
    assert [one.excludes_zero for one in mean_estimates(values, Grouped(0, GROUPS))] == [True, None]
    with pytest.raises(ValueError, match="groups for"):
        resample_counts(3, Grouped(0, GROUPS))
