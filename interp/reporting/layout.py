"""The files of one kind of run, and the one way to write them."""

import json
import logging
import os
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from interp.errors import InterpError
from interp.io.results import csv_bytes
from interp.reporting.commit import STAGED, Plan, commit, recover, say_kept
from interp.reporting.exhibits import Report
from interp.reporting.runs import Run
from interp.reporting.summary import FORMAT_VERSION, SUMMARY, Caution, Setup, command_in, identity, plain
from interp.store.checksums import Manifest, checksum, content, manifest_name, read_manifest
from interp.store.private import (
    keep_copy,
    private_folder,
    refuse_to_overwrite,
    shelved,
    try_writing,
    write_new,
    writing_in,
    writing_to,
)

Content = bytes | Iterable[bytes] | pd.DataFrame | Path
_RUN = "run"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Layout:
    """The files that a command may write. Only `aggregate` ones can be shared, and git ignores all others.

    A folder holds one run, with a `summary.json`. A layout that names another `part` has none, and may lie beside a
    run. `unlisted` finds the files that the summary does not imply, in a folder that has no manifest. The
    `single` files can also be saved alone, so one that is there gives way as it would to another: it is kept.
    """

    command: str
    private: tuple[str, ...]
    aggregate: tuple[str, ...] = ()
    part: str = _RUN
    unlisted: Callable[[Path], Iterable[str]] = lambda folder: ()
    single: tuple[str, ...] = ()

    @property
    def names(self) -> tuple[str, ...]:
        return (*[SUMMARY] * (self.part == _RUN), *self.private, *self.aggregate)

    def summary(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        return plain({"format_version": FORMAT_VERSION, "command": self.command, **facts})

    def check(
        self, out: Path, inputs: Iterable[Path] = (), more: Collection[str] = (), carried: Collection[str] = ()
    ) -> Manifest:
        """Refuse a folder that cannot be written, or where that would lose something. Call it before any computing.

        `more` are files that the layout does not name. The `carried` ones are there, and stay as they are. The result
        is the earlier run, which has no files if there is none.
        """
        with writing_to(out):
            for folder in {out, *((out / name).parent for name in (*self.names, *more))}:
                try_writing(folder)
            if not out.is_dir():
                return Manifest(command=self.command, files={})
            with writing_in(place := out.resolve()):
                recover(place)
                return self._replaceable(out, inputs, more, carried)

    def write_run(
        self,
        out: str | Path,
        report: Report | None,
        setup: Setup,
        findings: Mapping[str, str],
        cautions: Iterable[Caution],
        results: Mapping[str, Any],
        files: Mapping[str, Content | None],
        shown: Mapping[str, pd.DataFrame | None] | None = None,
    ) -> dict[str, Any]:
        """Write the files, `summary.json` and the report's page, and return the summary.

        `findings` are sentences by topic, and `results` the summary's numbers, which must be aggregates. `shown` are
        further tables that the page needs and no file holds. A file or table that is None is left out.
        """
        out, cautions = Path(out).expanduser(), list(cautions)
        said = {"cautions": [one.text for one in cautions], "typed_cautions": cautions, "findings": findings}
        summary = self.summary({**said, **results, "subject": setup.subject, **setup.about})
        contents = {name: one for name, one in {**files, **setup.tables}.items() if one is not None}
        if report is not None:
            frames = {name: one for name, one in {**contents, **(shown or {})}.items() if isinstance(one, pd.DataFrame)}
            page = report.page(Run(out, summary, frames), {name: summary[name] for name in setup.about})
            contents["report.html"] = page
        self.write(out, contents, summary, setup.inputs)
        return summary

    def write(
        self,
        out: Path,
        contents: Mapping[str, Content],
        summary: Mapping[str, Any] | None = None,
        inputs: Iterable[Path] = (),
        *,
        continues: bool = False,
    ) -> None:
        """Put a run in the folder, whole or not at all. A table is written as CSV, and a path is copied.

        The earlier run is kept on a shelf, unless this one holds all that it does, or `continues` it. A file that
        is there already with the same content becomes the run's.
        """
        carried = [name for name, one in contents.items() if isinstance(one, Path) and one == out / name]
        if summary is not None:
            contents = {**contents, SUMMARY: (json.dumps(summary, indent=2, ensure_ascii=False) + "\n").encode()}
        place, listing = Path(os.path.realpath(out)), manifest_name(self.part)
        with writing_to(out):
            if self.private:
                private_folder(place)
            place.mkdir(parents=True, exist_ok=True)
            with writing_in(place) as scratch:
                recover(place)
                new = self._stage(place / STAGED, contents)
                earlier = self._replaceable(out, inputs, contents.keys(), carried, place / STAGED)
                loose = [name for name in dict.fromkeys([*contents, *self.single]) if name not in earlier.files]
                loose = [name for name in loose if name not in carried and (place / name).is_file()]
                for name in loose:
                    if not _is_staged(name, place, place / STAGED):
                        keep_copy(place / name, scratch)
                is_needed = not (continues or new.covers(earlier))
                copy = self._copy_of(earlier, place) if is_needed else None
                # The summary is the first to go and the last to come, so it never stands beside part of a run.
                old = sorted([*earlier.files, listing, *loose], key=SUMMARY.__ne__)
                old = [name for name in old if os.path.lexists(place / name)]
                plan = Plan(old=old, new=[listing, *contents], keep=is_needed and copy is None)
                private = [name for name in plan.new if name not in (SUMMARY, *self.aggregate)]
                commit(place, plan, private if self.private else [])
        if copy is not None:
            say_kept(place, copy)
        if is_needed and earlier.files and (others := _others_in(place, plan.new)):
            log.warning("%d other files or folders stay in %s, and may belong to the earlier run.", others, place)

    def _stage(self, folder: Path, contents: Mapping[str, Content]) -> Manifest:
        folder.mkdir(mode=0o700, parents=True)
        for name, one in contents.items():
            (folder / name).parent.mkdir(mode=0o700, exist_ok=True)
            if isinstance(one, Path):
                with one.open("rb") as file:
                    write_new(folder / name, file)
            else:
                write_new(folder / name, csv_bytes(one) if isinstance(one, pd.DataFrame) else one)
        files = {name: checksum(folder / name) for name in contents}
        manifest = Manifest(command=self.command, identity=identity(folder, files), files=files)
        write_new(folder / manifest_name(self.part), manifest.model_dump_json().encode() + b"\n")
        return manifest

    def _replaceable(
        self,
        out: Path,
        inputs: Iterable[Path],
        more: Collection[str],
        carried: Collection[str],
        staged: Path | None = None,
    ) -> Manifest:
        earlier = self._earlier(out)
        names = [name for name in dict.fromkeys([*self.names, *more, *earlier.files]) if name not in carried]
        refuse_to_overwrite(inputs, (out / name for name in names))
        loose = (name for name in names if name not in earlier.files and os.path.lexists(out / name))
        loose = (name for name in loose if not (name in self.single and (out / name).is_file()))
        if foreign := [name for name in loose if not (staged and _is_staged(name, out, staged))]:
            raise InterpError(
                f"{out} holds files that interp {self.command} did not write, and that would be lost: "
                f"{self._named(foreign)}. Move them, or choose another --out."
            )
        if edited := [name for name in earlier.changed(out) if name not in carried]:
            raise InterpError(
                f"{out} holds files that have changed since interp {self.command} wrote them, and whose edits would "
                f"be lost: {self._named(edited)}. Move them, or choose another --out."
            )
        return earlier

    def _earlier(self, out: Path) -> Manifest:
        """What is left of the run in the folder."""
        if run := read_manifest(out / manifest_name(self.part)):
            run.files = {name: one for name, one in run.files.items() if (out / name).is_file()}
            command = run.command if run.files else None
        else:
            command = command_in(out / SUMMARY) if self.part == _RUN else None
        if command not in (None, self.command):
            raise InterpError(f"{out} holds a run of interp {command}, which would be lost. Choose another --out.")
        if run is not None:
            return run
        names = [name for name in (*self.names * bool(command), *self.unlisted(out)) if (out / name).is_file()]
        return Manifest(command=self.command, files={name: checksum(out / name) for name in names})

    def _copy_of(self, run: Manifest, out: Path) -> Path | None:
        """Where the same run has been kept before, if it is still whole there."""
        for folder in shelved(out):
            with suppress(InterpError, OSError):
                kept = read_manifest(folder / manifest_name(self.part))
                if kept and kept.covers(run) and not kept.changed(folder):
                    return folder
        return None

    def _named(self, names: list[str]) -> str:
        """A name that the layout does not give may hold a patient's id."""
        known = [name for name in names if name in self.names]
        folders = sorted({Path(name).parent.as_posix() for name in names if name not in known})
        return ", ".join(known + [f"{len(names) - len(known)} in {'/, '.join(folders)}/"] * bool(folders))


def _is_staged(name: str, out: Path, staged: Path) -> bool:
    return (out / name).is_file() and (staged / name).is_file() and content(out / name) == content(staged / name)


def _others_in(folder: Path, ours: Iterable[str]) -> int:
    """Such as rating sheets and notes, which are the user's and never move."""
    return len({one.name for one in folder.glob("[!.]*")} - {Path(name).parts[0] for name in ours})
