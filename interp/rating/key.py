"""The key, which says what each item is, and the item codes that tie a sheet to it."""

import re
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from interp.io.files import read_document
from interp.reporting.runs import RunFiles

VERSION = 1
# The version and the draw are in every row's code, since an export to CSV keeps nothing but cells.
CODE = re.compile(r"(?P<item>v(?P<version>\d{1,4})-(?P<draw>[0-9a-f]{8})-\d+)(?P<part> part \d+)?")


class Group(BaseModel):
    """`side` is the class, 1 or 0, by prediction or by label."""

    model: str
    condition: str
    side: Literal[0, 1]
    available: int


class Item(BaseModel):
    item: str
    subject: str
    model: str
    condition: str
    label: Literal[0, 1]
    prediction: Literal[0, 1]


class Key(BaseModel):
    format_version: int
    command: Literal["rate sheet"]
    draw: str
    study: str
    synthetic: bool
    classes: tuple[str, str]
    by: Literal["prediction", "label"]
    per_group: int
    seed: int
    groups: list[Group]
    items: list[Item]


def item_codes(draw: str, n: int) -> list[str]:
    return [f"v{VERSION}-{draw}-{number}" for number in _padded(n)]


def row_codes(item: str, rows: int) -> list[str]:
    """The item's own code, then those of the rows that its text runs on to."""
    return [item] + [f"{item} part {number}" for number in _padded(rows)[1:]]


def _padded(n: int) -> list[str]:
    """So that sorting by code restores the sheet's order."""
    return [str(number).zfill(len(str(n))) for number in range(1, n + 1)]


def read_key(path: Path) -> Key:
    RunFiles(path.parent.parent).check(f"{path.parent.name}/{path.name}")
    return read_document(path, Key, "rate sheet", VERSION)
