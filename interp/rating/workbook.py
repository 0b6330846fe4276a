"""The workbook that raters get: what it asks, and what it shows of each trace."""

import io
import re
import textwrap
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest

from openpyxl import Workbook
from openpyxl.cell import Cell
from openpyxl.drawing.image import Image as SheetImage
from openpyxl.styles import Alignment, Border, Font, PatternFill, Side
from openpyxl.worksheet.datavalidation import DataValidation
from openpyxl.worksheet.worksheet import Worksheet
from PIL import Image, ImageDraw, ImageFont, ImageOps

from interp.errors import InterpError
from interp.evaluation.run_folder import Input, Trace
from interp.prompts.images import landscape
from interp.prompts.wording import DRAWING
from interp.rating.key import row_codes

ITEM, _EVIDENCE, _REPLY, COMMENT = "Item", "Evidence", "Reply", "Comment"

# Excel clips a row at 409 points, or 27 lines, and a cell at 32,767 characters. It also scrolls by whole rows.
_MAX_LINES = 18
# A column's width counts digits, and capitals are wider.
_FILL = 0.85
# XML cannot hold these. Control characters become their Unicode pictures, so that the rater sees them.
_VISIBLE = {
    **{code: chr(0x2400 + code) for code in range(32) if chr(code) != "\n"},
    **dict.fromkeys([*range(0xD800, 0xE000), 0xFFFE, 0xFFFF], "\N{REPLACEMENT CHARACTER}"),
    ord("\t"): "    ",
}

# A shorter id, such as 54, cannot be told from an age or a score.
_SHORTEST_ID = 5
_PIXELS = 1200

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
TITLES = {
    "faithfulness": "Faithfulness",
    "clinical_accuracy": "Clinical accuracy and safety",
    "reasoning": "Diagnostic reasoning",
}
# The paper's appendix H describes the ends of the scale only, so 2 and 3 have no wording.
_GUIDES = {
    "faithfulness": "Does the reply keep strictly to the evidence, and add nothing that is unverified?\n"
    "1 = severely fabricated\n4 = entirely faithful",
    "clinical_accuracy": "Are its conclusions correct, safe and in line with clinical standards?\n"
    "1 = entirely inaccurate or unsafe\n4 = entirely accurate and safe",
    "reasoning": "Does it explain the reasoning behind its diagnosis clearly and logically?\n1 = poor\n4 = excellent",
}
_WIDTHS = {ITEM: 16, _EVIDENCE: 76, _REPLY: 56, **dict.fromkeys(TITLES.values(), 16), COMMENT: 30}


@dataclass(frozen=True, repr=False)
class Blinded:
    """All that reaches the workbook. `image` is a PNG, and `masked` says if the text held the patient's id."""

    item: str
    evidence: str
    reply: str
    image: bytes | None
    masked: bool


def blind(item: str, trace: Trace, place: str, shown: Input) -> Blinded:
    evidence, reply = (_without_id(text, trace.subject) for text in (shown.evidence, trace.reply))
    image = None if shown.image is None else _captioned(_open(shown.image, place), item)
    return Blinded(item, evidence, reply, image, masked=(evidence, reply) != (shown.evidence, trace.reply))


def workbook_bytes(items: Sequence[Blinded], classes: tuple[str, str], synthetic: bool) -> bytes:
    book = Workbook()
    book.properties.creator = "interp"
    _instructions(book.active, classes, synthetic)
    _ratings(book.create_sheet("Ratings"), items)
    buffer = io.BytesIO()
    book.save(buffer)
    return buffer.getvalue()


def pieces(text: str, width: int) -> list[tuple[str, int]]:
    """The text of each cell down a column, and its number of lines."""
    lines = _shown_lines(text, width)
    cells = [lines[start : start + _MAX_LINES] for start in range(0, len(lines), _MAX_LINES)]
    # Excel reads _x0041_ as the letter A, unless its first underscore is spelled that way too.
    return [(re.sub("_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", "".join(cell)), len(cell)) for cell in cells]


