"""Read anyone's table of predictions."""

import logging
import re
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

from interp.errors import InterpError
from interp.evaluation.cells import GROUP, PREVALENCE
from interp.io.paths import TableFile
from interp.io.results import unescaped
from interp.io.tables import Table, column_names, fold, one_spelling
from interp.reporting.runs import RunFiles
from interp.stats.bootstrap import MIN_UNITS

MAX_PATIENTS = 100_000
MAX_GROUPS = 1000
_CLASSES = dict.fromkeys(("1", "true", "yes", "positive"), 1.0) | dict.fromkeys(("0", "false", "no", "negative"), 0.0)
_ABSENT = ("", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "invalid")
_SCORES = {"ppositive": "p_positive", "logodds": "log_odds"}
_PAPER = {f"c{number}": f"C{number}" for number in range(1, 6)}

log = logging.getLogger(__name__)


def read_predictions(source: pd.DataFrame | str | Path, positive: str | None = None) -> pd.DataFrame:
    """`model`, `condition`, `label`, `prediction`, `p_positive` and `log_odds`, and what the source has of the rest.

    Those are `subject`, `group` and `cohort_prevalence`.
    """
    table = _as_table(source)
    if table.column("label") is None or not any(map(table.column, ("prediction", "p_positive", "log_odds"))):
        raise InterpError(f"{table.source} needs the columns 'label', and 'prediction' or 'p_positive'.")
    if table.cells.empty:
        raise InterpError(f"{table.source} has no predictions.")
    rows = pd.DataFrame({name: _names(table, name) for name in ("model", "condition")})
    rows["condition"] = rows["condition"].map(lambda name: _PAPER.get(name, name))
    rows["label"], rows["prediction"] = _classes(table, positive)
    rows["log_odds"], rows["p_positive"] = _numbers(table, "log_odds"), _numbers(table, "p_positive")
    if table.column("p_positive") is None:
        rows["p_positive"] = expit(rows["log_odds"])
    _refuse(table, "p_positive", (rows["p_positive"] - 0.5).abs() > 0.5, "a probability lies from 0 to 1")
    at_odds = (expit(rows["log_odds"]) - rows["p_positive"]).abs() > 0.01
    _refuse(table, "log_odds", at_odds, "it is not the natural logarithm of p_positive's odds")
    if table.column("prediction") is None:
        rows["prediction"] = (rows["p_positive"] > 0.5).astype(float).mask(rows["p_positive"].isna())

    sizes = rows.groupby(["model", "condition"]).size()
    if sizes.max() > MAX_PATIENTS or len(sizes) > MAX_GROUPS:
        raise InterpError(
            f"{table.source} is past the limit of {MAX_GROUPS:,} pairs of model and condition, with "
            f"{MAX_PATIENTS:,} patients each."
        )
    if table.column("subject") is not None:
        rows["subject"] = _names(table, "subject")
        twice = rows.duplicated(["model", "condition", "subject"])
        _refuse(table, "subject", twice, "the patient comes twice for one model and condition. Give each cohort a file")
        changed = rows["label"] != rows.groupby("subject")["label"].transform("first")
        _refuse(table, "label", changed, "the patient has another label in an earlier row")
    if table.column(PREVALENCE) is not None:
        rows[PREVALENCE] = shares = _numbers(table, PREVALENCE)
        is_odd = shares.notna() & ~(shares.between(0, 1, "neither") & (shares == shares.max()))
        _refuse(table, PREVALENCE, is_odd, "it is one share between 0 and 1, the same in every row")
    return _with_groups(rows, table).reset_index(drop=True)


def _with_groups(rows: pd.DataFrame, table: Table) -> pd.DataFrame:
    """Many tables call their two classes the groups, which says nothing of who belongs together."""
    groups = one_spelling(_text(table, GROUP))
    if table.column(GROUP) is None or groups.nunique() == len(set(zip(groups, rows["label"], strict=True))) <= 2:
        return rows
    _refuse(table, GROUP, groups == "", "it is empty")
    if "subject" in rows:
        moved = groups != groups.groupby(rows["subject"]).transform("first")
        _refuse(table, GROUP, moved, "the patient has another group in an earlier row")
    if groups.nunique() < MIN_UNITS:
        log.warning(
            "%s has too few groups for intervals. Rename its column 'group' unless that marks rows which are not "
            "independent, such as questions on one image.",
            table.source,
        )
    return rows.assign(**{GROUP: groups})


def _as_table(source: pd.DataFrame | str | Path) -> Table:
    """`P (positive)` and `log-odds` are the columns `p_positive` and `log_odds`."""
    if isinstance(source, pd.DataFrame):
        cells = source.astype(object).mask(source.isna(), "").map(lambda cell: str(cell).strip()).astype("str")
        table = Table("The table", cells.set_axis(range(1, len(cells) + 1)), unit="row")
    else:
        path = Path(source).expanduser()
        RunFiles(path.parent).check(path.name)
        table = TableFile(path).read("label", {})[0]
        table = replace(table, cells=table.cells.apply(unescaped))
    names = [_SCORES.get(re.sub(r"[\W_]", "", fold(name)), name) for name in map(str, table.cells.columns)]
    return replace(table, cells=table.cells.set_axis(column_names(table.source, names), axis=1))


def _text(table: Table, name: str) -> pd.Series:
    column = table.column(name)
    return pd.Series("", index=table.cells.index, dtype="str") if column is None else table.cells[column]


def _refuse(table: Table, name: str, bad: pd.Series, cause: str) -> None:
    if bad.any():
        raise table.error(table.column(name) or name, bad, cause)


def _names(table: Table, name: str) -> pd.Series:
    cells = _text(table, name)
    if table.column(name) is not None:
        _refuse(table, name, cells == "", "it is empty")
    return one_spelling(cells)


def _classes(table: Table, positive: str | None) -> tuple[pd.Series, pd.Series]:
    """The labels, and the predictions, of which an absent one is invalid."""
    labels, predictions = (
        _text(table, name).map(cache(fold)).str.replace(r"^(-?\d+)[.,]0+$", r"\1", regex=True)
        for name in ("label", "prediction")
    )
    _refuse(table, "label", labels.isin(_ABSENT), "it is empty")
    classes, cause = _CLASSES, "it is neither 1 nor 0. If the classes have other names, give --positive"
    if positive is not None:
        if not (is_positive := labels == fold(positive)).any():
            raise InterpError(f"No label in {table.source} is {positive!r}.")
        classes, cause = dict.fromkeys(labels[~is_positive][:1], 0.0) | {fold(positive): 1.0}, "it is a third class"
    _refuse(table, "label", ~labels.isin(classes), cause)
    unknown = ~predictions.isin([*classes, *_ABSENT])
    _refuse(table, "prediction", unknown, "it is neither of the labels' classes. Leave an invalid prediction empty")
    return labels.map(classes).astype(int), predictions.map(classes).astype(float)


def _numbers(table: Table, name: str) -> pd.Series:
    """No score runs into the thousands, so a comma is a decimal mark."""
    cells = _text(table, name).str.replace(",", ".").str.replace("\u2212", "-")
    cells = cells.mask(cells.str.lower().isin(_ABSENT), "nan")
    is_number = cells.str.fullmatch(r"nan|[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?: ?%)?")
    _refuse(table, name, ~is_number, "it is not a number")
    # Python's own parser reads back exactly what was written.
    numbers: pd.Series = cells.str.rstrip(" %").map(float).astype(float) / np.where(cells.str.endswith("%"), 100, 1)
    _refuse(table, name, np.isinf(numbers), "it is not finite")
    return numbers
