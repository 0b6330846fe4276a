"""The versions behind a result."""

import platform
from importlib.metadata import version


def versions(*packages: str) -> dict[str, str]:
    names = ("interp", *packages, "numpy", "scipy")
    return {"python": platform.python_version(), **{name: version(name) for name in names}}
