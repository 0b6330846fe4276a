"""Intervals for sentences that are each run on a few units, where the sentence varies far more than the unit.

A table has a row for each sentence and unit: `frame`, `kind`, `item`, `unit` and a value. Frames, units and the items of
a control are all samples. The variance adds what each contributes, less what the frames already show of it.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from interp.stats.bootstrap import MIN_UNITS, NEGLIGIBLE, Estimate

MIN_FRAMES = 8


class Items(NamedTuple):
    """The variance of the offset that an item has in every frame, and the sampling variance of that estimate."""

    variance: float = 0
    error: float = 0


def over_wordings(
    rows: pd.DataFrame, value: str, kind: str, less: Sequence[str] = (), items: Items = Items(), own_item: bool = False
) -> Estimate:
    """The mean over frames of a kind's value, less that of other kinds in the same frame and for the same unit.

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

    variance = paired.groupby(frames).mean().var() / n_frames
    # Within its frame, so that a unit is not blamed for the sentences that it happened to get.
    own = (paired - paired.groupby(frames).transform("mean")) * weights
    variance += max((own.groupby(units).sum() ** 2).sum() - (own**2).sum(), 0) * n_units / (n_units - 1)
    uses = rows[rows["kind"].isin(less)].drop_duplicates(["frame", "item"])["item"].value_counts()
    share = (uses**2 - uses).sum() / uses.sum() ** 2 + own_item if less else 0
    total = variance + share * items.variance
    # Satterthwaite's degrees of freedom.
    freedom = 2 * total**2 / (2 * variance**2 / (n_frames - 1) + share**2 * items.error) if total else math.inf
    # Arithmetic alone moves all units alike by a little, and so must never give a verdict.
    half = max(stdtrit(max(freedom, MIN_FRAMES), 0.975) * math.sqrt(total), NEGLIGIBLE)
    return Estimate(mean, mean - half, mean + half, n_units)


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
