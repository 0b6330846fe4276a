"""What is kept on disk. Here, without importing torch: where the store is, and whether it can be added to."""

import os
from pathlib import Path

from interp.errors import InterpError


def store_path(chosen: str | Path | None) -> Path:
    return Path((os.environ.get("INTERP_STORE") or ".interp/store") if chosen is None else chosen).expanduser()


def is_writable(folder: Path) -> bool:
    """Whether files can be added to the folder, or it can be created."""
    return os.access(next(one for one in (folder, *folder.absolute().parents) if os.access(one, os.F_OK)), os.W_OK)


def read_only(store: Path, lacking: str) -> InterpError:
    return InterpError(
        f"Cannot write to the store {store}, which lacks {lacking}. Make it writable, or give --store a copy of it."
    )
