"""Whether a table's first row names its columns, or is a patient's. Messages and drafts may show names only."""

import re
from collections.abc import Collection, Sequence
from itertools import zip_longest

from interp.cohort.numbers import PLAIN
from interp.cohort.tables import fold
from interp.cohort.values import EMPTY

ID_NAME = (
    r"(participant|subject|patient|record|study|oasis|r|p|sub|pt)?[ _.-]?id|subject|participant|patient|proband|seqn"
)
LABEL_NAME = r"group|gruppe|label|class|diagnos(is|e)|dx|status|outcome|target"
_DIGITS = re.compile(r"[+-]?\d+(?:[.,]\d+)*")
# Words that a patient may have in a column of numbers.
_NO_NUMBER = r"\W*|unknown|unbekannt|none|missing|refused|pending|not .*"


def has_header(rows: Sequence[Sequence[str]], key: str | None = None) -> bool:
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
        if re.fullmatch(LABEL_NAME, name) or (re.fullmatch(ID_NAME, name) and may_be_ids):
            return True
        # A key such as "patient" above one or two other words may be a class, and then the columns vote.
        if is_key and (may_be_ids or len(set(values)) > 2):
            return True
        is_named |= is_key
        above_numbers += vote > 0 and mostly(r"\S*\d\S*|[\d\W]+", values) and not re.fullmatch(_NO_NUMBER, name)
    return sum(votes) >= 0 if is_named else above_numbers > 2 * votes.count(-1)


def form(cell: str) -> str:
    """With its numbers masked, one id or date is like the next."""
    return _DIGITS.sub("0", fold(cell))


def _vote(name: str, values: list[str]) -> int:
    """1 if the first cell is unlike the values under it, -1 if it could be one of them, and 0 if neither shows."""
    if name in EMPTY or not values:
        return 0
    if form(name) in set(map(form, values)):
        return -1
    if _DIGITS.search(name):
        return int(name[0].isalpha() and mostly(PLAIN, values))
    return int(mostly(r".*\d.*", values) or _repeat(values))


def mostly(pattern: str, values: Collection[str]) -> bool:
    return 2 * sum(bool(re.fullmatch(pattern, value)) for value in values) > len(values)


def _repeat(values: list[str]) -> bool:
    return 0 < 2 * len(set(values)) <= len(values)
