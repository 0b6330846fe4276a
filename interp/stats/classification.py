"""How good a classifier's ranking, decisions and probabilities are, under many weightings of the same units.

`counts` is `resample unit`, and each result has a value per resample. What would divide by zero is NaN.

A threshold is a place among the scores, so results depend on their order alone. A unit with no score is never called
positive. `counts` is `resample unit`; a unit keeps its fold in each, so no copy of it picks its own threshold.
"""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from interp.stats.bootstrap import Estimate, Seed, independent_units, sample_and_resamples

Metric = Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def auroc(labels: np.ndarray, log_odds: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The chance that a positive outscores a negative, ties counting half, for each row of `resample unit`."""
    positive = labels == 1
    order = np.argsort(log_odds[~positive])
    negatives = log_odds[~positive][order]
    below = np.pad(counts[:, ~positive][:, order].cumsum(axis=1), ((0, 0), (1, 0)))
    beaten = below[:, negatives.searchsorted(log_odds[positive], "left")]
    beaten_or_tied = below[:, negatives.searchsorted(log_odds[positive], "right")]
    wins = (counts[:, positive] * (beaten + beaten_or_tied) / 2).sum(axis=1)
    with np.errstate(invalid="ignore"):
        return wins / (counts[:, positive].sum(axis=1) * below[:, -1])


def f1(labels: np.ndarray, log_odds: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The positive class's F1, predicting positive where the log-odds are above zero."""
    predicted, positive = log_odds > 0, labels == 1
    with np.errstate(invalid="ignore"):
        return 2 * (counts @ (predicted & positive)) / (counts @ predicted + counts @ positive)


def balanced_units(labels: np.ndarray, groups: np.ndarray | None = None) -> int:
    """The smaller class limits precision, so the units count as twice its size. A group counts once."""
    smaller = int(min((labels == 0).sum(), (labels == 1).sum()))
    return 2 * smaller if groups is None or not smaller else independent_units(labels, groups)


def negative_weight(labels: np.ndarray, prevalence: float) -> float:
    """What each negative unit must weigh, beside a positive one, for the sample to have this `prevalence`."""
    return float((labels == 1).sum() / max((labels == 0).sum(), 1) * (1 - prevalence) / prevalence)


def at_prevalence(metric: Metric, prevalence: float) -> Metric:
    """The `metric` as it would be with that share of positives."""
    return lambda labels, scores, counts: metric(
        labels, scores, counts * np.where(labels == 1, 1, negative_weight(labels, prevalence))
    )


def compare(metric: Metric, labels: np.ndarray, log_odds: np.ndarray, seed: Seed) -> list[Estimate]:
    """The metric for the first row of `condition unit`, then for each other row: its own, and its gain over the first.

    Classes are resampled apart.
    """
    counts = sample_and_resamples(len(labels), seed, labels)
    n = balanced_units(labels)

    def estimate(values: np.ndarray) -> Estimate:
        return Estimate.from_draws(values[0], values[1:], n)

    first = metric(labels, log_odds[0], counts)
    others = (metric(labels, row, counts) for row in log_odds[1:])
    return [estimate(first), *(estimate(values) for other in others for values in (other, other - first))]


BINS = 10


def decision_metrics(labels: np.ndarray, predictions: np.ndarray, counts: np.ndarray) -> dict[str, np.ndarray]:
    """A NaN prediction is invalid: it misses the unit's class, and is no vote for the other."""
    sets = [(labels == one, predictions == one, (labels == one) & (predictions == one)) for one in (0, 1)]
    true, predicted, hits = (counts @ np.array(pair, dtype=float).T for pair in zip(*sets, strict=True))
    f1, total = 2 * hits / (true + predicted), true.sum(axis=1)
    return {
        "f1": f1[:, 1],
        "precision": hits[:, 1] / predicted[:, 1],
        "recall": hits[:, 1] / true[:, 1],
        "accuracy": hits.sum(axis=1) / total,
        "f1_macro": f1.mean(axis=1),
        "f1_weighted": np.nansum(f1 * true, axis=1) / total,
    }


def chance_levels(prevalence: float) -> dict[str, float]:
    """Each F1 of a guess that follows the classes' shares, and the positive class's F1 of always answering positive."""
    return {
        "f1_chance": prevalence,
        "f1_always": 2 * prevalence / (1 + prevalence),
        "f1_macro_chance": 0.5,
        "f1_weighted_chance": prevalence**2 + (1 - prevalence) ** 2,
    }


def calibration_error(labels: np.ndarray, p_positive: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The mean gap between P(positive) and the share of positives, over bins of equal width."""
    bins = np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], p_positive)
    gaps = counts @ (np.eye(BINS)[bins] * (labels - p_positive)[:, None])
    return np.abs(gaps).sum(axis=1) / counts.sum(axis=1)


FOLDS = 5


def deal_folds(labels: np.ndarray, seed: int, groups: np.ndarray | None = None) -> np.ndarray:
    """Each unit's fold. Every fold gets its share of each class, and a group stays whole."""
    if groups is not None:
        groups = np.unique(groups, return_inverse=True)[1]
        return deal_folds(np.bincount(groups, labels) / np.bincount(groups), seed)[groups]
    order = np.lexsort((np.random.default_rng(seed).permutation(len(labels)), labels))
    return np.argsort(order) % FOLDS


def tuned_f1(
    labels: np.ndarray, scores: np.ndarray, folds: np.ndarray, counts: np.ndarray, weights: Sequence[float] = (1,)
) -> np.ndarray:
    """At the threshold that gives the best F1, as `weight resample`: for each of the `weights` of a negative unit."""
    each, (called, hits) = np.arange(len(counts)), np.zeros((2, len(weights), len(counts)))
    for fold, (own, own_hits), (other, other_hits) in _above_each_cut(labels, scores, folds, counts):
        positives = np.maximum(counts @ (labels * (folds != fold)), 1)
        for row, weight in enumerate(weights):
            best = (other_hits[1:] / (_weighed(other[1:], other_hits[1:], weight) + positives)).argmax(axis=0) + 1
            called[row] += _weighed(own[best, each], own_hits[best, each], weight)
            hits[row] += own_hits[best, each]
    return 2 * hits / (called + counts @ labels)


def best_threshold(labels: np.ndarray, scores: np.ndarray, weight: float = 1) -> float:
    """The lowest score that is called positive where F1 is best, if a negative unit has this `weight`."""
    values, places = np.unique(-scores, return_inverse=True)
    called, hits = np.bincount(places).cumsum(), np.bincount(places, labels).cumsum()
    return float(-values[(hits / (_weighed(called, hits, weight) + hits[-1])).argmax()])


def _weighed(called: np.ndarray, hits: np.ndarray, weight: float) -> np.ndarray:
    return called if weight == 1 else hits + weight * (called - hits)


def matched_f1(
    labels: np.ndarray, scores: np.ndarray, like: np.ndarray, folds: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """At the threshold that calls as many units positive as the predictions `like` do. Ties at it count in part."""
    each, called, hits = np.arange(len(counts)), 0.0, 0.0
    for fold, (own, own_hits), (other, _) in _above_each_cut(labels, scores, folds, counts):
        wanted = (counts @ ((like == 1) & ~np.isnan(scores) & (folds != fold))).astype(other.dtype)
        cut = np.maximum(np.count_nonzero(other < wanted, axis=0), 1)
        part = (wanted - other[cut - 1, each]) / np.maximum(other[cut, each] - other[cut - 1, each], 1)
        # To call everyone positive is to have no threshold, not one at the lowest score that was seen.
        everyone = wanted == other[-1]
        cut, part = np.where(everyone, len(other) - 1, cut), np.where(everyone, 1, part)
        called = called + part * own[cut, each] + (1 - part) * own[cut - 1, each]
        hits = hits + part * own_hits[cut, each] + (1 - part) * own_hits[cut - 1, each]
    return 2 * hits / (called + counts @ labels)


def _above_each_cut(
    labels: np.ndarray, scores: np.ndarray, folds: np.ndarray, counts: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each fold and then for the others: the units, and the positive ones, above each cut, as `2 cut resample`.

    The first cut is above all scores, and each next one is below one more distinct score.
    """
    order = np.argsort(-scores, kind="stable")[: (~np.isnan(scores)).sum()]
    cuts = np.flatnonzero(np.r_[True, scores[order][1:] != scores[order][:-1], True])
    weights, own = counts.T.astype(np.int32, order="C"), []
    for fold in range(FOLDS):
        places = np.flatnonzero(folds[order] == fold)
        sums = np.zeros((2, len(places) + 1, len(counts)), dtype=np.int32)
        sums[:, 1:] = weights[order[places]]
        sums[1, 1:][labels[order[places]] != 1] = 0
        own.append(sums.cumsum(axis=1, dtype=np.int32).take(places.searchsorted(cuts), axis=1))
    whole = sum(own[1:], own[0])
    return ((fold, one, whole - one) for fold, one in enumerate(own))
