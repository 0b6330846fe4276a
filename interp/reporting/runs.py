"""A run as its exhibits see it: a summary and tables, in memory or read from a folder."""

import math
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

from interp.errors import InterpError
from interp.io.files import validated
from interp.io.paths import TableFile
from interp.io.results import unescaped
from interp.io.tables import Table
from interp.reporting.commit import settle
from interp.reporting.style import short
from interp.reporting.summary import SUMMARY, ModelFacts, Subject, Summary, SummaryT, read_facts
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


class Run:
    """A run that is about to be written, and so has all its tables at hand as `frames`, by their files' names."""

    where_intervals_are = "Any intervals are in the run's CSV files."

    def __init__(self, folder: Path, facts: Mapping[str, Any], frames: Mapping[str, pd.DataFrame]) -> None:
        self.folder, self._facts, self.frames = folder, facts, frames
        self.summary = self.summary_as(Summary)
        subject = self.summary.subject or Subject("")
        self.unit, self.units = subject.unit, subject.units
        self.resampled = "groups of " * subject.grouped + subject.units

    def summary_as(self, kind: type[SummaryT]) -> SummaryT:
        return validated(kind, self._facts, f"{self.folder / SUMMARY} is not a run's summary")

    def has(self, file: str, column: str | None = None) -> bool:
        """Whether it has that table, and in it the `column`, which some runs lack."""
        return file in self.frames and (column is None or column in self.frames[file])

    def table(self, file: str, /, **columns: object) -> pd.DataFrame:
        """These columns of a table, each with its type.

        That is `str`, `str | None` for text that may be empty, `int`, `float`, or `Estimate`, which brings its bounds.
        """
        ends = {name: ("", "_low", "_high") if kind is Estimate else ("",) for name, kind in columns.items()}
        kinds = {name + end: columns[name] for name, its in ends.items() for end in its}
        return self._columns(file, kinds).reset_index(drop=True)

    def _columns(self, file: str, kinds: Mapping[str, object]) -> pd.DataFrame:
        return self.frames[file][list(kinds)]


class StoredRun(Run):
    """A run in a folder, which may be a copy that lacks tables. It has no `frames`: a table is read when asked for."""

    where_intervals_are = "Any intervals are in the CSV file of this name."

    def __init__(self, folder: Path) -> None:
        self.files, self.name = RunFiles(folder), folder.resolve().name
        super().__init__(folder, read_facts(folder), {})
        self.grave_cautions = [one.text for one in self.summary.typed_cautions if one.grave]

    @cached_property
    def source(self) -> str:
        """The model and the data, in a line."""
        model, subject = self.summary.model, self.summary.subject
        parts = [_models_line(self.summary.models if model is None else {model.name: model})]
        if subject is not None:
            words = ([f"{subject.count:,}"] if subject.count else []) + ["synthetic"] * subject.synthetic
            parts.append(f"{subject.name} ({' '.join(words)} {self.units})" if words else subject.name)
        return " on ".join(filter(None, parts)) or self.name

    def has(self, file: str, column: str | None = None) -> bool:
        if not (file in self.files or (self.folder / file).is_file()):
            return False
        return column is None or bool(TableFile(self.folder / file).read(None, {})[0].column(column))

    def _columns(self, file: str, kinds: Mapping[str, object]) -> pd.DataFrame:
        self.files.check(file)
        table, _ = TableFile(self.folder / file).read(next(iter(kinds)), {})
        return pd.DataFrame({name: _column(table, name, kind) for name, kind in kinds.items()})


def find_runs(sources: Iterable[Path]) -> list[StoredRun]:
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
    return [StoredRun(folder) for folder in found.values()]


def _models_line(models: Mapping[str, ModelFacts]) -> str:
    """Up to two by name. More are counted, and named by each exhibit's legend or rows."""
    notes = {
        name: list(filter(None, [one.dtype, one.adapter and f"adapter {short(one.adapter)}"]))
        for name, one in models.items()
    }
    if len(models) > 2:
        about = ", ".join(dict.fromkeys(note for its in notes.values() for note in its))
        return f"{len(models)} models" + f" ({about})" * bool(about)
    return " and ".join(short(name) + f" ({', '.join(its)})" * bool(its) for name, its in notes.items())


def _column(table: Table, name: str, kind: object) -> pd.Series:
    if (column := table.column(name)) is None:
        raise InterpError(f"{table.source} lacks the column {name!r}. Run the command that wrote it again.")
    if kind in (str, str | None):
        # Such as in a row of totals.
        if kind is str and (is_empty := table.cells[column] == "").any():
            raise table.error(column, is_empty, "it is empty, so this row is no result. Remove it")
        return unescaped(table.cells[column])
    cells = table.cells[column].str.replace(",", ".")
    if (bad := ~(pd.to_numeric(cells, errors="coerce").abs() < math.inf) & (cells != "")).any():
        raise table.error(column, bad, "it is not a number")
    # Python's own parser reads back exactly what was written.
    numbers = cells.map(lambda cell: float(cell) if cell else math.nan).astype(float)
    return numbers.astype(int) if kind is int and (numbers % 1 == 0).all() else numbers
