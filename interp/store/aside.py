"""Two places beside a user's files, both private and ignored by git: one for writing, and one for what is replaced."""

import errno
import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock

PARTIAL, IGNORE = ".interp-partial", ".gitignore"
LOCK, SCRATCH = f"{PARTIAL}/lock", f"{PARTIAL}/scratch"
DISK_FULL = errno.ENOSPC, errno.EDQUOT


def ignore(folder: Path, pattern: bytes = b"*") -> None:
    """Add a line to the folder's `.gitignore`, unless it covers that already."""
    path = folder / IGNORE
    present = path.read_bytes() if path.exists() else b""
    if not {b"*", pattern} & set(present.splitlines()):
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write((b"\n" if present and not present.endswith(b"\n") else b"") + pattern + b"\n")


@contextmanager
def writing_in(folder: Path) -> Iterator[Path]:
    """Wait to be the folder's only writer, and get an empty scratch folder in it. A killed writer's is cleared."""
    partial, scratch = folder / PARTIAL, folder / SCRATCH
    with ExitStack() as held:
        while True:
            try:
                partial.mkdir(mode=0o700, exist_ok=True)
                held.enter_context(FileLock(folder / LOCK, mode=0o600))
                break
            except (FileNotFoundError, FileExistsError):
                # The writer before this one removes the lock's folder as it leaves, and then it is worth trying again.
                if not folder.is_dir() or partial.is_file() or partial.is_symlink():
                    raise
        try:
            ignore(partial)
            if scratch.exists():
                shutil.rmtree(scratch)
            scratch.mkdir(mode=0o700)
            yield scratch
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
            with suppress(OSError):
                if {path.name for path in partial.iterdir()} <= {IGNORE, Path(LOCK).name}:
                    (partial / IGNORE).unlink(missing_ok=True)
                    (folder / LOCK).unlink()
                    partial.rmdir()


def is_fixed(folder: Path) -> bool:
    """Whether the folder is a mount point or holds the working directory, so that what is around it is not ours."""
    return os.path.ismount(folder) or Path.cwd().is_relative_to(folder)


def shelves(path: Path) -> list[Path]:
    """Where earlier versions of a file or folder are kept: in `NAME.earlier` beside it, or else inside a folder."""
    name = f"{path.name}.earlier"
    return [path.parent / name] * (not is_fixed(path)) + [path / name] * path.is_dir()


def shelved(path: Path) -> list[Path]:
    found = [one for shelf in shelves(path) if os.access(shelf, os.R_OK) and shelf.is_dir() for one in shelf.iterdir()]
    return sorted(one for one in found if one.name != IGNORE)


def shelve(version: Path, path: Path) -> Path:
    """Move a version of `path` to the first shelf that takes it, as `NAME-1` and so on, and return its place."""
    stem, suffix = (path.name, "") if path.is_dir() else (path.stem, path.suffix)
    for shelf in shelves(path):
        try:
            shelf.mkdir(mode=0o700, exist_ok=True)
            ignore(shelf)
            places = (shelf / f"{stem}-{number}{suffix}" for number in count(1))
            return version.rename(next(place for place in places if not os.path.lexists(place)))
        except OSError as error:
            if error.errno in DISK_FULL:
                raise
            refusal = error
    raise refusal
