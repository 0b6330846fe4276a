"""The plot that a model sees, and the overlay that a person checks. Arrays are on the template's fine grid."""

import io

import matplotlib.style
import nibabel as nib
import numpy as np
from matplotlib.figure import Figure
from nilearn.plotting import plot_anat
from PIL import Image, ImageColor
from scipy import ndimage

from interp.mri.images import affine_of
from interp.mri.template import Template
from interp.reporting.style import ORANGE, SKY

# MNI coordinates: just off the midline, through the hippocampi, and through the ventricles and the insula.
CUTS = (-8, -18, 12)
INCHES = (9.6, 3.6)
_BRIGHTEST = 1.15
# About where fluid meets grey matter, and grey meets white.
_CONTOURS = {0.35: SKY, 0.8: ORANGE}
_SKULL_MM = 18


def draw_brain(brain: np.ndarray, template: Template, figure: Figure) -> None:
    """`brain` is the scan with white matter at 1, and 0 outside the brain."""
    image = nib.Nifti1Image(brain.T, affine_of(template.fine))
    display = plot_anat(
        image,
        cut_coords=CUTS,
        figure=figure,
        black_bg=True,
        dim=False,
        vmin=0,
        vmax=_BRIGHTEST,
        cbar_tick_format="%.1f",
    )
    display.add_contours(image, levels=list(_CONTOURS), colors=list(_CONTOURS.values()), linewidths=0.4)


def plot_png(brain: np.ndarray, template: Template) -> bytes:
    buffer = io.BytesIO()
    # The pixels go into prompts, so they must not depend on a user's matplotlib settings.
    with matplotlib.style.context("default"):
        figure = Figure(figsize=INCHES, facecolor="black")
        draw_brain(brain, template, figure)
        figure.savefig(buffer, format="png", dpi=100, metadata={"Software": None})
    return buffer.getvalue()


def overlay_png(intensity: np.ndarray, parts: np.ndarray, template: Template) -> bytes:
    """The scan with its skull, under the fitted brain's outline and the regions' borders. Left is on the left."""
    x, y, z = (np.array(CUTS) - affine_of(template.fine)[:3, 3]).astype(int)
    near = np.kron(template.depth > -_SKULL_MM, np.ones((2, 2, 2), bool))
    picture, left = Image.new("RGB", (2 * parts.shape[2] + parts.shape[1], parts.shape[1])), 0
    for cut in (np.s_[::-1, :, x], np.s_[::-1, y], np.s_[z, ::-1]):
        grey = 255 * np.clip(intensity[cut] * near[cut] / _BRIGHTEST, 0, 1)
        pixels, own = np.repeat(grey[..., None], 3, axis=2), parts[cut]
        borders = (own != np.roll(own, 1, axis=0)) | (own != np.roll(own, 1, axis=1))
        pixels[borders] = (pixels[borders] + ImageColor.getrgb(SKY)) / 2
        pixels[(own > 0) & ~ndimage.binary_erosion(own > 0)] = ImageColor.getrgb(ORANGE)
        picture.paste(Image.fromarray(pixels.astype(np.uint8)), (left, 0))
        left += own.shape[1]
    buffer = io.BytesIO()
    picture.save(buffer, format="png")
    return buffer.getvalue()
