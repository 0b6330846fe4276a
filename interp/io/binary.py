"""Tables whose cells have types: SPSS, SAS, Excel and OpenDocument."""

import io
import re
import zipfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pandas as pd
import pyreadstat
from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from interp.errors import InterpError
from interp.io.codebook import Codebook, Variable
from interp.io.delimited import HEADER_WITHIN, find_header, from_rows, names_in, no_header
from interp.io.files import decode
from interp.io.tables import MAX_CELLS, Table, check_cells, column_names, fold
from interp.io.values import USUAL_MISSING_CODES

MAX_UNPACKED = 2**30
_SAS_RECORD = 80
_WIDEST_RATING = 10


def read_spss(data: bytes, source: str) -> tuple[Table, Codebook]:
    """Values that the file declares missing come back empty."""
    with reading(source, "SPSS"):
        frame, about = _read(pyreadstat.read_sav, data, source)
        missing: Any = pyreadstat.read_sav(io.BytesIO(data), metadataonly=True, user_missing=True)[1].missing_ranges
        codebook = {}
        for name, title in about.column_names_to_labels.items():
            labels = {
                code: text
                for code, text in about.variable_value_labels.get(name, {}).items()
                if not any(span["lo"] <= code <= span["hi"] for span in missing.get(name, []))
            }
            coding = _coding(labels, frame[name], about.variable_measure.get(name))
            codebook[fold(name)] = Variable.model_validate({"LongName": title or ""} | coding)
        _mend_times(frame, about.original_variable_types, data)
        return from_frame(source, frame), codebook


def read_sas(data: bytes, source: str) -> tuple[Table, Codebook]:
    # The format states no number of rows, so a cut file would pass for a shorter table.
    if len(data) % _SAS_RECORD:
        raise InterpError(f"Cannot read {source} as SAS transport: it is of another kind, or cut short.")

    def text(raw: str) -> str:
        """Nor does it state an encoding. Latin-1 has handed over the bytes unchanged."""
        return raw if raw.isascii() else decode(raw.encode("latin-1"), source)

    with reading(source, "SAS transport"):
        frame, about = _read(partial(pyreadstat.read_xport, encoding="ISO-8859-1"), data, source)
        for name in (name for name, kind in about.readstat_variable_types.items() if kind == "string"):
            frame[name] = frame[name].map(text, na_action="ignore")
        labels = about.column_names_to_labels.items()
        codebook = {fold(name): Variable.model_validate({"LongName": text(label or "")}) for name, label in labels}
        return from_frame(source, frame), codebook


