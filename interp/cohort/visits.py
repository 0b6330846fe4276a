"""Put a table's rows in order of time, by a date or a number."""

import numpy as np
import pandas as pd

from interp.cohort.dates import days
from interp.cohort.decoding import Column
from interp.cohort.values import without_codes

# What has no visit is older than any.
UNDATED = -np.inf


def visit_times(column: Column) -> tuple[np.ndarray, str | None]:
    """Each row's time, and what kind of thing the column holds. Only times of one kind can be compared."""
    kind: str | None
    if (dates := column.dates(any_century=True)) is not None:
        times, rest, kind = (
            dates.map(days),
            without_codes(column.cells.drop(dates.index), column.variable.missing),
            "dates",
        )
    else:
        numbers, rest = column.numbers()
        kind = "numbers" if len(numbers) else None
        if numbers.empty and len(rest):
            # BIDS has ses-1, ses-2; others have V1 or visit 1.
            parts = rest.str.lower().str.extract(r"^(\D*)(\d+)$")
            alike = parts[0] == next(iter(parts[0].mode()), "")
            numbers, rest = parts[1][alike], rest[~alike]
            kind = f"numbers after {parts[0][alike].iloc[0]!r}" if alike.any() else None
        if len(numbers) and (ends_in_year := column.cells.str.fullmatch(r"\D*\d{1,4}[.,]?(?:19|20)\d\d")).all():
            raise column.error(ends_in_year, "these may be dates that end in the year. Save them as 2024-01-31")
        times = numbers.astype(float)
    if len(rest):
        raise column.error(
            pd.Series(True, rest.index), "the visits cannot be ordered, as this is not a date or a number"
        )
    return np.append(times.to_numpy(float), UNDATED)[column.spread(times)], kind


def end_of_visit(times: np.ndarray, kind: str | None) -> np.ndarray:
    """A date with no time of day lasts until midnight."""
    return np.where(times == np.floor(times), times + 1 - 1e-6, times) if kind == "dates" else times
