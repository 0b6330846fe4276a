"""What an evaluation runs, as settings or as a grid file: its studies, conditions, models and modes."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd
from pydantic import field_validator

from interp.cohort.spec import Section, section_of
from interp.errors import InterpError
from interp.evaluation.evidence import DONORS, Ladder, ladders_of, with_most_evidence
from interp.evaluation.wordings import MAX_WORDINGS, MIN_WORDINGS, WORDINGS
from interp.io.files import read_toml
from interp.model.endpoint import check_address
from interp.model.loading import PAPER_MODELS
from interp.model.model import Model
from interp.model.spec import LOCAL_ONLY, ModelSpec
from interp.prompts.prompt import ImagePosition, Prompt
from interp.prompts.replies import THINKING_TOKENS, TOKENS
from interp.prompts.wording import AGAIN, MAX_DONORS, OTHER, PAPER, SWAPPED
from interp.study.loading import builtin_studies
from interp.study.study import Study

MODES = FORCED, GENERATED, BOTH = "forced", "generated", "both"
FORMAT_VERSION = 1
# A file cannot run a repository's code, or let records leave the machine. Those take a flag.
_NOT_IN_FILES = ("trust_remote_code", "allow_remote")

Models = str | Model | ModelSpec | Iterable[str | Model | ModelSpec]


@dataclass(frozen=True)
class EvalSettings:
    """What `run_evaluation` runs: the options of `interp evaluate`.

    Args:
        conditions: Their names, the baseline first. By default, all that the study can run.
        limit: Use a seeded sample of this many patients, balanced by class.
        mode: "forced" scores the answer after its opening, "generated" reads it in a free reply, and "both" does
            both. The default is "forced", or "both" with a `generate_limit`.
        tokens: The most in a reply. By default 512, or 4,096 for a model that reasons.
        generate_limit: Generate replies for only this many of the patients.
        wordings: If a model's AUROC changes between two prompts, so many irrelevant sentences are also run, to see
            how much wording alone moves it. With 0, such a change is taken as it is.
        donors: A unit's own evidence is set against that of so many others, each of which takes a prompt.
    """

    conditions: Sequence[str] | None = None
    limit: int | None = None
    mode: str | None = None
    tokens: int | None = None
    generate_limit: int | None = None
    wordings: int = WORDINGS
    donors: int = DONORS

    def __post_init__(self) -> None:
        if self.wordings not in (0, *range(MIN_WORDINGS, MAX_WORDINGS + 1)):
            raise InterpError(f"The wordings are 0, or {MIN_WORDINGS} to {MAX_WORDINGS}, not {self.wordings!r}.")
        if self.donors not in range(1, MAX_DONORS + 1):
            raise InterpError(f"The donors are 1 to {MAX_DONORS}, not {self.donors!r}.")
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
        """The conditions that are run on `study`."""
        if self.conditions is not None:
            return list(self.conditions)
        names = list(dict.fromkeys(["C1", "C2", *(PAPER if study.imaging else ()), *study.wording.conditions]))
        shown = {name: study.condition(name) for name in names}
        if (name := with_most_evidence(shown)) and shown[name].of(OTHER) not in shown.values():
            names.insert(names.index("C5" if name in PAPER else name) + 1, name + SWAPPED)
        return names

    def ladders_of(self, study: Study) -> list[Ladder]:
        """The swaps of evidence among the conditions that are run on `study`."""
        return ladders_of({name: study.condition(name) for name in self.conditions_of(study)})

    def swaps_of(self, study: Study) -> list[str]:
        """What is run on `study` beside its conditions: each swap of evidence again, for each further donor."""
        names = (f"{one.other}{AGAIN}{donor}" for one in self.ladders_of(study) for donor in range(2, self.donors + 1))
        return [name for name in names if name not in self.conditions_of(study)]

    def only(self, conditions: Sequence[str], mode: str) -> "EvalSettings":
        """For a control with these `conditions`, on the patients of that `mode`."""
        return EvalSettings(conditions, self.limit_of(mode), mode, self.tokens)

    def modes_of(self, spec: ModelSpec) -> tuple[str, ...]:
        """The modes that the model `spec` is run in. An endpoint can only generate."""
        mode = self.mode or (FORCED if self.generate_limit is None else BOTH)
        return (GENERATED,) if spec.endpoint else (FORCED, GENERATED) if mode == BOTH else (mode,)

    def limit_of(self, mode: str) -> int | None:
        """The most patients that are run in `mode`, or None for all."""
        limits = [self.limit, self.generate_limit if mode == GENERATED else None]
        return min((limit for limit in limits if limit is not None), default=None)

    def tokens_of(self, spec: ModelSpec, thinks: bool) -> int:
        """The limit on a reply. That of `spec` comes first, and the default depends on whether the model `thinks`."""
        asked = spec.request.get("max_tokens") or spec.request.get("max_completion_tokens")
        return asked or spec.tokens or self.tokens or (THINKING_TOKENS if thinks else TOKENS)


def as_specs(models: Models, tokens: int | None = None) -> list[tuple[ModelSpec, Model | None]]:
    """Each model's spec, and the model itself if it came loaded. A faulty endpoint is refused now.

    A spec with no limit on replies gets the run's `tokens`, so that an endpoint knows that the user chose it.
    """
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
    return [(replace(spec, tokens=spec.tokens or tokens), loaded) for spec, loaded in specs]


def by_patient(study: Study, patients: pd.DataFrame, conditions: Sequence[str]) -> Iterator[Prompt]:
    """A patient's prompts come together, since conditions share the record, and the image."""
    columns = (study.prompts(patients, study.condition(name)) for name in conditions)
    return chain.from_iterable(zip(*columns, strict=True))


