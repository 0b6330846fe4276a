"""CSV and TSV, as people save them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from interp.cohort.readers.rows import HEADER_WITHIN, Row, find_header, from_rows, no_header
from interp.cohort.tables import Table, check_cells
from interp.errors import InterpError

_DELIMITERS = "\t;,|"
# A line of prose among the rows or under them, such as "Exported on Monday".
_NOTE = re.compile(f"[^{_DELIMITERS}]*[A-Za-z]:? [^{_DELIMITERS}]*")


def read_delimited(text: str, source: str, key: str | None) -> Table:
    if (table := parse_table(text, source, key, notes=True)) is not None:
        return table
    # Hints come from the first line alone, and must be near the name asked for: the rest is patient data.
    raise no_header(source, key, re.split(f"[{_DELIMITERS}]", text[:10_000].partition("\n")[0].replace('"', "")))


def parse_table(text: str, source: str, key: str | None, *, notes: bool = False) -> Table | None:
    """The header also settles the delimiter. None if there is no header. With `notes`, lines of prose are skipped."""
    # StringIO would hold four bytes a character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8")
    top = list(islice(lines, HEADER_WITHIN))
    delimiters = (
        _DELIMITERS if key else max(_DELIMITERS, key=lambda one: (sum(one in line for line in top), one != ","))
    )
    splits = ([cell.strip().strip('"') for cell in line.split(one)] for line in top for one in delimiters)
    if (found := find_header(splits, key)) is None:
        return None
    skip, delimiter = found // len(delimiters), delimiters[found % len(delimiters)]
    check_cells(source, text.count(delimiter))
    lines.seek(0)
    rows = _rows(islice(lines, skip, None), delimiter, skip, source)
    return from_rows(source, _without_notes(rows) if notes else rows, delimiter)


def _without_notes(rows: Iterator[Row]) -> Iterator[Row]:
    header = next(rows)
    yield header
    yield from (row for row in rows if len(header[1]) == 1 or len(row[1]) != 1 or not _NOTE.fullmatch(row[1][0]))


def _rows(lines: Iterable[str], delimiter: str, offset: int, source: str) -> Iterator[Row]:
    spaced = re.compile(rf'(?<!")((?:"")*") +(?={re.escape(delimiter)}|$)')  # after a closing quote
    lines = (spaced.sub(r"\1", line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = offset + 1
    try:
        for row in reader:
            last = offset + reader.line_num
            # TSV is often written without quoting, and two stray quotes then swallow the rows between them.
            if delimiter == "\t" and last > line and any("\n" in cell and "\t" in cell for cell in row):
                raise csv.Error("a cell runs over other rows")
            yield line, list(map(str.strip, row))
            line = last + 1
    except csv.Error as error:
        raise InterpError(
            f"{source}, line {line}: the quotes do not pair up ({error}). Close or remove the stray one."
        ) from None
