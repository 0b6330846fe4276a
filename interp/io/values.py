"""The ways in which files spell numbers, dates and other values, and one spelling for each.

These functions take a column's distinct cells, each indexed by the first row that has it.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Literal, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd

from interp.io.tables import Table, fold, one_line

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

# A dash, "none" and "unknown" are not here, since each may be an answer.
EMPTY = {"", ".", "?", "??", "???", "(?)", "n/a", "na", "n.a.", "n.a", "k.a.", "nan", "<na>", "#na"}
EMPTY |= {"null", "(null)", "<null>", "\\n", "(missing)", "<missing>"}
EMPTY |= {"#n/a", "#nv", "#null!", "#div/0!", "#value!", "#num!", "#ref!", "#name?"}

PLAIN = r"[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d{1,2})?"
_POINT_GROUPS = r"[+-]?[1-9]\d{0,2}(?:\.\d{3})+(?:,\d+)?"
_SPACE_GROUPS = r"[+-]?[1-9]\d{0,2}(?:[ ']\d{3})+(?:[.,]\d+)?"
_WITH_POINT = PLAIN + r"|[+-]?[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?"
_WITH_COMMA = _POINT_GROUPS + r"|[+-]?(?:\d*,)?\d+(?:[eE][+-]?\d{1,2})?"
_TIDY = r"0|-?(?:[1-9]\d{0,17}(?:\.\d{0,17}[1-9])?|0\.\d{0,17}[1-9])"
_LONG_CODES = [float(digit * n + last) for n in range(1, 9) for digit, last in ("77", "88", "96", "97", "98", "99")]
_LONG_CODES += [88.8, 99.9, 99.99, 888.8, 999.9, 999.99, 9999.9]
USUAL_MISSING_CODES = frozenset([*range(-9, 0), *_LONG_CODES, *(-code for code in _LONG_CODES)])
_CODE_OR_LIST = r"[A-Za-z]\d[\d.]*|\d+(?:, ?\d+)+"  # V62.8 beside 296.20, or 1,2,4 beside 1,2
_LOOKALIKES = re.compile(r"[01]?\d\.(?:19|20)\d\d|[2-4][eE][2-4]")  # a month and year, or an APOE genotype
_FEW, _TOP = 20, 50
_SURE_POINT = re.compile(rf"(?!{_POINT_GROUPS}$)-?\d+\.\d+")
_NUMBER = f"{_WITH_POINT}|{_WITH_COMMA}"
_MARKS_BY_TABLE: WeakKeyDictionary[Table, set[str]] = WeakKeyDictionary()


def code(value: str) -> str:
    """What is compared with a codebook's or a study's codes. `01` and `1.0` are `1`, but `296.20` is not `296.2`."""
    text = fold(value).replace("\u2212", "-").removesuffix(".")
    # Spreadsheets have formats that write -99 as (99) or 99-.
    text = re.sub(r"^\(([\d.,]+)\)$|^([\d.,]+)-$", r"-\1\2", text)
    if not (number := re.fullmatch(r"(-?)(?=[.,]?\d)0*(\d*)(?:[.,](\d+))?", text)):
        return text
    sign, whole, decimals = number.groups("")
    return f"{sign}{whole or 0}" + (f".{decimals}" if decimals.strip("0") else "")


def match_codes(cells: pd.Series, known: Iterable[str]) -> pd.Series:
    """Each cell's code. `0.50` is the known code `0.5`, unless the column writes both and so tells them apart."""
    codes = [code(cell) for cell in cells.tolist()]
    unused = set(known) - set(codes)
    return pd.Series([tidy(one) if unused and tidy(one) in unused else one for one in codes], cells.index, dtype="str")


def present(cells: pd.Series, missing: Collection[str], declared: Collection[str]) -> pd.Series:
    """Without empty cells and `missing` codes, and on one line each. A `declared` code, even `NA`, is not empty."""
    gone = (EMPTY - set(map(fold, declared))) | set(map(fold, missing))
    cells = cells[~cells.str.lower().isin(gone)]
    spaced = cells.str.contains("[^!-~]")
    return cells.mask(spaced, cells[spaced].map(one_line)) if spaced.any() else cells


def without_codes(cells: pd.Series, missing: Collection[str]) -> pd.Series:
    codes = set(map(code, missing))
    return cells[~match_codes(cells, codes).isin(codes)] if codes else cells


def one_case(words: pd.Series, counts: pd.Series) -> pd.Series:
    """`male`, `Male` and `MALE` become whichever most rows have. Genotypes (`Aa`) and amounts (`5 Mg`) stay."""
    lower = words.str.lower()
    twins = lower[lower.duplicated(keep=False)]
    twins = twins.loc[[not re.fullmatch(r"(?:([a-z])/?\1)+|\d.*", word) for word in twins.tolist()]]
    if twins.empty:
        return words
    ranked = pd.DataFrame({"lower": twins, "word": words[twins.index], "rows": counts[twins.index]})
    usual = ranked.sort_values(["rows", "word"]).groupby("lower")["word"].last()
    return twins.map(usual).combine_first(words)


