"""The manifests in which a folder lists its files' checksums, and reading a file only if it matches."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import AfterValidator, BaseModel, ValidationError

from interp.errors import InterpError

_CHUNK = 2**20


def _inside(name: str) -> str:
    if PurePath(name).anchor or ".." in PurePath(name).parts:
        raise ValueError("it leaves the folder")
    return name


Name = Annotated[str, AfterValidator(_inside)]


class Checksum(NamedTuple):
    size: int
    sha256: str


class Manifest(BaseModel):
    """Two runs have one `identity` if either can stand for the other. It is empty if that is not known."""

    format_version: Literal[1] = 1
    command: str
    identity: str = ""
    files: dict[Name, Checksum]

    def covers(self, other: "Manifest") -> bool:
        """Whether nothing is lost if this run takes the other's place."""
        return self.identity == other.identity != "" or other.files.items() <= self.files.items()

    def changed(self, folder: Path) -> list[str]:
        """The files that are not as they were written. A missing one raises an `OSError`."""
        return [name for name, one in self.files.items() if checksum(folder / name) != one]


def manifest_name(part: str) -> str:
    return f".interp-{part}.json"


def read_manifest(path: Path) -> Manifest | None:
    try:
        return Manifest.model_validate_json(path.read_bytes()) if path.is_file() else None
    except ValidationError:
        raise InterpError(f"{path} is damaged, or from a later release. Without it, no file is checked.") from None


def manifests_in(folder: Path) -> Iterator[tuple[Path, Manifest]]:
    for path in sorted(folder.glob(manifest_name("*"))):
        if manifest := read_manifest(path):
            yield path, manifest


def checksum(path: Path, size: int | None = None) -> Checksum:
    """Of the whole file, or of its first `size` bytes."""
    digest, done = hashlib.sha256(), 0
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK if size is None else min(_CHUNK, size - done)):
            digest.update(chunk)
            done += len(chunk)
    return Checksum(done, digest.hexdigest())


def content(path: Path) -> Any:
    """Equal for two files that hold the same. safetensors writes its header's keys in another order each time."""
    if path.suffix == ".safetensors":
        data = path.read_bytes()
        start = 8 + int.from_bytes(data[:8], "little")
        with suppress(ValueError):
            return json.loads(data[8:start]), hashlib.sha256(data[start:]).hexdigest()
    return checksum(path)


class ListedFiles:
    """The files that a folder's manifests list now. Any other is the user's own, and passes every check."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        try:
            self._files = {name: (path, one) for path, run in manifests_in(folder) for name, one in run.files.items()}
        except OSError as error:
            raise InterpError(f"Cannot read {error.filename}: {error.strerror}.") from None

    def __contains__(self, name: str) -> bool:
        return name in self._files

    def check(self, *names: str, may_grow: bool = False) -> None:
        """Refuse a file that is missing or has changed. With `may_grow`, rows may have been added at its end."""
        for name in filter(self.__contains__, names):
            manifest, written = self._files[name]
            # A file in a subfolder may be named for a patient.
            path = self.folder / name
            shown = f"A file in {path.parent}" if "/" in name else path
            try:
                found = checksum(path, written.size if may_grow else None)
            except OSError as error:
                raise InterpError(f"{shown} is part of the run, and cannot be read: {error.strerror}.") from None
            if found != written:
                raise InterpError(
                    f"{shown} is damaged or was edited: it is not as the run wrote it. Remove it and run the command "
                    f"again. To use your edits, copy the file out of the folder, or delete {manifest}."
                )
