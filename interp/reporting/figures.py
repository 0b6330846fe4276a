"""The job of `interp figures`: every exhibit of every run, in a folder for each run."""

import json
from collections.abc import Iterable
from importlib import import_module
from pathlib import Path

from pydantic import BaseModel

from interp.errors import InterpError, some
from interp.io.files import read_document
from interp.reporting.exhibits import Exhibit, Report
from interp.reporting.layout import Layout
from interp.reporting.runs import StoredRun, find_runs
from interp.store.checksums import Name

INDEX, _COMMAND, _FORMAT_VERSION = "figures.json", "figures", 1


class _Index(BaseModel):
    files: list[Name]


def draw_figures(runs: str | Path | Iterable[str | Path], out: str | Path) -> list[Path]:
    """Draw runs' figures as PDF, PNG and CSV, and their tables as CSV and LaTeX. It needs no model.

    Args:
        runs: A folder that a command or a `write_*` function wrote, a folder of those, or several of either.
        out: Gets a folder of each run's name. Earlier figures that differ are kept beside it.

    Returns:
        The files of the figures and tables.

    Example:
        >>> files = interp.draw_figures("runs/demo", "paper/figures")
    """
    sources = [Path(one).expanduser() for one in ([runs] if isinstance(runs, str | Path) else runs)]
    reports = find_reports()
    # Every table is read before any file is written.
    found = [(run, exhibits) for run in find_runs(sources) if (exhibits := exhibits_of(run, reports))]
    if not found:
        raise InterpError(f"There is nothing to draw in {some(list(map(str, sources)))}: no run there has figures.")
    names = [run.name for run, _ in found]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InterpError(f"Two runs are named {twice[0]!r}, and would share a folder. Give each its own --out.")
    targets = [Path(out).expanduser() / name for name in names]
    layouts = [_layout(exhibits) for _, exhibits in found]
    for layout, target in zip(layouts, targets, strict=True):
        layout.check(target)
    written = []
    for (run, exhibits), layout, target in zip(found, layouts, targets, strict=True):
        about = run.source, run.grave_cautions, reports[run.summary.command].headings_of(run)
        files = {name: data for one in exhibits for name, data in one.files(*about).items()}
        layout.write(target, files | {INDEX: index_of(run, files)})
        written += [target / name for name in files]
    return written


def find_reports() -> dict[str | None, Report]:
    """Every feature's reports, by command. No other module of a feature is asked, since it may import torch."""
    files = (file for root in import_module("interp").__path__ for file in Path(root).glob("*/exhibits.py"))
    modules = (import_module(f"interp.{file.parent.name}.exhibits") for file in files)
    return {one.command: one for module in modules for one in vars(module).values() if isinstance(one, Report)}


def exhibits_of(run: StoredRun, reports: dict[str | None, Report]) -> list[Exhibit]:
    """A damaged run is refused only if it would be drawn."""
    if exhibits := reports[run.summary.command].exhibits(run) if run.summary.command in reports else []:
        run.files.check_tables()
    return exhibits


def index_of(run: StoredRun, files: Iterable[str]) -> bytes:
    about = {"format_version": _FORMAT_VERSION, "command": _COMMAND, "source": run.source}
    index = about | {"cautions": run.summary.cautions, "files": sorted(files)}
    return (json.dumps(index, indent=2, ensure_ascii=False) + "\n").encode()


def _layout(exhibits: list[Exhibit]) -> Layout:
    names = (INDEX, *(f"{one.name}.{kind}" for one in exhibits for kind in one.kinds))
    return Layout(_COMMAND, private=(), aggregate=names, part=_COMMAND, unlisted=_indexed)


def _indexed(target: Path) -> list[str]:
    if not (target / INDEX).exists():
        return []
    return [INDEX, *read_document(target / INDEX, _Index, _COMMAND, _FORMAT_VERSION).files]
