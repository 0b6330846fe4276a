"""Put a staged run in a folder, so that the folder never shows files of two runs.

A folder that holds nothing else is exchanged for the staged one in one step. In any other, all the earlier run's files
move out before the first new one moves in, by a plan on disk that a later process can finish.
"""

import ctypes
import logging
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from pydantic import BaseModel

from interp.store.checksums import Name
from interp.store.private import (
    DISK_FULL,
    IGNORE,
    LOCK,
    PARTIAL,
    SCRATCH,
    ignore,
    is_fixed,
    keep_from_git,
    shelve,
    shelved,
    write_new,
    writing_in,
    writing_to,
)

STAGED, _PENDING = f"{SCRATCH}/commit/new", f"{PARTIAL}/commit"
# Marks a new run that waits on the shelf to be exchanged. A scratch folder is emptied, so no finished run has it.
_INCOMING = f"{SCRATCH}/incoming"
_AT_FDCWD, _RENAME_EXCHANGE = -100, 2

log = logging.getLogger(__name__)


class Plan(BaseModel):
    """The earlier run's files and the new one's, each in the order of moving. `keep` says if the earlier is kept."""

    old: list[Name]
    new: list[Name]
    keep: bool


def commit(out: Path, plan: Plan, private: list[str]) -> None:
    """The caller is `writing_in` the folder, and has the new files in `STAGED`. Git must ignore the `private` ones."""
    if _holds_only(out, plan) and _swap(out, plan.keep, private):
        return
    for name in private:
        keep_from_git(out / name)
    staged = (out / STAGED).parent
    (staged / "old").mkdir(mode=0o700)
    ignore(staged / "old")
    write_new(staged / "plan.json", plan.model_dump_json().encode())
    staged.rename(out / _PENDING)
    try:
        _carry_out(out, plan)
    except BaseException:
        # If this fails too, the plan stays for the next process.
        _roll_back(out, plan)
        raise
    _close(out)


def settle(folder: Path) -> None:
    """Wait for a writer that is moving files in the folder, or finish for one that was killed."""
    if os.access(folder / _PENDING, os.F_OK):
        with writing_to(folder), writing_in(folder := folder.resolve()):
            recover(folder)


def recover(out: Path) -> None:
    """Finish what a killed writer began. The caller is `writing_in` the folder."""
    if (out / _PENDING).exists():
        _carry_out(out, Plan.model_validate_json((out / _PENDING / "plan.json").read_bytes()))
        _close(out)
    if out.name and os.path.lexists(_outgoing(out)):
        _discard(_outgoing(out), out)
    for folder in shelved(out):
        if (folder / _INCOMING).exists():
            _discard(folder, out)
        elif (folder / STAGED).parent.exists():
            _finish_keeping(folder, out)


def say_kept(out: Path, place: Path) -> None:
    log.warning("The earlier run in %s is kept in %s.", out, place)


def _holds_only(out: Path, plan: Plan) -> bool:
    ours = {out / name for name in plan.old}
    folders = {(out / name).parent for name in (*plan.old, *plan.new)}
    ours |= {out / PARTIAL, *folders, *(folder / IGNORE for folder in folders)}
    return all(ours.issuperset(folder.iterdir()) for folder in folders if folder.is_dir())


def _swap(out: Path, keep: bool, private: list[str]) -> bool:
    """False, with nothing changed, where a folder cannot be exchanged."""
    if sys.platform != "linux" or is_fixed(out) or out.stat().st_uid != os.geteuid():
        return False
    staged = other = out / STAGED
    try:
        shutil.copystat(out, staged)
        for folder in {Path(), *(Path(name).parent for name in private)}:
            if (out / folder / IGNORE).exists():
                shutil.copy(out / folder / IGNORE, staged / folder)
            elif folder.name:
                ignore(staged / folder)
        for name in private:
            keep_from_git(staged / name)
        # With one lock file in both folders, the lock holds across the exchange.
        (staged / PARTIAL).mkdir(mode=0o700)
        ignore(staged / PARTIAL)
        os.link(out / LOCK, staged / LOCK)
        (staged / _INCOMING).mkdir(parents=True)
        other = shelve(staged, out) if keep else staged.rename(_outgoing(out))
        _exchange(other, out)
    except BaseException as error:
        # An interrupt may come just after the exchange, and then the other folder is the earlier run.
        if other != staged and staged.parent.exists():
            other.rename(staged)
        if isinstance(error, OSError) and error.errno not in DISK_FULL:
            return False
        raise
    if keep:
        _finish_keeping(other, out)
    else:
        _discard(other, out)
    return True


def _finish_keeping(folder: Path, out: Path) -> None:
    say_kept(out, folder)
    _discard(folder / PARTIAL, out)


def _exchange(one: Path, other: Path) -> None:
    """Python has no call for this. NFS, and a C library without `renameat2`, refuse it."""
    rename = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if rename is None or rename(_AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other), _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno() if rename else None, "Cannot exchange two folders")


def _outgoing(out: Path) -> Path:
    return out.with_name(f".{out.name}{PARTIAL}")


def _discard(folder: Path, out: Path) -> None:
    """In the scratch folder, git ignores the files until the last has gone."""
    shutil.rmtree(folder.rename(out / SCRATCH / "discarded"))


def _moves(out: Path, plan: Plan) -> Iterator[tuple[Path, Path]]:
    yield from ((out / name, out / _PENDING / "old" / name) for name in plan.old)
    yield from ((out / _PENDING / "new" / name, out / name) for name in plan.new)


def _move(source: Path, target: Path) -> None:
    """A move that has been made is passed over."""
    if os.path.lexists(source) and not os.path.lexists(target):
        target.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        source.rename(target)


def _carry_out(out: Path, plan: Plan) -> None:
    if (old := out / _PENDING / "old").exists():
        for source, target in _moves(out, plan):
            _move(source, target)
        if plan.keep:
            say_kept(out, shelve(old, out))


def _roll_back(out: Path, plan: Plan) -> None:
    if (out / _PENDING / "old").exists():
        for source, target in reversed(list(_moves(out, plan))):
            _move(target, source)
    _close(out)


def _close(out: Path) -> None:
    _discard(out / _PENDING, out)
