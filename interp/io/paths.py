"""From a study's `tables` to files, and from a file to its table and codebook."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path

from interp.io.binary import read_parquet, read_sas, read_spss, read_workbook
from interp.io.codebook import Codebook, combine, read_codebook
from interp.io.delimited import no_header, read_delimited
from interp.io.files import decode, read_bytes, unpacked_name
from interp.io.tables import Table

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_LABELLED = {".sav": read_spss, ".zsav": read_spss, ".xpt": read_sas}
_PARQUET = (".parquet", ".pq")
_TABLES = (".csv", ".tsv", *_WORKBOOKS, *_LABELLED, *_PARQUET)


@dataclass(frozen=True)
class TableFile:
    path: Path
    sheet: str | None = None

    @property
    def sidecar(self) -> Path:
        return unpacked_name(self.path).with_suffix(".json")

    def read(self, key: str | None, codebook: Codebook) -> tuple[Table, Codebook]:
        """The table, and what its own labels, its sidecar and `codebook` say of it, the last first."""
        source, kind, data = str(self.path), unpacked_name(self.path).suffix.lower(), read_bytes(self.path)
        own: Codebook = {}
        if kind in _WORKBOOKS:
            table = read_workbook(data, source, key, self.sheet)
        elif kind in _LABELLED:
            table, own = _LABELLED[kind](data, source)
        elif kind in _PARQUET:
            table = read_parquet(data, source)
        else:
            table = read_delimited(decode(data, source), source, key)
        if key is not None and table.column(key) is None:
            raise no_header(source, key, table.cells.columns)
        sidecar = read_codebook(self.sidecar) if self.sidecar.is_file() else {}
        return table, combine(combine(own, sidecar), codebook)


def find_tables(folder: Path, entry: str) -> list[TableFile]:
    """The file of that name, or those that it matches in any letter case. `#name` after it picks a sheet."""
    if (folder / entry).is_file():
        return [TableFile(folder / entry)]
    name, sheet = split_sheet(entry)
    if sheet is not None:
        return [TableFile(found.path, sheet) for found in find_tables(folder, name)]
    pattern = re.sub("[A-Za-z]", lambda letter: f"[{letter[0].lower()}{letter[0].upper()}]", entry.replace("[", "[[]"))
    paths = [folder / found for found in sorted(glob.glob(pattern, root_dir=folder, recursive=True))]  # noqa: PTH207
    tables = (path for path in paths if unpacked_name(path).suffix.lower() in _TABLES and path.is_file())
    # Excel keeps a lock file, named with ~$, beside each open workbook.
    return [TableFile(path) for path in tables if path.name[:2] != "~$"]


def split_sheet(entry: str) -> tuple[str, str | None]:
    """`book.xlsx#Sheet` as its two parts. Only after a workbook's name does `#` pick a sheet."""
    name, mark, sheet = entry.rpartition("#")
    return (name, sheet) if mark and unpacked_name(Path(name)).suffix.lower() in _WORKBOOKS else (entry, None)
