"""One spelling for each value, however a file wrote it.

These functions take a column's distinct cells, each indexed by the first row that has it.
"""

import re
from collections.abc import Collection, Iterable

import pandas as pd

from interp.cohort.numbers import (
    POINT_GROUPS,
    SPACE_GROUPS,
    TIDY,
    WITH_COMMA,
    WITH_POINT,
    decimal_marks,
    tidy,
    tidy_all,
)
from interp.cohort.tables import Table, fold, one_line

# A dash, "none" and "unknown" are not here, since each may be an answer.
EMPTY = {"", ".", "?", "??", "???", "(?)", "n/a", "na", "n.a.", "n.a", "k.a.", "nan", "<na>", "#na"}
EMPTY |= {"null", "(null)", "<null>", "\\n", "(missing)", "<missing>"}
EMPTY |= {"#n/a", "#nv", "#null!", "#div/0!", "#value!", "#num!", "#ref!", "#name?"}
_CODE_OR_LIST = r"[A-Za-z]\d[\d.]*|\d+(?:, ?\d+)+"  # V62.8 beside 296.20, or 1,2,4 beside 1,2
_LOOKALIKES = re.compile(r"[01]?\d\.(?:19|20)\d\d|[2-4][eE][2-4]")  # a month and year, or an APOE genotype
_FEW, _TOP = 20, 50
_SURE_POINT = re.compile(rf"(?!{POINT_GROUPS}$)-?\d+\.\d+")
_NUMBER = f"{WITH_POINT}|{WITH_COMMA}"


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


def standard_numbers(table: Table, column: str, cells: pd.Series, *, measured: bool, decimal: str | None) -> pd.Series:
    """The cells that are numbers, with decimal points and no grouping. Empty if they are codes or lists."""
    is_tidy = cells.str.fullmatch(TIDY).to_numpy()
    done, rest = cells[is_tidy], cells[~is_tidy]
    if (odd := ~rest.str.fullmatch(_NUMBER)).any():
        plain = rest[odd].str.normalize("NFKC").str.replace("\u2212", "-")
        rest = rest.mask(odd, plain.mask(plain.str.fullmatch(SPACE_GROUPS), plain.str.replace("[ ']", "", regex=True)))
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
    if not commas and not numbers.str.fullmatch(POINT_GROUPS).any():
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


def _are_pairs(table: Table, cells: pd.Series, decimal: str | None) -> bool:
    """Such as the genotype 3,4, in a table that has decimal points."""
    few_digits = len(cells) <= _FEW and cells.str.fullmatch(r"\d(?:,\d)?").all()
    return bool(few_digits and (decimal == "." if decimal else "." in table.decimal_marks))


def _decimal_mark(table: Table, cells: pd.Series, measured: bool, decimal: str | None) -> str | None:
    """None if neither the column, the study nor the rest of the table settles it."""
    own = decimal_marks(cells)
    if own == {","}:
        plain = measured or decimal == "," or len(cells) > _FEW
        return "," if plain or (table.delimiter != "," and table.decimal_marks <= own) else None
    if own:
        return "." if own == {"."} else None
    if decimal:
        return decimal
    # Every value reads both ways, like 1,234 or 1.450. Semicolons hint at decimal commas.
    marks, semicolons = table.decimal_marks, table.delimiter == ";"
    writes_commas = marks == {","} and table.delimiter != ","
    if cells.str.contains(",").any():
        return "," if writes_commas else "." if marks == {"."} and not semicolons else None
    return None if writes_commas or (semicolons and marks != {"."}) else "."
