"""AUROC and F1 under many weightings of the same units, and their paired comparison."""

from collections.abc import Callable

import numpy as np

from interp.stats.bootstrap import Estimate, sample_and_resamples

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


def balanced_units(labels: np.ndarray) -> int:
    """The smaller class limits precision, so the units count as twice its size."""
    return 2 * int(min((labels == 0).sum(), (labels == 1).sum()))


def compare(metric: Metric, labels: np.ndarray, log_odds: np.ndarray, seed: int) -> list[Estimate]:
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
