"""Read a run's summary and tables, if they are as they were written."""

import json
import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import pandas as pd
from pydantic import BaseModel, BeforeValidator, Field

from interp.errors import InterpError
from interp.io.files import read_text, validated
from interp.io.paths import TableFile
from interp.io.results import unescaped
from interp.io.tables import Table
from interp.reporting.commit import settle
from interp.reporting.style import short
from interp.reporting.summary import FORMAT_VERSION, SUMMARY
from interp.stats.bootstrap import Estimate
from interp.store.checksums import ListedFiles


class RunFiles(ListedFiles):
    """A folder's files, once any move of a run into it has finished."""

    def __init__(self, folder: Path) -> None:
        settle(folder)
        super().__init__(folder)

    def check_tables(self) -> None:
        """Check the summary, and every CSV file that is there. A copy may lack the per-patient ones."""
        self.check(SUMMARY, *(name for name in self._files if name.endswith(".csv") and (self.folder / name).exists()))


# A stored summary of one of these commands may not name it.
_KNOWN_BY = {"null.csv": "scaffold", "controls.csv": "steer", "variables.csv": "cohort"}
_TEXT = {
    *("model", "remedy", "baseline", "condition", "patients", "cohort", "split", "phrase", "preamble", "category"),
    *("control", "name", "edit", "at", "part", "role"),
    *("task", "instruction", "expression", "measure", "interval", "images"),
}
_WHOLE = {"layer", "head", "n", "invalid", "scored", "count", "label", "tokens", "step", "trials", "identities"}
# A figure travels without its report, so the cautions that change what it means go with it.
_GRAVE = re.compile(
    "synthetic|published numbers|not answering the question|give the label or the id away|is transferred|under edits"
    "|edited model|ran with edits|fitted on free replies|state no label|trained on this study|may not be the one"
)
_Number = Annotated[float, BeforeValidator(lambda value: math.nan if value is None else value)]


class _Model(BaseModel):
    name: str = ""
    dtype: str | None = None
    adapter: str | None = None


class _Subject(BaseModel):
    name: str
    synthetic: bool = False
    patients: int | None = None
    sampled: int | None = None
    identities: int | None = None


class _Estimate(BaseModel):
    value: _Number
    low: _Number
    high: _Number

    def __format__(self, spec: str) -> str:
        return format(Estimate(self.value, self.low, self.high, 0), spec)


class _Class(BaseModel):
    name: str = Field(alias="class")


class _Curve(BaseModel):
    a: _Estimate
    b: _Estimate
    r2: _Estimate


class _Direction(BaseModel):
    contrast: tuple[str, str]
    method: str = "mean"


class _Settings(BaseModel):
    contrast: tuple[str, str] = ("C1", "C2")
    method: str = "mean"
    generate: int | None = None
    append: bool = False
    positive_only: bool = False
    direction: _Direction | None = None
    condition: str | None = None
    instruction: str | None = None
    expressions: list[str] | None = None
    tokenizer: str | None = None


class Summary(BaseModel):
    """What figures need of any command's `summary.json`."""

    format_version: int
    command: str | None = None
    cautions: list[str] = []
    model: _Model | None = None
    models: dict[str, _Model] = {}
    study: _Subject | None = None
    stimuli: _Subject | None = None
    settings: _Settings = _Settings()
    layer: int | None = None
    lens_layer: int | None = None
    l_star: int | None = None
    causal_layer: int | None = None
    null_p_value: float | None = None
    curve: _Curve | None = None
    tokens: list[_Class] | None = None


