"""A cohort: each patient's label, and their record as text."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd

from interp.cohort.codebook import Codebook, Variable, read_codebook
from interp.cohort.join import Joined
from interp.cohort.numbers import PLAIN
from interp.cohort.spec import CohortSpec, Threshold
from interp.cohort.tables import Table, fold, read_table
from interp.cohort.values import code
from interp.errors import InterpError

_USUAL_MISSING_CODES = r"-[1-9]|-?(?:7+|8+|9+|9+[78])"

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False, eq=False)
class Cohort:
    """`patients` has `subject`, `label` (1 or 0) and `text`, sorted by id. `dropped` counts the rest by reason."""

    patients: pd.DataFrame
    dropped: Mapping[str, int]

    @property
    def prevalence(self) -> float:
        return float(self.patients["label"].mean())

    def __len__(self) -> int:
        return len(self.patients)

    def __repr__(self) -> str:
        return f"Cohort({len(self)} patients, {self.patients['label'].sum()} positive)"


def read_cohort(spec: CohortSpec, folder: Path, codebook: Codebook) -> Cohort:
    """Read the tables in `folder`. An entry in `codebook` overrides that of a table's sidecar."""
    tables = []
    for path in (folder / name for name in spec.tables):
        table, sidecar = read_table(path, spec.id), path.with_suffix(".json")
        tables.append((table, (read_codebook(sidecar) if sidecar.is_file() else {}) | codebook))
    if unused := set(codebook) - {fold(name) for table, _ in tables for name in table.cells.columns}:
        log.warning("The codebook describes %d columns that no table has, such as %r.", len(unused), min(unused))
    return build_cohort(spec, tables)


def build_cohort(spec: CohortSpec, tables: Sequence[tuple[Table, Codebook]]) -> Cohort:
    joined = Joined(tables, spec.id)
    joined.require(spec.label_columns, "label")
    variables = _variables(spec, joined)
    subjects = joined.subjects().sort_index()

    labels = _labels(spec, joined)
    dropped = {"no label": len(subjects) - len(labels), "another label": int(labels.isna().sum())}
    subjects = subjects[subjects.index.isin(labels.dropna().index)]

    lines = [
        (f"- {joined.title(name)}: " + joined.read(name, Variable.texts) + "\n").reindex(subjects.index).fillna("")
        for name in variables
    ]
    texts = ["".join(row).rstrip("\n") for row in zip(*(line.tolist() for line in lines), strict=True)]
    patients = pd.DataFrame({"subject": subjects, "label": labels[subjects.index].astype(int), "text": texts})
    dropped["empty record"] = texts.count("")
    patients = patients[patients["text"] != ""].reset_index(drop=True)

    for label, name in ((1, "positive"), (0, "negative")):
        if not (patients["label"] == label).any():
            raise InterpError(
                f"The {name} class is empty: no patient with a record meets its rule on "
                f"{', '.join(map(repr, spec.label_columns))}."
            )
    return Cohort(patients, {reason: count for reason, count in dropped.items() if count})


def _variables(spec: CohortSpec, joined: Joined) -> list[str]:
    joined.require(spec.exclude, "exclude")
    joined.require(spec.variables or [], "variables")
    secret = {fold(name) for name in (spec.id, *spec.label_columns)}
    for name in spec.variables or []:
        if fold(name) in secret:
            raise InterpError(f"The variable {name!r} is the id or defines the label, so it cannot be in a record.")
    hidden = secret | {fold(name) for name in spec.exclude}
    listed = joined.columns if spec.variables is None else spec.variables
    variables = list({fold(name): name for name in listed if fold(name) not in hidden}.values())
    if not variables:
        raise InterpError("The study leaves no variable to put in a record.")
    return variables


def _labels(spec: CohortSpec, joined: Joined) -> pd.Series:
    """1, 0, or NaN for a value in neither class. Patients with no value are absent."""
    if not isinstance(spec.label, Threshold):
        classes = dict.fromkeys(map(code, spec.positive), 1.0) | dict.fromkeys(map(code, spec.negative), 0.0)
        return joined.read(spec.label, _label_codes).map(classes)
    items = pd.concat([joined.read(name, _item_scores) for name in spec.label.sum], axis=1, join="inner")
    # Decimals, so that 0.1 + 0.2 is neither above nor below 0.3.
    totals = np.array([sum(map(Decimal, row)) for row in items.itertuples(index=False)])
    if spec.label.below is not None:
        return pd.Series(totals < Decimal(str(spec.label.below)), index=items.index, dtype=float)
    return pd.Series(totals >= Decimal(str(spec.label.at_least)), index=items.index, dtype=float)


def _label_codes(variable: Variable, table: Table, column: str) -> pd.Series:
    return variable.codes(table, column).map(code)


def _item_scores(variable: Variable, table: Table, column: str) -> pd.Series:
    variable.texts(table, column)  # refuses a code that the codebook lacks, which would be summed as a score
    values = variable.values(table, column)
    if (text := ~values.str.fullmatch(PLAIN)).any():
        raise table.error(column, text, "not a number, so it cannot be summed")
    if not (variable.levels or variable.missing or variable.units is not None):
        numbers, usual = values.astype(float), values.str.fullmatch(_USUAL_MISSING_CODES)
        rest = numbers[~usual]
        if (far := usual & ((numbers > 2 * rest.abs().max()) | (numbers < 0) & bool((rest >= 0).all()))).any():
            raise table.error(
                column,
                far,
                "this looks like a code for a missing answer, and would be summed into the label. List it under "
                "Missing in a codebook, or give Units if it is a score",
            )
    return values
