"""Read a user's file within the limits of size."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from bs4.dammit import UnicodeDammit

from interp.errors import InterpError

MAX_BYTES = 200 * 2**20


def _only_member(path: Path) -> Any:
    with zipfile.ZipFile(path) as archive:
        members = [one for one in archive.infolist() if not one.is_dir() and not one.filename.startswith("__MACOSX/")]
        if len(members) != 1:
            raise InterpError(f"{path} holds {len(members)} files, not one table. Unpack it.")
        return archive.open(members[0])


_PACKED: dict[str, Callable[[Path], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open, ".zip": _only_member}


def unpacked_name(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _PACKED else path


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is compressed."""
    too_large = InterpError(f"{path} holds more than the limit of {MAX_BYTES // 2**20} MB.")
    try:
        if path.stat().st_size > MAX_BYTES:
            raise too_large
        with _PACKED.get(path.suffix.lower(), lambda plain: plain.open("rb"))(path) as file:
            data = file.read(MAX_BYTES + 1)
    except (OSError, EOFError, RuntimeError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        cause = getattr(error, "strerror", None) or "it is cut short, damaged or encrypted"
        raise InterpError(f"Cannot read {path}: {cause}.") from None
    if len(data) > MAX_BYTES:
        raise too_large
    return data


def decode(data: bytes, source: Path | str) -> str:
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InterpError(f"{source} is not text in UTF-8, UTF-16 with a BOM, or Windows-1252. Save it as UTF-8.")
    return text


def read_text(path: Path) -> str:
    return decode(read_bytes(path), path)
