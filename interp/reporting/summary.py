"""A run's `summary.json`: what every one holds, how it is read, and what makes two runs the same."""

import hashlib
import json
import math
import platform
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any, TypeVar

import numpy as np
import pandas as pd
from pydantic import BaseModel, BeforeValidator

from interp.errors import InterpError
from interp.io.files import read_text, validated
from interp.result import LOW_MASS
from interp.stats.bootstrap import Estimate
from interp.store.checksums import Checksum, content

FORMAT_VERSION = 2
SUMMARY = "summary.json"


@dataclass(frozen=True)
class Caution:
    """What a reader must know before trusting a run's numbers. Programs go by its `kind`, and people by its `text`.

    A `grave` one changes what a figure means. A figure travels without its report, so it carries those.
    """

    kind: str
    text: str
    grave: bool = False

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Subject:
    """The data that a run is about: `count` units, if all its models had the same, and the words for one and many.

    If they are `grouped`, intervals resample whole groups.
    """

    name: str
    synthetic: bool = False
    count: int | None = None
    unit: str = "unit"
    units: str = "units"
    grouped: bool = False


class ModelFacts(BaseModel):
    name: str = ""
    dtype: str | None = None
    adapter: str | None = None


class _Header(BaseModel):
    format_version: int
    command: str | None = None


class Summary(_Header):
    """What all runs share. A feature that needs more of its own summaries subclasses it."""

    findings: dict[str, str] = {}
    cautions: list[str] = []
    typed_cautions: list[Caution] = []
    model: ModelFacts | None = None
    models: dict[str, ModelFacts] = {}
    subject: Subject | None = None


def _null_as_nan(stored: Any) -> Any:
    return {key: math.nan if x is None else x for key, x in stored.items()} if isinstance(stored, dict) else stored


SummaryT = TypeVar("SummaryT", bound=Summary)
# For a subclass's field that holds an estimate.
StoredEstimate = Annotated[Estimate, BeforeValidator(_null_as_nan)]


def read_facts(folder: Path) -> dict[str, Any]:
    """All of a folder's summary, in this release's format."""
    path = folder / SUMMARY
    try:
        facts = json.loads(read_text(path))
    except json.JSONDecodeError:
        raise InterpError(f"{path} is not JSON. Run the command that wrote it again.") from None
    stored = validated(_Header, facts, f"{path} is not a run's summary").format_version
    if stored not in (1, FORMAT_VERSION):
        raise InterpError(f"{path} has format_version {stored}, and this release reads up to {FORMAT_VERSION}.")
    return facts | _from_version_1(facts, folder) if stored == 1 else facts


def load_summary(folder: Path, kind: type[SummaryT], command: str) -> SummaryT:
    """The summary that `interp <command>` wrote to the folder."""
    if (facts := read_facts(folder)).get("command") != command:
        raise InterpError(f"{folder / SUMMARY} is not the JSON file that interp {command} writes.")
    return validated(kind, facts, folder / SUMMARY)


def command_in(path: Path) -> str | None:
    """The command that wrote a summary, of any version. None for any other file."""
    with suppress(FileNotFoundError, IsADirectoryError, ValueError):
        return _Header.model_validate_json(path.read_bytes()).command
    return None


def plain(value: Any) -> Any:
    """As JSON holds it. What is undefined is null."""
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {name: plain(one) for name, one in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        return [plain(one) for one in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def identity(folder: Path, files: Mapping[str, Checksum]) -> str:
    """A hash of all that a run says and holds: its models, data, wording and settings, and every result.

    A repeat differs only in how much came from the store. So those counts are left out, and so is the page, which may
    show them and is drawn from the rest.
    """

    def held(name: str) -> Any:
        if name.endswith(".json"):
            return json.loads((folder / name).read_bytes(), object_hook=_without_effort)
        if name.endswith(".safetensors"):
            return content(folder / name)
        return None if name.endswith(".html") else files[name]

    return hashlib.sha256(json.dumps({name: held(name) for name in files}, sort_keys=True).encode()).hexdigest()


def _without_effort(facts: dict[str, Any]) -> dict[str, Any]:
    """A shortcut is among a model's `checks` only if there was something to compute with it."""
    return {name: one for name, one in facts.items() if not re.fullmatch("checks|.*_computed|.*_cached", name)}


def versions(*packages: str) -> dict[str, str]:
    names = ("interp", *packages, "numpy", "scipy")
    return {"python": platform.python_version(), **{name: version(name) for name in names}}


# The migration of version 1, which had only sentences for cautions, no subject, and sometimes no command.
# It describes files that are already stored, so it is frozen: a new caution or command adds nothing here.
_COMMANDS_1 = {"null.csv": "scaffold", "controls.csv": "steer", "variables.csv": "cohort"}
_GRAVE_1 = re.compile(
    "synthetic|published numbers|not answering the question|give the label or the id away|is transferred|under edits"
    "|edited model|ran with edits|fitted on free replies|state no label|trained on this study|may not be the one"
    "|rounding moves all|can bias shifts|failed, and |declared to be other people|on your word|it must restore all"
    "|replies reason first|never end their reasoning|run is not recorded|are confounded|partly cancel|also stands for"
)


class _Data1(BaseModel):
    name: str
    synthetic: bool = False
    patients: int | None = None
    sampled: int | None = None
    identities: int | None = None


class _Version1(Summary):
    study: _Data1 | None = None
    stimuli: _Data1 | None = None


def _from_version_1(facts: dict[str, Any], folder: Path) -> dict[str, Any]:
    old, subject = validated(_Version1, facts, folder / SUMMARY), None
    command = old.command or next((one for file, one in _COMMANDS_1.items() if (folder / file).is_file()), None)
    if data := old.study or old.stimuli:
        count = None if command == "evaluate" else data.identities or data.sampled or data.patients
        words = ("patient", "patients") if old.study else ("identity", "identities")
        subject = Subject(data.name, data.synthetic, count, *words)
    cautions = [Caution("untyped", text, bool(_GRAVE_1.search(text))) for text in old.cautions]
    return plain({"command": command, "subject": subject, "typed_cautions": cautions})


@dataclass(frozen=True)
class Setup:
    """What a run was made from. The summary holds the parts of `about`, such as the model, and the page lists them.

    `inputs` are files that must not be overwritten, and `tables` are written with the run's own.
    """

    about: Mapping[str, Any]
    subject: Subject | None = None
    inputs: Iterable[Path] = ()
    tables: Mapping[str, pd.DataFrame] = field(default_factory=dict)


def mass_caution(condition: str, mass: float, preferred: str = "") -> list[Caution]:
    text = (
        f"The model is not answering the question under {condition}: the two labels hold only {mass:.2g} of its "
        "probability, so the scores compare two unlikely tokens."
    )
    return [Caution("not_answering", f"{text} {preferred}".strip(), grave=True)] if mass < LOW_MASS else []


def rounding_caution(dtype: str) -> list[Caution]:
    text = (
        f"In {dtype}, rounding moves all answers alike, so no interval here includes it. For numbers to publish, run "
        "every step in float32."
    )
    return [] if dtype in ("float32", "float64") else [Caution("rounding", text, grave=True)]
