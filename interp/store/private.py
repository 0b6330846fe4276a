"""Files that only their owner can read, that git ignores, and that appear whole or not at all."""

import errno
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from interp.errors import InterpError


@contextmanager
def writing_to(place: Path) -> Iterator[None]:
    """Turn the operating system's refusal to write into one line."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise InterpError(
                f"The disk that holds {place} is full. Finished work is kept: free some space and run again."
            ) from error
        raise InterpError(f"Cannot write to {place}: {error.strerror or error}.") from error


def refuse_to_overwrite(inputs: Iterable[Path], outputs: Iterable[Path]) -> None:
    """`scores.csv` and `phrases.csv` are natural names for a user's own files, and also names of results."""
    if clash := {path.resolve() for path in inputs} & {path.resolve() for path in outputs}:
        raise InterpError(f"The results would overwrite {min(clash)}, which is an input. Choose another --out.")


def private_folder(folder: Path) -> None:
    """Create a folder for the owner alone, ignored by git. One that exists is the user's, and is left alone."""
    with writing_to(folder):
        if not folder.is_dir():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            write_atomically(folder / ".gitignore", b"*\n")


def write_private(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Write a per-patient file. In a folder that the user made, its name is added to `.gitignore`."""
    if path.is_dir():
        raise InterpError(f"Cannot write to {path}: it is a folder.")
    private_folder(path.parent)
    ignore = path.parent / ".gitignore"
    pattern = b"/" + re.sub(rb"([\\*?\[ ])", rb"\\\1", os.fsencode(path.name))
    with writing_to(path):
        present = ignore.read_bytes() if ignore.exists() else b""
        if not {b"*", pattern} & set(present.splitlines()):
            with ignore.open("ab") as file:
                file.write((b"\n" if present and not present.endswith(b"\n") else b"") + pattern + b"\n")
    write_atomically(path, data)


def write_atomically(path: Path, data: bytes | Iterable[bytes]) -> None:
    """Write beside `path`, with mode 0600, then rename: no reader ever sees half a file."""
    with writing_to(path.parent):
        descriptor, name = tempfile.mkstemp(dir=path.parent, prefix=".", suffix=".partial")
        try:
            with os.fdopen(descriptor, "wb") as file:
                file.writelines([data] if isinstance(data, bytes) else data)
                file.flush()
                os.fsync(file.fileno())
            Path(name).replace(path)
        finally:
            Path(name).unlink(missing_ok=True)
