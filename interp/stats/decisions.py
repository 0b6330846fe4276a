"""How good a classifier's decisions and probabilities are, under many weightings of the same units.

`counts` is `resample unit`, and each result has a value per resample. What would divide by zero is NaN.
"""

import numpy as np

BINS = 10
FOLDS = 5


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


def deal_folds(labels: np.ndarray, seed: int) -> np.ndarray:
    """Each unit's fold. Every fold gets its share of each class."""
    order = np.lexsort((np.random.default_rng(seed).permutation(len(labels)), labels))
    return np.argsort(order) % FOLDS


def tuned_f1(labels: np.ndarray, scores: np.ndarray, folds: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The positive class's F1 when each fold is cut at the threshold that is best for the other folds.

    A threshold is one of the scores, so the result depends on their order alone. A unit keeps its fold in every
    resample, so no copy of it helps to choose its own threshold.
    """
    order = np.argsort(-scores, kind="stable")
    counts, positive, folds, rows = counts[:, order], labels[order] == 1, folds[order], np.arange(len(counts))
    cuts = np.flatnonzero(np.append(scores[order][1:] != scores[order][:-1], True))

    def above_each_cut(members: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        held = counts * members
        return held.cumsum(axis=1)[:, cuts], (held * positive).cumsum(axis=1)[:, cuts]

    all_called, all_hits = above_each_cut(np.ones(len(order)))
    called, hits = np.zeros(len(counts)), np.zeros(len(counts))
    for fold in range(FOLDS):
        own_called, own_hits = above_each_cut(folds == fold)
        other_hits = all_hits - own_hits
        best = (other_hits / np.maximum(all_called - own_called + other_hits[:, -1:], 1)).argmax(axis=1)
        called, hits = called + own_called[rows, best], hits + own_hits[rows, best]
    return 2 * hits / (called + all_hits[:, -1])
