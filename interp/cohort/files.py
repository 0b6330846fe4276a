"""Read a user's text file, and say in one line what is wrong with what it holds."""

from pathlib import Path

from bs4.dammit import UnicodeDammit
from pydantic import ValidationError

from interp.errors import InterpError

MAX_BYTES = 200 * 2**20


def read_text(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise InterpError(f"{path} is larger than the limit of {MAX_BYTES // 2**20} MB.")
        data = path.read_bytes()
    except OSError as error:
        raise InterpError(f"Cannot read {path}: {error.strerror}.") from None
    text = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InterpError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252.")
    return text


def describe_invalid(path: Path | str, error: ValidationError) -> str:
    problem = error.errors()[0]
    key = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "missing":
        return f"{path}: the key {key!r} is missing."
    return f"{path}: {key + ': ' if key else ''}{problem['msg'].removeprefix('Value error, ').rstrip('.')}."
