"""A trace as a rater may see it."""

import io
import re
from dataclasses import dataclass

from PIL import Image, ImageDraw, ImageFont, ImageOps

from interp.errors import InterpError
from interp.evaluation.run_folder import Input, Trace
from interp.prompts.drawing import landscape
from interp.prompts.wording import DRAWING

# A shorter id, such as 54, cannot be told from an age or a score.
_SHORTEST_ID = 5
_PIXELS = 1200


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
