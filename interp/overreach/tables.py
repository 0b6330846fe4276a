"""The audit's rates as they are read from a run, and as people read them: in percent, side by side."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from interp.overreach.groups import INCOMPLETE
from interp.overreach.measures import CELL
from interp.overreach.wording import IDENTICAL, PAIRED, SINGLE
from interp.stats.bootstrap import BCA, NO_TRIALS, Estimate

_COUNTS = {"trials": int, "identities": int}
COLUMNS: dict[str, object] = dict.fromkeys(CELL, str) | {"measure": str, **_COUNTS, "value": Estimate, "interval": str}
TASK_NAMES = {SINGLE: "single images", PAIRED: "pairs", IDENTICAL: "identical images"}


def in_percent(table: pd.DataFrame, keys: list[str], headings: pd.Series, counts: Sequence[str]) -> pd.DataFrame:
    """A row for each combination of `keys`, with the most of its `counts`, and a column for each of the `headings`."""
    cells = table.assign(text=list(map(_percent, table.to_dict("records"))), heading=headings)
    wide = cells.pivot(index=keys, columns="heading", values="text")[headings.unique()]
    return cells.groupby(keys, sort=False)[list(counts)].max().join(wide).reset_index()


def _percent(row: Mapping[Any, Any]) -> str:
    """A missing interval is marked."""
    if row["interval"] in (NO_TRIALS, INCOMPLETE):
        return row["interval"]
    estimate = Estimate(100 * row["value"], 100 * row["value_low"], 100 * row["value_high"], row["identities"])
    return f"{estimate:.1f}".replace(", ", ",\xa0") + "\u2020" * (row["interval"] != BCA)
