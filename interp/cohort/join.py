"""Tables joined on an id, read a column at a time."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from interp.cohort.codebook import UNDESCRIBED, Codebook, Variable
from interp.cohort.decoding import Column
from interp.cohort.spec import TableSpec
from interp.cohort.tables import Table, all_columns, fold
from interp.cohort.visits import UNDATED, end_of_visit, visit_times
from interp.errors import InterpError, suggest

# Gives `text`, and perhaps more, for a column's distinct cells.
Reader = Callable[[Column], pd.DataFrame]


@dataclass(frozen=True, repr=False)
class _Part:
    """A table, with each row's patient, as a position in `subjects`, and its time."""

    table: Table
    codebook: Codebook
    patient: np.ndarray
    time: np.ndarray


class Joined:
    """Arrays run over `subjects`: every id, in order, as the first table that has it spells it."""

    def __init__(self, tables: Sequence[tuple[Table, Codebook]], spec: TableSpec) -> None:
        self._spec = spec
        self._names = all_columns(table for table, _ in tables)
        self.columns = list(self._names.values())
        self._sources = ", ".join(table.source for table, _ in tables)
        self.require([spec.visit] if spec.visit else [], "visit")

        ids = [_ids(table, spec) for table, _ in tables]
        keys = [pd.Index(own.str.casefold()) for own in ids]
        for (table, _), own in zip(tables[1:], keys[1:], strict=True):
            _check_overlap(own.unique(), keys[0].unique(), table.source, tables[0][0].source, spec.id)
        spelt = pd.concat(ids).set_axis(keys[0].append(keys[1:]))
        spelt = spelt[~spelt.index.duplicated()].sort_index()
        self.subjects = spelt.reset_index(drop=True)
        self._parts = [
            _Part(table, codebook, spelt.index.get_indexer(own), np.full(len(own), UNDATED))
            for (table, codebook), own in zip(tables, keys, strict=True)
        ]
        self.visit_kind = self._order_visits(spec.visit) if spec.visit else None

    def has_visit(self, time: float) -> bool:
        return any((part.time == time).any() for part in self._parts)

    def has(self, name: str) -> bool:
        return fold(name) in self._names

    def require(self, names: Sequence[str], under: str) -> None:
        for name in names:
            if not self.has(name):
                raise InterpError(
                    f"Unknown column {name!r} under {under}: it is not in {self._sources}.{suggest(name, self.columns)}"
                )

    def entries(self, name: str) -> list[Variable]:
        return [part.codebook[fold(name)] for part in self._parts if fold(name) in part.codebook]

    def last_visit_with(self, names: Sequence[str], reader: Reader) -> np.ndarray:
        """Each patient's last visit at which all these columns have a value. NaN for none; infinite with no visits."""
        complete: pd.DataFrame | None = None
        for name in names:
            rows, _ = self._rows(name, reader)
            if np.isfinite(rows["time"]).any():
                visits = rows[["patient", "time"]].drop_duplicates()
                complete = visits if complete is None else complete.merge(visits)
        if complete is None:
            return np.full(len(self.subjects), np.inf)
        return complete.groupby("patient")["time"].max().reindex(self.subjects.index).to_numpy()

    def end_of(self, visits: np.ndarray) -> np.ndarray:
        return end_of_visit(visits, self.visit_kind)

    def latest(self, name: str, reader: Reader, until: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
        """Each patient's last value up to their time in `until`, as a row of the distinct values, or -1."""
        rows, values = self._rows(name, reader)
        patient, time, value = (rows[part].to_numpy() for part in ("patient", "time", "value"))
        allowed = time <= until[patient]
        newest = np.full(len(until), UNDATED)
        np.maximum.at(newest, patient[allowed], time[allowed])
        (last,) = np.nonzero(allowed & (time == newest[patient]))
        first = np.full(len(until), len(rows))
        np.minimum.at(first, patient[last], last)
        chosen = np.append(value, -1)[first]
        if len(clash := last[value[last] != chosen[patient[last]]]):
            one, other = (self._place(rows, at) for at in (clash[0], first[patient[clash[0]]]))
            when = " and visit" if np.isfinite(time[clash[0]]) else ""
            raise InterpError(f"{one}, column {name!r}: {other} has another value for this id{when}. Correct one.")
        return chosen, values

    def _columns(self, name: str) -> Iterator[tuple[int, Column]]:
        for at, part in enumerate(self._parts):
            if (own := part.table.column(name)) is not None:
                entry = part.codebook.get(fold(name), UNDESCRIBED)
                entry = entry.model_copy(update={"missing": [*entry.missing, *self._spec.missing]})
                yield at, Column(part.table, own, entry, self._spec.date_order, self._spec.decimal)

    def _rows(self, name: str, reader: Reader) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Every row with a value, from all tables that have the column; and the distinct values."""
        read = [(at, column, reader(column)) for at, column in self._columns(name)]
        values = pd.concat([result for _, _, result in read], ignore_index=True)
        same, _ = pd.factorize(values["text"])
        found, offset = [], 0
        for at, column, result in read:
            position, part = column.spread(result), self._parts[at]
            (row,) = np.nonzero(position >= 0)
            value = same[offset + position[row]]
            found.append({"patient": part.patient[row], "time": part.time[row], "value": value, "part": at, "row": row})
            offset += len(result)
        rows = pd.concat(map(pd.DataFrame, found), ignore_index=True)
        return rows, values.iloc[np.unique(same, return_index=True)[1]].reset_index(drop=True)

    def _place(self, rows: pd.DataFrame, at: int) -> str:
        table = self._parts[rows["part"].iloc[at]].table
        return table.place(table.cells.index[rows["row"].iloc[at]])

    def _order_visits(self, visit: str) -> str | None:
        columns, kinds = dict(self._columns(visit)), {}
        for at, column in columns.items():
            times, kind = visit_times(column, self._spec.visit_order)
            self._parts[at] = replace(self._parts[at], time=times)
            kinds[kind] = column.table.source
        kinds.pop(None, None)
        if len(kinds) > 1:
            (kind, source), (other, elsewhere) = list(kinds.items())[:2]
            raise InterpError(
                f"{source}, column {visit!r}: it has {kind}, where {elsewhere} has {other}. Write them alike."
            )
        rows = np.bincount(np.concatenate([self._parts[at].patient for at in columns]))
        for at, column in columns.items():
            part = self._parts[at]
            if (lost := (part.time == UNDATED) & (rows[part.patient] > 1)).any():
                raise column.error(
                    pd.Series(lost, part.table.cells.index),
                    "the visit is missing, so this id's rows cannot be ordered. Fill it in, or remove the row",
                )
        return next(iter(kinds), None)


def _ids(table: Table, spec: TableSpec) -> pd.Series:
    column = str(table.column(spec.id))
    # Ids are text, so 0042 stays; a table that has been through floats writes 42.0.
    ids = table.cells[column].str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
    if ids.empty:
        raise InterpError(f"{table.source} has no rows.")
    if (empty := ids.str.lower().isin(["", "?", "n/a", "#n/a"])).any():
        raise table.error(column, empty, "the id is empty. Fill it in, or remove the row")
    if not (spec.visit and table.column(spec.visit)) and (twice := ids.str.casefold().duplicated()).any():
        cause = f"there is no column {spec.visit!r}" if spec.visit else "the study names no visit column"
        raise table.error(column, twice, f"duplicate id, and {cause} to order its rows by. Give one, or remove a row")
    return ids


def _check_overlap(own: pd.Index, first: pd.Index, source: str, first_source: str, id_column: str) -> None:
    """A spreadsheet that turned 0042 into 42 would otherwise cost patients their values, silently."""
    if own.difference(first).str.lstrip("0").isin(first.difference(own).str.lstrip("0")).any():
        raise InterpError(
            f"{source} and {first_source} write {id_column!r} with different leading zeros. Save the ids as text."
        )
    if not own.isin(first).any():
        raise InterpError(f"{source} has no {id_column!r} in common with {first_source}. Write the ids alike.")
