"""The job of `interp figures`: every exhibit of every run, in a folder for each run."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel

from interp.errors import InterpError, some
from interp.evaluation.exhibits import of_evaluation
from interp.io.files import read_document
from interp.overreach.exhibits import of_audit, of_guard, of_mechanism
from interp.overview.exhibits import of_cohort
from interp.remedies.exhibits import of_comparison, of_training
from interp.reporting.exhibits import Exhibit
from interp.reporting.layout import Layout
from interp.reporting.runs import Run, find_runs
from interp.reporting.summary import FORMAT_VERSION, SUMMARY
from interp.scaffold.exhibits import of_paper, of_scaffold
from interp.steering.exhibits import of_steering
from interp.store.checksums import Name

INDEX, _COMMAND = "figures.json", "figures"
_EXHIBITS: dict[str | None, Callable[[Run], Iterator[Exhibit]]] = {
    "scaffold": of_scaffold,
    "steer": of_steering,
    "cohort": of_cohort,
    "evaluate": of_evaluation,
    "align train": of_training,
    "align compare": of_comparison,
    "overreach score": of_audit,
    "overreach guard": of_guard,
    "overreach lens": of_mechanism,
    "published": of_paper,
}


class _Index(BaseModel):
    files: list[Name]


def exhibits_of(run: Run) -> list[Exhibit]:
    """A damaged run is refused only if it would be drawn."""
    if run.command not in _EXHIBITS:
        return []
    run.files.check(SUMMARY)
    if exhibits := list(_EXHIBITS[run.command](run)):
        run.files.check_tables()
    return exhibits


def draw_figures(runs: str | Path | Iterable[str | Path], out: str | Path) -> list[Path]:
    """Draw each run into the folder of its name under `out`, and return the files.

    `runs` are folders that a command wrote, or folders of those. Earlier figures that differ are kept.
    """
    sources = [Path(one).expanduser() for one in ([runs] if isinstance(runs, str | Path) else runs)]
    # Every table is read before any file is written.
    found = [(run, exhibits) for run in find_runs(sources) if (exhibits := exhibits_of(run))]
    if not found:
        raise InterpError(
            f"There is nothing to draw in {some(list(map(str, sources)))}. Figures come from scaffold, steer, "
            "evaluate, cohort with token lengths, align train and compare, and overreach run, score, guard and lens."
        )
    names = [run.name for run, _ in found]
    if twice := [name for name in names if names.count(name) > 1]:
        raise InterpError(f"Two runs are named {twice[0]!r}, and would share a folder. Give each its own --out.")
    targets = [Path(out).expanduser() / name for name in names]
    layouts = [_layout(exhibits) for _, exhibits in found]
    for layout, target in zip(layouts, targets, strict=True):
        layout.check(target)
    written = []
    for (run, exhibits), layout, target in zip(found, layouts, targets, strict=True):
        files = {name: data for one in exhibits for name, data in one.files(run.source, run.grave_cautions).items()}
        layout.write(target, files | {INDEX: index_of(run, files)})
        written += [target / name for name in files]
    return written


def index_of(run: Run, files: Iterable[str]) -> bytes:
    about = {"format_version": FORMAT_VERSION, "command": _COMMAND, "source": run.source}
    index = about | {"cautions": run.summary.cautions, "files": sorted(files)}
    return (json.dumps(index, indent=2, ensure_ascii=False) + "\n").encode()


def _layout(exhibits: list[Exhibit]) -> Layout:
    names = (INDEX, *(f"{one.name}.{kind}" for one in exhibits for kind in one.kinds))
    return Layout(_COMMAND, private=(), aggregate=names, part=_COMMAND, unlisted=_indexed)


def _indexed(target: Path) -> list[str]:
    if not (target / INDEX).exists():
        return []
    return [INDEX, *read_document(target / INDEX, _Index, _COMMAND, FORMAT_VERSION).files]
