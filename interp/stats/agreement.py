"""Agreement between raters on an ordered scale. Ratings are `unit rater`, with NaN for a blank."""

import math

import numpy as np

from interp.stats.bootstrap import Estimate, sample_and_resamples

# Alpha is undefined in a resample with one value only. Once those could fill a tail, the rest give no 95% interval.
_MOST_UNDEFINED = 0.025


def ordinal_alpha(ratings: np.ndarray, seed: int = 0) -> Estimate:
    """Krippendorff's alpha, over the units with two ratings or more. Undefined if those are all one value."""
    tallies = _tallies(ratings)
    if tallies.shape[1] < 2:
        return Estimate(math.nan, math.nan, math.nan, len(tallies))
    counts = sample_and_resamples(len(tallies), seed)
    # Pairs of a rating with itself stay in: they lie on the diagonal, where the distance is zero.
    pairs = np.einsum("uc,uk,u->uck", tallies, tallies, 1 / (tallies.sum(axis=1) - 1))
    totals = counts @ tallies
    # The ordinal distance is that between mid-ranks, so each resample has its own.
    ranks = totals.cumsum(axis=1) - totals / 2
    distances = (ranks[:, :, None] - ranks[:, None, :]) ** 2
    observed = (np.tensordot(counts, pairs, 1) * distances).sum(axis=(1, 2))
    expected = np.einsum("rc,rk,rck->r", totals, totals, distances) / (totals.sum(axis=1) - 1)
    with np.errstate(invalid="ignore"):
        alphas = 1 - observed / expected
    if np.isnan(alphas[1:]).mean() > _MOST_UNDEFINED:
        return Estimate(float(alphas[0]), math.nan, math.nan, len(tallies))
    return Estimate.from_draws(alphas[0], alphas[1:], len(tallies))


def exact_agreement(ratings: np.ndarray) -> float:
    """The share of a unit's pairs of ratings that are equal, averaged over the units that have a pair."""
    tallies = _tallies(ratings)
    given = tallies.sum(axis=1)
    return float(np.mean((tallies * (tallies - 1)).sum(axis=1) / (given * (given - 1)))) if len(given) else math.nan


def _tallies(ratings: np.ndarray) -> np.ndarray:
    """`unit value`: how many raters gave each value, in rising order, for the units with two ratings or more."""
    paired = ratings[np.isfinite(ratings).sum(axis=1) > 1]
    return (paired[:, :, None] == np.unique(paired[np.isfinite(paired)])).sum(axis=1)
