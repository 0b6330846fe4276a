"""Tables as people type them: a header somewhere near the top, then rows. CSV and TSV are read here."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import chain, compress, islice, zip_longest

import numpy as np
import pandas as pd
import pyarrow as pa

from interp.errors import InterpError, suggest
from interp.io.tables import Table, check_cells, column_names, fold
from interp.io.values import EMPTY, PLAIN

ID_NAME = (
    r"(participant|subject|patient|record|study|oasis|r|p|sub|pt)?[ _.-]?id|subject|participant|patient|proband|seqn"
)
LABEL_NAME = r"group|gruppe|label|class|diagnos(is|e)|dx|status|outcome|target"
QUESTION_NAME = r"question([ _.-]?text)?|query|prompt|frage"
_DIGITS = re.compile(r"[+-]?\d+(?:[.,]\d+)*")
# Words that a patient may have in a column of numbers.
_NO_NUMBER = r"\W*|unknown|unbekannt|none|missing|refused|pending|not .*"
HEADER_WITHIN = 50
_CELLS_AT_ONCE = 500_000

_Row = tuple[int, list[str]]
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


def from_rows(source: str, rows: Iterator[_Row], key: str | None, delimiter: str = ",", unit: str = "line") -> Table:
    """`rows` are stripped and numbered, and start with the header."""
    top = list(islice(rows, HEADER_WITHIN))
    if not _has_header([row for _, row in top], key):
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


def mostly(pattern: str, values: Collection[str]) -> bool:
    return 2 * sum(bool(re.fullmatch(pattern, value)) for value in values) > len(values)


def no_header(source: str, key: str | None, names: Iterable[str]) -> InterpError:
    """`names` must be known to be those of columns, since the nearest is shown."""
    if key is None:
        return InterpError(f"{source} has no header with two or more columns.")
    return InterpError(f"{source} has no column {key!r}.{suggest(key, map(str.strip, names))}")


def names_in(top: Sequence[Sequence[str]]) -> Sequence[str]:
    """The first row, unless it may be a patient's."""
    return top[0] if top and _has_header(top) else []


def _has_header(rows: Sequence[Sequence[str]], key: str | None = None) -> bool:
    """`rows` are the top of a table. Words above other words show nothing, since a patient's may all be rare.

    So the first row needs the caller's `key`, a usual name of an id or a label, or words above numbers.
    """
    first, *rest = ([fold(cell) for cell in row] for row in rows)
    votes, above_numbers, is_named = [], 0, False
    for name, *cells in zip_longest(first, *(row for row in rest if row != first), fillvalue=""):
        values = [cell for cell in cells if cell not in EMPTY]
        votes.append(vote := _vote(name, values))
        if vote < 0:
            continue
        is_key = key is not None and name == fold(key)
        may_be_ids = mostly(r".*\d.*", values) or not _repeat(values)
        if re.fullmatch(f"{LABEL_NAME}|{QUESTION_NAME}", name) or (re.fullmatch(ID_NAME, name) and may_be_ids):
            return True
        # A key such as "patient" above one or two other words may be a class, and then the columns vote.
        if is_key and (may_be_ids or len(set(values)) > 2):
            return True
        is_named |= is_key
        above_numbers += vote > 0 and mostly(r"\S*\d\S*|[\d\W]+", values) and not re.fullmatch(_NO_NUMBER, name)
    return sum(votes) >= 0 if is_named else above_numbers > 2 * votes.count(-1)


def _form(cell: str) -> str:
    """With its numbers masked, one id or date is like the next."""
    return _DIGITS.sub("0", fold(cell))


def _vote(name: str, values: list[str]) -> int:
    """1 if the first cell is unlike the values under it, -1 if it could be one of them, and 0 if neither shows."""
    if name in EMPTY or not values:
        return 0
    if _form(name) in set(map(_form, values)):
        return -1
    if _DIGITS.search(name):
        return int(name[0].isalpha() and mostly(PLAIN, values))
    return int(mostly(r".*\d.*", values) or _repeat(values))


def _repeat(values: list[str]) -> bool:
    return 0 < 2 * len(set(values)) <= len(values)


def _lines(data: bytes) -> Iterator[str]:
    # StringIO would hold four bytes a character.
    return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8")


def _without_notes(rows: Iterator[_Row]) -> Iterator[_Row]:
    header = next(rows)
    yield header
    yield from (row for row in rows if len(header[1]) == 1 or len(row[1]) != 1 or not _NOTE.fullmatch(row[1][0]))


def _rows(data: bytes, delimiter: str, padded: bool, offset: int, source: str) -> Iterator[_Row]:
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
            counts[_form(cell)] += 1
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
    return 1 if _form(cell) in counts else -(10 * list(counts.values()).count(1) < counts.total())
