"""The positive class's F1 at another threshold, which each fold takes from the other folds.

A threshold is a place among the scores, so results depend on their order alone. A unit with no score is never called
positive. `counts` is `resample unit`; a unit keeps its fold in each, so no copy of it picks its own threshold.
"""

from collections.abc import Iterator

import numpy as np

FOLDS = 5


def deal_folds(labels: np.ndarray, seed: int) -> np.ndarray:
    """Each unit's fold. Every fold gets its share of each class."""
    order = np.lexsort((np.random.default_rng(seed).permutation(len(labels)), labels))
    return np.argsort(order) % FOLDS


def tuned_f1(labels: np.ndarray, scores: np.ndarray, folds: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """At the threshold that gives the best F1."""
    each, called, hits = np.arange(len(counts)), 0.0, 0.0
    for fold, (own, own_hits), (other, other_hits) in _above_each_cut(labels, scores, folds, counts):
        positives = np.maximum(counts @ (labels * (folds != fold)), 1)
        best = (other_hits[1:] / (other[1:] + positives)).argmax(axis=0) + 1
        called, hits = called + own[best, each], hits + own_hits[best, each]
    return 2 * hits / (called + counts @ labels)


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
