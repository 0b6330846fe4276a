"""CSV and TSV, as people save them."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from interp.cohort.readers.rows import HEADER_WITHIN, Row, find_header, from_rows, names_in, no_header
from interp.cohort.tables import Table, check_cells
from interp.errors import InterpError

_DELIMITERS = "\t;,|"
# A line of prose among the rows or under them, such as "Exported on Monday".
_NOTE = re.compile(f"[^{_DELIMITERS}]*[A-Za-z]:? [^{_DELIMITERS}]*")

_QUOTED = re.compile(f'(?<![^{_DELIMITERS}\n]) ?"[^"]*(?:""[^"]*)*"')


def read_delimited(text: str, source: str, key: str | None) -> Table:
    if (table := parse_table(text, source, key, notes=True)) is not None:
        return table
    top = text[:100_000].replace('"', "").splitlines()[:HEADER_WITHIN]
    raise no_header(source, key, names_in([re.split(f"[{_DELIMITERS}]", line) for line in top]))


def parse_table(text: str, source: str, key: str | None, *, notes: bool = False) -> Table | None:
    """The header also settles the delimiter. None if there is no header. With `notes`, lines of prose are skipped."""
    # StringIO would hold four bytes a character.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), encoding="utf-8")
    top = list(islice(lines, HEADER_WITHIN))
    if key is None:
        # The header is then found by its width, to which the delimiters within quoted cells must not add.
        top = _QUOTED.sub(lambda cell: re.sub(f"[{_DELIMITERS}]", " ", cell[0]), "".join(top)).split("\n")
    delimiters = (
        _DELIMITERS if key else max(_DELIMITERS, key=lambda one: (sum(one in line for line in top), one != ","))
    )
    splits = ([cell.strip().strip('"') for cell in line.split(one)] for line in top for one in delimiters)
    if (found := find_header(splits, key)) is None:
        return None
    skip, delimiter = found // len(delimiters), delimiters[found % len(delimiters)]
    check_cells(source, text.count(delimiter))
    lines.seek(0)
    padded = f"{delimiter} " in re.sub('"[^"]*"?', "", "".join(top[skip:]))
    rows = _rows(islice(lines, skip, None), delimiter, padded, skip, source)
    return from_rows(source, _without_notes(rows) if notes else rows, key, delimiter)


def _without_notes(rows: Iterator[Row]) -> Iterator[Row]:
    header = next(rows)
    yield header
    yield from (row for row in rows if len(header[1]) == 1 or len(row[1]) != 1 or not _NOTE.fullmatch(row[1][0]))


def _rows(lines: Iterable[str], delimiter: str, padded: bool, offset: int, source: str) -> Iterator[Row]:
    """A `padded` file has spaces after its delimiters."""
    spaced = re.compile(rf'(?<!")((?:"")*") +(?={re.escape(delimiter)}|$)')  # after a closing quote
    lines = (spaced.sub(r"\1", line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line, width = offset + 1, 0
    try:
        for row in reader:
            last = offset + reader.line_num
            width = width or max((at for at, name in enumerate(row, 1) if name.strip()), default=0)
            if last > line and any(_holds_rows(row, at, width, delimiter, padded) for at in range(len(row))):
                raise csv.Error("a cell runs over other rows")
            yield line, list(map(str.strip, row))
            line = last + 1
    except csv.Error as error:
        raise InterpError(
            f"{source}, line {line}: the quotes do not pair up ({error}). Close or remove the stray one."
        ) from None


def _holds_rows(row: list[str], at: int, width: int, delimiter: str, padded: bool) -> bool:
    """In a file written without quoting, two stray quotes make one cell of all the rows between them.

    Two or more of that cell's lines are then whole rows of the header's `width`. A real cell of several lines has too
    few delimiters for that, or has them as prose does, with a space after each.
    """
    first, *others = row[at].split("\n")
    if not others or delimiter not in row[at]:
        return False
    if delimiter == "\t":
        return True
    # The first line has the row's earlier cells before it, and the last line has the later ones after it.
    needed = [width - 1 - at, *[width - 1] * (len(others) - 1), width - len(row) + at]
    whole = (
        count <= 0
        or (line.count(delimiter) >= count and (padded or 2 * line.count(f"{delimiter} ") <= line.count(delimiter)))
        for line, count in zip([first, *others], needed, strict=True)
    )
    return sum(whole) >= 2
