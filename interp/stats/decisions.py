"""How good a classifier's decisions and probabilities are, under many weightings of the same units.

`counts` is `resample unit`, and each result has a value per resample. What would divide by zero is NaN.
"""

import numpy as np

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
