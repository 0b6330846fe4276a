"""Codebooks in the BIDS sidecar format, with per-column missing codes."""

import json
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator, model_validator

from interp.cohort.files import describe_invalid, read_text
from interp.cohort.tables import Table, fold
from interp.cohort.values import code, column_values, is_number
from interp.errors import InterpError


class Variable(BaseModel):
    """With `Levels` and no `Units`, a variable is categorical. With both, levels name special values."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True)

    long_name: str = Field("", alias="longname")
    description: str = ""
    units: str | None = None
    levels: dict[str, str] = {}
    missing: list[str] = []

    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, entry: Any) -> Any:
        return {fold(key): value for key, value in entry.items()} if isinstance(entry, dict) else entry

    @field_validator("levels", mode="before")
    @classmethod
    def _described_levels(cls, levels: Any) -> Any:
        """BIDS lets a level be an object with a description."""
        if not isinstance(levels, dict):
            return levels
        return {
            key: value.get("Description", key) if isinstance(value, dict) else value for key, value in levels.items()
        }

    def values(self, table: Table, column: str) -> pd.Series:
        """The column without its missing cells and codes."""
        values = column_values(table, column)
        missing = {code(value) for value in self.missing}
        return values[values.isin([value for value in values.unique() if code(value) not in missing])]

    def texts(self, table: Table, column: str) -> pd.Series:
        """The column in words. A code that the codebook lacks is an error, not a measurement."""
        values = self.values(table, column)
        levels = {code(key): text for key, text in self.levels.items()}
        texts = values.map({value: levels.get(code(value)) for value in values.unique()}).astype("str")
        if levels and self.units is None and texts.isna().any():
            raise table.error(
                column,
                texts.isna(),
                "the codebook lacks this code. Add it to Levels or Missing, or give Units if it is a measurement",
            )
        return texts.fillna(values.mask(is_number(values), (values + f" {self.units or ''}").str.rstrip()))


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
