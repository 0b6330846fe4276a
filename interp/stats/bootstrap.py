"""Seeded intervals, percentile and BCa. A resample is a row of counts, so a statistic is computed for all at once."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pandas as pd

RESAMPLES = 2000
# Below this, a 95% interval covers too little (85% at 8 units), so none is given.
MIN_UNITS = 20
# In log-odds. Even in float32, the same prompt in another batch differs a little, and alike for all patients.
NEGLIGIBLE = 1e-3
_BLOCK = 2**18


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% interval over `n` units. The bounds are NaN when there are too few."""

    value: float
    low: float
    high: float
    n: int

    @classmethod
    def from_draws(cls, value: float, draws: np.ndarray, n: int, at_least: int = MIN_UNITS) -> "Estimate":
        draws = draws[np.isfinite(draws)]
        if n < at_least or not len(draws):
            return cls(float(value), math.nan, math.nan, n)
        low, high = np.percentile(draws, [2.5, 97.5])
        return cls(float(value), float(low), float(high), n)

    @classmethod
    def from_row(cls, row: Any, name: str) -> "Estimate":
        """From a table's row, as a series or a mapping. `n` is 0 if it has none."""
        return cls(row[name], row[f"{name}_low"], row[f"{name}_high"], int(row.get("n", 0)))

    @property
    def excludes_zero(self) -> bool | None:
        """None when there are too few units for a verdict."""
        return None if self.n < MIN_UNITS or math.isnan(self.low) else self.low > 0 or self.high < 0

    def __format__(self, spec: str) -> str:
        if math.isnan(self.value):
            return "undefined"
        interval = "" if math.isnan(self.low) else f" [{self.low:{spec}}, {self.high:{spec}}]"
        return f"{self.value:{spec}}{interval}"


@dataclass(frozen=True, eq=False)
class Grouped:
    """Stands wherever a seed does, for units that are not independent: each one's group is drawn whole."""

    seed: int
    groups: np.ndarray


Seed = int | Grouped


def seed_for(units: pd.DataFrame, seed: int) -> Seed:
    """What resamples these units: the seed, with their column `group` if they have one."""
    return Grouped(seed, units["group"].to_numpy()) if "group" in units else seed


def independent(n: int, seed: Seed) -> tuple[np.ndarray, int]:
    """Each of `n` units' group, numbered from 0, and the bare seed. A unit with no group is its own."""
    if not isinstance(seed, Grouped):
        return np.arange(n), seed
    if len(seed.groups) != n:
        raise ValueError(f"There are {n} units, and groups for {len(seed.groups)}.")
    return np.unique(seed.groups, return_inverse=True)[1], seed.seed


def resample_counts(n: int, seed: Seed, strata: np.ndarray | None = None, resamples: int = RESAMPLES) -> np.ndarray:
    """`resample unit`: how often each unit is drawn. With `strata`, each keeps its size.

    Too few groups give no resamples, and so no interval, however many units they have.
    """
    if isinstance(seed, Grouped):
        groups, bare = independent(n, seed)
        strata = np.zeros(n) if strata is None else strata
        if independent_units(strata, groups) < MIN_UNITS:
            return np.zeros((0, n))
        return resample_counts(groups.max() + 1, bare, _strata_of_groups(strata, groups), resamples)[:, groups]
    random = np.random.default_rng(seed)
    strata = np.zeros(n) if strata is None else strata
    counts = np.zeros((resamples, n))
    for stratum in np.unique(strata):
        size = int((strata == stratum).sum())
        counts[:, strata == stratum] = random.multinomial(size, np.full(size, 1 / size), resamples)
    return counts


def independent_units(strata: np.ndarray, groups: np.ndarray) -> int:
    """The groups, but at most twice as many as have the rarest stratum, since that limits precision."""
    rarest = min((len(np.unique(groups[strata == one])) for one in np.unique(strata)), default=0)
    return min(len(np.unique(groups)), 2 * rarest)


