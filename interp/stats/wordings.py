"""Intervals for sentences that are each run on a few units, where the sentence varies far more than the unit.

A table has a row for each sentence and unit: `frame`, `kind`, `item`, `unit` and a value. Frames, units and the items
of each kind are all samples. The variance adds what each contributes, less what the frames already show of it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtr, stdtrit

from interp.stats.bootstrap import MIN_UNITS, NEGLIGIBLE, Estimate
from interp.stats.significance import holm

MIN_FRAMES = 8


class Items(NamedTuple):
    """The variance of the offset that an item has in every frame, and the sampling variance of that estimate."""

    variance: float = 0
    error: float = 0


def over_wordings(
    rows: pd.DataFrame,
    value: str,
    kind: str,
    less: Sequence[str] = (),
    items: Items | None = None,
    own_item: bool = False,
) -> Estimate:
    """The mean over frames of a kind's value, less that of other kinds in the same frame and for the same unit.

    `items` are those of the other kinds, or else of the kind itself, if they are a sample.
    With `own_item`, the interval is widened by one item's own offset. It then excludes zero only if the kind stands
    further from the others than any one of their items might.
    """
    cells = rows.pivot_table(value, ["frame", "unit"], "kind").reindex(columns=[kind, *less]).dropna()
    if cells.empty:
        return Estimate(math.nan, math.nan, math.nan, 0)
    paired = cells[kind] - (cells[list(less)].mean(axis=1) if less else 0)
    frames, units = (cells.index.get_level_values(name) for name in ("frame", "unit"))
    n_frames, n_units = frames.nunique(), units.nunique()
    weights = 1 / paired.groupby(frames).transform("size") / n_frames
    mean = float(paired @ weights)
    if n_frames < MIN_FRAMES or n_units < MIN_UNITS:
        return Estimate(mean, math.nan, math.nan, n_units)

    frame_means = paired.groupby(frames).mean()
    variance = frame_means.var() / n_frames
    # Within its frame, so that a unit is not blamed for the sentences that it happened to get.
    own = (paired - paired.groupby(frames).transform("mean")) * weights
    variance += max((own.groupby(units).sum() ** 2).sum() - (own**2).sum(), 0) * n_units / (n_units - 1)
    items, spellings = items or Items(), _spellings(rows[rows["kind"] == kind], frame_means)
    uses = rows[rows["kind"].isin(less or [kind])].drop_duplicates(["frame", "item"])["item"].value_counts()
    share = (uses**2 - uses).sum() / uses.sum() ** 2 + own_item
    total = variance + share * items.variance + spellings.variance
    # Satterthwaite's degrees of freedom.
    error = 2 * variance**2 / (n_frames - 1) + share**2 * items.error + spellings.error
    freedom = 2 * total**2 / error if total else math.inf
    # Arithmetic alone moves all units alike by a little, and so must never give a verdict.
    half = max(float(stdtrit(max(freedom, MIN_FRAMES), 0.975)) * math.sqrt(total), NEGLIGIBLE)
    return Estimate(mean, mean - half, mean + half, n_units)


def _spellings(rows: pd.DataFrame, means: pd.Series) -> Items:
    """What a kind with one item a frame adds to the variance of its mean, by using each item in several frames."""
    used = rows.drop_duplicates(["frame", "item"]).set_index("frame")["item"]
    if not used.index.is_unique:
        return Items()
    by_item, n = means.groupby(used[means.index]), len(means)
    if not 1 < (count := by_item.ngroups) < n:
        return Items()
    sizes, fitted = by_item.size(), by_item.transform("mean")
    between, noise = ((fitted - means.mean()) ** 2).sum() / (count - 1), ((means - fitted) ** 2).sum() / (n - count)
    scale = (sizes**2 - sizes).sum() / n**2 * (count - 1) / (n - (sizes**2).sum() / n)
    return Items(max(scale * (between - noise), 0), 2 * scale**2 * (between**2 / (count - 1) + noise**2 / (n - count)))


def item_offsets(rows: pd.DataFrame, value: str) -> Items:
    """How much items differ within their kinds, by Henderson's third method."""
    means = rows.groupby(["frame", "kind", "item"], as_index=False)[value].mean().dropna()
    fixed, items = (pd.get_dummies(means[names]).to_numpy(float) for names in (["frame", "kind"], ["item"]))

    def left(design: np.ndarray, values: np.ndarray) -> tuple[float, int]:
        fit, _, rank, _ = np.linalg.lstsq(design, values)
        return float(((values - design @ fit) ** 2).sum()), len(design) - int(rank)

    if means.empty:
        return Items()
    y = means[value].to_numpy(float)
    (without, many), (within, few) = left(fixed, y), left(np.hstack([fixed, items]), y)
    if not 0 < few < many:
        return Items()
    between, noise, scale = (without - within) / (many - few), within / few, (many - few) / left(fixed, items)[0]
    return Items(max(scale * (between - noise), 0), 2 * scale**2 * (between**2 / (many - few) + noise**2 / few))


def against_rest(categories: pd.Series, values: pd.Series) -> pd.DataFrame:
    """Each category's mean less that of the sentences with none. Most have few, so all share one variance."""
    name, by_category = values.name, values.groupby(categories, sort=False)
    rest, sizes = values[categories.isna()].dropna(), by_category.count()
    squares = ((values - by_category.transform("mean")) ** 2).sum() + ((rest - rest.mean()) ** 2).sum()
    freedom = (sizes - 1).clip(lower=0).sum() + len(rest) - 1
    with np.errstate(invalid="ignore", divide="ignore"):
        gain, error = (
            by_category.mean() - rest.mean(),
            np.sqrt(squares / freedom * (1 / sizes + 1 / np.float64(len(rest)))),
        )
        half, p = stdtrit(freedom, 0.975) * error, 2 * stdtr(freedom, -(gain / error).abs())
    bounds = {name: gain, f"{name}_low": gain - half, f"{name}_high": gain + half}
    return pd.DataFrame({"phrases": sizes, **bounds, f"{name}_p_holm": holm(p.to_numpy())})
