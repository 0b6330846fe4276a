"""One spelling for each value, however a file wrote it."""

import re
from decimal import Decimal

import pandas as pd

from interp.cohort.tables import Table, fold

_MISSING = {"", "n/a", "na", "#n/a", "nan", "null", "."}
_NUMBER = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?"
_DECIMAL_COMMA = r"[+-]?\d*,\d+(?:[eE][+-]?\d{1,2})?"
_COMMA_GROUPS = r"[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"
_POINT_GROUPS = r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?"


def tidy(value: str) -> str:
    """`26.70` is `26.7` and `1.0` is `1`. A whole number with leading zeros may be a code, and stays."""
    value = " ".join(value.split())
    if re.fullmatch(_NUMBER, value) and not re.fullmatch(r"0\d+", value):
        return format(Decimal(value).normalize() + 0, "f")
    return value


def code(value: object) -> str:
    """What is compared with a codebook's or a study's codes."""
    return re.sub(r"^0+(?=\d+$)", "", fold(tidy(str(value))))


def is_number(values: pd.Series) -> pd.Series:
    return values.str.fullmatch(_NUMBER)


def column_values(table: Table, column: str) -> pd.Series:
    """A column's cells that are not missing, tidied, with decimal points; indexed by line."""
    cells = table.cells[column].str.replace("\u2212", "-")
    cells = cells[~cells.str.casefold().isin(_MISSING)]
    if cells.str.contains(",").any():
        cells = _without_commas(table, column, cells)
    return cells.map({cell: tidy(cell) for cell in cells.unique()}).astype("str")


def _without_commas(table: Table, column: str, cells: pd.Series) -> pd.Series:
    """Settle from the column, or else from the whole table, whether a comma marks decimals or thousands."""
    decimal = cells.str.fullmatch(f"{_DECIMAL_COMMA}|{_POINT_GROUPS}")
    grouped = cells.str.fullmatch(_COMMA_GROUPS)
    if not (decimal | grouped)[cells.str.contains(",")].all():
        return cells
    for evidence in (cells, table.cells.stack()):
        commas, points = _decimal_marks(pd.Series(evidence.unique(), dtype="str"))
        if commas and not (points and (decimal & grouped).any()):
            return cells.mask(decimal, cells.str.replace(".", "").str.replace(",", "."))
        if points and not commas:
            return cells.mask(grouped, cells.str.replace(",", ""))
    raise table.error(
        column, cells.str.contains(","), "the comma may mark decimals or thousands. Save numbers as 1234.5"
    )


def _decimal_marks(cells: pd.Series) -> tuple[bool, bool]:
    """Whether some value can only be read with a decimal comma, and some only with a decimal point."""
    comma = cells.str.fullmatch(f"{_DECIMAL_COMMA}|{_POINT_GROUPS}|[+-]?\\d+")
    point = cells.str.fullmatch(f"{_NUMBER}|{_COMMA_GROUPS}")
    return bool((comma & ~point).any()), bool((point & ~comma).any())
