"""Tables joined on an id, read a column at a time."""

from collections.abc import Callable, Sequence

import pandas as pd

from interp.cohort.codebook import Codebook, Variable
from interp.cohort.tables import Table, fold
from interp.errors import InterpError, suggest

Reader = Callable[[Variable, Table, str], pd.Series]


class Joined:
    """Series come back indexed by a key: the id, whatever its letter case."""

    def __init__(self, tables: Sequence[tuple[Table, Codebook]], id_column: str) -> None:
        self._tables = tables
        self._ids = [_ids(table, id_column) for table, _ in tables]
        keys = [pd.Index(ids.str.casefold()) for ids in self._ids]
        for (table, _), own in zip(tables[1:], keys[1:], strict=True):
            if not own.isin(keys[0]).any():
                raise InterpError(f"{table.source} has no {id_column!r} in common with {tables[0][0].source}.")
        self._keys = [pd.Series(own, index=ids.index) for own, ids in zip(keys, self._ids, strict=True)]
        _refuse_stripped_zeros(tables, keys, id_column)
        self.columns = list({fold(str(name)): str(name) for table, _ in tables for name in table.cells}.values())

    def subjects(self) -> pd.Series:
        """Every id, as the first table that has it spells it."""
        ids = pd.concat(self._ids).set_axis(pd.Index(pd.concat(self._keys)))
        return ids[~ids.index.duplicated()]

    def require(self, names: Sequence[str], under: str) -> None:
        known = {fold(name) for name in self.columns}
        for name in names:
            if fold(name) not in known:
                sources = ", ".join(table.source for table, _ in self._tables)
                raise InterpError(
                    f"Unknown column {name!r} under {under}: it is not in {sources}.{suggest(name, self.columns)}"
                )

    def title(self, name: str) -> str:
        """What a record calls the column."""
        entries = [codebook[fold(name)] for _, codebook in self._tables if fold(name) in codebook]
        return next(filter(None, (entry.long_name or entry.description for entry in entries)), name)

    def read(self, name: str, reader: Reader) -> pd.Series:
        """A column's values. Tables that share the column must agree on it."""
        merged: pd.Series | None = None
        for (table, codebook), keys in zip(self._tables, self._keys, strict=True):
            if (column := table.column(name)) is None:
                continue
            by_line = reader(codebook.get(fold(name), Variable.model_validate({})), table, column)
            values = by_line.set_axis(pd.Index(keys[by_line.index]))
            if merged is not None:
                earlier = merged.reindex(values.index)
                if (clash := earlier.notna() & (earlier != values)).any():
                    raise table.error(column, clash.set_axis(by_line.index), "another table has another value")
                values = merged.combine_first(values)
            merged = values
        assert merged is not None, "require() comes first"
        return merged


def _ids(table: Table, id_column: str) -> pd.Series:
    column = str(table.column(id_column))
    # Ids are text, so 0042 stays; a table that has been through floats writes 42.0.
    ids = table.cells[column].str.replace(r"^(\d+)[.,]0+$", r"\1", regex=True)
    if ids.empty:
        raise InterpError(f"{table.source} has no rows.")
    if (ids == "").any():
        raise table.error(column, ids == "", "the id is empty")
    if (twice := ids.str.casefold().duplicated()).any():
        raise table.error(column, twice, "this id is on an earlier line too, and a table must have one row each")
    return ids


def _refuse_stripped_zeros(tables: Sequence[tuple[Table, Codebook]], keys: list[pd.Index], id_column: str) -> None:
    """A spreadsheet that turned 0042 into 42 would otherwise cost some patients their values, silently."""
    for (table, _), own in zip(tables[1:], keys[1:], strict=True):
        if own.difference(keys[0]).str.lstrip("0").isin(keys[0].difference(own).str.lstrip("0")).any():
            raise InterpError(
                f"{table.source} and {tables[0][0].source} write {id_column!r} with different leading zeros."
            )
