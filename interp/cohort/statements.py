"""Find variables in ready-made text, for the leak check and the statistics.

A statement is a `title: value` pair, a member of a JSON object, or a sentence. A sentence's title is itself, with `#`
for each number.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import pandas as pd

from interp.cohort.numbers import PLAIN
from interp.cohort.tables import fold, one_line
from interp.cohort.variables import Values

OTHER_TEXT = "other text"
# A title in fewer records is someone's own text, and not part of a template. No message may show it.
_COMMON = 10
_NUMBER = re.compile(r"(?<![\w.-])-?\d+(?:[.,]\d+)?(?![\w-])")
_NEXT_PAIR = re.compile(r"(?<=[.,;|] )(?=[^:.,;|]+: )")

# By folded name: a spelling, and the number of records that have it as a title.
Names = dict[str, tuple[str, int]]


def names(texts: Sequence[str]) -> Names:
    """All that a study may exclude or keep."""
    found: Names = {OTHER_TEXT: (OTHER_TEXT, _COMMON)}
    for text in texts:
        for key, title in {fold(title): title for title, _ in _pairs(text)}.items():
            found[key] = (title, found.get(key, ("", 0))[1] + 1)
    return {wider: ("", 0) for key in found for wider in _wider(key)} | found


def common(known: Names) -> dict[str, str]:
    return {key: title for key, (title, count) in known.items() if count >= _COMMON}


def without(text: str, excluded: Collection[str], titles: Collection[str]) -> str:
    """The text less its excluded statements. What has none of the common `titles` is `other text`."""

    def stays(pairs: list[tuple[str, str]]) -> bool:
        keys = [fold(title) for title, _ in pairs]
        return not any(
            name in excluded for key in keys for name in [*_wider(key), key if key in titles else OTHER_TEXT]
        )

    if (members := _members(text)) is not None:
        kept = {title: value for title, value in members.items() if stays([(title, "")])}
        return text if kept == members else json.dumps(kept, ensure_ascii=False) if kept else ""
    lines = []
    for line in text.split("\n"):
        left = "".join(one for one in _statements(line) if stays(_split(one)))
        if left.strip() or not line:
            lines.append(line if left == line else left.rstrip(" ,;|"))
    return "\n".join(lines).strip()


def variables(texts: Sequence[str], titles: Mapping[str, str]) -> list[Values]:
    found: defaultdict[str, defaultdict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for patient, text in enumerate(texts):
        for title, value in _pairs(text):
            key = fold(title)
            found[key if key in titles else OTHER_TEXT][patient].append(value if key in titles else f"{title} {value}")
    return [_variable(titles[key], own, len(texts)) for key, own in found.items()]


def _variable(title: str, said: Mapping[int, list[str]], patients: int) -> Values:
    chosen = np.full(patients, -1)
    chosen[list(said)], distinct = pd.factorize(pd.Series(map(" ".join, said.values()), dtype="str"))
    values = pd.DataFrame({"text": distinct})
    # One number, with the same words around it as in most records, is a measurement.
    parts = values["text"].str.replace(r"(\d),(\d)", r"\1.\2", regex=True).str.extract(rf"^(\D* |)({PLAIN})([ %]\D*|)$")
    around = parts[0] + "#" + parts[2]
    values["number"] = parts[1].where(around == next(iter(around.mode()), "")).astype(float)
    return Values.of(title, title, chosen, values)


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    if (members := _members(text)) is not None:
        return ((title, str(value)) for title, value in members.items() if value is not None)
    return (pair for line in text.split("\n") for statement in _statements(line) for pair in _split(statement))


def _members(text: str) -> dict[str, Any] | None:
    try:
        return json.loads(text) if text.startswith("{") else None
    except ValueError:
        return None


def _statements(line: str) -> list[str]:
    """They add up to the line."""
    if ": " not in line:
        return [one for one in re.split(r"(?<=\. )", line) if one.strip()]
    if line.lstrip().startswith("- "):
        return [line]
    # "No. of episodes: 3" is one pair, and "Age: 54. Sex: male." two.
    found = [""]
    for piece in _NEXT_PAIR.split(line):
        found += [""] * (": " in found[-1])
        found[-1] += piece
    return found


def _split(statement: str) -> list[tuple[str, str]]:
    statement = one_line(statement).removeprefix("- ")
    title, colon, value = statement.rpartition(": ")
    if colon:
        return [(title, value.rstrip(" .,;|"))]
    title, numbers = _NUMBER.sub("#", statement), _NUMBER.findall(statement)
    if len(numbers) > 1:
        return [(f"{title} [{at}]", number) for at, number in enumerate(numbers, 1)]
    return [(title, numbers[0] if numbers else "stated")]


def _wider(key: str) -> list[str]:
    """The title, and shorter names that cover it: `group` covers `group: icd`, and a sentence its numbers."""
    return [*accumulate(key.split(": "), "{}: {}".format), re.sub(r" \[\d+\]$", "", key)]
