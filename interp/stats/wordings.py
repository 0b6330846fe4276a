"""Intervals for sentences that are each run on a few units, where the sentence varies far more than the unit.

A table has a row for each sentence and unit: `frame`, `kind`, `item`, `unit` and a value. Frames, units and the items of
a control are all samples. The variance adds what each contributes, less what the frames already show of it.
"""

import math
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from interp.stats.bootstrap import MIN_UNITS, NEGLIGIBLE, Estimate

MIN_FRAMES = 8


def over_wordings(
    rows: pd.DataFrame, value: str, kind: str, less: Sequence[str] = (), item_variance: float = 0, own_item: bool = False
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
    if less:
        variance += item_variance * ((uses**2 - uses).sum() / uses.sum() ** 2 + own_item)
    # Arithmetic alone moves all units alike by a little, and so must never give a verdict.
    half = max(stdtrit(n_frames - 1, 0.975) * math.sqrt(variance), NEGLIGIBLE)
    return Estimate(mean, mean - half, mean + half, n_units)


def item_variance(rows: pd.DataFrame, value: str) -> float:
    """The variance of an item's own offset within its kind, which it has in every frame (Henderson's method 3)."""
    means = rows.groupby(["frame", "kind", "item"], as_index=False)[value].mean().dropna()
    fixed, items = (pd.get_dummies(means[names]).to_numpy(float) for names in (["frame", "kind"], ["item"]))

    def left(design: np.ndarray, values: np.ndarray) -> tuple[float, int]:
        fit, _, rank, _ = np.linalg.lstsq(design, values)
        return float(((values - design @ fit) ** 2).sum()), len(design) - int(rank)

    if means.empty:
        return 0.0
    y = means[value].to_numpy(float)
    (without, many), (within, few) = left(fixed, y), left(np.hstack([fixed, items]), y)
    if not 0 < few < many:
        return 0.0
    return max((without - within * many / few) / left(fixed, items)[0], 0.0)
