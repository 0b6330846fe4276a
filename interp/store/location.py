"""Where the store is."""

import os
from pathlib import Path


def store_path(chosen: str | Path | None) -> Path:
    return Path((os.environ.get("INTERP_STORE") or ".interp/store") if chosen is None else chosen).expanduser()
