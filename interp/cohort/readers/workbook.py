"""Excel and OpenDocument workbooks."""

import io
import zipfile
from collections.abc import Iterator
from itertools import islice

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from interp.cohort.readers.rows import HEADER_WITHIN, find_header, from_rows, names_in, no_header
from interp.cohort.readers.typed import check_unpacked, reading, spell
from interp.cohort.tables import MAX_CELLS, Table, check_cells, fold
from interp.errors import InterpError


def read_workbook(data: bytes, source: str, key: str | None, wanted: str | None) -> Table:
    """The sheet called `wanted`, or else the one visible sheet that has the column `key`."""
    with reading(source, "a workbook"):
        if zipfile.is_zipfile(io.BytesIO(data)):
            check_unpacked(source, sum(member.file_size for member in zipfile.ZipFile(io.BytesIO(data)).infolist()))
        book = CalamineWorkbook.from_filelike(io.BytesIO(data))
        sheets = [one for one in book.sheets_metadata if one.typ == SheetTypeEnum.WorkSheet]
        if wanted is None:
            names = [one.name for one in sheets if one.visible == SheetVisibleEnum.Visible]
        elif not (names := [one.name for one in sheets if fold(one.name) == fold(wanted)]):
            raise InterpError(f"{source} has no sheet {wanted!r}.")

        found = []
        headers: list[str] = []
        for sheet in (_load(book, name, source) for name in names):
            top = list(islice(_rows(sheet), HEADER_WITHIN))
            headers += names_in(top)
            if (skip := find_header(top, key)) is not None:
                found.append((sheet, skip, top))
        # A sheet that explains the columns has the id's name too, with the others' names under it.
        found = [one for one in found if not any(_explains(one[2], other[2][other[1]]) for other in found)] or found
        if not found:
            raise no_header(source, key, headers)
        if len(found) > 1:
            first, second = (one[0].name for one in found[:2])
            raise InterpError(
                f"{source} has a table in the sheets {first!r} and {second!r}. "
                f"Name the one to read after the file's name, as in #{first}."
            )
        sheet, skip, _ = found[0]
        rows = islice(enumerate(_rows(sheet), 1), skip, None)
        return from_rows(f"{source}#{sheet.name}" if len(sheets) > 1 else source, rows, key, unit="row")


def _explains(top: list[list[str]], header: list[str]) -> bool:
    names = {fold(name) for name in header if name}
    return any(
        len(names & set(map(fold, column))) > min(len(names), len(top)) / 2 + 0.5 for column in zip(*top, strict=True)
    )


def _load(book: CalamineWorkbook, name: str, source: str) -> CalamineSheet:
    try:
        sheet = book.get_sheet_by_name(name, load_merged_cells=False)
    except CalamineError as error:
        # Its own limit is above ours, and one stray cell far down and to the right reaches it.
        if "limit exceeded" in str(error):
            check_cells(source, MAX_CELLS + 1)
        raise
    check_cells(source, sheet.height * sheet.width)
    return sheet


def _rows(sheet: CalamineSheet) -> Iterator[list[str]]:
    return (list(map(spell, row)) for row in (sheet.iter_rows() if sheet.height else ()))