def _strata_of_groups(strata: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Groups that span strata make a stratum of their own. One that is too small would hardly vary."""
    kinds = np.unique(pd.crosstab(groups, strata).to_numpy() > 0, axis=0, return_inverse=True)[1].ravel()
    return kinds if np.bincount(kinds).min() >= MIN_UNITS / 2 else np.zeros(len(kinds))


def sample_and_resamples(n: int, seed: Seed, strata: np.ndarray | None = None) -> np.ndarray:
    """`resample_counts` after a first row that is the sample itself."""
    return np.vstack([np.ones(n), resample_counts(n, seed, strata)])


class Resamples:
    """The sample, and then resamples within strata. They are held a byte a count, and handed out in blocks."""

    def __init__(self, strata: np.ndarray, seed: Seed) -> None:
        self._groups: Any = slice(None)
        self._units = len(strata)
        if isinstance(seed, Grouped):
            self._groups, seed = independent(len(strata), seed)
            strata = _strata_of_groups(strata, self._groups)
        random = np.random.default_rng(seed)
        self._counts = np.ones((1 + RESAMPLES, len(strata)), dtype=np.uint8)
        for members in (np.flatnonzero(strata == stratum) for stratum in np.unique(strata)):
            for row in self._counts[1:]:
                row[members] = np.bincount(random.integers(len(members), size=len(members)), minlength=len(members))

    def of(self, statistics: Callable[[np.ndarray], Mapping[str, np.ndarray]]) -> dict[str, np.ndarray]:
        """`statistics` takes `resample unit`. Each result has the sample's value first."""
        rows = max(_BLOCK // self._units, 32)
        parts = (self._counts[at : at + rows, self._groups] for at in range(0, 1 + RESAMPLES, rows))
        with np.errstate(invalid="ignore", divide="ignore"):
            blocks = [statistics(part.astype(float)) for part in parts]
        return {name: np.concatenate([block[name] for block in blocks]) for name in blocks[0]}


def weighted_means(values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """`row unit` under `resample unit` to `row resample`, passing over NaN."""
    with np.errstate(invalid="ignore"):
        return (np.nan_to_num(values) @ counts.T) / (np.isfinite(values) @ counts.T)


def plain_means(values: np.ndarray) -> np.ndarray:
    """`row unit` to `row`, passing over NaN."""
    return weighted_means(values, np.ones((1, values.shape[1])))[:, 0]


def mean_estimates(values: np.ndarray, seed: Seed) -> list[Estimate]:
    """The mean of each row of `row unit`. All rows share their resamples."""
    draws = weighted_means(values, resample_counts(values.shape[1], seed))
    if isinstance(seed, Grouped):
        draws[[len(set(seed.groups[known])) < MIN_UNITS for known in np.isfinite(values)]] = np.nan
    sizes = np.isfinite(values).sum(axis=1).tolist()
    return [Estimate.from_draws(*row) for row in zip(plain_means(values), draws, sizes, strict=True)]


def share_estimates(parts: np.ndarray, whole: np.ndarray, seed: Seed) -> list[Estimate]:
    """The mean of each row of `row unit` over the mean of `whole`. Undefined if that mean may be zero."""
    total = mean_estimates(whole[None], seed)[0]
    if total.excludes_zero is False or abs(total.value) < NEGLIGIBLE:
        return [Estimate(math.nan, math.nan, math.nan, total.n)] * len(parts)
    counts = sample_and_resamples(len(whole), seed)
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = weighted_means(parts, counts) / weighted_means(whole[None], counts)
    return [Estimate.from_draws(row[0], row[1:], total.n) for row in shares]


def columns(name: str, estimates: Sequence[Estimate]) -> dict[str, list[float]]:
    """Estimates as the table columns `name`, `name_low` and `name_high`."""
    return {
        name: [one.value for one in estimates],
        f"{name}_low": [one.low for one in estimates],
        f"{name}_high": [one.high for one in estimates],
    }


# BCa reads further into the tails than a percentile interval does.
BCA_RESAMPLES = 9999
SEED = 0
BCA, TOO_FEW, DEGENERATE, NO_TRIALS = "BCa", "too few identities", "degenerate", "no trials"
# Rates are discrete, so many resamples tie with the estimate. Rounding error must not break those ties.
DECIMALS = 12
_ROWS_AT_ONCE = 256


def cluster_ratios(top: np.ndarray, bottom: np.ndarray) -> pd.DataFrame:
    """For each row of `ratio cluster`, the sum of `top` over that of `bottom`, with a 95% interval.

    `identities` counts the clusters that contribute. `interval` is "BCa", or says why there is none.
    """
    top, bottom = top.astype(float), bottom.astype(float)
    with np.errstate(invalid="ignore", divide="ignore"):
        value, n = top.sum(axis=1) / bottom.sum(axis=1), (bottom > 0).sum(axis=1)
        varies = (np.abs(top - value[:, None] * bottom) > 10**-DECIMALS).any(axis=1)
        kind = np.select([n == 0, n < MIN_UNITS, ~varies], [NO_TRIALS, TOO_FEW, DEGENERATE], BCA)
        bounds, rows = np.full((len(top), 2), np.nan), np.flatnonzero(kind == BCA)
        for block in (rows[at : at + _ROWS_AT_ONCE] for at in range(0, len(rows), _ROWS_AT_ONCE)):
            bounds[block] = _bca(top[block], bottom[block], value[block])
    return pd.DataFrame(
        {"identities": n, "value": value, "value_low": bounds[:, 0], "value_high": bounds[:, 1], "interval": kind}
    )


@lru_cache(maxsize=1)
def cluster_counts(clusters: int) -> np.ndarray:
    """`resample cluster`"""
    return resample_counts(clusters, SEED, resamples=BCA_RESAMPLES)


def _bca(top: np.ndarray, bottom: np.ndarray, value: np.ndarray) -> np.ndarray:
    counts = cluster_counts(top.shape[1]).T
    without_one = (top.sum(axis=1, keepdims=True) - top) / (bottom.sum(axis=1, keepdims=True) - bottom)
    return bca_bounds(value, (top @ counts) / (bottom @ counts), without_one)


def bca_bounds(value: np.ndarray, draws: np.ndarray, without_one: np.ndarray) -> np.ndarray:
    """`row bound`, from each row's value, its resamples, and its values with one cluster left out."""
    from scipy.special import ndtr, ndtri  # reading a study needs no scipy

    bias = ndtri(0.5 - np.nanmean(np.sign((draws - value[:, None]).round(DECIMALS)), axis=1) / 2)[:, None]
    influence = without_one.mean(axis=1, keepdims=True) - without_one
    acceleration = ((influence**3).sum(axis=1) / (6 * (influence**2).sum(axis=1) ** 1.5))[:, None]
    z = bias + ndtri([0.025, 0.975])
    levels = ndtr(bias + z / (1 - acceleration * z))
    return np.array([np.nanquantile(row, level) for row, level in zip(draws, levels, strict=True)])
