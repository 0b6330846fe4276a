"""Each patient's class, and the visit that gave it."""

from decimal import Decimal
from functools import partial

import numpy as np
import pandas as pd

from interp.cohort.cohort import ANOTHER_LABEL, NO_LABEL
from interp.cohort.decoding import Column
from interp.cohort.join import Joined, Reader
from interp.cohort.spec import TableSpec, Threshold
from interp.cohort.values import code, match_codes


def read_labels(spec: TableSpec, joined: Joined) -> tuple[np.ndarray, np.ndarray]:
    """1, 0, `NO_LABEL` or `ANOTHER_LABEL`; and the time of the patient's last visit with a label."""
    joined.require(spec.label_columns, "label")
    reader: Reader = _scores if isinstance(spec.label, Threshold) else partial(_classes, spec)
    visits = joined.last_visit_with(spec.label_columns, reader)
    read = [joined.latest(name, reader, visits) for name in spec.label_columns]
    labels = np.full(len(visits), NO_LABEL)
    complete = np.all([chosen >= 0 for chosen, _ in read], axis=0)
    if not isinstance(spec.label, Threshold):
        ((chosen, values),) = read
        labels[complete] = values["label"].to_numpy()[chosen[complete]]
        return labels, visits
    # Decimals, so that 0.1 + 0.2 is neither above nor below 0.3.
    totals = np.sum([values["text"].map(Decimal).to_numpy()[chosen[complete]] for chosen, values in read], axis=0)
    below, at_least = spec.label.below, spec.label.at_least
    labels[complete] = totals >= Decimal(str(at_least)) if below is None else totals < Decimal(str(below))
    return labels, visits


def _scores(column: Column) -> pd.DataFrame:
    return column.scores().to_frame("text")


def _classes(spec: TableSpec, column: Column) -> pd.DataFrame:
    """A study may name a class by its code, or by the codebook's text for it."""
    classes = dict.fromkeys(map(code, spec.positive), 1) | dict.fromkeys(map(code, spec.negative), 0)
    levels = column.variable.levels.items()
    classes = {code(key): classes[code(text)] for key, text in levels if code(text) in classes} | classes
    codes = match_codes(column.level_codes(), classes)
    return pd.DataFrame({"text": codes, "label": codes.map(classes).fillna(ANOTHER_LABEL).astype(int)})
