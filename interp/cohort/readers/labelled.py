"""SPSS and SAS files, which describe their own variables."""

import io
import re
from collections.abc import Callable, Mapping
from functools import partial
from itertools import pairwise
from typing import Any

import pandas as pd
import pyreadstat

from interp.cohort.codebook import Codebook, Variable
from interp.cohort.files import decode
from interp.cohort.numbers import USUAL_MISSING_CODES
from interp.cohort.readers.typed import from_frame, reading, spell
from interp.cohort.tables import MAX_CELLS, Table, check_cells, fold
from interp.errors import InterpError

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
