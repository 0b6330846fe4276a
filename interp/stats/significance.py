"""Tests of whether two classifiers differ on the same units, and Holm's correction for making many.

Units with the same number in `groups` are not independent. A test then takes the variance over groups.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy import stats

# Outcomes rarer than this are left out of a sum, which keeps its cost linear in the units.
_TAIL = 1e-17


def f1_test(labels: np.ndarray, first: np.ndarray, second: np.ndarray, groups: np.ndarray | None = None) -> float:
    """For the positive class's F1: the larger p of two tests, each of which holds its level where the other may not.

    Swapping predictions is exact at any size if the two are interchangeable. After a moved threshold they are not,
    though F1 may be equal, and with a rare class that test then rejects far too often.
    """
    return max(swap_test(labels, first, second), _delta_test(labels, first, second, groups))


def swap_test(labels: np.ndarray, first: np.ndarray, second: np.ndarray) -> float:
    """The exact permutation test that swaps each unit's two predictions.

    Only units that one of the two calls positive matter, and only how many of each class fall to the second.
    """
    positives = (labels == 1).sum()
    sides = []
    for members in (labels == 1, labels == 0):
        one, other = first[members] == 1, second[members] == 1
        sides.append(((one & other).sum(), (one != other).sum(), (other & ~one).sum()))
    (both_hits, hits, seen_hits), (both_false, false, seen_false) = sides

    def gain(to_second_hits: np.ndarray, to_second_false: np.ndarray) -> np.ndarray:
        def f1(tp: np.ndarray, fp: np.ndarray) -> np.ndarray:
            return 2 * (both_hits + tp) / (both_hits + tp + both_false + fp + positives)

        return np.abs(f1(to_second_hits, to_second_false) - f1(hits - to_second_hits, false - to_second_false))

    (rows, row_weights), (columns, column_weights) = _coin_flips(hits), _coin_flips(false)
    as_large = gain(rows[:, None], columns[None]) >= gain(seen_hits, seen_false) - 1e-12
    return float(np.clip(row_weights @ as_large @ column_weights, _TAIL * 100, 1))


def accuracy_test(labels: np.ndarray, first: np.ndarray, second: np.ndarray, groups: np.ndarray | None = None) -> float:
    """McNemar's exact test."""
    gained, lost = ((second == labels) & (first != labels)).sum(), ((first == labels) & (second != labels)).sum()
    p = float(stats.binomtest(int(gained), int(gained + lost)).pvalue) if gained + lost else 1.0
    effects = (1.0 * (second == labels) - (first == labels)) / len(labels)
    return p if groups is None else max(p, _over_groups(effects.sum(), effects, np.zeros(len(labels)), groups))


def auroc_test(labels: np.ndarray, first: np.ndarray, second: np.ndarray, groups: np.ndarray | None = None) -> float:
    """DeLong's test, with groups much as Obuchowski (1997) extends it.

    Swapping scores would be no test of ranking, since a mere shift of all of them would pass for a change. `first` may
    have several rows of scores, and then has their mean AUROC.
    """
    positive = labels == 1
    changes = [
        _share_below(second, members) - np.mean([_share_below(one, members) for one in np.atleast_2d(first)], axis=0)
        for members in (positive, ~positive)
    ]
    gain = changes[0].mean()
    variances = [change.var(ddof=1) / len(change) for change in changes]
    if abs(gain) < 1e-12:
        return 1.0
    if groups is not None:
        effects = np.empty(len(labels))
        effects[positive], effects[~positive] = changes[0] / len(changes[0]), -changes[1] / len(changes[1])
        return _over_groups(gain, effects, labels, groups)
    if sum(variances) < 1e-24:
        # Every unit moved alike, as from a constant score to a perfect one: a sign test on the smaller class.
        return math.ldexp(2, -min(map(len, changes)))
    return _welch(gain, variances, list(map(len, changes)))


def holm(p_values: np.ndarray) -> np.ndarray:
    """Adjusted so that the chance of any false finding among them stays at the level. NaN is no test."""
    tested = np.flatnonzero(~np.isnan(p_values))
    order = tested[np.argsort(p_values[tested])]
    adjusted = np.full(len(p_values), np.nan)
    adjusted[order] = np.maximum.accumulate(p_values[order] * np.arange(len(order), 0, -1)).clip(max=1)
    return adjusted


def _delta_test(labels: np.ndarray, first: np.ndarray, second: np.ndarray, groups: np.ndarray | None) -> float:
    """By the delta method. Half a unit is added to each cell of a class's table, or no hits would seem certain."""
    calls = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])
    cells = 2 * (first == 1) + (second == 1)
    positive, negative = (np.bincount(cells[labels == one], minlength=4) + 0.5 for one in (1, 0))
    totals = calls @ (positive + negative) + positive.sum()
    f1, signs = 2 * (calls @ positive) / totals, np.array([-1, 1])
    # What one more unit in each cell adds to the gain.
    effects = ((signs * (2 - f1) / totals) @ calls, (signs * -f1 / totals) @ calls)
    sizes = positive.sum(), negative.sum()
    variances = [
        size * np.cov(one, aweights=table, ddof=0)
        for size, one, table in zip(sizes, effects, (positive, negative), strict=True)
    ]
    p = _welch(f1[1] - f1[0], variances, sizes)
    own = np.where(labels == 1, effects[0][cells], effects[1][cells])
    return p if groups is None else max(p, _over_groups(f1[1] - f1[0], own, labels, groups))


def _over_groups(gain: float, effects: np.ndarray, strata: np.ndarray, groups: np.ndarray) -> float:
    """A t-test of a gain to which each unit adds its effect. A few large groups count as fewer than they are."""
    groups = np.unique(groups, return_inverse=True)[1]
    sums, effective = np.zeros(groups.max() + 1), math.inf
    for members in (strata == one for one in np.unique(strata)):
        shares = np.bincount(groups, members) / members.sum()
        # A large group draws the mean towards itself, which hides its own error. The jackknife's factor undoes that.
        sums += np.bincount(groups, members * (effects - effects[members].mean())) / np.maximum(1 - shares, _TAIL)
        effective = min(effective, 1 / (shares @ shares))
    if abs(gain) < 1e-12:
        return 1.0
    if sums @ sums < 1e-24:
        return min(2 ** (1 - effective), 1)
    return float(2 * stats.t.sf(abs(gain) / math.sqrt(sums @ sums), max(effective - 1, 1)))


def _welch(gain: float, variances: Sequence[float], sizes: Sequence[float]) -> float:
    """Each class adds a variance. Welch's degrees of freedom keep a small class from inflating the level."""
    freedom = sum(variances) ** 2 / sum(one**2 / (size - 1) for one, size in zip(variances, sizes, strict=True))
    return float(2 * stats.t.sf(abs(gain) / math.sqrt(sum(variances)), freedom))


def _coin_flips(n: int) -> tuple[np.ndarray, np.ndarray]:
    weights = stats.binom.pmf(heads := np.arange(n + 1), n, 0.5)
    return heads[weights > _TAIL], weights[weights > _TAIL]


def _share_below(scores: np.ndarray, members: np.ndarray) -> np.ndarray:
    """For each member, the share of the other class that it outscores, ties counting half."""
    return (stats.rankdata(scores)[members] - stats.rankdata(scores[members])) / (~members).sum()
