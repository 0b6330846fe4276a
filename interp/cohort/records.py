"""A cohort from tables: joined on an id, labelled, and written out as records."""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.cohort.cohort import ANOTHER_LABEL, EMPTY_RECORD, NO_LABEL, Cohort, require_both_classes
from interp.cohort.evidence import Evidence, Picture, image_keys, linked_groups
from interp.cohort.spec import TableSpec, Threshold
from interp.cohort.variables import Values, render
from interp.cohort.visits import UNDATED, Visits, end_of_visit, visit_times
from interp.errors import InterpError, some, suggest
from interp.io.codebook import UNDESCRIBED, Codebook, Column, Variable
from interp.io.tables import Table, all_columns, fold
from interp.io.values import code, match_codes

# Gives `text`, and perhaps more, for a column's distinct cells.
_Reader = Callable[[Column], pd.DataFrame]


def build_cohort(spec: TableSpec, tables: Sequence[tuple[Table, Codebook]]) -> Cohort:
    joined = _Joined(tables, spec)
    labels, visits = _read_labels(spec, joined)
    names = _names(spec, joined)
    until = np.where(labels >= 0, end_of_visit(visits, joined.visit_kind), np.nan)
    variables = _read(names, joined, until)

    if variables:
        labels[(labels >= 0) & ~np.any([variable.filled for variable in variables], axis=0)] = EMPTY_RECORD
    require_both_classes(labels, f"meets its rule on {some(spec.label_columns)}")
    variables = [replace(variable, codes=variable.codes[labels >= 0]) for variable in variables]
    cells = partial(joined.cells, until=np.where(labels >= 0, until, np.nan))
    if not spec.has_evidence or len(variables) > 1:
        texts = render(variables, spec.format)
    elif variables:
        # A question needs no title before it, and keeps its lines, which may be a list of choices.
        pairs = zip(cells(names[0], "question"), variables[0].texts.to_numpy()[variables[0].codes], strict=True)
        texts = ["\n".join(cell.text.splitlines()) if "\n" in cell.text else text for cell, text in pairs]
    else:
        texts = [""] * (labels >= 0).sum()
    cohort = Cohort.of(joined.subjects, labels, variables, texts, spec.keep)
    return replace(
        _with_evidence(cohort, spec, cells),
        format=spec.format,
        visits=Visits(
            visits[labels >= 0], spec.visit, joined.visit_kind, spec.visit_order, spec.date_order, joined.from_zero
        )
        if spec.visit
        else None,
        absent=[name for name in spec.variables or [] if not joined.has(name)],
        undescribed=[
            name for name in names if not any(entry.title or entry.says_how_to_read for entry in joined.entries(name))
        ],
    )


@dataclass(frozen=True, repr=False, eq=False)
class _Cell:
    """A cell as it is written, with the first row that has it."""

    text: str
    table: Table
    place: str


def _with_evidence(cohort: Cohort, spec: TableSpec, cells: Callable[[str, str], list[_Cell]]) -> Cohort:
    """And with groups. Copies of an image always make one. Equal texts do unless the study names its groups."""
    given = {"image": spec.image, "evidence": spec.evidence, "group": spec.group}
    read = {under: cells(name, under) for under, name in given.items() if name}
    pictures = {cell: _picture(cell, spec.image_folder) for cell in dict.fromkeys(read.get("image", ()))}
    images, texts = [pictures[cell] for cell in read.get("image", ())], [one.text for one in read.get("evidence", ())]
    named = [fold(one.text) for one in read.get("group", ())]
    groups = linked_groups([keys for keys in (image_keys(images), named or texts) if keys])
    by_subject: Any = [dict(zip(cohort.patients["subject"], one, strict=False)) for one in (images, texts)]
    return replace(
        cohort,
        patients=cohort.patients if groups is None else cohort.patients.assign(group=groups),
        evidence=Evidence(*by_subject) if spec.has_evidence else None,
    )


def _picture(cell: _Cell, folder: str) -> Picture:
    home = cell.table.folder / Path(folder).expanduser()
    picture = Picture(cell.table.images.get(cell.text) or home / cell.text.replace("\\", "/"), cell.place)
    # os.path's test is false for a name that no file can have, where pathlib's raises.
    if isinstance(picture.source, Path) and not os.path.isfile(picture.source):  # noqa: PTH113
        raise InterpError(
            f"{cell.place}: there is no such image in {home}. Correct the row, or set image_folder under [cohort]."
        )
    picture.check(whole=False)
    return picture


@dataclass(frozen=True, repr=False)
class _Part:
    """A table, with each row's patient, as a position in `subjects`, and its time."""

    table: Table
    codebook: Codebook
    patient: np.ndarray
    time: np.ndarray


