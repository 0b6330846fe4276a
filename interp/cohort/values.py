"""One spelling for each value, however a file wrote it."""

import re
from collections.abc import Collection

import pandas as pd

from interp.cohort.numbers import POINT_GROUPS, SPACE_GROUPS, WITH_COMMA, WITH_POINT, decimal_marks, tidy
from interp.cohort.tables import Table, fold, one_line

_MISSING = {"", "n/a", "na", "#n/a", "nan", "null", "."}


def code(value: str) -> str:
    """What is compared with a codebook's or a study's codes. `01` and `1.0` are `1`, but `296.20` is not `296.2`."""
    return re.sub(r"^(-?)0*(\d+)(?:[.,]0+)?$", r"\1\2", fold(value).replace("\u2212", "-").removesuffix("."))


def present_cells(table: Table, column: str, declared: Collection[str] = ()) -> pd.Series:
    """A column without its missing cells, on one line each. A `declared` code, even `NA`, is not missing."""
    cells = table.cells[column]
    cells = cells[~cells.str.casefold().isin(_MISSING - set(declared))]
    return cells.map({cell: one_line(cell) for cell in cells.unique()}).astype("str")


def standard_numbers(table: Table, column: str, cells: pd.Series, *, measured: bool) -> pd.Series:
    """A column of numbers with decimal points and no grouping. Any other column is left as it was written."""
    distinct = pd.Series(cells.unique(), index=cells.unique(), dtype="str").str.normalize("NFKC")
    distinct = distinct.str.replace("\u2212", "-")
    distinct = distinct.mask(distinct.str.fullmatch(SPACE_GROUPS), distinct.str.replace("[ ']", "", regex=True))
    if not distinct.str.fullmatch(f"{WITH_POINT}|{WITH_COMMA}").all():
        return cells
    if distinct.str.contains(",").any() or distinct.str.fullmatch(POINT_GROUPS).any():
        mark = _decimal_mark(table, distinct, measured)
        if mark is None:
            raise table.error(
                column,
                cells.str.contains("[,.]"),
                "the comma or point may mark decimals, thousands or a list. Save numbers as 1234.5, or give the "
                "column Levels or Units in a codebook",
            )
        if not mark:
            return cells
        distinct = distinct.str.replace("." if mark == "," else ",", "").str.replace(",", ".")
    return cells.map(distinct.map(tidy)).astype("str")


def _decimal_mark(table: Table, cells: pd.Series, measured: bool) -> str | None:
    """`,` or `.`; empty for commas that are not part of numbers, as in the genotype 3,4; None if it is unclear."""
    own = decimal_marks(cells)
    anywhere = own | table.decimal_marks
    has_comma = cells.str.contains(",").any()
    writes_commas = anywhere == {","} and table.delimiter != ","
    if own == {","}:
        if measured or writes_commas:
            return ","
        return "" if "." in anywhere else None
    if own:
        return "." if own == {"."} else None
    # Every value reads both ways, like 1,234 or 1.450, so only the other columns can tell.
    if has_comma:
        return "," if writes_commas else "." if anywhere == {"."} else None
    return None if writes_commas else "."
