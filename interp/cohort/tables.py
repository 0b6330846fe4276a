"""Read CSV and TSV tables as people save them, keeping every cell as text."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path

import pandas as pd

from interp.cohort.files import read_text
from interp.cohort.numbers import decimal_marks
from interp.errors import InterpError, suggest

_DELIMITERS = "\t;,|"
_HEADER_WITHIN = 50


@dataclass(frozen=True, repr=False)
class Table:
    """Stripped text cells. The index holds each row's line number in the file, for error messages."""

    source: str
    cells: pd.DataFrame
    delimiter: str = ","

    @cached_property
    def decimal_marks(self) -> set[str]:
        return decimal_marks(pd.Series(pd.unique(self.cells.to_numpy().ravel()), dtype="str"))

    def column(self, name: str) -> str | None:
        """The table's own spelling of a column name."""
        return next((column for column in self.cells.columns if fold(column) == fold(name)), None)

    def error(self, column: str, bad: pd.Series, cause: str) -> InterpError:
        """Names the first bad cell's place, never its content."""
        return InterpError(f"{self.source}, line {bad[bad].index[0]}, column {column!r}: {cause}.")


def one_line(text: str) -> str:
    return " ".join(text.split())


def fold(text: str) -> str:
    """What is compared when letter case and spacing should not matter."""
    return one_line(unicodedata.normalize("NFKC", text)).casefold()


def read_table(path: Path, key: str) -> Table:
    text = read_text(path)
    if (table := parse_table(text, str(path), key)) is None:
        # Hints come from the first line alone, and must be near the name asked for: the rest is patient data.
        names = re.split(f"[{_DELIMITERS}]", text[:10_000].partition("\n")[0].replace('"', "").strip())
        raise InterpError(f"{path} has no column {key!r}.{suggest(key, names)}")
    return table


def parse_table(text: str, source: str, key: str) -> Table | None:
    """The header is the first row that has the column `key`, which also settles the delimiter."""
    if (found := _find_header(text, key)) is None:
        return None
    skip, delimiter = found
    rows = _rows(islice(io.StringIO(text, newline=None), skip, None), delimiter, skip, source)
    _, header = next(rows)
    # A column with no name is a row index or a trailing delimiter.
    named = [position for position, name in enumerate(header) if name]
    names = [one_line(header[position]) for position in named]
    if (twice := pd.Index([fold(name) for name in names]).duplicated()).any():
        raise InterpError(f"{source} has two columns named {names[twice.argmax()]!r}.")
    lines, body = [], []
    for line, row in rows:
        if row == header:
            continue
        if len(row) <= named[-1] or any(row[len(header) :]):
            raise InterpError(f"{source}, line {line}: {len(row)} cells, where the header has {len(header)}.")
        lines.append(line)
        body.append([row[position] for position in named])
    return Table(source, pd.DataFrame(body, index=lines, columns=names, dtype="str"), delimiter)


def _find_header(text: str, key: str) -> tuple[int, str] | None:
    alone = None
    for number, line in enumerate(islice(io.StringIO(text, newline=None), _HEADER_WITHIN)):
        for delimiter in _DELIMITERS:
            cells = [fold(cell.strip().strip('"')) for cell in line.split(delimiter)]
            if fold(key) in cells:
                if sum(map(bool, cells)) > 1:
                    return number, delimiter
                alone = alone or (number, delimiter)
    return alone


def _rows(lines: Iterable[str], delimiter: str, offset: int, source: str) -> Iterator[tuple[int, list[str]]]:
    """Rows that are not empty, with their line numbers."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = offset + 1
    try:
        for row in reader:
            # TSV is often written without quoting, and two stray quotes then swallow the rows between them.
            if delimiter == "\t" and any("\n" in cell and "\t" in cell for cell in row):
                raise csv.Error("a cell runs over other rows")
            if any(cells := [cell.strip() for cell in row]):
                yield line, cells
            line = offset + reader.line_num + 1
    except csv.Error as error:
        raise InterpError(f"{source}, line {line}: the quotes do not pair up ({error}).") from None
