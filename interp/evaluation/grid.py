"""The format of a grid file: studies, conditions and models."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import field_validator

from interp.cohort.documents import read_toml
from interp.cohort.spec import Section
from interp.evaluation.settings import EvalSettings
from interp.model.spec import ModelSpec
from interp.prompts.prompt import ImagePosition
from interp.study.loading import builtin_studies

FORMAT_VERSION = 1


class _Study(Section):
    study: str
    data: str | None = None
    scans: str | None = None


class _Model(Section):
    """A file cannot run a repository's code, or let records leave the machine. Those take a flag."""

    model: str
    name: str | None = None
    dtype: str | None = None
    device_map: str | None = None
    adapter: str | None = None
    revision: str | None = None
    processor: dict[str, Any] | None = None
    thinking: bool | None = None
    tokens: int | None = None
    gpus: float | None = None
    endpoint: str | None = None
    key_variable: str | None = None
    concurrency: int | None = None
    retries: int | None = None
    timeout: float | None = None
    request: dict[str, Any] | None = None


class _Grid(Section):
    format_version: int = FORMAT_VERSION
    conditions: list[str] | None = None
    limit: int | None = None
    mode: str | None = None
    tokens: int | None = None
    generate_limit: int | None = None
    image_position: ImagePosition | None = None
    studies: list[_Study] = []
    models: list[_Model] = []

    @field_validator("studies", "models", mode="before")
    @classmethod
    def _names_are_tables(cls, entries: Any, info: Any) -> Any:
        key = {"studies": "study", "models": "model"}[info.field_name]
        return [{key: one} if isinstance(one, str) else one for one in entries] if type(entries) is list else entries


@dataclass(frozen=True)
class Grid:
    """`studies` holds keyword arguments for `load_study`."""

    studies: list[dict[str, Any]]
    models: list[ModelSpec]
    settings: EvalSettings


def read_grid(path: str | Path, data: str | Path | None = None) -> Grid:
    """Paths start at the file, but a study's `data` starts at `data` if that is given."""
    path = Path(path).expanduser()
    grid, home = read_toml(path, _Grid, FORMAT_VERSION), path.parent
    root = None if data is None else Path(data).expanduser()
    studies = [
        {
            "source": one.study if one.study in builtin_studies() else home / Path(one.study).expanduser(),
            "data": root if one.data is None else (root or home) / Path(one.data).expanduser(),
            "scans": one.scans,
            "image_position": grid.image_position,
        }
        for one in grid.studies
    ]
    models = [ModelSpec(**one.model_dump(exclude_none=True)).found_from(home) for one in grid.models]
    settings = grid.model_dump(exclude={"format_version", "image_position", "studies", "models"})
    return Grid(studies, models, EvalSettings(**settings))
