"""The ways in which files spell a date."""

import re
from collections import defaultdict
from datetime import datetime, timedelta
from typing import Literal, NamedTuple

import pandas as pd

from interp.cohort.tables import Table, fold

DateOrder = Literal["DMY", "MDY", "YMD"]
_Style = tuple[tuple[DateOrder, ...], str]  # the orders that a form allows, and its separator

_ENGLISH = "january february march april may june july august september october november december"
_GERMAN = "januar februar märz april mai juni juli august september oktober november dezember"
_MONTHS = {"sept": "9", "mrz": "3"} | {
    spelt: str(number)
    for names in (_ENGLISH, _GERMAN)
    for number, name in enumerate(names.split(), 1)
    for spelt in (name, name[:3])
}
_MONTH, _DAY, _YEAR = f"({'|'.join(_MONTHS)})", r"(\d\d?)(?:st|nd|rd|th)?", r"(\d{4}|\d\d)"
_TIME = r"(?:[ t,:]+(\d\d?):(\d\d)(?::(\d\d)(?:[.,]\d+)?)? ?([ap]m)? ?(?:z|utc|gmt|[+-]\d\d:?\d\d)?)?"
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?"
_SPELLINGS: dict[str, tuple[DateOrder, ...]] = {
    rf"(\d{{4}})[-/. ]+(\d\d?|{_MONTH[1:-1]})[-/. ]+(\d\d?)": ("YMD",),
    r"((?:19|20)\d\d)([01]\d)([0-3]\d)": ("YMD",),
    rf"{_DAY}[-/. ]*{_MONTH}[-/., ]*{_YEAR}": ("DMY",),
    rf"{_MONTH}[-/. ]*{_DAY}[-/., ]+{_YEAR}": ("MDY",),
    r"(\d\d?)[-/.] ?(\d\d?)[-/.] ?(\d{4})": ("DMY", "MDY"),
    r"(\d\d?)[-/.](\d\d?)[-/.](\d\d)": ("DMY", "MDY", "YMD"),
}
_FORMS = [(orders, re.compile(_WEEKDAY + date + _TIME)) for date, orders in _SPELLINGS.items()]


class _Spelt(NamedTuple):
    """Each real date that a cell may mean. Cells of one `style` must be in one order."""

    readings: dict[DateOrder, datetime]
    style: _Style
    short_year: bool


def read_dates(
    table: Table, column: str, cells: pd.Series, order: DateOrder | None, *, any_century: bool = False
) -> pd.Series | None:
    """The cells that are dates, as datetimes. None unless at least half are.

    With `any_century`, a year of two digits is from 1969 to 2068.
    """
    spelt = {row: one for row, cell in zip(cells.index, cells.tolist(), strict=True) if (one := _parse(cell))}
    if not spelt or 2 * sum(bool(one.readings) for one in spelt.values()) < len(cells):
        return None

    def refuse(row: int, cause: str) -> Exception:
        return table.error(column, pd.Series(True, [row]), cause)

    styles: defaultdict[_Style, dict[int, dict[DateOrder, datetime]]] = defaultdict(dict)
    for row, one in spelt.items():
        if not one.readings:
            raise refuse(row, "there is no such date. Correct it, or list it under Missing")
        if one.short_year and not any_century:
            raise refuse(row, "the date is ambiguous, as its year has two digits. Save it with four, or exclude it")
        styles[one.style][row] = one.readings
    dates = {}
    for (orders, separator), group in styles.items():
        possible = set(orders)
        for row, readings in group.items():
            if not (possible := possible & set(readings)):
                raise refuse(
                    row, "the dates are ambiguous: some have the day first, and some the month. Save them as 2024-01-31"
                )
        # No country writes the month first between points.
        if likely := possible & {order} or possible & {"DMY" if separator == "." else None}:
            possible = likely
        for row, readings in group.items():
            if len(meanings := {readings[one] for one in possible}) > 1:
                raise refuse(
                    row, 'the date is ambiguous, as day or month may come first. Set date_order = "DMY" or "MDY"'
                )
            dates[row] = meanings.pop()
    return pd.Series(dates, dtype=object).sort_index()


def iso(moment: datetime) -> str:
    return moment.isoformat(" ", "seconds" if moment.second else "minutes").removesuffix(" 00:00")


def days(moment: datetime) -> float:
    return (moment - datetime(1970, 1, 1)) / timedelta(days=1)


def _parse(cell: str) -> _Spelt | None:
    text = fold(cell)
    for orders, form in _FORMS:
        if match := form.fullmatch(text):
            parts, time = match.groups()[:3], match.groups()[3:]
            named = {order: dict(zip(order, parts, strict=True)) for order in orders}
            readings = {order: moment for order in orders if (moment := _moment(named[order], *time))}
            separator = text[match.end(1)] if len(orders) > 1 else ""
            return _Spelt(readings, (orders, separator), len(named[orders[0]]["Y"]) < 4)
    return None


def _moment(
    date: dict[str, str], hour: str | None, minute: str | None, second: str | None, half: str | None
) -> datetime | None:
    if len(date["Y"]) == 1:
        return None
    year, hours = int(date["Y"]), int(hour or 0)
    if len(date["Y"]) == 2:
        year += 1900 if year >= 69 else 2000
    if not 1800 <= year < 2500:  # 9999-12-31 stands for "none"
        return None
    if half:
        hours = hours % 12 + 12 * (half == "pm")
    try:
        month = int(_MONTHS.get(date["M"], date["M"]))
        return datetime(year, month, int(date["D"]), hours, int(minute or 0), int(second or 0))
    except ValueError:
        return None
