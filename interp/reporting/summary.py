"""A run's `summary.json`, and what makes two runs the same."""

import hashlib
import json
import math
import platform
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from interp.store.checksums import Checksum, content

FORMAT_VERSION = 1
SUMMARY = "summary.json"


def plain(value: Any) -> Any:
    """As JSON holds it. What is undefined is null."""
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {name: plain(one) for name, one in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        return [plain(one) for one in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def command_in(path: Path) -> str | None:
    """The command that wrote a summary or a key. None for any other file."""
    with suppress(FileNotFoundError, IsADirectoryError, ValueError):
        facts = json.loads(path.read_bytes())
        if isinstance(facts, dict) and "format_version" in facts:
            return facts.get("command")
    return None


def identity(folder: Path, files: Mapping[str, Checksum]) -> str:
    """A hash of all that a run says and holds: its models, data, wording and settings, and every result.

    A repeat differs only in how much came from the store. So those counts are left out, and so is the page, which may
    show them and is drawn from the rest.
    """

    def held(name: str) -> Any:
        if name.endswith(".json"):
            return json.loads((folder / name).read_bytes(), object_hook=_without_effort)
        if name.endswith(".safetensors"):
            return content(folder / name)
        return None if name.endswith(".html") else files[name]

    return hashlib.sha256(json.dumps({name: held(name) for name in files}, sort_keys=True).encode()).hexdigest()


def _without_effort(facts: dict[str, Any]) -> dict[str, Any]:
    """A shortcut is among a model's `checks` only if there was something to compute with it."""
    return {name: one for name, one in facts.items() if not re.fullmatch("checks|.*_computed|.*_cached", name)}


def versions(*packages: str) -> dict[str, str]:
    names = ("interp", *packages, "numpy", "scipy")
    return {"python": platform.python_version(), **{name: version(name) for name in names}}
