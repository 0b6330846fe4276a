"""The job of `interp figures`: every exhibit of every run, in a folder for each run."""

import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from pydantic import BaseModel

from interp.cohort.documents import read_document
from interp.errors import InterpError, some
from interp.figures.exhibits import Exhibit
from interp.figures.of_evaluation import of_cohort, of_comparison, of_evaluation, of_training
from interp.figures.of_overreach import of_audit, of_guard, of_mechanism
from interp.figures.of_paper import of_paper
from interp.figures.of_scaffold import of_scaffold, of_steering
from interp.figures.runs import Run, find_runs
from interp.report import folder
from interp.store.private import write_atomically, writing_to

INDEX, _COMMAND = "figures.json", "figures"
_EXHIBITS: dict[str | None, Callable[[Run], Iterator[Exhibit]]] = {
    folder.SCAFFOLD.command: of_scaffold,
    folder.STEER.command: of_steering,
    folder.COHORT.command: of_cohort,
    folder.EVALUATE.command: of_evaluation,
    folder.TRAIN.command: of_training,
    folder.COMPARE.command: of_comparison,
    folder.AUDIT.command: of_audit,
    folder.GUARD.command: of_guard,
    folder.LENS.command: of_mechanism,
    "published": of_paper,
}


class _Index(BaseModel):
    files: list[str]


def exhibits_of(run: Run) -> list[Exhibit]:
    return list(_EXHIBITS[run.command](run)) if run.command in _EXHIBITS else []


def draw_figures(runs: str | Path | Iterable[str | Path], out: str | Path) -> list[Path]:
    """Draw each run into the folder of its name under `out`, and return the files.

    `runs` are folders that a command wrote, or folders of those. A run's earlier figures are replaced.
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
    earlier = [_earlier_files(target) for target in targets]
    return [
        path
        for (run, exhibits), target, stale in zip(found, targets, earlier, strict=True)
        for path in _write(run, exhibits, target, stale)
    ]


def index_of(run: Run, files: Iterable[str]) -> bytes:
    about = {"format_version": folder.FORMAT_VERSION, "command": _COMMAND, "source": run.source}
    index = about | {"cautions": run.summary.cautions, "files": sorted(files)}
    return (json.dumps(index, indent=2, ensure_ascii=False) + "\n").encode()


def _earlier_files(target: Path) -> list[Path]:
    """What an earlier call wrote there. No other file is ever replaced."""
    with writing_to(target):
        present = list(target.iterdir()) if target.exists() else []
    if target / INDEX in present:
        ours = read_document(target / INDEX, _Index, _COMMAND, folder.FORMAT_VERSION).files
        return [path for path in present if path.name in ours]
    if present:
        raise InterpError(f"{target} holds files that interp figures did not write. Choose another --out.")
    return []


def _write(run: Run, exhibits: list[Exhibit], target: Path, stale: list[Path]) -> list[Path]:
    files = {name: data for one in exhibits for name, data in one.files(run.source, run.grave_cautions).items()}
    if foreign := [name for name in files if (target / name).exists() and target / name not in stale]:
        raise InterpError(f"{target / foreign[0]} was not written by interp figures. Move it, or choose another --out.")
    with writing_to(target):
        target.mkdir(parents=True, exist_ok=True)
        for path in stale:
            path.unlink()
    # The index goes first, so that a call which is cut short leaves no file that the next one does not know.
    for name, data in {INDEX: index_of(run, files), **files}.items():
        write_atomically(target / name, data)
    return [target / name for name in files]
