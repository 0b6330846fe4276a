"""Text of any length and content, as cells that a spreadsheet shows in full."""

import re
import textwrap
import unicodedata

# Excel clips a row at 409 points, or 27 lines, and a cell at 32,767 characters. It also scrolls by whole rows.
MAX_LINES = 18
# A column's width counts digits, and capitals are wider.
_FILL = 0.85
# XML cannot hold these. Control characters become their Unicode pictures, so that the rater sees them.
_VISIBLE = {
    **{code: chr(0x2400 + code) for code in range(32) if chr(code) != "\n"},
    **dict.fromkeys([*range(0xD800, 0xE000), 0xFFFE, 0xFFFF], "\N{REPLACEMENT CHARACTER}"),
    ord("\t"): "    ",
}


def shown_lines(text: str, width: int) -> list[str]:
    """The lines that the text is expected to take in a column. Joined, they are the whole text."""
    lines = []
    for line in re.sub("\r\n?", "\n", text).translate(_VISIBLE).splitlines(keepends=True):
        wide = any(unicodedata.east_asian_width(character) in "WF" for character in line)
        room = int(width * _FILL / (2 if wide else 1))
        lines += textwrap.wrap(line, room, drop_whitespace=False, replace_whitespace=False)
    return lines


def pieces(text: str, width: int) -> list[tuple[str, int]]:
    """The text of each cell down a column, and its number of lines."""
    lines = shown_lines(text, width)
    cells = [lines[start : start + MAX_LINES] for start in range(0, len(lines), MAX_LINES)]
    # Excel reads _x0041_ as the letter A, unless its first underscore is spelled that way too.
    return [(re.sub("_(?=x[0-9A-Fa-f]{4}_)", "_x005F_", "".join(cell)), len(cell)) for cell in cells]
