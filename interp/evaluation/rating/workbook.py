"""The workbook that raters fill in."""

import io
from collections.abc import Sequence
from itertools import zip_longest

from openpyxl import Workbook
from openpyxl.cell import Cell
from openpyxl.drawing.image import Image
from openpyxl.styles import Alignment, Border, Font, PatternFill, Side
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.worksheet import Worksheet

from interp.evaluation.rating.blinding import Blinded
from interp.evaluation.rating.cells import pieces
from interp.evaluation.rating.key import row_codes
from interp.evaluation.rating.rubric import COMMENT, CRITERIA, EVIDENCE, ITEM, REPLY, TITLES

_WIDTHS = {ITEM: 16, EVIDENCE: 76, REPLY: 56, **dict.fromkeys(TITLES.values(), 16), COMMENT: 30}
_RATING_COLUMNS = "DEF"
_LINE_POINTS, _POINTS_PER_PIXEL = 15, 0.75
# In pixels, inside a cell of evidence: only an image that lies within its cell moves with it in a sort.
_IMAGE_BOX = (520, 400)
_BOLD, _WRAPPED = Font(name="Calibri", size=11, bold=True), Alignment(wrap_text=True, vertical="top")
_GREY, _YELLOW = PatternFill("solid", fgColor="E7E6E6"), PatternFill("solid", fgColor="FFF2CC")
_RULE = Border(top=Side("medium"))

_STEPS = (
    "On the tab Ratings, read each item's evidence, which is what the model was given, and then its reply. "
    "Rate the reply on three criteria, with a whole number from 1 (worst) to 4 (best) in each yellow cell.",
    "A long item runs on over several rows, marked part 2, part 3 and so on. Read them all, and rate in its first row. "
    "Some items have an image, under their code: zoom in to see it better. A reply may stop in mid-sentence.",
    "Leave a cell blank if you cannot judge. A comment is optional. Work alone, and keep the codes and the header as "
    "they are. Do not sort while you rate: row heights and images can stay behind, and text is then hidden. "
    "Sorting whole rows by the first column restores the order.",
)


def workbook_bytes(items: Sequence[Blinded], classes: tuple[str, str], synthetic: bool) -> bytes:
    book = Workbook()
    book.properties.creator = "interp"
    _instructions(book.active, classes, synthetic)
    _ratings(book.create_sheet("Ratings"), items)
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def _instructions(sheet: Worksheet, classes: tuple[str, str], synthetic: bool) -> None:
    sheet.title, width = "Instructions", 100
    sheet.column_dimensions["A"].width, sheet.column_dimensions["B"].width = 30, width
    rows = [
        ("The task", f"A model was asked to classify each person as {classes[0]} or {classes[1]}."),
        *((f"Step {number}", step) for number, step in enumerate(_STEPS, 1)),
        *((one.title, one.guide) for one in CRITERIA),
        ("Data", "These records are synthetic." if synthetic else "These are patients' records. Do not pass them on."),
    ]
    for row, (title, text) in enumerate(rows, 1):
        shown, lines = pieces(text, width)[0]
        _write(sheet.cell(row, 1), title).font = _BOLD
        _write(sheet.cell(row, 2), shown)
        sheet.row_dimensions[row].height = (lines + 1) * _LINE_POINTS


def _ratings(sheet: Worksheet, items: Sequence[Blinded]) -> None:
    for column, (title, width) in enumerate(_WIDTHS.items(), 1):
        cell = _write(sheet.cell(1, column), title)
        cell.font, cell.fill = _BOLD, _GREY
        sheet.column_dimensions[cell.column_letter].width = width
    sheet.row_dimensions[1].height = 2.2 * _LINE_POINTS
    sheet.freeze_panes = "B2"

    starts = [2]
    for item in items:
        starts.append(starts[-1] + _add_item(sheet, starts[-1], item))
    for letter, criterion in zip(_RATING_COLUMNS, CRITERIA, strict=True):
        # The whole column, since a rule stays where it is when rows are sorted.
        rule = DataValidation("whole", operator="between", formula1="1", formula2="4", allow_blank=True)
        rule.showErrorMessage, rule.error = True, "Enter 1, 2, 3 or 4, or leave the cell blank."
        rule.showInputMessage, rule.promptTitle, rule.prompt = True, criterion.title, criterion.guide
        rule.add(f"{letter}2:{letter}{starts[-1] - 1}")
        sheet.add_data_validation(rule)


def _add_item(sheet: Worksheet, first: int, item: Blinded) -> int:
    """Returns the number of rows that it takes."""
    evidence = pieces(item.evidence, _WIDTHS[EVIDENCE])
    if item.image is not None:
        image = Image(io.BytesIO(item.image))
        scale = min(_IMAGE_BOX[0] / image.width, _IMAGE_BOX[1] / image.height)
        image.width, image.height = image.width * scale, image.height * scale
        sheet.add_image(image, f"B{first}")
        evidence.insert(0, ("", int(image.height * _POINTS_PER_PIXEL / _LINE_POINTS) + 1))
    rows = list(zip_longest(evidence, pieces(item.reply, _WIDTHS[REPLY]) or [("", 0)], fillvalue=("", 0)))
    for row, (code, cells) in enumerate(zip(row_codes(item.item, len(rows)), rows, strict=True), first):
        for column, text in enumerate([code, *(text for text, _ in cells)], 1):
            _write(sheet.cell(row, column), text)
        sheet.row_dimensions[row].height = (max(1, *(lines for _, lines in cells)) + 1) * _LINE_POINTS
    for column in range(1, len(_WIDTHS) + 1):
        cell = sheet.cell(first, column)
        cell.border, cell.alignment = _RULE, _WRAPPED
        if cell.column_letter in _RATING_COLUMNS:
            cell.fill, cell.alignment = _YELLOW, Alignment(horizontal="center", vertical="top")
    return len(rows)


def _write(cell: Cell, text: str) -> Cell:
    if text:
        # openpyxl takes "=..." for a formula; the prefix keeps Excel from doing so once the cell is edited.
        cell.value, cell.data_type, cell.quotePrefix = text, "s", text[0] in "=+-@"
    cell.alignment = _WRAPPED
    return cell
