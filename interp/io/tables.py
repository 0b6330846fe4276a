"""A table from any kind of file, with every cell as text."""

import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from interp.errors import InterpError

MAX_CELLS = 50_000_000


@dataclass(frozen=True, repr=False, eq=False)
class Table:
    """Stripped text cells. The index holds each row's place in the file, as a `unit`, for error messages.

    `images` has those that the file itself holds, by the text that stands for each in its cell. Paths
    of other images start at `folder`.
    """

    source: str
    cells: pd.DataFrame
    delimiter: str = ","
    unit: str = "line"
    images: Mapping[str, bytes] = field(default_factory=dict)
    folder: Path = Path()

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
