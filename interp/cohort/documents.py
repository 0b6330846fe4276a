"""Read back the JSON that a command wrote."""

import json
from collections.abc import Iterator
from pathlib import Path

from interp.cohort.files import Spec, read_text, validated
from interp.errors import InterpError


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
