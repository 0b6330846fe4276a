"""The `[cohort]` section of a study file."""

from typing import Any, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from interp.cohort.values import code
from interp.errors import suggest


class Section(BaseModel):
    """A table in a study file. A key that it does not know is an error, since it is usually misspelt."""

    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        for key in data if isinstance(data, dict) else ():
            if key not in cls.model_fields:
                hint = suggest(key.lower(), cls.model_fields) or f" The keys are {', '.join(cls.model_fields)}."
                raise ValueError(f"unknown key {key!r}.{hint}")
        return data


class Threshold(Section):
    """Positive when the sum of some columns is at least, or below, a value."""

    sum: list[str] = Field(min_length=1)
    at_least: float | None = None
    below: float | None = None

    @model_validator(mode="after")
    def _one_bound(self) -> Self:
        if (self.at_least is None) == (self.below is None):
            raise ValueError("give either at_least or below")
        return self


class CohortSpec(Section):
    tables: list[str] = Field(min_length=1)
    id: str
    label: str | Threshold
    positive: list[str] = []
    negative: list[str] = []
    variables: list[str] | None = None
    exclude: list[str] = []
    codebook: str | None = None

    @field_validator("tables", "positive", "negative", "variables", "exclude", mode="before")
    @classmethod
    def _one_or_many(cls, value: Any) -> Any:
        values = value if isinstance(value, list) else [value]
        return [str(one) if isinstance(one, bool) else one for one in values]

    @field_validator("label", mode="before")
    @classmethod
    def _threshold(cls, value: Any) -> Any:
        # Validated here, so that a fault in it is not reported as "not a string".
        return Threshold.model_validate(value) if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _classes(self) -> Self:
        if isinstance(self.label, Threshold):
            if self.positive or self.negative:
                raise ValueError("positive and negative do not apply to a label from a sum")
        elif not (self.positive and self.negative):
            raise ValueError("list the label column's values under both positive and negative")
        elif same := set(map(code, self.positive)) & set(map(code, self.negative)):
            raise ValueError(f"positive and negative have an identical value, {min(same)!r}")
        return self

    @property
    def label_columns(self) -> list[str]:
        return self.label.sum if isinstance(self.label, Threshold) else [self.label]