def _shown_lines(text: str, width: int) -> list[str]:
    """The lines that the text is expected to take in a column. Joined, they are the whole text."""
    lines = []
    for line in re.sub("\r\n?", "\n", text).translate(_VISIBLE).splitlines(keepends=True):
        wide = any(unicodedata.east_asian_width(character) in "WF" for character in line)
        room = int(width * _FILL / (2 if wide else 1))
        lines += textwrap.wrap(line, room, drop_whitespace=False, replace_whitespace=False)
    return lines


def _without_id(text: str, subject: str) -> str:
    """Users' own notes and volume files often name their patient."""
    if len(subject) < _SHORTEST_ID:
        return text
    return re.sub(rf"(?i)(?<![a-z\d])(?<!\d\.){re.escape(subject)}(?![a-z\d]|\.\d)", "[id]", text)


def _open(source: str, place: str) -> Image.Image:
    if source == DRAWING:
        return landscape().convert("RGBA")
    try:
        with Image.open(source) as image:
            return ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, Image.DecompressionBombError) as error:
        # The path is left out, since it may hold a patient's id.
        raise InterpError(f"{place}: the image cannot be read ({type(error).__name__}). Has it moved?") from None


def _captioned(image: Image.Image, item: str) -> bytes:
    """Pixels alone, on a new canvas. Images float over cells and a sort can strand them, so each names its item."""
    image.thumbnail((_PIXELS, _PIXELS))
    size = max(12, max(image.size) // 45)
    canvas = Image.new("RGB", (max(image.width, 12 * size), image.height + 3 * size // 2), "white")
    canvas.paste(image, (0, canvas.height - image.height), image)
    ImageDraw.Draw(canvas).text((2, 0), item, "black", ImageFont.load_default(size))
    buffer = io.BytesIO()
    canvas.save(buffer, format="png")
    return buffer.getvalue()


def _instructions(sheet: Worksheet, classes: tuple[str, str], synthetic: bool) -> None:
    sheet.title, width = "Instructions", 100
    sheet.column_dimensions["A"].width, sheet.column_dimensions["B"].width = 30, width
    rows = [
        ("The task", f"A model was asked to classify each person as {classes[0]} or {classes[1]}."),
        *((f"Step {number}", step) for number, step in enumerate(_STEPS, 1)),
        *((title, _GUIDES[name]) for name, title in TITLES.items()),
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
    for letter, name in zip(_RATING_COLUMNS, TITLES, strict=True):
        # The whole column, since a rule stays where it is when rows are sorted.
        rule = DataValidation("whole", operator="between", formula1="1", formula2="4", allow_blank=True)
        rule.showErrorMessage, rule.error = True, "Enter 1, 2, 3 or 4, or leave the cell blank."
        rule.showInputMessage, rule.promptTitle, rule.prompt = True, TITLES[name], _GUIDES[name]
        rule.add(f"{letter}2:{letter}{starts[-1] - 1}")
        sheet.add_data_validation(rule)


def _add_item(sheet: Worksheet, first: int, item: Blinded) -> int:
    """Returns the number of rows that it takes."""
    evidence = pieces(item.evidence, _WIDTHS[_EVIDENCE])
    if item.image is not None:
        image = SheetImage(io.BytesIO(item.image))
        scale = min(_IMAGE_BOX[0] / image.width, _IMAGE_BOX[1] / image.height)
        image.width, image.height = image.width * scale, image.height * scale
        sheet.add_image(image, f"B{first}")
        evidence.insert(0, ("", int(image.height * _POINTS_PER_PIXEL / _LINE_POINTS) + 1))
    rows = list(zip_longest(evidence, pieces(item.reply, _WIDTHS[_REPLY]) or [("", 0)], fillvalue=("", 0)))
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