@dataclass(frozen=True)
class Grid:
    """What a grid file asks for.

    Attributes:
        studies: For each study, the keywords for `load_study`.
        models, settings: As `run_evaluation` takes them.
    """

    studies: list[dict[str, Any]]
    models: list[ModelSpec]
    settings: EvalSettings

    def settings_with(self, **changes: Any) -> EvalSettings:
        """The settings with these `changes`. Changing the mode to "forced" drops the file's limit on generation."""
        dropped: Any = {"generate_limit": None} if changes.get("mode") == FORCED else {}
        return replace(self.settings, **dropped | changes)

    def models_with(self, names: Sequence[str] = (), **changes: Any) -> list[ModelSpec]:
        """The models with these `names`, or else all, with `changes` to their fields.

        A name that the file has keeps its settings there. "paper" stands for the paper's 12.
        """
        known = {spec.title: spec for spec in self.models}
        spelt_out = [one for name in names for one in (PAPER_MODELS if name == "paper" else [name])]
        chosen = [known.get(name) or ModelSpec(name) for name in spelt_out] or self.models
        return [spec for spec, _ in as_specs([_changed(spec, changes) for spec in chosen])]


def _changed(spec: ModelSpec, changes: dict[str, Any]) -> ModelSpec:
    # --dtype is for a file's local models. Beside --endpoint it is a mistake, which the spec names.
    taken = {name: value for name, value in changes.items() if not (spec.endpoint and name in LOCAL_ONLY)}
    # A key that a file names is for the server that it names, and follows no model to another.
    own = spec.key_variable if changes.get("endpoint", spec.endpoint) == spec.endpoint else None
    given = changes.get("key_variable")
    taken["key_variable"] = (given or own) if "endpoint" in changes else (own or given)
    return replace(spec, **taken)


def read_grid(path: str | Path, data: str | Path | None = None) -> Grid:
    """Read a grid file, which lists the studies, models and settings of several evaluations.

    Args:
        path: The TOML file. Paths in it start at its folder.
        data: The folder where the studies' `data` paths start instead.

    Example:
        >>> grid = interp.read_grid("experiments/paper_grid.toml", "cohorts/")
        >>> run = interp.run_evaluation(grid.models, interp.load_study(**grid.studies[0]), grid.settings)
    """
    path = Path(path).expanduser()
    grid, home = read_toml(path, _GridFile, FORMAT_VERSION), path.parent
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
    models = [ModelSpec(**one.model_dump(exclude_unset=True)).found_from(home) for one in grid.models]
    settings = grid.model_dump(exclude={"format_version", "image_position", "studies", "models"})
    return Grid(studies, models, EvalSettings(**settings))


class _StudyTable(Section):
    study: str
    data: str | None = None
    scans: str | None = None


_ModelTable: Any = section_of(ModelSpec, without=_NOT_IN_FILES)
_SettingsTable: Any = section_of(EvalSettings, without=["conditions"])


class _GridFile(_SettingsTable):
    format_version: int = FORMAT_VERSION
    conditions: list[str] | None = None
    image_position: ImagePosition | None = None
    studies: list[_StudyTable] = []
    models: list[_ModelTable] = []

    @field_validator("studies", "models", mode="before")
    @classmethod
    def _names_are_tables(cls, entries: Any, info: Any) -> Any:
        key = {"studies": "study", "models": "model"}[info.field_name]
        return [{key: one} if isinstance(one, str) else one for one in entries] if type(entries) is list else entries
