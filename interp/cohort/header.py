"""Whether a table's first row names its columns, or is a patient's. Messages and drafts may show names only."""

import re
from collections.abc import Sequence
from itertools import zip_longest

from interp.cohort.numbers import PLAIN
from interp.cohort.tables import fold
from interp.cohort.values import EMPTY

ID_NAME = (
    r"(participant|subject|patient|record|study|oasis|r|p|sub|pt)?[ _.-]?id|subject|participant|patient|proband|seqn"
)
_DIGITS = re.compile(r"[+-]?\d+(?:[.,]\d+)*")


def has_header(rows: Sequence[Sequence[str]], key: str | None = None) -> bool:
    """`rows` are the top of a table. Each column votes, unless the id's column settles it.

    The vote must be clear, unless the caller has named one of the row's cells as the `key`.
    """
    first, *rest = ([fold(cell) for cell in row] for row in rows)
    votes = []
    for name, *cells in zip_longest(first, *(row for row in rest if row != first), fillvalue=""):
        values = [cell for cell in cells if cell not in EMPTY]
        votes.append(vote := _vote(name, values))
        if re.fullmatch(ID_NAME, name) and vote >= 0 and (_mostly(r".*\d.*", values) or not _repeat(values)):
            return True
        if key is not None and name == fold(key) and vote > 0 and _mostly(r".*\d.*", values):
            return True
    return votes.count(1) > 2 * votes.count(-1) if key is None else sum(votes) >= 0


def _vote(name: str, values: list[str]) -> int:
    """1 if the first cell is unlike the values under it, -1 if it could be one of them, and 0 if neither shows."""
    if name in EMPTY or not values:
        return 0
    # With its numbers masked, one id or date is like the next.
    if _DIGITS.sub("0", name) in {_DIGITS.sub("0", value) for value in values}:
        return -1
    if _DIGITS.search(name):
        return int(name[0].isalpha() and _mostly(PLAIN, values))
    return int(_mostly(r".*\d.*", values) or _repeat(values))


def _mostly(pattern: str, values: list[str]) -> bool:
    return 2 * sum(bool(re.fullmatch(pattern, value)) for value in values) > len(values)


def _repeat(values: list[str]) -> bool:
    return 0 < 2 * len(set(values)) <= len(values)
