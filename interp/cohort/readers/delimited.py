"""CSV and TSV, as people save them."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import compress, islice

from interp.cohort.header import form
from interp.cohort.readers.rows import HEADER_WITHIN, Row, find_header, from_rows, names_in, no_header
from interp.cohort.tables import Table, check_cells
from interp.errors import InterpError

_DELIMITERS = "\t;,|"
# A line of prose among the rows or under them, such as "Exported on Monday".
_NOTE = re.compile(f"[^{_DELIMITERS}]*[A-Za-z]:? [^{_DELIMITERS}]*")

# So many columns are enough to tell a row from a line of a note.
_COMPARED = 12
_QUOTED = re.compile(f'(?<![^{_DELIMITERS}\n]) ?"[^"]*(?:""[^"]*)*"')


def read_delimited(text: str, source: str, key: str | None) -> Table:
    if (table := parse_table(text, source, key, notes=True)) is not None:
        return table
    top = text[:100_000].replace('"', "").splitlines()[:HEADER_WITHIN]
    raise no_header(source, key, names_in([re.split(f"[{_DELIMITERS}]", line) for line in top]))


def parse_table(text: str, source: str, key: str | None, *, notes: bool = False) -> Table | None:
    """The header also settles the delimiter. None if there is no header. With `notes`, lines of prose are skipped."""
    data = text.encode()
    top = list(islice(_lines(data), HEADER_WITHIN))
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
    padded = f"{delimiter} " in re.sub('"[^"]*"?', "", "".join(top[skip:]))
    rows = _rows(data, delimiter, padded, skip, source)
    return from_rows(source, _without_notes(rows) if notes else rows, key, delimiter)


def _lines(data: bytes) -> Iterator[str]:
    # StringIO would hold four bytes a character.
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")


def _without_notes(rows: Iterator[Row]) -> Iterator[Row]:
    header = next(rows)
    yield header
    yield from (row for row in rows if len(header[1]) == 1 or len(row[1]) != 1 or not _NOTE.fullmatch(row[1][0]))


def _rows(data: bytes, delimiter: str, padded: bool, offset: int, source: str) -> Iterator[Row]:
    """A `padded` file has spaces after its delimiters."""
    spaced = re.compile(rf'(?<!")((?:"")*") +(?={re.escape(delimiter)}|$)')  # after a closing quote

    def lines() -> Iterator[str]:
        return (spaced.sub(r"\1", line) if '" ' in line else line for line in islice(_lines(data), offset, None))

    reader = csv.reader(lines(), delimiter=delimiter, skipinitialspace=True, strict=True)
    line, width = offset + 1, 0
    forms: list[Counter[str]] = []
    try:
        for row in reader:
            last = offset + reader.line_num
            width = width or max((at for at, name in enumerate(row, 1) if name.strip()), default=0)
            for at in range(len(row) if last > line else 0):
                for inner in _rows_within(row, at, width, delimiter, padded):
                    forms = forms or _forms(csv.reader(lines(), delimiter=delimiter, skipinitialspace=True))
                    if _resembles(inner.split(delimiter), forms, at):
                        raise csv.Error("a cell runs over other rows")
            yield line, list(map(str.strip, row))
            line = last + 1
    except csv.Error as error:
        raise InterpError(
            f"{source}, line {line}: the quotes do not pair up ({error}). Close or remove the stray one."
        ) from None


def _rows_within(row: list[str], at: int, width: int, delimiter: str, padded: bool) -> list[str]:
    """In a file written without quoting, two stray quotes make one cell of all the rows between them.

    Two or more of that cell's lines are then whole rows of the header's `width`, and the result has the later ones.
    Most real cells of several lines have too few delimiters for that, or have a space after each, as prose does.
    """
    first, *others = row[at].split("\n")
    if not others or delimiter not in row[at]:
        return []
    # The first line has the row's earlier cells before it, and the last line has the later ones after it.
    needed = [width - 1 - at, *[width - 1] * (len(others) - 1), width - len(row) + at]
    whole = [
        count <= 0
        or (line.count(delimiter) >= count and (padded or 2 * line.count(f"{delimiter} ") <= line.count(delimiter)))
        for line, count in zip([first, *others], needed, strict=True)
    ]
    if delimiter == "\t":
        # Notes seldom have tabs, so even a short row counts.
        return [line for line, is_whole in zip(others, whole[1:], strict=True) if is_whole or delimiter in line]
    return list(compress(others, whole[1:])) if sum(whole) >= 2 else []


def _forms(rows: Iterable[list[str]]) -> list[Counter[str]]:
    """How often each form of value comes in each column, under the header."""
    forms: list[Counter[str]] = [Counter() for _ in range(_COMPARED)]
    for row in islice(rows, 1, None):
        for counts, cell in zip(forms, row, strict=False):
            counts[form(cell)] += 1
    return forms


def _resembles(cells: list[str], forms: list[Counter[str]], free: int) -> bool:
    """Whether no more of the cells are out of place in their columns than fit them. The column `free` has no say."""
    votes = [0 if at == free else _fit(*pair) for at, pair in enumerate(zip(cells, forms, strict=False))]
    # A row that is lost does more harm than a refusal, so only the first column, usually the id, can settle a tie.
    return (sum(votes), votes[0]) >= (0, 0)


def _fit(cell: str, counts: Counter[str]) -> int:
    """A new form is out of place only in a column where hardly any value has a form of its own."""
    if not cell.strip():
        return 0
    return 1 if form(cell) in counts else -(10 * list(counts.values()).count(1) < counts.total())
