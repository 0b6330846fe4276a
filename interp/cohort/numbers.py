"""The ways in which files spell a number."""

import re
from decimal import Decimal

import pandas as pd

PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?"
POINT_GROUPS = r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?"
SPACE_GROUPS = r"[+-]?[1-9]\d{0,2}(?:[ ']\d{3})+(?:[.,]\d+)?"
WITH_POINT = PLAIN + r"|[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"
WITH_COMMA = POINT_GROUPS + r"|[+-]?(?:\d*,)?\d+(?:[eE][+-]?\d{1,2})?"


def decimal_marks(cells: pd.Series) -> set[str]:
    """`,` if some cell is a number only with a decimal comma, and `.` if some is one only with a point."""
    comma, point = cells.str.fullmatch(WITH_COMMA), cells.str.fullmatch(WITH_POINT)
    return {mark for mark, only in ((",", comma & ~point), (".", point & ~comma)) if only.any()}


def tidy(value: str) -> str:
    """`26.70` is `26.7` and `1.0` is `1`. A whole number with leading zeros may be a code, and stays."""
    if not re.fullmatch(PLAIN, value) or re.fullmatch(r"0\d+", value):
        return value
    number = Decimal(value).normalize() + 0
    return format(number, "f" if abs(number.adjusted()) < 20 else "e")
