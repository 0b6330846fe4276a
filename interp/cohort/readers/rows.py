"""What text files and spreadsheets share: a header somewhere near the top, then rows."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice

import numpy as np
import pandas as pd
import pyarrow as pa

from interp.cohort.header import has_header
from interp.cohort.tables import Table, check_cells, column_names, fold
from interp.errors import InterpError, suggest

HEADER_WITHIN = 50
_CELLS_AT_ONCE = 500_000

Row = tuple[int, list[str]]


def find_header(rows: Iterable[Sequence[str]], key: str | None) -> int | None:
    """The first row that has the column `key` among others. With no key, the first that is as wide as any."""
    rows = list(rows)
    filled = [[fold(cell) for cell in row if cell.strip()] for row in rows]
    if key is None:
        # A header may have unnamed columns, but it reaches as far as the rows do.
        reach = [max((at for at, cell in enumerate(row) if cell.strip()), default=0) for row in rows]
        widest = max(map(len, filled), default=0)
        fits = (at for at, row in enumerate(filled) if reach[at] == max(reach) and len(row) > max(1, widest // 2))
        return next(fits, None)
    having = [at for at, row in enumerate(filled) if fold(key) in row]
    return min(having, key=lambda at: len(filled[at]) == 1, default=None)


def no_header(source: str, key: str | None, names: Iterable[str]) -> InterpError:
    """`names` must be known to be those of columns, since the nearest is shown."""
    if key is None:
        return InterpError(f"{source} has no header with two or more columns.")
    return InterpError(f"{source} has no column {key!r}.{suggest(key, map(str.strip, names))}")


def names_in(top: Sequence[Sequence[str]]) -> Sequence[str]:
    """The first row, unless it may be a patient's."""
    return top[0] if top and has_header(top) else []


def from_rows(source: str, rows: Iterator[Row], key: str | None, delimiter: str = ",", unit: str = "line") -> Table:
    """`rows` are stripped and numbered, and start with the header."""
    top = list(islice(rows, HEADER_WITHIN))
    if not has_header([row for _, row in top], key):
        remedy = "name the id's column with --id" if key is None else "call the id's column id"
        raise InterpError(
            f"{source}, {unit} {top[0][0]}: this row cannot be told from the data under it, so the table seems to have "
            f"no header. Add a row that names the columns, or if this is one, {remedy}."
        )
    header, rows = top[0][1], chain(top[1:], rows)
    # A column with no name is a row index or a trailing delimiter.
    named = [position for position, name in enumerate(header) if name]
    names = column_names(source, [header[position] for position in named])
    body = (row for row in rows if any(row[1]) and row[1] != header)
    width = named[-1] + 1
    places: list[int] = []
    chunks: list[list[pa.Array]] = [[] for _ in named]
    while batch := list(islice(body, 1 + _CELLS_AT_ONCE // len(header))):
        flat: list[str] = []
        for place, row in batch:
            if len(row) < width or any(row[len(header) :]):
                raise InterpError(
                    f"{source}, {unit} {place}: {len(row)} cells, where the header has {len(header)}. Look for a "
                    "missing separator, or one in a value with no quotes."
                )
            places.append(place)
            flat += row[:width]
        check_cells(source, len(places) * len(named))
        by_column = pa.array(flat, pa.large_string()).take(np.add.outer(named, width * np.arange(len(batch))).ravel())
        for at, chunk in enumerate(chunks):
            chunk.append(by_column.slice(at * len(batch), len(batch)))
    cells = pa.table([pa.chunked_array(chunk, pa.large_string()) for chunk in chunks], names).to_pandas()
    return Table(source, cells.set_axis(pd.Index(places, dtype=int)), delimiter, unit)
