"""What an evaluation runs, as settings or as a grid file: its studies, conditions, models and modes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import field_validator

from interp.cohort.spec import Section
from interp.errors import InterpError
from interp.io.files import read_toml
from interp.model.endpoint import check_address
from interp.model.model import Model
from interp.model.spec import ModelSpec
from interp.prompts.prompt import ImagePosition, Prompt
from interp.prompts.replies import THINKING_TOKENS, TOKENS
from interp.prompts.wording import PAPER
from interp.runner.base import Tally
from interp.runner.endpoint import EndpointRunner
from interp.study.study import Study, builtin_studies

MODES = FORCED, GENERATED, BOTH = "forced", "generated", "both"

Models = str | Model | ModelSpec | Iterable[str | Model | ModelSpec]


@dataclass(frozen=True)
class EvalSettings:
    """The options of `interp evaluate`. `conditions` defaults to all that the study can run, the baseline first.

    `generate_limit` has replies generated for a smaller sample, and makes the default mode "both".
    """

    conditions: Sequence[str] | None = None
    limit: int | None = None
    mode: str | None = None
    tokens: int | None = None
    generate_limit: int | None = None

    def __post_init__(self) -> None:
        if self.mode not in (None, *MODES):
            raise InterpError(f"Unknown mode {self.mode!r}: choose from {', '.join(MODES)}.")
        if self.mode == FORCED and self.generate_limit is not None:
            raise InterpError("A limit on generation needs the mode generated or both.")
        if self.tokens is not None and self.tokens < 1:
            raise InterpError("A generated reply needs at least one token.")
        if self.generate_limit is not None and self.generate_limit < 2:
            raise InterpError("A limit on generation takes at least one patient of each class.")
        names = self.conditions
        if names is not None and (isinstance(names, str) or not names or len(set(names)) < len(names)):
            raise InterpError(f"Give a list of different conditions, not {names!r}.")

    def conditions_of(self, study: Study) -> list[str]:
        if self.conditions is not None:
            return list(self.conditions)
        return list(dict.fromkeys(["C1", "C2", *(PAPER if study.imaging else ()), *study.wording.conditions]))

    def modes_of(self, spec: ModelSpec) -> tuple[str, ...]:
        """An endpoint can only generate."""
        mode = self.mode or (FORCED if self.generate_limit is None else BOTH)
        return (GENERATED,) if spec.endpoint else (FORCED, GENERATED) if mode == BOTH else (mode,)

    def limit_of(self, mode: str) -> int | None:
        limits = [self.limit, self.generate_limit if mode == GENERATED else None]
        return min((limit for limit in limits if limit is not None), default=None)

    def tokens_of(self, spec: ModelSpec, thinks: bool) -> int:
        asked = spec.request.get("max_tokens") or spec.request.get("max_completion_tokens")
        return asked or spec.tokens or self.tokens or (THINKING_TOKENS if thinks else TOKENS)

    def set_tokens(self, runner: Tally, spec: ModelSpec, thinks: bool) -> int:
        """As `tokens_of`. A server's runner is told if the user chose them, since it raises a default."""
        if self.tokens and isinstance(runner, EndpointRunner):
            runner.keep_to_limit()
        return self.tokens_of(spec, thinks)


def as_specs(models: Models) -> list[tuple[ModelSpec, Model | None]]:
    """Each model's spec, and the model itself if it came loaded. A faulty endpoint is refused now."""
    specs: list[tuple[ModelSpec, Model | None]] = [
        (ModelSpec(one.name, adapter=one.adapter), one)
        if isinstance(one, Model)
        else (one if isinstance(one, ModelSpec) else ModelSpec(str(one)), None)
        for one in (models if isinstance(models, Iterable) and not isinstance(models, str) else [models])
    ]
    if not specs:
        raise InterpError("Name at least one model.")
    titles = pd.Series([spec.title for spec, _ in specs])
    if (twice := titles.str.casefold().duplicated()).any():
        raise InterpError(f"Two models are both called {titles[twice].iloc[0]!r}. Give each a name of its own.")
    for spec, _ in specs:
        if spec.endpoint is not None:
            check_address(spec)
    return specs


def by_patient(study: Study, patients: pd.DataFrame, conditions: Sequence[str]) -> Iterator[Prompt]:
    """A patient's prompts come together, since conditions share the record, and the image."""
    columns = (study.prompts(patients, study.condition(name)) for name in conditions)
    return chain.from_iterable(zip(*columns, strict=True))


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
