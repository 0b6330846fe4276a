"""Checksums of files, and the manifests in which a folder lists those that a command wrote."""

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
