"""The `[cohort]` section of a study file."""

from collections.abc import Collection
from dataclasses import fields
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, create_model, field_validator, model_validator

from interp.cohort.variables import RecordFormat
from interp.errors import suggest
from interp.io.values import DateOrder, code


def _listed(value: Any) -> list[Any]:
    return [str(one) if isinstance(one, bool) else one for one in (value if isinstance(value, list) else [value])]


_OneOrMany = Annotated[list[str], BeforeValidator(_listed)]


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


def section_of(kind: Any, without: Collection[str] = ()) -> Any:
    """A table with the fields of a dataclass, and their types and defaults."""
    keys: dict[str, Any] = {one.name: (one.type, one) for one in fields(kind) if one.name not in without}
    return create_model(kind.__name__, __base__=Section, **keys)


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


class _Classes(Section):
    positive: _OneOrMany = []
    negative: _OneOrMany = []
    exclude: _OneOrMany = []
    keep: _OneOrMany = []
    scans: str | None = None

    def _check_classes(self, what: str) -> None:
        if not (self.positive and self.negative):
            raise ValueError(f"list {what} under both positive and negative")
        if same := set(map(code, self.positive)) & set(map(code, self.negative)):
            raise ValueError(f"positive and negative have an identical value, {min(same)!r}")


class TableSpec(_Classes):
    """A cohort in tables."""

    tables: Annotated[list[str], Field(min_length=1), BeforeValidator(_listed)]
    id: str | None = None
    label: str | Threshold
    variables: _OneOrMany | None = None
    image: str | None = None
    image_folder: str = "."
    evidence: str | None = None
    group: str | None = None
    codebook: str | None = None
    visit: str | None = None
    visit_order: _OneOrMany = []
    date_order: Annotated[DateOrder | None, BeforeValidator(lambda order: str(order).upper())] = None
    decimal: Literal[".", ","] | None = None
    missing: _OneOrMany = []
    skip_absent: bool = False
    format: Annotated[RecordFormat, BeforeValidator(lambda name: str(name).lower())] = "list"

    @field_validator("label", mode="before")
    @classmethod
    def _threshold(cls, value: Any) -> Any:
        # Validated here, so that a fault in it is not reported as "not a string".
        return Threshold.model_validate(value) if isinstance(value, dict) else value

    @model_validator(mode="after")
    def _classes(self) -> Self:
        if self.visit_order and not self.visit:
            raise ValueError("visit_order needs visit, the column that it orders")
        # Patients' rows may repeat, and an id that is not named would enter their records.
        if not self.id and (self.visit or not self.has_evidence):
            raise ValueError("id is missing: name the column that says whose row each is")
        if self.has_evidence and self.scans is not None:
            raise ValueError("give either scans, or image and evidence")
        if self.image is None and self.image_folder != ".":
            raise ValueError("image_folder needs image, the column with the files' names")
        if not isinstance(self.label, Threshold):
            self._check_classes("the label column's values")
        elif self.positive or self.negative:
            raise ValueError("positive and negative do not apply to a label from a sum")
        return self

    @property
    def has_evidence(self) -> bool:
        return bool(self.image or self.evidence)

    @property
    def key(self) -> str:
        """A column that every table has, by which its header is found."""
        return self.id or self.label_columns[0]

    @property
    def label_columns(self) -> list[str]:
        return self.label.sum if isinstance(self.label, Threshold) else [self.label]


class FolderSpec(_Classes):
    """A cohort of ready-made records: `records` holds a folder of `<id>.txt` files for each class."""

    records: str

    @model_validator(mode="after")
    def _classes(self) -> Self:
        self._check_classes("the folders of the classes")
        return self


def cohort_spec(section: Any) -> TableSpec | FolderSpec:
    if not isinstance(section, dict):
        raise ValueError("must be a table, [cohort]")
    return (FolderSpec if "records" in section and "tables" not in section else TableSpec).model_validate(section)
