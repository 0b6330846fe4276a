"""Pages of overlays, for a person to check each fit. A scan goes by its number in `qc.csv`."""

import io
from collections.abc import Iterator

from PIL import Image, ImageDraw, ImageFont

from interp.mri.measurement import OVERLAY
from interp.mri.scans import Scans
from interp.plots.style import ORANGE

_COLUMNS, PER_SHEET = 3, 24
_WIDTH, _HEIGHT, _CAPTION = 560, 240, 28


def contact_sheets(scans: Scans) -> Iterator[bytes]:
    """Failed fits come first. A file that could not be read has no overlay."""
    fitted = [(number, one) for number, one in enumerate(scans.measured, 1) if OVERLAY in one.measurement.files]
    fitted.sort(key=lambda item: item[1].measurement.passed)
    for start in range(0, len(fitted), PER_SHEET):
        shown = fitted[start : start + PER_SHEET]
        page = Image.new("RGB", (min(len(shown), _COLUMNS) * _WIDTH, -(-len(shown) // _COLUMNS) * _HEIGHT))
        draw, font = ImageDraw.Draw(page), ImageFont.load_default(18)
        for at, (number, one) in enumerate(shown):
            x, y, found = at % _COLUMNS * _WIDTH + 10, at // _COLUMNS * _HEIGHT, one.measurement
            with Image.open(one.entry.path(OVERLAY)) as overlay:
                page.paste(overlay, (x, y + _CAPTION))
            verdict = (
                "FAILED" if not found.passed else "passed, already in MNI space" if found.space == "MNI" else "passed"
            )
            draw.text((x, y + 5), f"Scan {number}: {verdict}", "white" if found.passed else ORANGE, font)
        buffer = io.BytesIO()
        page.save(buffer, format="png")
        yield buffer.getvalue()
