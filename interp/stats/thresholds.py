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
    rows, called, hits = np.arange(len(counts)), 0.0, 0.0
    for fold, (own, own_hits), (other, other_hits) in _above_each_cut(labels, scores, folds, counts):
        positives = counts @ (labels * (folds != fold))
        best = (other_hits / np.maximum(other + positives[:, None], 1))[:, 1:].argmax(axis=1) + 1
        called, hits = called + own[rows, best], hits + own_hits[rows, best]
    return 2 * hits / (called + counts @ labels)


def matched_f1(
    labels: np.ndarray, scores: np.ndarray, like: np.ndarray, folds: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    """At the threshold that calls as many units positive as the predictions `like` do. Ties at it count in part."""
    rows, called, hits = np.arange(len(counts)), 0.0, 0.0
    for fold, (own, own_hits), (other, _) in _above_each_cut(labels, scores, folds, counts):
        wanted = counts @ ((like == 1) & ~np.isnan(scores) & (folds != fold))
        cut = np.maximum((other < wanted[:, None]).sum(axis=1), 1)
        part = (wanted - other[rows, cut - 1]) / np.maximum(other[rows, cut] - other[rows, cut - 1], 1)
        # To call everyone positive is to have no threshold, not one at the lowest score that was seen.
        everyone = wanted == other[:, -1]
        cut, part = np.where(everyone, other.shape[1] - 1, cut), np.where(everyone, 1, part)
        called = called + part * own[rows, cut] + (1 - part) * own[rows, cut - 1]
        hits = hits + part * own_hits[rows, cut] + (1 - part) * own_hits[rows, cut - 1]
    return 2 * hits / (called + counts @ labels)


def _above_each_cut(
    labels: np.ndarray, scores: np.ndarray, folds: np.ndarray, counts: np.ndarray
) -> Iterator[tuple[int, np.ndarray, np.ndarray]]:
    """For each fold and then for the others: the units, and the positive ones, above each cut, as `2 resample cut`.

    The first cut is above all scores, and each next one is below one more distinct score.
    """
    order = np.argsort(-scores, kind="stable")[: (~np.isnan(scores)).sum()]
    cuts = np.flatnonzero(np.r_[True, scores[order][1:] != scores[order][:-1], True])
    weights = np.stack([counts[:, order], counts[:, order] * labels[order]])

    def above(members: np.ndarray | bool) -> np.ndarray:
        return np.pad((weights * members).cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))[:, :, cuts]

    whole = above(True)
    for fold in range(FOLDS):
        own = above(folds[order] == fold)
        yield fold, own, whole - own
