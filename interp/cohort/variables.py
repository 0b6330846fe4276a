"""A record's variables across the cohort, and their text: as a list, as sentences or as JSON."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, Self

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

RecordFormat = Literal["list", "sentences", "json"]
_CELLS_AT_ONCE = 1_000_000

# What stands before a value, the values, and what stands after one.
_Parts = tuple[str, pd.Series, str]


@dataclass(frozen=True, repr=False, eq=False)
class Values:
    """`codes` has each patient's position in `texts`, or -1. `numbers` is NaN where a text is no measurement.

    Texts are in order: numbers by size, then words by the alphabet.
    """

    name: str
    title: str
    codes: np.ndarray
    texts: pd.Series
    numbers: np.ndarray

    @classmethod
    def of(cls, name: str, title: str, chosen: np.ndarray, values: pd.DataFrame) -> Self:
        """From rows of `values`, which has `text` and `number`. Those that no patient has are left out."""
        used = np.flatnonzero(np.bincount(chosen[chosen >= 0]))
        numbers = values["number"].to_numpy(float)
        words = np.isnan(numbers[used])
        by_text = values["text"].iloc[used[words]].argsort().to_numpy()
        order = np.concatenate([used[~words][numbers[used[~words]].argsort()], used[words][by_text]])
        rank = np.full(len(values) + 1, -1, np.int32)
        rank[order] = np.arange(len(order))
        return cls(name, title, rank[chosen], values["text"].iloc[order].reset_index(drop=True), numbers[order])

    @property
    def filled(self) -> np.ndarray:
        return self.codes >= 0

    @property
    def measured(self) -> np.ndarray:
        """Each patient's number, or NaN."""
        return np.append(self.numbers, np.nan)[self.codes]

    @property
    def is_number(self) -> bool:
        return bool(2 * np.isfinite(self.measured).sum() > self.filled.sum())


def render(variables: Sequence[Values], form: RecordFormat) -> list[str]:
    """A record for each patient. A missing value is left out."""
    parts_of, between, whole = _FORMS[form]
    parts = [parts_of(variable.title, variable.texts) for variable in variables]
    step = 1 + _CELLS_AT_ONCE // len(variables)
    records: list[str] = []
    for start in range(0, len(variables[0].codes), step):
        pieces = []
        for variable, (before, texts, after) in zip(variables, parts, strict=True):
            codes = variable.codes[start : start + step]
            values = pa.array(texts.array, pa.large_string()).take(pa.array(codes, mask=codes < 0))
            pieces.append(_glued(before, values, after + between).fill_null(""))
        records += (whole % text.removesuffix(between) for text in _glued(*pieces).to_pylist())
    return records


def _item(title: str, texts: pd.Series) -> _Parts:
    return f"- {title}: ", texts, ""


def _sentence(title: str, texts: pd.Series) -> _Parts:
    asked = title.endswith(("?", ".", "!", ":")) or texts.str.lower().isin(["yes", "no", "ja", "nein"]).any()
    return f'The answer to "{title}" is ' if asked else f"{title} is ", texts.str.removesuffix("."), "."


def _member(title: str, texts: pd.Series) -> _Parts:
    special = texts.str.contains(r'["\\\x00-\x1f]')
    return f'"{_escaped(title)}": "', texts.mask(special, texts[special].map(_escaped)) if special.any() else texts, '"'


_FORMS = {"list": (_item, "\n", "%s"), "sentences": (_sentence, " ", "%s"), "json": (_member, ", ", "{%s}")}


def _escaped(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)[1:-1]


def _glued(*pieces: str | pa.Array) -> pa.Array:
    """Row by row. Null where any piece is."""
    arrays = (pa.scalar(piece, pa.large_string()) if isinstance(piece, str) else piece for piece in (*pieces, ""))
    return pc.binary_join_element_wise(*arrays)
