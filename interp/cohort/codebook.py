"""Codebooks in the BIDS sidecar format, with per-column missing codes."""

import json
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from interp.cohort.documents import validated
from interp.cohort.files import read_text
from interp.cohort.tables import fold, one_line
from interp.errors import InterpError

_KEYS = ("longname", "description", "units", "levels", "missing", "minimum", "maximum")


class Variable(BaseModel):
    """With `Levels` and no `Units`, a variable is categorical. With both, levels name special values."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, str_strip_whitespace=True)

    long_name: str = Field("", alias="longname")
    description: str = ""
    units: str | None = None
    levels: dict[str, str] = {}
    missing: list[str] = []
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

    @field_validator("missing", mode="before")
    @classmethod
    def _one_or_many(cls, missing: Any) -> Any:
        return missing if isinstance(missing, list) else [missing]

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
