"""From a study's `tables` to files, and from a file to its table and codebook."""

import glob
import re
from dataclasses import dataclass, replace
from pathlib import Path

from interp.io.binary import MAX_UNPACKED, read_sas, read_spss, read_workbook
from interp.io.codebook import Codebook, combine, read_codebook
from interp.io.delimited import no_header, read_delimited
from interp.io.files import decode, read_bytes, unpacked_name
from interp.io.nested import read_json, read_parquet
from interp.io.tables import Table

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_LABELLED = {".sav": read_spss, ".zsav": read_spss, ".xpt": read_sas}
_PARQUET = (".parquet", ".pq")
_JSON = (".json", ".jsonl", ".ndjson")
_TABLES = (".csv", ".tsv", *_WORKBOOKS, *_LABELLED, *_PARQUET)


@dataclass(frozen=True)
class TableFile:
    path: Path
    sheet: str | None = None

    @property
    def sidecar(self) -> Path | None:
        """The codebook beside it. A JSON file beside a JSON table is that table, or a copy of it."""
        path = unpacked_name(self.path).with_suffix(".json")
        return path if _kind(self.path) not in _JSON and path.is_file() else None

    def read(self, key: str | None, codebook: Codebook) -> tuple[Table, Codebook]:
        """The table, and what its own labels, its sidecar and `codebook` say of it, the last first."""
        source, kind = str(self.path), _kind(self.path)
        # Parquet with images comes in parts of about 500 MB.
        data = read_bytes(self.path, MAX_UNPACKED if kind in _PARQUET else None)
        own: Codebook = {}
        if kind in _WORKBOOKS:
            table = read_workbook(data, source, key, self.sheet)
        elif kind in _LABELLED:
            table, own = _LABELLED[kind](data, source)
        elif kind in _PARQUET:
            table, own = read_parquet(data, source)
        elif kind in _JSON:
            table = read_json(decode(data, source), source)
        else:
            table = read_delimited(decode(data, source), source, key)
        if key is not None and table.column(key) is None:
            raise no_header(source, key, table.cells.columns)
        sidecar = read_codebook(self.sidecar) if self.sidecar else {}
        return replace(table, folder=self.path.parent), combine(combine(own, sidecar), codebook)


def find_tables(folder: Path, entry: str) -> list[TableFile]:
    """The file of that name, or those that it matches in any letter case. `#name` after it picks a sheet."""
    if (folder / entry).is_file():
        return [TableFile(folder / entry)]
    name, sheet = split_sheet(entry)
    if sheet is not None:
        return [TableFile(found.path, sheet) for found in find_tables(folder, name)]
    pattern = re.sub("[A-Za-z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", entry.replace("[", "[[]"))
    paths = [folder / found for found in sorted(glob.glob(pattern, root_dir=folder, recursive=True))]  # noqa: PTH207
    # Most JSON files among tables are their codebooks, so a pattern has to ask for that kind.
    kinds = (*_TABLES, *({_kind(Path(entry))} & set(_JSON)))
    tables = (path for path in paths if _kind(path) in kinds and path.is_file())
    # Excel keeps a lock file, named with ~$, beside each open workbook.
    return [TableFile(path) for path in tables if path.name[:2] != "~$"]


def split_sheet(entry: str) -> tuple[str, str | None]:
    """`book.xlsx#Sheet` as its two parts. Only after a workbook's name does `#` pick a sheet."""
    name, mark, sheet = entry.rpartition("#")
    return (name, sheet) if mark and _kind(Path(name)) in _WORKBOOKS else (entry, None)


def _kind(path: Path) -> str:
    return unpacked_name(path).suffix.lower()