class _Joined:
    """Arrays run over `subjects`: every id, in order, as the first table that has it spells it."""

    def __init__(self, tables: Sequence[tuple[Table, Codebook]], spec: TableSpec) -> None:
        self._spec = spec
        self._names = all_columns(table for table, _ in tables)
        self.columns = list(self._names.values())
        self._sources = ", ".join(table.source for table, _ in tables)
        self.require([spec.visit] if spec.visit else [], "visit")

        ids = [_ids(table, spec) for table, _ in tables] if spec.id else _numbers([table for table, _ in tables])
        keys = [pd.Index(own.str.casefold()) for own in ids]
        for (table, _), own in zip(tables[1:], keys[1:], strict=True):
            # A set of questions often comes in parts with the same columns.
            if spec.id and not (spec.has_evidence and set(table.cells) == set(tables[0][0].cells)):
                _check_overlap(own.unique(), keys[0].unique(), table.source, tables[0][0].source, spec.id)
        spelt = pd.concat(ids).set_axis(keys[0].append(keys[1:]))
        spelt = spelt[~spelt.index.duplicated()].sort_index()
        self.subjects = spelt.reset_index(drop=True)
        self._parts = [
            _Part(table, codebook, spelt.index.get_indexer(own), np.full(len(own), UNDATED))
            for (table, codebook), own in zip(tables, keys, strict=True)
        ]
        self.visit_kind = self._order_visits(spec.visit) if spec.visit else None
        self.from_zero = any((part.time == 0).any() for part in self._parts)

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

    def last_visit_with(self, names: Sequence[str], reader: _Reader) -> np.ndarray:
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

    def latest(self, name: str, reader: _Reader, until: np.ndarray) -> tuple[np.ndarray, pd.DataFrame]:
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

    def cells(self, name: str, under: str, until: np.ndarray) -> list[_Cell]:
        """The cell of each patient who has a time in `until`. It must not be empty."""
        self.require([name], under)

        def written(column: Column) -> pd.DataFrame:
            texts = column.table.cells[column.name].loc[column.cells.index]
            places = (f"{column.table.place(row)}, column {column.name!r}" for row in texts.index)
            found = [_Cell(text, column.table, place) for text, place in zip(texts, places, strict=True)]
            # A path starts at its own table's folder.
            start = f"{column.table.folder}/" * (under == "image")
            return pd.DataFrame({"text": start + texts, "cell": pd.Series(found, texts.index, dtype=object)})

        chosen, values = self.latest(name, written, until)
        if (is_empty := (chosen < 0) & ~np.isnan(until)).any():
            cause = f"the {under} is missing. Fill it in, or remove the row"
            parts = sorted(self._parts, key=lambda part: part.table.column(name) is None)
            part = next(part for part in parts if is_empty[part.patient].any())
            raise part.table.error(name, pd.Series(is_empty[part.patient], part.table.cells.index), cause)
        return values["cell"].to_numpy()[chosen[chosen >= 0]].tolist()

    def holds_images(self, name: str) -> bool:
        return any(
            column.table.images and column.cells.isin(column.table.images).any() for _, column in self._columns(name)
        )

    def _columns(self, name: str) -> Iterator[tuple[int, Column]]:
        for at, part in enumerate(self._parts):
            if (own := part.table.column(name)) is not None:
                entry = part.codebook.get(fold(name), UNDESCRIBED)
                entry = entry.model_copy(update={"missing": [*entry.missing, *self._spec.missing]})
                yield at, Column(part.table, own, entry, self._spec.date_order, self._spec.decimal)

    def _rows(self, name: str, reader: _Reader) -> tuple[pd.DataFrame, pd.DataFrame]:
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


def _numbers(tables: Sequence[Table]) -> list[pd.Series]:
    """Without ids, each table's rows follow the last one's."""
    if odd := [table for table in tables if all_columns([table]).keys() != all_columns(tables[:1]).keys()]:
        raise InterpError(f"{odd[0].source} has other columns than {tables[0].source}. To join them, set id.")
    ends = np.cumsum([len(table.cells) for table in tables])
    return [
        pd.Series(
            [f"row-{row + 1:0{len(str(ends[-1]))}}" for row in range(end - len(one), end)], one.index, dtype="str"
        )
        for one, end in zip((table.cells for table in tables), ends, strict=True)
    ]


def _ids(table: Table, spec: TableSpec) -> pd.Series:
    column = str(table.column(spec.key))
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


def _read_labels(spec: TableSpec, joined: _Joined) -> tuple[np.ndarray, np.ndarray]:
    """1, 0, `NO_LABEL` or `ANOTHER_LABEL`; and the time of the patient's last visit with a label."""
    joined.require(spec.label_columns, "label")
    reader: _Reader = Column.scores if isinstance(spec.label, Threshold) else partial(_classes, spec)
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


def _classes(spec: TableSpec, column: Column) -> pd.DataFrame:
    """A study may name a class by its code, or by the codebook's text for it."""
    classes = dict.fromkeys(map(code, spec.positive), 1) | dict.fromkeys(map(code, spec.negative), 0)
    levels = column.variable.levels.items()
    classes = {code(key): classes[code(text)] for key, text in levels if code(text) in classes} | classes
    codes = match_codes(column.level_codes(), classes)
    return pd.DataFrame({"text": codes, "label": codes.map(classes).fillna(ANOTHER_LABEL).astype(int)})


def _names(spec: TableSpec, joined: _Joined) -> list[str]:
    optional = {fold(name) for name in spec.variables or []} if spec.skip_absent else set()
    for under, listed in (("exclude", spec.exclude), ("keep", spec.keep), ("variables", spec.variables or [])):
        joined.require([name for name in listed if fold(name) not in optional], under)
    secret = {fold(name) for name in (spec.key, *spec.label_columns)}
    for name in (*(spec.variables or []), *spec.keep):
        if fold(name) in secret:
            raise InterpError(
                f"The variable {name!r} is the id or defines the label, so it cannot be in a record. Take it out of "
                "variables and keep."
            )
    hidden = secret | {fold(name) for name in spec.exclude}
    if spec.variables is None:
        hidden |= {fold(name) for name in (spec.visit, spec.image, spec.evidence, spec.group) if name}
    listed = joined.columns if spec.variables is None else list(filter(joined.has, spec.variables))
    names = list({fold(name): name for name in listed if fold(name) not in hidden}.values())
    if pictured := list(filter(joined.holds_images, names)):
        raise InterpError(f"The column {pictured[0]!r} holds images or other bytes. Name it as image, or exclude it.")
    if not (names or spec.has_evidence):
        raise InterpError(
            "The study leaves no variable to put in a record. Under [cohort], check variables and exclude."
        )
    return names


def _read(names: Sequence[str], joined: _Joined, until: np.ndarray) -> list[Values]:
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
