"""The ways in which files spell a number."""

import re
from decimal import Decimal

import numpy as np
import pandas as pd

PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?"
POINT_GROUPS = r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?"
SPACE_GROUPS = r"[+-]?[1-9]\d{0,2}(?:[ ']\d{3})+(?:[.,]\d+)?"
WITH_POINT = PLAIN + r"|[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"
WITH_COMMA = POINT_GROUPS + r"|[+-]?(?:\d*,)?\d+(?:[eE][+-]?\d{1,2})?"
TIDY = r"0|-?(?:[1-9]\d{0,17}(?:\.\d{0,17}[1-9])?|0\.\d{0,17}[1-9])"

_LONG_CODES = [float(digit * n + last) for n in range(1, 9) for digit, last in ("77", "88", "96", "97", "98", "99")]
_LONG_CODES += [88.8, 99.9, 99.99, 888.8, 999.9, 999.99, 9999.9]
USUAL_MISSING_CODES = frozenset([*range(-9, 0), *_LONG_CODES, *(-code for code in _LONG_CODES)])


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


def tidy_all(numbers: pd.Series) -> pd.Series:
    """`tidy`, without a Python call for each number that at most has trailing zeros."""
    short = numbers.mask(numbers.str.contains(".", regex=False), numbers.str.rstrip("0").str.rstrip("."))
    rare = ~short.str.fullmatch(TIDY)
    return short.mask(rare, numbers[rare].map(tidy)) if rare.any() else short


def stray_codes(numbers: np.ndarray, also: tuple[int, ...] = ()) -> np.ndarray:
    """Which of a column's distinct numbers are usual codes for a missing value, and lie far from all the rest."""
    usual = np.isin(numbers, [*USUAL_MISSING_CODES, *also])
    rest = numbers[~usual & ~np.isnan(numbers)]
    if not usual.any() or len(rest) < 2:
        return np.zeros(len(numbers), bool)
    large = ((numbers > 0) | (numbers < -9)) & (np.abs(numbers) > 2 * np.abs(rest).max())
    # A scale from -5 to 5 runs on below zero. Ages with a -1 among them do not.
    negative = numbers < 0
    apart = rest.min() >= 0 and negative.any() and rest.min() - numbers[negative].max() >= 4
    return usual & (large | (negative & apart))
