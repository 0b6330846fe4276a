"""The mean of paired differences as a vector: its size, its angle to another, and how well it replicates."""

from dataclasses import dataclass

import numpy as np

from interp.stats.bootstrap import Estimate, resample_counts

_SPLITS = 200


@dataclass(frozen=True)
class MeanVector:
    """`reliability` is the cosine between the means of two random halves; its bounds are over the splits."""

    vector: np.ndarray
    norm: Estimate
    cosine: Estimate
    reliability: Estimate


def cosine(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Along the last axis; NaN where a vector is zero."""
    with np.errstate(invalid="ignore"):
        return np.vecdot(first, second) / (np.linalg.norm(first, axis=-1) * np.linalg.norm(second, axis=-1))


def mean_vector(differences: np.ndarray, reference: np.ndarray, seed: int) -> MeanVector:
    """Summarise `unit hidden`, in float64; `cosine` is to `reference`."""
    differences = differences.astype(np.float64)
    n = len(differences)
    mean, draws = differences.mean(axis=0), resample_counts(n, seed) @ differences / n
    halves = np.random.default_rng(seed).permuted(np.tile(np.arange(n) < n // 2, (_SPLITS, 1)), axis=1)
    agreement = cosine(halves @ differences, ~halves @ differences)
    return MeanVector(
        mean,
        Estimate.from_draws(float(np.linalg.norm(mean)), np.linalg.norm(draws, axis=1), n),
        Estimate.from_draws(float(cosine(mean, reference)), cosine(draws, reference), n),
        Estimate.from_draws(agreement.mean(), agreement, n),
    )
