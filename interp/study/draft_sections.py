"""The sections that every drafted study file has."""

import json
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from interp.cohort.cohort import Cohort
from interp.cohort.guessing import guess_sides
from interp.errors import InterpError, some
from interp.io.values import code
from interp.prompts.wording import Wording
from interp.study.spec import FORMAT_VERSION

CONTRAST = ("C1", "C2")
_CLASSES = 20
_SIDES = ("positive", "negative")


def guessed(columns: Mapping[str, str | None], given: Mapping[str, str | None]) -> list[str]:
    return [f"Took {name!r} for the {role}." for role, name in columns.items() if name and not given[role]]


def with_classes(
    section: Mapping[str, Any],
    values: Mapping[str, str],
    sides: list[list[str]],
    build: Callable[[dict[str, Any]], Cohort],
    notes: list[str],
) -> tuple[dict[str, Any], Mapping[str, str]]:
    """The section with its two sides, and the leaks in the cohort that `build` reads. `values` are the label's."""
    if len(values) > _CLASSES and not all(sides):
        raise InterpError(f"The label has {len(values)} values. Name its classes with --positive and --negative.")
    positive, negative = guess_sides(values, *sides)
    keys = {**section, "positive": positive, "negative": negative}
    if not (positive and negative):
        notes.append(f"Fill in positive and negative, from {some(list(values), _CLASSES)}.")
        return keys, {}
    if [positive, negative] != sides:
        notes.append(f"Took {some(positive)} for the positive class and {some(negative)} for the negative.")
    try:
        return keys, build(keys).leaks
    except ValueError as error:
        cause = error if isinstance(error, InterpError) else "positive and negative must differ."
        notes.append(f"The study does not load yet: {cause}")
        return keys, {}


def class_words(section: Mapping[str, Any], values: Mapping[str, str], stand_ins: Sequence[str]) -> list[str]:
    """What the model answers for each side: the words for its one value, unless that is a mere code."""
    words = {code(one): text for value, text in values.items() for one in (value, text)}
    texts = [words.get(code(section[side][0]), "") if len(section[side]) == 1 else "" for side in _SIDES]
    return [text if re.search(r"[^0-9]{3}", text) else other for text, other in zip(texts, stand_ins, strict=True)]


def cohort_lines(section: Mapping[str, Any]) -> str:
    keys = "".join(f"{key} = {toml(value)}\n" for key, value in section.items())
    return f"format_version = {FORMAT_VERSION}\n\n[cohort]\n{keys}"


def task_lines(answers: Sequence[str], example: str) -> str:
    keys = "".join(f"{side} = {toml(answer)}\n" for side, answer in zip(_SIDES, answers, strict=True))
    return f"\n# The answers that the model chooses between, such as {example}.\n[task]\n{keys}"


def condition_lines(wording: Wording, names: Sequence[str], about: Mapping[str, str]) -> str:
    return "".join(
        f"\n# {about[name]}\n[conditions.{name}]\npreamble = {toml(wording.conditions[name].preamble)}\n"
        for name in names
    )


def toml(value: Any) -> str:
    """JSON's strings and lists are TOML's too."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")
