"""A table from any kind of file, with every cell as text."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property

import numpy as np
import pandas as pd

from interp.errors import InterpError

MAX_CELLS = 50_000_000


@dataclass(frozen=True, repr=False)
class Table:
    """Stripped text cells. The index holds each row's place in the file, as a `unit`, for error messages."""

    source: str
    cells: pd.DataFrame
    delimiter: str = ","
    unit: str = "line"

    @cached_property
    def decimal_marks(self) -> set[str]:
        return set().union(*(decimal_marks(cells.drop_duplicates()) for _, cells in self.cells.items()))

    @cached_property
    def _names(self) -> dict[str, str]:
        return all_columns([self])

    def column(self, name: str) -> str | None:
        """The table's own spelling of a column name."""
        return self._names.get(fold(name))

    def place(self, row: int) -> str:
        return f"{self.source}, {self.unit} {row}"

    def error(self, column: str, bad: pd.Series, cause: str) -> InterpError:
        """Names the first bad cell's place."""
        return InterpError(f"{self.place(bad[bad].index.min())}, column {column!r}: {cause}.")


def one_line(text: str) -> str:
    return " ".join(text.split())


def fold(text: str) -> str:
    """What is compared when letter case and spacing should not matter."""
    return one_line(unicodedata.normalize("NFKC", text)).casefold()


def one_spelling(names: pd.Series) -> pd.Series:
    """Spellings that differ only in case or spacing become the first of them."""
    first: dict[str, str] = {}
    return names.map({name: first.setdefault(fold(name), name) for name in names.unique()})


def column_names(source: str, header: Sequence[str]) -> list[str]:
    names = [one_line(name) for name in header]
    if (twice := pd.Index([fold(name) for name in names]).duplicated()).any():
        raise InterpError(f"{source} has two columns named {names[twice.argmax()]!r}. Rename one.")
    return names


def all_columns(tables: Iterable[Table]) -> dict[str, str]:
    """Each column's name, by its folded form."""
    return {fold(name): str(name) for table in tables for name in table.cells.columns}


def check_cells(source: str, cells: int) -> None:
    if cells > MAX_CELLS:
        raise InterpError(f"{source} has more than the limit of {MAX_CELLS:,} cells. Save only the columns you need.")


PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?"
POINT_GROUPS = r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?"
SPACE_GROUPS = r"[+-]?[1-9]\d{0,2}(?:[ ']\d{3})+(?:[.,]\d+)?"
WITH_POINT = PLAIN + r"|[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"
WITH_COMMA = POINT_GROUPS + r"|[+-]?(?:\d*,)?\d+(?:[eE][+-]?\d{1,2})?"
TIDY = r"0|-?(?:[1-9]\d{0,17}(?:\.\d{0,17}[1-9])?|0\.\d{0,17}[1-9])"
_LONG_CODES = [float(digit * n + last) for n in range(1, 9) for digit, last in ("77", "88", "96", "97", "98", "99")]
_LONG_CODES += [88.8, 99.9, 99.99, 888.8, 999.9, 999.99, 9999.9]
USUAL_MISSING_CODES = frozenset([*range(-9, 0), *_LONG_CODES, *(-code for code in _LONG_CODES)])


def decimal_marks(cells: pd.Series) -> set[str]:
    """`,` if some cell is a number only with a decimal comma, and `.` if some is one only with a point."""
    comma, point = cells.str.fullmatch(WITH_COMMA), cells.str.fullmatch(WITH_POINT)
    return {mark for mark, only in ((",", comma & ~point), (".", point & ~comma)) if only.any()}


def tidy(value: str) -> str:
    """`26.70` is `26.7` and `1.0` is `1`. A whole number with leading zeros may be a code, and stays."""
    if not re.fullmatch(PLAIN, value) or re.fullmatch(r"0\d+", value):
        return value
    number = Decimal(value).normalize() + 0
    return format(number, "f" if abs(number.adjusted()) < 20 else "e")


def tidy_all(numbers: pd.Series) -> pd.Series:
    """`tidy`, without a Python call for each number that at most has trailing zeros."""
    short = numbers.mask(numbers.str.contains(".", regex=False), numbers.str.rstrip("0").str.rstrip("."))
    rare = ~short.str.fullmatch(TIDY)
    return short.mask(rare, numbers[rare].map(tidy)) if rare.any() else short


def stray_codes(numbers: np.ndarray, also: tuple[int, ...] = ()) -> np.ndarray:
    """Which of a column's distinct numbers are usual codes for a missing value, and lie far from all the rest."""
    usual = np.isin(numbers, [*USUAL_MISSING_CODES, *also])
    rest = numbers[~usual & ~np.isnan(numbers)]
    if not usual.any() or len(rest) < 2:
        return np.zeros(len(numbers), bool)
    large = ((numbers > 0) | (numbers < -9)) & (np.abs(numbers) > 2 * np.abs(rest).max())
    # A scale from -5 to 5 runs on below zero. Ages with a -1 among them do not.
    negative = numbers < 0
    apart = rest.min() >= 0 and negative.any() and rest.min() - numbers[negative].max() >= 4
    return usual & (large | (negative & apart))
