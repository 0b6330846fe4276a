"""A prompt's image as a model gets it."""

from pathlib import Path

import xxhash
from PIL import Image, ImageOps

from interp.errors import InterpError


def open_image(source: Path | Image.Image) -> Image.Image:
    """As a viewer shows it: upright, and with transparency on white."""
    try:
        image = ImageOps.exif_transpose(source if isinstance(source, Image.Image) else Image.open(source))
    except (OSError, Image.DecompressionBombError) as error:
        # The path is left out, since it may hold a patient's id.
        raise InterpError(f"An image of a prompt cannot be read ({type(error).__name__}).") from None
    if image.mode.startswith(("I", "F")):
        raise InterpError("An image has more than 8 bits per channel, which would be clipped. Save it as 8-bit.")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA")).convert("RGB")


def image_digest(source: Path | Image.Image) -> str:
    """A hash of the pixels that a model gets."""
    image = open_image(source)
    return xxhash.xxh3_128_hexdigest(repr(image.size).encode() + image.tobytes())