def read_workbook(data: bytes, source: str, key: str | None, wanted: str | None) -> Table:
    """The sheet called `wanted`, or else the one visible sheet that has the column `key`."""
    with reading(source, "a workbook"):
        if zipfile.is_zipfile(io.BytesIO(data)):
            check_unpacked(source, sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [one for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
        if wanted is None:
            names = [one.name for one in sheets if one.visible == SheetVisibleEnum.Visible]
        elif not (names := [one.name for one in sheets if fold(one.name) == fold(wanted)]):
            raise InterpError(f"{source} has no sheet {wanted!r}.")

        found = []
        headers: list[str] = []
        for sheet in (_load(book, name, source) for name in names):
            top = list(islice(_rows(sheet), HEADER_WITHIN))
            headers += names_in(top)
            if (skip := find_header(top, key)) is not None:
                found.append((sheet, skip, top))
        # A sheet that explains the columns has the id's name too, with the others' names under it.
        found = [one for one in found if not any(_explains(one[2], other[2][other[1]]) for other in found)] or found
        if not found:
            raise no_header(source, key, headers)
        if len(found) > 1:
            first, second = (one[0].name for one in found[:2])
            raise InterpError(
                f"{source} has a table in the sheets {first!r} and {second!r}. "
                f"Name the one to read after the file's name, as in #{first}."
            )
        sheet, skip, _ = found[0]
        rows = islice(enumerate(_rows(sheet), 1), skip, None)
        return from_rows(f"{source}#{sheet.name}" if len(sheets) > 1 else source, rows, key, unit="row")


def spell(value: Any) -> str:
    """A cell as text. Floats get the 15 digits that a double holds for certain, as in a spreadsheet."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) <= 2**53 else f"{value:.15g}"
    return str(value).strip()


def from_frame(source: str, frame: pd.DataFrame) -> Table:
    columns = []
    for _, cells in frame.items():
        codes, distinct = pd.factorize(cells)
        values = np.asarray(distinct) if distinct.dtype in ("float32", "float16") else distinct.tolist()
        columns.append(pd.array([*map(spell, values), ""], dtype="str")[codes])
    names = column_names(source, list(map(str, frame.columns)))
    text = pd.DataFrame(dict(zip(names, columns, strict=True)), index=pd.RangeIndex(1, len(frame) + 1))
    return Table(source, text[(text != "").any(axis=1)], unit="row")


def check_unpacked(source: str, size: int) -> None:
    if size > MAX_UNPACKED:
        raise InterpError(f"{source} unpacks to more than the limit of {MAX_UNPACKED // 2**30} GB.")


@contextmanager
def reading(source: str, kind: str) -> Iterator[None]:
    try:
        yield
    except InterpError:
        raise
    except Exception as error:  # the libraries share no base class
        # ReadStat's messages are fixed sentences.
        cause = str(error) if type(error).__name__ == "ReadstatError" else type(error).__name__
        raise InterpError(
            f"Cannot read {source} as {kind} ({cause}): it is of another kind, cut short, damaged or encrypted."
        ) from None


def _mend_times(frame: pd.DataFrame, formats: Mapping[str, str], data: bytes) -> None:
    """SPSS counts seconds from October 1582, where 0 and -99 are no dates. pyreadstat wraps durations at 24 hours."""
    for name, form in formats.items():
        if re.match("[AEJS]?DATE|YMDHMS", form or ""):
            frame[name] = frame[name].mask(frame[name].astype("str").str.startswith("1582-"))
    if names := [name for name, form in formats.items() if re.match("D?TIME", form or "")]:
        seconds = pyreadstat.read_sav(io.BytesIO(data), usecols=names, disable_datetime_conversion=True)[0]
        for name in names:
            frame[name] = seconds[name].map(_clock, na_action="ignore")


def _clock(seconds: float) -> str:
    whole = round(seconds)
    return spell(seconds) if whole < 0 else f"{whole // 3600:02d}:{whole // 60 % 60:02d}:{whole % 60:02d}"


def _read(read: Callable[..., Any], data: bytes, source: str) -> tuple[pd.DataFrame, Any]:
    _, about = read(io.BytesIO(data), metadataonly=True)
    check_cells(source, (about.number_rows or 0) * about.number_columns)
    frame, about = read(io.BytesIO(data), row_limit=MAX_CELLS // about.number_columns + 1)
    check_cells(source, frame.size)
    return frame, about


def _coding(labels: Mapping[Any, str], cells: pd.Series, measure: str | None) -> dict[str, Any]:
    """Value labels may name categories, the ends of a rating scale, or a measurement's special values."""
    levels = {spell(code): text for code, text in labels.items()}
    if not labels or not pd.api.types.is_numeric_dtype(cells):
        return {"Levels": levels}
    if not (unlabelled := set(cells.dropna().unique()) - set(labels)):
        return {"Levels": levels}
    points = sorted(code for code in labels if code >= 0 and (code < 10 or code not in USUAL_MISSING_CODES))
    # 8 and 9, well beyond the answers, are "refused" and "unknown", and no part of a scale.
    points = [point for point in points if point not in (8, 9) or point <= max(unlabelled) + 2]
    in_a_row = any(high - low == 1 for low, high in pairwise(points))
    if in_a_row or (len(points) > 1 and measure == "nominal" and len(unlabelled) == 1):
        return {"Levels": levels}
    # A scale from -3 to 3 runs on below zero, where others have only codes for missing answers.
    if min(unlabelled) < 0:
        points = sorted(code for code in labels if max(-_WIDEST_RATING, min(unlabelled) - 3) < code < 0) + points
    if len(points) > 1 and (
        points[-1] - points[0] <= _WIDEST_RATING or points[0] < min(unlabelled) <= max(unlabelled) < points[-1]
    ):
        anchors = ", ".join(f"{spell(code)} = {levels.pop(spell(code))}" for code in points)
        return {"Levels": levels, "Units": f"({anchors})", "Minimum": points[0], "Maximum": points[-1]}
    return {"Levels": levels, "Units": ""}


def _explains(top: list[list[str]], header: list[str]) -> bool:
    names = {fold(name) for name in header if name}
    return any(
        len(names & set(map(fold, column))) > min(len(names), len(top)) / 2 + 0.5 for column in zip(*top, strict=True)
    )


def _load(book: CalamineWorkbook, name: str, source: str) -> CalamineSheet:
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    except CalamineError as error:
        # Its own limit is above ours, and one stray cell far down and to the right reaches it.
        if "limit exceeded" in str(error):
            check_cells(source, MAX_CELLS + 1)
        raise
    check_cells(source, sheet.height * sheet.width)
    return sheet


def _rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    return (list(map(spell, row)) for row in (sheet.iter_rows() if sheet.height else ()))
