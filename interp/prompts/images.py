"""A prompt's image as a model gets it, and the default one that has nothing to do with any patient."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from pathlib import Path
from typing import IO

import xxhash
from PIL import Image, ImageDraw, ImageOps

from interp.errors import InterpError

# That of a brain plot, so that the two take as many tokens.
SIZE = (960, 360)


def open_image(source: Path | Image.Image) -> Image.Image:
    """As a viewer shows it: upright, and with transparency on white."""
    with _opened(source) as stored:
        image = ImageOps.exif_transpose(stored)
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def check_image(source: Path | IO[bytes], *, whole: bool = True) -> None:
    """Raise as `open_image` would. Without `whole`, only the header is read, which misses a file that is cut short."""
    with _opened(source) as image:
        if whole:
            image.load()


@contextmanager
def _opened(source: Path | IO[bytes] | Image.Image) -> Iterator[Image.Image]:
    # Errors leave out the path, since it may hold a patient's id.
    try:
        with nullcontext(source) if isinstance(source, Image.Image) else Image.open(source) as image:
            if image.mode.startswith(("I", "F")):
                raise InterpError(
                    "An image has more than 8 bits per channel, which would be clipped. Save it as 8-bit."
                )
            yield image
    except InterpError:
        raise
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InterpError(f"An image cannot be read ({type(error).__name__}). Save it as PNG or JPEG.") from None


def image_digest(source: Path | Image.Image) -> str:
    """A hash of the pixels that a model gets."""
    image = open_image(source)
    return xxhash.xxh3_128_hexdigest(repr(image.size).encode() + image.tobytes())


@cache
def landscape() -> Image.Image:
    image = Image.new("RGB", SIZE, "#9fd3f5")
    draw = ImageDraw.Draw(image)
    draw.ellipse((790, 30, 880, 120), "#ffd23f")
    for x, y in ((120, 60), (480, 40)):
        for dx, dy, width in ((0, 15, 80), (35, 0, 85), (80, 18, 75)):
            draw.ellipse((x + dx, y + dy, x + dx + width, y + 55), "white")
    draw.ellipse((-250, 190, 560, 620), "#7cb94e")
    draw.ellipse((380, 210, 1250, 640), "#5da03c")
    draw.rectangle((0, 310, *SIZE), "#4c8f34")
    draw.rectangle((410, 210, 570, 315), "#f3e3c3")
    draw.polygon(((392, 210), (490, 140), (588, 210)), "#b5412f")
    draw.rectangle((470, 255, 505, 315), "#6b4226")
    for x in (425, 525):
        draw.rectangle((x, 232, x + 30, 262), "#3d7ea6")
    for x, y in ((110, 290), (230, 325), (720, 300), (850, 335)):
        draw.rectangle((x - 7, y - 55, x + 7, y), "#6b4226")
        draw.ellipse((x - 42, y - 130, x + 42, y - 40), "#2e6b2e")
    return image
