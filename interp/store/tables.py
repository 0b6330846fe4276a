"""Result tables as JSON Lines, or as CSV that is safe to open in a spreadsheet."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

# Text that starts with apostrophes and then such a sign gets one more, so that the escape can be undone.
_FORMULA, _ESCAPE = re.compile(r"'*[=+\-@\t\r]"), re.compile(r"^'(?='*[=+\-@\t\r])")


def csv_bytes(table: pd.DataFrame) -> bytes:
    """UTF-8 CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe, also in the header."""
    safe = table.set_axis(range(table.shape[1]), axis=1)
    for at in (at for at, kind in enumerate(table.dtypes) if kind.kind in "OU"):
        safe[at] = pd.Series(list(map(_escaped, safe[at])), safe.index, dtype=object)
    return safe.to_csv(index=False, header=list(map(_escaped, table.columns)), lineterminator="\n").encode()


def _escaped(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescaped(cells: pd.Series) -> pd.Series:
    """Cells of a CSV file, as they were before `csv_bytes`."""
    return cells.str.replace(_ESCAPE, "", regex=True)


def json_lines(rows: Iterable[Any]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def table_lines(table: pd.DataFrame) -> Iterator[bytes]:
    """A line of JSON for each row. What is missing is null."""
    for row in table.astype(object).where(table.notna(), None).itertuples(index=False):
        yield json_lines([dict(zip(table, row, strict=True))]).encode()
