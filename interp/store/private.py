"""Files that only their owner can read, that git ignores, and that appear whole or not at all."""

import errno
import logging
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path

from filelock import FileLock

from interp.errors import InterpError
from interp.store.checksums import content, manifests_in

PARTIAL, IGNORE = ".interp-partial", ".gitignore"
LOCK, SCRATCH = f"{PARTIAL}/lock", f"{PARTIAL}/scratch"
DISK_FULL = errno.ENOSPC, errno.EDQUOT
log = logging.getLogger(__name__)


def write_private(path: Path, data: bytes | Iterable[bytes], *, ignored: bool = True) -> None:
    """Write a file that a user has named. Another that is there is kept, in `NAME.earlier` beside it.

    A run's file that holds the same already stays as it is. Git ignores the file, unless it holds no patient's data
    and `ignored` is false.
    """
    with writing_to(path):
        if not path.is_file():
            check_file(path)
        private_folder(path.parent)
        with writing_in(path.parent) as scratch:
            write_new(new := scratch / f"new{path.suffix}", data)
            is_same = path.exists() and content(path) == content(new)
            if is_same and _run_that_has(path):
                return
            check_file(path)
            if ignored:
                keep_from_git(path)
            if path.exists() and not is_same:
                keep_copy(path, scratch)
            new.replace(path)


def write_atomically(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Write beside `path`, then rename: no reader ever sees half a file. It takes no lock, and keeps nothing."""
    with writing_to(path.parent):
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".partial")
        try:
            os.close(descriptor)
            write_new(Path(name), data)
            Path(name).replace(path)
        finally:
            Path(name).unlink(missing_ok=True)


def write_new(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Write with mode 0600, and wait for the disk."""
    with open(path, "wb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.writelines([data] if isinstance(data, bytes) else data)
        file.flush()
        os.fsync(file.fileno())


def check_file(path: Path, inputs: Iterable[Path] = ()) -> None:
    """Refuse, before any work, a path that `write_private` cannot write, or that is an input or part of a run."""
    refuse_to_overwrite(inputs, [path])
    with writing_to(path):
        if path.exists() and not path.is_file():
            raise InterpError(f"Cannot write to {path}: it is a {'folder' if path.is_dir() else 'pipe or device'}.")
        try_writing(path.parent)
        if command := _run_that_has(path):
            raise InterpError(f"That file is part of a run of interp {command}. Choose another name.")


def refuse_to_overwrite(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """`scores.csv` and `phrases.csv` are natural names for a user's own files, and also names of results."""
    if clash := set(map(os.path.realpath, inputs)) & set(map(os.path.realpath, outputs)):
        raise InterpError(f"The results would overwrite {min(clash)}, which is an input. Choose another --out.")


def try_writing(folder: Path) -> None:
    """Raise the `OSError` that creating the folder, or a file in it, would."""
    folder = Path(os.path.realpath(folder))
    tempfile.TemporaryFile(dir=next(one for one in (folder, *folder.parents) if os.path.lexists(one))).close()


def private_folder(*folders: Path) -> None:
    """Create each folder for the owner alone, ignored by git. One that exists is the user's, and is left alone."""
    for folder in folders:
        with writing_to(folder):
            if not folder.is_dir():
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                ignore(folder)


def keep_from_git(path: Path) -> None:
    """Make the file's folder. In a folder that the user made, add the file's name to `.gitignore`."""
    private_folder(path.parent)
    ignore(path.parent, b"/" + re.sub(rb"([\\*?\[ ])", rb"\\\1", os.fsencode(path.name)))


def ignore(folder: Path, pattern: bytes = b"*") -> None:
    """Add a line to the folder's `.gitignore`, unless it covers that already."""
    path = folder / IGNORE
    present = path.read_bytes() if path.exists() else b""
    if not {b"*", pattern} & set(present.splitlines()):
        with open(path, "ab", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write((b"\n" if present and not present.endswith(b"\n") else b"") + pattern + b"\n")


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """Turn the operating system's refusal to write into one line."""
    try:
        yield
    except OSError as error:
        if error.errno in DISK_FULL:
            raise InterpError(
                f"The disk that holds {place} is full. Finished work is kept: free some space and run again."
            ) from error
        raise InterpError(f"Cannot write to {place}: {error.strerror or error}.") from error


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


def shelved(path: Path) -> list[Path]:
    found = [one for shelf in _shelves(path) if os.access(shelf, os.R_OK) and shelf.is_dir() for one in shelf.iterdir()]
    return sorted(one for one in found if one.name != IGNORE)


def shelve(version: Path, path: Path) -> Path:
    """Move a version of `path` to the first shelf that takes it, as `NAME-1` and so on, and return its place."""
    stem, suffix = (path.name, "") if path.is_dir() else (path.stem, path.suffix)
    for shelf in _shelves(path):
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


def keep_copy(path: Path, scratch: Path) -> None:
    """Keep a file that is about to be replaced, unless it has been kept before, and say where."""
    held = content(path)
    kept = next((one for one in shelved(path) if one.is_file() and content(one) == held), None)
    kept = kept or shelve(Path(shutil.copyfile(path, scratch / "earlier")), path)
    log.warning("%s held something else, which is kept as %s.", path, kept)


def _shelves(path: Path) -> list[Path]:
    """Where earlier versions of a file or folder are kept: in `NAME.earlier` beside it, or else inside a folder."""
    name = f"{path.name}.earlier"
    return [path.parent / name] * (not is_fixed(path)) + [path / name] * path.is_dir()


def _run_that_has(path: Path) -> str | None:
    runs = ((folder, run) for folder in path.parents[:2] for _, run in manifests_in(folder))
    return next((run.command for folder, run in runs if path.relative_to(folder).as_posix() in run.files), None)