def standard_numbers(table: Table, column: str, cells: pd.Series, *, measured: bool, decimal: str | None) -> pd.Series:
    """The cells that are numbers, with decimal points and no grouping. Empty if they are codes or lists."""
    is_tidy = cells.str.fullmatch(_TIDY).to_numpy()
    done, rest = cells[is_tidy], cells[~is_tidy]
    if (odd := ~rest.str.fullmatch(_NUMBER)).any():
        plain = rest[odd].str.normalize("NFKC").str.replace("\u2212", "-")
        rest = rest.mask(odd, plain.mask(plain.str.fullmatch(_SPACE_GROUPS), plain.str.replace("[ ']", "", regex=True)))
        odd = ~rest.str.fullmatch(_NUMBER)
        if not measured and (2 * odd.sum() > len(cells) or rest[odd].str.fullmatch(_CODE_OR_LIST).any()):
            return cells.iloc[:0]
        rest = rest[~odd]
    if not measured and all(map(_LOOKALIKES.fullmatch, cells.iloc[:_TOP].tolist())):
        return cells.iloc[:0]
    commas = rest.str.contains(",", regex=False).any()
    # One number such as 26.7 shows that 1.450 is not 1450. Most columns have one near the top.
    if not commas and any(map(_SURE_POINT.fullmatch, done.iloc[:_TOP].tolist())):
        return pd.concat([done, tidy_all(rest)]) if len(rest) else done

    numbers = pd.concat([done, rest])
    if not commas and not numbers.str.fullmatch(_POINT_GROUPS).any():
        return tidy_all(numbers)
    if not measured and _are_pairs(table, numbers, decimal):
        return cells.iloc[:0]
    if (mark := _decimal_mark(table, numbers, measured, decimal)) is None:
        raise table.error(
            column,
            numbers.str.contains("[,.]"),
            'the comma or point may mark decimals, thousands or a list. Set decimal = "." or "," in the study, save '
            "numbers as 1234.5, or give the column Levels in a codebook",
        )
    return tidy_all(numbers.str.replace("." if mark == "," else ",", "").str.replace(",", "."))


def tidy(value: str) -> str:
    """`26.70` is `26.7` and `1.0` is `1`. A whole number with leading zeros may be a code, and stays."""
    if not re.fullmatch(PLAIN, value) or re.fullmatch(r"0\d+", value):
        return value
    number = Decimal(value).normalize() + 0
    return format(number, "f" if abs(number.adjusted()) < 20 else "e")


def tidy_all(numbers: pd.Series) -> pd.Series:
    """`tidy`, without a Python call for each number that at most has trailing zeros."""
    short = numbers.mask(numbers.str.contains(".", regex=False), numbers.str.rstrip("0").str.rstrip("."))
    rare = ~short.str.fullmatch(_TIDY)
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


class _Spelt(NamedTuple):
    """Each real date that a cell may mean. Cells of one `style` must be in one order."""

    readings: dict[DateOrder, datetime]
    style: _Style
    short_year: bool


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


def _are_pairs(table: Table, cells: pd.Series, decimal: str | None) -> bool:
    """Such as the genotype 3,4, in a table that has decimal points."""
    few_digits = len(cells) <= _FEW and cells.str.fullmatch(r"\d(?:,\d)?").all()
    return bool(few_digits and (decimal == "." if decimal else "." in _table_marks(table)))


def _decimal_mark(table: Table, cells: pd.Series, measured: bool, decimal: str | None) -> str | None:
    """None if neither the column, the study nor the rest of the table settles it."""
    own = _decimal_marks(cells)
    if own == {","}:
        plain = measured or decimal == "," or len(cells) > _FEW
        return "," if plain or (table.delimiter != "," and _table_marks(table) <= own) else None
    if own:
        return "." if own == {"."} else None
    if decimal:
        return decimal
    # Every value reads both ways, like 1,234 or 1.450. Semicolons hint at decimal commas.
    marks, semicolons = _table_marks(table), table.delimiter == ";"
    writes_commas = marks == {","} and table.delimiter != ","
    if cells.str.contains(",").any():
        return "," if writes_commas else "." if marks == {"."} and not semicolons else None
    return None if writes_commas or (semicolons and marks != {"."}) else "."


def _decimal_marks(cells: pd.Series) -> set[str]:
    """`,` if some cell is a number only with a decimal comma, and `.` if some is one only with a point."""
    comma, point = cells.str.fullmatch(_WITH_COMMA), cells.str.fullmatch(_WITH_POINT)
    return {mark for mark, only in ((",", comma & ~point), (".", point & ~comma)) if only.any()}


def _table_marks(table: Table) -> set[str]:
    """The decimal marks of all its columns. Many columns may ask, so the table is searched once."""
    if table not in _MARKS_BY_TABLE:
        _MARKS_BY_TABLE[table] = set().union(*(_decimal_marks(one.drop_duplicates()) for _, one in table.cells.items()))
    return _MARKS_BY_TABLE[table]
