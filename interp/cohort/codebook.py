"""Codebooks in the BIDS sidecar format, with per-column missing codes."""

import json
from collections.abc import Callable
from difflib import get_close_matches
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from interp.cohort.files import describe_invalid, read_text
from interp.cohort.numbers import PLAIN, tidy
from interp.cohort.tables import Table, fold
from interp.cohort.values import code, present_cells, standard_numbers
from interp.errors import InterpError

_KEYS = ("longname", "description", "units", "levels", "missing")


class Variable(BaseModel):
    """With `Levels` and no `Units`, a variable is categorical. With both, levels name special values."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    long_name: str = Field("", alias="longname")
    description: str = ""
    units: str | None = None
    levels: dict[str, str] = {}
    missing: list[str] = []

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

    @property
    def is_categorical(self) -> bool:
        return bool(self.levels) and self.units is None

    def codes(self, table: Table, column: str) -> pd.Series:
        """The column as written, without its missing cells and codes."""
        return self._without_missing(present_cells(table, column, [code(key) for key in self.levels]), code)

    def values(self, table: Table, column: str) -> pd.Series:
        """The same, with numbers in one spelling, unless they are the codes of categories."""
        cells = self.codes(table, column)
        if self.is_categorical:
            return cells.map(code).astype("str")
        return self._without_missing(standard_numbers(table, column, cells, measured=self.units is not None), tidy)

    def texts(self, table: Table, column: str) -> pd.Series:
        """The column in words. A code that the codebook lacks is an error, not a measurement."""
        values = self.values(table, column)
        levels = {code(key): text for key, text in self.levels.items()}
        texts = values.map({value: levels.get(code(value)) for value in values.unique()}).astype("str")
        if self.is_categorical and texts.isna().any():
            raise table.error(
                column,
                texts.isna(),
                "the codebook lacks this code. Add it to Levels or Missing, or give Units if it is a measurement",
            )
        return texts.fillna(values.mask(values.str.fullmatch(PLAIN), (values + f" {self.units or ''}").str.rstrip()))

    def _without_missing(self, cells: pd.Series, spell: Callable[[str], str]) -> pd.Series:
        missing = set(map(spell, self.missing))
        return cells[cells.isin([cell for cell in cells.unique() if spell(cell) not in missing])]


Codebook = dict[str, Variable]


def read_codebook(path: Path) -> Codebook:
    """Variables by folded column name."""
    try:
        entries = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise InterpError(f"{path}, line {error.lineno}: not valid JSON ({error.msg}).") from None
    if not isinstance(entries, dict):
        raise InterpError(f"{path} must hold a JSON object with an entry per column.")
    codebook = {}
    # A sidecar may also hold notes on the table as a whole.
    for column in (name for name, entry in entries.items() if isinstance(entry, dict)):
        try:
            codebook[fold(column)] = Variable.model_validate(entries[column])
        except ValidationError as error:
            raise InterpError(describe_invalid(f"{path}, entry {column!r}", error)) from None
    return codebook
