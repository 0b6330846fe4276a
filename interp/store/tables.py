"""Result tables as JSON Lines, or as CSV that is safe to open in a spreadsheet."""

import json
from collections.abc import Iterable, Iterator
from typing import Any

import pandas as pd

_FORMULA = r"^(?=[=+\-@\t\r])"


def csv_bytes(table: pd.DataFrame) -> bytes:
    """UTF-8 CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = table.select_dtypes(include=["object", "string"]).columns
    safe = table.assign(**{name: table[name].replace(_FORMULA, "'", regex=True) for name in text})
    return safe.to_csv(index=False, lineterminator="\n").encode()


def json_lines(rows: Iterable[Any]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def table_lines(table: pd.DataFrame) -> Iterator[bytes]:
    """A line of JSON for each row. What is missing is null."""
    for row in table.astype(object).where(table.notna(), None).itertuples(index=False):
        yield json_lines([dict(zip(table, row, strict=True))]).encode()