@dataclass(frozen=True)
class Run:
    folder: Path
    summary: Summary
    files: RunFiles

    @property
    def name(self) -> str:
        return self.folder.resolve().name

    @property
    def command(self) -> str | None:
        return self.summary.command or next((one for name, one in _KNOWN_BY.items() if self.has(name)), None)

    @property
    def grave_cautions(self) -> list[str]:
        return list(filter(_GRAVE.search, self.summary.cautions))

    @property
    def source(self) -> str:
        """The model and the data, in a line."""
        models, subject = self.summary.models, self.summary.study or self.summary.stimuli
        models = models if self.summary.model is None else {self.summary.model.name: self.summary.model}
        parts = [_models_line(models)]
        if subject is not None:
            # An evaluation's models may each have other patients, whom its captions count.
            count = subject.identities or subject.sampled or subject.patients
            count = None if self.command == "evaluate" else count
            words = ([f"{count:,}"] if count else []) + ["synthetic"] * subject.synthetic
            units = "identities" if subject.identities else "patients"
            parts.append(f"{subject.name} ({' '.join(words)} {units})" if words else subject.name)
        return " on ".join(filter(None, parts)) or self.name

    def has(self, file: str) -> bool:
        return file in self.files or (self.folder / file).is_file()

    def table(self, file: str, *names: str) -> pd.DataFrame:
        """These columns. A name that ends in `~` brings its bounds."""
        self.files.check(file)
        table, _ = TableFile(self.folder / file).read(names[0].rstrip("~"), {})
        ends = {name.rstrip("~"): ("", "_low", "_high") if name.endswith("~") else ("",) for name in names}
        wanted = [name + end for name, its in ends.items() for end in its]
        return pd.DataFrame({name: _column(table, name) for name in wanted}).reset_index(drop=True)


def _models_line(models: Mapping[str, _Model]) -> str:
    """Up to two by name. More are counted, and named by each exhibit's legend or rows."""
    notes = {
        name: list(filter(None, [one.dtype, one.adapter and f"adapter {short(one.adapter)}"]))
        for name, one in models.items()
    }
    if len(models) > 2:
        about = ", ".join(dict.fromkeys(note for its in notes.values() for note in its))
        return f"{len(models)} models" + f" ({about})" * bool(about)
    return " and ".join(short(name) + f" ({', '.join(its)})" * bool(its) for name, its in notes.items())


def _column(table: Table, name: str) -> pd.Series:
    if (column := table.column(name)) is None:
        raise InterpError(f"{table.source} lacks the column {name!r}. Run the command that wrote it again.")
    if name in _TEXT:
        # Such as in a row of totals. Only a preamble can be empty.
        if name not in ("phrase", "preamble") and (is_empty := table.cells[column] == "").any():
            raise table.error(column, is_empty, "it is empty, so this row is no result. Remove it")
        return unescaped(table.cells[column])
    cells = table.cells[column].str.replace(",", ".")
    if (bad := ~(pd.to_numeric(cells, errors="coerce").abs() < math.inf) & (cells != "")).any():
        raise table.error(column, bad, "it is not a number")
    # Python's own parser reads back exactly what was written.
    numbers = cells.map(lambda cell: float(cell) if cell else math.nan).astype(float)
    return numbers.astype(int) if name in _WHOLE and (numbers % 1 == 0).all() else numbers


def read_run(folder: Path) -> Run:
    path, files = folder / SUMMARY, RunFiles(folder)
    try:
        summary = validated(Summary, json.loads(read_text(path)), f"{path} is not a run's summary")
    except json.JSONDecodeError:
        raise InterpError(f"{path} is not JSON. Run the command that wrote it again.") from None
    if summary.format_version != FORMAT_VERSION:
        raise InterpError(
            f"{path} has format_version {summary.format_version}, and this release reads {FORMAT_VERSION}."
        )
    return Run(folder, summary, files)


def find_runs(sources: Iterable[Path]) -> list[Run]:
    """Each source is a run's folder, or a folder of them."""
    found: dict[Path, Path] = {}
    for source in sources:
        for folder in (source, *source.glob("*/")):
            settle(folder)
        summaries = [source / SUMMARY] if (source / SUMMARY).is_file() else sorted(source.glob(f"[!.]*/{SUMMARY}"))
        if not summaries:
            cause = f"has no {SUMMARY}, nor has any folder in it" if source.is_dir() else "is not a folder"
            raise InterpError(f"{source} {cause}. Give the folder that a command wrote, such as runs/demo.")
        found |= {path.parent.resolve(): path.parent for path in summaries}
    return [read_run(folder) for folder in found.values()]
