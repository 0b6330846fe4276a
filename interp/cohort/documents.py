"""Read TOML and JSON into a schema, and say in one line what does not fit it."""

import json
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from interp.cohort.files import read_text
from interp.errors import InterpError

Spec = TypeVar("Spec", bound=BaseModel)


def read_document(path: Path, kind: type[Spec], command: str, version: int) -> Spec:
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


def read_lines(path: Path, kind: type[Spec]) -> Iterator[tuple[str, Spec]]:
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


def read_toml(path: Path, kind: type[Spec], release: int) -> Spec:
    """A file of settings, whose `format_version` must be the one that this `release` reads."""
    try:
        data = tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InterpError(f"{path} is not valid TOML: {error}.") from None
    if (version := data.get("format_version", release)) != release:
        raise InterpError(f"{path} has format_version {version!r}, and this release reads {release}.")
    return validated(kind, data, path)


def validated(kind: type[Spec], data: object, place: Path | str) -> Spec:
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
