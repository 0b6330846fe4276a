"""Read a user's file within the limits of size: as text, or as TOML or JSON in a schema."""

import bz2
import gzip
import json
import lzma
import tomllib
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from bs4.dammit import UnicodeDammit
from pydantic import BaseModel, ValidationError

from interp.errors import InterpError

MAX_BYTES = 200 * 2**20
_Spec = TypeVar("_Spec", bound=BaseModel)


def as_paths(given: str | Path | Iterable[str | Path]) -> list[Path]:
    return [Path(one).expanduser() for one in ([given] if isinstance(given, str | Path) else given)]


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _PACKED else path


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    """The file's content, unpacked if it is compressed."""
    limit = limit or MAX_BYTES
    too_large = InterpError(f"{path} holds more than the limit of {limit // 2**20} MB.")
    try:
        if path.stat().st_size > limit:
            raise too_large
        with _PACKED.get(path.suffix.lower(), lambda plain: plain.open("rb"))(path) as file:
            data = file.read(limit + 1)
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or "it is cut short, damaged or encrypted"
        raise InterpError(f"Cannot read {path}: {cause}.") from None
    if len(data) > limit:
        raise too_large
    return data


def decode(data: bytes, source: Path | str) -> str:
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InterpError(f"{source} is not text in UTF-8, UTF-16 with a BOM, or Windows-1252. Save it as UTF-8.")
    return text


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)


def read_document(path: Path, kind: type[_Spec], command: str, version: int) -> _Spec:
    """A JSON file that `interp <command>` wrote."""
    try:
        content = json.loads(read_text(path))
    except json.JSONDecodeError:
        content = None
    if not isinstance(content, dict) or content.get("command") != command:
        raise InterpError(f"{path} is not the JSON file that interp {command} writes.")
    if content.get("format_version") != version:
        raise InterpError(f"{path} is not in format version {version}, which this version of interp reads.")
    return validated(kind, content, path)


def read_lines(path: Path, kind: type[_Spec]) -> Iterator[tuple[str, _Spec]]:
    """Each row of a JSON Lines file, after its place. The file can be large, so it is read by the line."""
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.isspace():
                    continue
                place = f"{path}, line {number}"
                try:
                    row = json.loads(line)
                except ValueError:
                    raise InterpError(f"{place}: not JSON. Each line must be one whole object.") from None
                yield place, validated(kind, row, place)
    except OSError as error:
        raise InterpError(f"Cannot read {path}: {error.strerror}.") from None


def read_toml(path: Path, kind: type[_Spec], release: int) -> _Spec:
    """A file of settings, whose `format_version` must be the one that this `release` reads."""
    try:
        data = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InterpError(f"{path} is not valid TOML: {error}.") from None
    if (version := data.get("format_version", release)) != release:
        raise InterpError(f"{path} has format_version {version!r}, and this release reads {release}.")
    return validated(kind, data, path)


def validated(kind: type[_Spec], data: object, place: Path | str) -> _Spec:
    """pydantic's own error quotes the input, so it is not chained."""
    try:
        return kind.model_validate(data)
    except ValidationError as error:
        raise InterpError(describe_invalid(place, error)) from None


def describe_invalid(path: Path | str, error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "missing":
        return f"{path}: the key {key!r} is missing."
    cause = problem["msg"].removeprefix("Value error, ").rstrip(".")
    return f"{path}: {key + ': ' if key else ''}{cause}{'' if cause.endswith('?') else '.'}"


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = [one for one in archive.infolist() if not one.is_dir() and not one.filename.startswith("__MACOSX/")]
        if len(members) != 1:
            raise InterpError(f"{path} holds {len(members)} files, not one table. Unpack it.")
        return archive.open(members[0])


_PACKED: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _only_member}
