"""The direction along which paired states differ: its size, its angle to another, and how well it replicates."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from interp.stats.bootstrap import Estimate, Seed, independent, resample_counts

Axis = Callable[[np.ndarray, np.ndarray], np.ndarray]
# A split takes two fits of an axis, and only two sums for a mean.
_SPLITS, _AXIS_SPLITS = 200, 20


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


def mean_vector(differences: np.ndarray, reference: np.ndarray, seed: Seed) -> MeanVector:
    """Summarise `unit hidden`, in float64; `cosine` is to `reference`."""
    differences = differences.astype(np.float64)
    n = len(differences)
    counts, (groups, bare) = resample_counts(n, seed), independent(n, seed)
    mean, draws = differences.mean(axis=0), counts @ differences / counts.sum(axis=1, keepdims=True)
    first = np.arange(size := groups.max() + 1) < size // 2
    halves = np.random.default_rng(bare).permuted(np.tile(first, (_SPLITS, 1)), axis=1)[:, groups]
    agreement = cosine(halves @ differences, ~halves @ differences)
    return MeanVector(
        mean,
        Estimate.from_draws(float(np.linalg.norm(mean)), np.linalg.norm(draws, axis=1), n),
        Estimate.from_draws(float(cosine(mean, reference)), cosine(draws, reference), n),
        Estimate.from_draws(agreement.mean(), agreement[: len(counts)], n),
    )


def principal_axis(baseline: np.ndarray, treated: np.ndarray) -> np.ndarray:
    """The first principal component of the states, once each pair is centred on its own mean."""
    return np.linalg.svd(treated - baseline, full_matrices=False)[2][0]


def logistic_axis(baseline: np.ndarray, treated: np.ndarray) -> np.ndarray:
    """The weights of a ridge logistic probe for the condition. One scale for all axes keeps them in the same space."""
    from sklearn.linear_model import LogisticRegression  # takes a second to import

    states = np.concatenate([baseline, treated])
    states = states - states.mean(axis=0)
    states /= np.sqrt((states**2).sum(axis=1).mean()) or 1
    probe = LogisticRegression(C=1.0, tol=1e-8, max_iter=1000)
    return probe.fit(states, np.repeat([0, 1], len(baseline))).coef_[0]


AXES: dict[str, Axis] = {"pca": principal_axis, "logistic": logistic_axis}


def along(axis: Axis, baseline: np.ndarray, treated: np.ndarray) -> np.ndarray:
    """The part of the mean difference that lies along the axis, which so gets its sign and its length."""
    found = axis(baseline, treated)
    return found * ((treated - baseline).mean(axis=0) @ found) / (found @ found or 1)


def axis_vector(axis: Axis, baseline: np.ndarray, treated: np.ndarray, reference: np.ndarray, seed: Seed) -> MeanVector:
    """As `mean_vector`, from two `unit hidden`, but with no intervals over units."""
    groups, bare = independent(n := len(baseline), seed)
    random, agreement = np.random.default_rng(bare), []
    members = [np.flatnonzero(groups == group) for group in range(groups.max() + 1)]
    for _ in range(_AXIS_SPLITS if len(members) > 1 else 0):
        sides = np.array_split(random.permutation(len(members)), 2)
        halves = [np.concatenate([members[group] for group in side]) for side in sides]
        agreement.append(cosine(*(along(axis, baseline[half], treated[half]) for half in halves)))
    vector = along(axis, baseline, treated)
    values = np.linalg.norm(vector), cosine(vector, reference), np.mean(agreement) if agreement else np.nan
    return MeanVector(vector, *(Estimate(float(value), np.nan, np.nan, n) for value in values))
