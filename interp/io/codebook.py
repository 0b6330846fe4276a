"""Codebooks in the BIDS sidecar format, and a table's column as its entry reads it."""

import json
import re
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from interp.errors import InterpError
from interp.io.files import read_text, validated
from interp.io.tables import Table, fold, one_line
from interp.io.values import (
    PLAIN,
    DateOrder,
    code,
    days,
    iso,
    match_codes,
    one_case,
    present,
    read_dates,
    standard_numbers,
    stray_codes,
    tidy,
    without_codes,
)

_KEYS = ("longname", "description", "units", "levels", "missing", "minimum", "maximum")

# A quick test, before each cell is parsed: three numbers, a word before a year, or the form 20240131.
_MAY_BE_DATE = r"[^0-9]*(?:[0-9]+[^0-9]+[0-9]+[^0-9]+[0-9].*|.*[A-Za-z].*[0-9]{2}.*|(?:19|20)[0-9]{6})"
_TOP = 100


class Variable(BaseModel):
    """With `Levels` and no `Units`, a variable is categorical. With both, levels name special values."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    long_name: str = Field("", alias="longname")
    description: str = ""
    units: str | None = None
    levels: dict[str, str] = {}
    missing: Annotated[list[str], BeforeValidator(lambda codes: codes if isinstance(codes, list) else [codes])] = []
    minimum: float | None = None
    maximum: float | None = None

    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, entry: Any) -> Any:
        """Sidecars have keys that we do not read, but one that is nearly ours is a misspelling."""
        if not isinstance(entry, dict):
            return entry
        for key in entry:
            if fold(key) not in _KEYS and (close := get_close_matches(fold(key), _KEYS, n=1, cutoff=0.7)):
                raise ValueError(f"unknown key {key!r}. Did you mean {close[0].capitalize()!r}?")
        return {fold(key): value for key, value in entry.items()}

    @field_validator("levels", mode="before")
    @classmethod
    def _described_levels(cls, levels: Any) -> Any:
        """BIDS lets a level be an object with a description."""
        if not isinstance(levels, dict):
            return levels
        return {
            key: value.get("Description", key) if isinstance(value, dict) else value for key, value in levels.items()
        }

    @field_validator("units")
    @classmethod
    def _no_unit(cls, units: str | None) -> str | None:
        return "" if units and fold(units) in ("n/a", "none") else units

    @property
    def is_categorical(self) -> bool:
        return bool(self.levels) and self.units is None

    @property
    def title(self) -> str:
        return one_line(self.long_name or self.description)

    @property
    def says_how_to_read(self) -> bool:
        return bool(self.levels) or self.units is not None


UNDESCRIBED = Variable.model_validate({})
Codebook = dict[str, Variable]


@dataclass(frozen=True, repr=False)
class Column:
    """The work is done once for each distinct cell. Results are indexed by the first row that has the cell."""

    table: Table
    name: str
    variable: Variable
    date_order: DateOrder | None = None
    decimal: str | None = None

    @cached_property
    def _factorised(self) -> tuple[np.ndarray, pd.Series]:
        cells = self.table.cells[self.name]
        positions, distinct = pd.factorize(cells)
        # Values are numbered as they appear, so the running maximum rises at each one's first row.
        rows = cells.index[np.flatnonzero(np.diff(np.maximum.accumulate(positions), prepend=-1))]
        return positions, pd.Series(distinct.array, rows)

    @cached_property
    def cells(self) -> pd.Series:
        """As written, without those that are empty or written as a missing code is."""
        return present(self._factorised[1], self.variable.missing, self.variable.levels)

    def spread(self, result: pd.Series | pd.DataFrame) -> np.ndarray:
        """For each row of the table, its position in `result`, or -1."""
        positions, distinct = self._factorised
        return result.index.get_indexer(distinct.index)[positions]

    def error(self, bad: pd.Series, cause: str) -> InterpError:
        return self.table.error(self.name, bad, cause)

    def level_codes(self) -> pd.Series:
        """Each cell's code. A cell may hold a level's text instead, as exports with labels do."""
        levels = {code(key): code(text) for key, text in self.variable.levels.items()}
        codes = match_codes(without_codes(self.cells, self.variable.missing), levels)
        by_text = {text: key for key, text in levels.items() if text not in levels}
        return codes.map(lambda one: by_text.get(one, one)).astype("str")

    def texts(self) -> pd.DataFrame:
        """`text` for a record, and `number` where the value is a measurement or a date."""
        levels = {code(key): one_line(text) for key, text in self.variable.levels.items()}
        if self.variable.is_categorical:
            return pd.DataFrame({"text": self._known_codes().map(levels).astype("str"), "number": np.nan})
        if (dates := self.dates()) is not None:
            rest = without_codes(self.cells.drop(dates.index), self.variable.missing)
            if (bad := rest.str.fullmatch(PLAIN) & ~rest.str.fullmatch(r"(?:19|20)\d\d")).any():
                raise self.error(bad, "a number among dates. Save it as a date, or list it under Missing")
            return pd.DataFrame({"text": dates.map(iso).combine_first(rest), "number": dates.map(days)})
        numbers, words = self.numbers()
        values = self.plausible(numbers)
        texts = numbers + f" {one_line(self.variable.units)}" if self.variable.units else numbers
        if len(words):
            rows = pd.Series(np.bincount(self._factorised[0]), self._factorised[1].index)
            texts = pd.concat([texts, one_case(words, rows)])
        if levels:
            named = pd.concat([numbers, words]).map(code).map(levels).dropna()
            texts = texts.mask(texts.index.isin(named.index), named)
        return pd.DataFrame({"text": texts, "number": values})

    def scores(self) -> pd.DataFrame:
        """Numbers as `text`, to be summed into a label."""
        numbers, words = (self._known_codes(), self.cells.iloc[:0]) if self.variable.is_categorical else self.numbers()
        if (bad := ~pd.concat([numbers, words]).str.fullmatch(PLAIN)).any():
            raise self.error(bad, "not a number, so it cannot be summed. Correct it, or list it under Missing")
        if not self.variable.is_categorical:
            # Items run from 0 to 3 or so, and their codes for "refused" and "unknown" are as short.
            self.plausible(numbers, also=() if self.variable.says_how_to_read else (7, 8, 9))
        return numbers.to_frame("text")

    def numbers(self) -> tuple[pd.Series, pd.Series]:
        """The numbers in one spelling, and the other cells."""
        measured = self.variable.units is not None
        numbers = standard_numbers(self.table, self.name, self.cells, measured=measured, decimal=self.decimal)
        words = self.cells.drop(numbers.index) if len(numbers) < len(self.cells) else self.cells.iloc[:0]
        if missing := self.variable.missing:
            numbers = numbers[~numbers.str.lstrip("0").isin([tidy(code(one)).lstrip("0") for one in missing])]
        return numbers, without_codes(words, missing) if len(words) else words

    def dates(self, *, any_century: bool = False) -> pd.Series | None:
        if self.variable.says_how_to_read and not any_century:
            return None
        if not self.cells.iloc[:_TOP].str.fullmatch(_MAY_BE_DATE).any():
            return None
        return read_dates(self.table, self.name, self.cells, self.date_order, any_century=any_century)

    def _known_codes(self) -> pd.Series:
        codes = self.level_codes()
        if (unknown := ~codes.isin([code(key) for key in self.variable.levels])).any():
            raise self.error(
                unknown,
                f"the codebook lacks {_this_code(codes[unknown])}. Add it to Levels or Missing, or give Units if "
                "it is a measurement",
            )
        return codes

    def plausible(self, numbers: pd.Series, also: tuple[int, ...] = ()) -> pd.Series:
        """As floats. A code that the codebook lacks must not pass for a measurement."""
        values, entry = numbers.astype("double[pyarrow]").astype(float), self.variable
        named = values.isin([float(key) for key in map(code, entry.levels) if re.fullmatch(PLAIN, key)])
        if entry.minimum is None and entry.maximum is None:
            stray = stray_codes(values.to_numpy(), also)
            cause = "is far from the other values, and looks like a code for a missing one. List it under Missing "
            cause += "in a codebook, or give Minimum or Maximum if it is a measurement"
        else:
            stray = (values.clip(entry.minimum, entry.maximum) != values).to_numpy()
            cause = "is outside the codebook's Minimum and Maximum. If it is a code, add it to Levels or Missing"
        if (bad := stray & ~named).any():
            raise self.error(bad, f"{_this_code(numbers[bad], 'value')} {cause}")
        return values.mask(stray)


def combine(own: Codebook, given: Codebook) -> Codebook:
    """What an entry in `given` leaves out, the other's fills in. Levels and units go together."""
    combined = own | given
    for name in own.keys() & given.keys():
        kept = {"missing"} - given[name].model_fields_set
        if not given[name].says_how_to_read:
            kept |= {"levels", "units"} | ({"minimum", "maximum"} - given[name].model_fields_set)
        if not given[name].title:
            kept |= {"long_name", "description"}
        combined[name] = given[name].model_copy(update=own[name].model_dump(include=kept))
    return combined


def read_codebook(path: Path) -> Codebook:
    """Variables by folded column name."""
    try:
        entries = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InterpError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    if not isinstance(entries, dict):
        raise InterpError(f"{path} must hold a JSON object with an entry per column.")
    return parse_codebook(entries, str(path))


def parse_codebook(entries: dict[str, Any], source: str) -> Codebook:
    # A sidecar may also hold notes on the table as a whole.
    return {
        fold(column): validated(Variable, entry, f"{source}, entry {column!r}")
        for column, entry in entries.items()
        if isinstance(entry, dict)
    }


def _this_code(codes: pd.Series, noun: str = "code") -> str:
    """A short whole number identifies no one, and saves a search."""
    first = codes[codes.index.min()]
    return f"the {noun} {first}" if re.fullmatch(r"-?\d{1,3}", first) else f"this {noun}"
