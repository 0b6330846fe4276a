"""A cohort from tables."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np

from interp.cohort.codebook import Codebook
from interp.cohort.cohort import EMPTY_RECORD, Cohort, require_both_classes
from interp.cohort.decoding import Column
from interp.cohort.join import Joined
from interp.cohort.labels import read_labels
from interp.cohort.render import render
from interp.cohort.spec import TableSpec
from interp.cohort.tables import Table, fold
from interp.cohort.variables import Values
from interp.cohort.visits import Visits
from interp.errors import InterpError, some


def build_cohort(spec: TableSpec, tables: Sequence[tuple[Table, Codebook]]) -> Cohort:
    joined = Joined(tables, spec)
    labels, visits = read_labels(spec, joined)
    names = _names(spec, joined)
    variables = _read(names, joined, np.where(labels >= 0, joined.end_of(visits), np.nan))

    labels[(labels >= 0) & ~np.any([variable.filled for variable in variables], axis=0)] = EMPTY_RECORD
    require_both_classes(labels, f"meets its rule on {some(spec.label_columns)}")
    variables = [replace(variable, codes=variable.codes[labels >= 0]) for variable in variables]
    return replace(
        Cohort.of(joined.subjects, labels, variables, render(variables, spec.format), spec.keep),
        format=spec.format,
        visits=Visits(
            visits[labels >= 0], spec.visit, joined.visit_kind, spec.visit_order, spec.date_order, joined.has_visit(0)
        )
        if spec.visit
        else None,
        absent=[name for name in spec.variables or [] if not joined.has(name)],
        undescribed=[
            name for name in names if not any(entry.title or entry.says_how_to_read for entry in joined.entries(name))
        ],
    )


def _names(spec: TableSpec, joined: Joined) -> list[str]:
    optional = {fold(name) for name in spec.variables or []} if spec.skip_absent else set()
    for under, listed in (("exclude", spec.exclude), ("keep", spec.keep), ("variables", spec.variables or [])):
        joined.require([name for name in listed if fold(name) not in optional], under)
    secret = {fold(name) for name in (spec.id, *spec.label_columns)}
    for name in (*(spec.variables or []), *spec.keep):
        if fold(name) in secret:
            raise InterpError(
                f"The variable {name!r} is the id or defines the label, so it cannot be in a record. Take it out of "
                "variables and keep."
            )
    hidden = secret | {fold(name) for name in spec.exclude}
    if spec.variables is None and spec.visit:
        hidden.add(fold(spec.visit))
    listed = joined.columns if spec.variables is None else list(filter(joined.has, spec.variables))
    if not (names := list({fold(name): name for name in listed if fold(name) not in hidden}.values())):
        raise InterpError(
            "The study leaves no variable to put in a record. Under [cohort], check variables and exclude."
        )
    return names


def _read(names: Sequence[str], joined: Joined, until: np.ndarray) -> list[Values]:
    """Every column with a fault is named, so that one run shows all that a codebook lacks."""
    titles = [next(filter(None, (entry.title for entry in joined.entries(name))), name) for name in names]
    uses = Counter(titles)

    def read(name: str, title: str) -> Values | InterpError:
        try:
            chosen, values = joined.latest(name, Column.texts, until)
        except InterpError as error:
            return error
        return Values.of(name, f"{title} ({name})" if uses[title] > 1 else title, chosen, values)

    # With many distinct values the time goes to Arrow's string functions, which run outside Python's lock.
    with ThreadPoolExecutor(2) as pool:
        results = list(pool.map(read, names, titles))
    if faults := {name: one for name, one in zip(names, results, strict=True) if isinstance(one, InterpError)}:
        first, *others = faults
        raise InterpError(f"{faults[first]}" + (f" Other columns with a fault: {some(others)}." if others else ""))
    return [one for one in results if isinstance(one, Values)]
