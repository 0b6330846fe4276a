"""Put a table's rows in order of time, by a date or a number."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from interp.io.codebook import Column
from interp.io.values import DateOrder, code, days, without_codes

# What has no visit is older than any.
UNDATED = -np.inf
# Such as 31012024, 01.2024 or 310124, which as numbers are in the wrong order.
_DAY, _MONTH = r"(?:0[1-9]|[12]\d|3[01])", r"(?:0[1-9]|1[012])"
_PACKED_DATE = rf"\D*(?:\d{{1,4}}[.,]?(?:19|20)\d\d|(?:{_DAY}{_MONTH}|{_MONTH}{_DAY})\d\d)"


@dataclass(frozen=True, repr=False, eq=False)
class Visits:
    """The time of the visit that gave each patient's label, and how the study's `column` was read."""

    times: np.ndarray
    column: str
    kind: str | None
    order: Sequence[str]
    date_order: DateOrder | None
    from_zero: bool  # whether any row's visit is 0

    @property
    def prefix(self) -> str:
        """What comes before each number, such as the v of v2."""
        return match[1] if (match := re.fullmatch("numbers after '(.*)'", self.kind or "")) else ""

    @property
    def in_days(self) -> bool:
        return self.kind == "dates" or (self.kind == "numbers" and "day" in self.column.lower())


def visit_times(column: Column, order: Sequence[str] = ()) -> tuple[np.ndarray, str | None]:
    """Each row's time, and what kind of thing the column holds. Only times of one kind can be compared."""
    kind: str | None
    cells, cause = column.cells, "this is not a date or a number. If visits have names, list them under visit_order"
    if order:
        ranks = cells.map(code).map({code(name): rank for rank, name in enumerate(order)})
        times, kind, cause = ranks.dropna(), "names", "this is not under visit_order"
    elif (dates := column.dates(any_century=True)) is not None:
        times, kind = dates.map(days), "dates"
    else:
        times, kind = _numbers(column)
        if len(cells) and (packed := cells.str.fullmatch(_PACKED_DATE)).all():
            raise column.error(packed, "these may be dates that end in the year. Save them as 2024-01-31")
    if len(rest := without_codes(cells.drop(times.index), column.variable.missing).index):
        raise column.error(pd.Series(True, rest), f"the visits cannot be ordered, as {cause}")
    return np.append(times.to_numpy(float), UNDATED)[column.spread(times)], kind


def _numbers(column: Column) -> tuple[pd.Series, str | None]:
    numbers, words = column.numbers()
    if len(numbers) or not len(words):
        column.plausible(numbers)
        return numbers.astype(float), "numbers" if len(numbers) else None
    # BIDS has ses-1, ses-2; others have V1 or visit 1.
    parts = words.str.lower().str.extract(r"^(\D*)(\d+)$")
    prefix = next(iter(parts[0].mode()), "")
    return parts[1][parts[0] == prefix].astype(float), f"numbers after {prefix!r}"


def end_of_visit(times: np.ndarray, kind: str | None) -> np.ndarray:
    """A date with no time of day lasts until midnight. No visit is known to be later than one with no time at all."""
    ends = np.where(times == np.floor(times), times + 1 - 1e-6, times) if kind == "dates" else times
    return np.where(times == UNDATED, np.inf, ends)
