"""The affine fit of the template to a head, from several starts."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from interp.mri.grids import array, coarser, like, positions
from interp.mri.template import Template

# Pitch, roll and yaw in degrees. Heads vary most in pitch.
STARTS = ((0, 0, 0), (25, 0, 0), (-25, 0, 0), (45, 0, 0), (-45, 0, 0), (0, 25, 0), (0, -25, 0), (0, 0, 25), (0, 0, -25))
_USUAL_SIZE = 0.9  # the template is larger than nearly every brain
_BRAIN_HEIGHT = 130
_SAME_FIT_MM = 6
# The metric sees the template's brain and this much around it, which is dark with or without a skull.
_RIM_MM = 3


@dataclass(frozen=True, repr=False, eq=False)
class Alignment:
    """`transform` takes MNI coordinates to the scan's. `agreeing` counts the starts that ended at the best fit."""

    transform: sitk.AffineTransform
    agreeing: int
    moved_mm: float  # how far it takes the brain's points, as a root mean square

    @property
    def scales(self) -> np.ndarray:
        return np.linalg.svd(np.reshape(self.transform.GetMatrix(), (3, 3)), compute_uv=False)

    @property
    def was_in_mni_space(self) -> bool:
        """Headers do not say so reliably. A scan is there if it has the template's size and place, or just its size."""
        off = np.abs(self.scales - 1).max()
        return bool(off < 0.025 or (off < 0.06 and self.scales.prod() > 0.9 and self.moved_mm < 7))


def align(scan: sitk.Image, template: Template) -> Alignment:
    head, centre = _head(scan)
    middle = template.points.mean(axis=0)
    rough, blurred = _Level(template, 8), sitk.SmoothingRecursiveGaussian(coarser(head, 4), 3.2)
    fits = []
    for angles in STARTS:
        start = sitk.Similarity3DTransform()
        start.SetCenter(middle.tolist())
        start.SetTranslation((centre - middle).tolist())
        start.SetRotation(Rotation.from_euler("xyz", angles, degrees=True).as_quat().tolist())
        start.SetScale(_USUAL_SIZE)
        fits.append((rough.improve(start, blurred, [100] * 3 + [1] * 3 + [70], step=5, relaxation=0.7), start))
    best = min(fits, key=lambda fit: fit[0])[1]
    reached = _moved(template.points, best)
    agreeing = sum(_apart(_moved(template.points, one), reached) < _SAME_FIT_MM for _, one in fits)

    transform = sitk.AffineTransform(best.GetMatrix(), best.GetTranslation(), best.GetCenter())
    sharper = sitk.SmoothingRecursiveGaussian(head, 1.7)
    _Level(template, 4).improve(transform, sharper, [45] * 9 + [1] * 3, step=1.5, relaxation=0.8)
    return Alignment(transform, agreeing, _apart(_moved(template.points, transform), template.points))


def _head(scan: sitk.Image) -> tuple[sitk.Image, np.ndarray]:
    """The scan from 0 to 1 on an upright 2 mm grid, and where its brain may be centred: above any neck."""
    small = coarser(scan, 2)
    values = array(small)
    values = np.clip(values / (np.percentile(values[values >= values.mean()], 98) or 1), 0, 1).astype(np.float32)
    # Averaged over 6 mm, noise in the air no longer reaches the threshold.
    smooth = coarser(like(values, small), 6)
    solid = array(sitk.OtsuThreshold(smooth, 0, 1)) > 0
    points = positions(solid if solid.any() else ~solid, smooth)
    centre = points[points[:, 2] > np.percentile(points[:, 2], 99.5) - _BRAIN_HEIGHT].mean(axis=0)
    origin = (centre - 127).tolist()
    return sitk.Resample(like(values, small), (128,) * 3, sitk.Transform(), sitk.sitkLinear, origin, (2.0,) * 3), centre


class _Level:
    """The template at one voxel size."""

    def __init__(self, template: Template, mm: int) -> None:
        self._image = coarser(sitk.SmoothingRecursiveGaussian(template.coarse, mm / 3), mm)
        self._mask = coarser(like(template.depth, template.coarse), mm) > -_RIM_MM

    def improve(
        self, transform: sitk.Transform, head: sitk.Image, reach: Sequence[float], step: float, relaxation: float
    ) -> float:
        """Fit in place, and return the cost. `reach` is how far a unit of each parameter moves a point, in mm."""
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsCorrelation()
        method.SetMetricFixedMask(self._mask)
        method.SetMetricUseFixedImageGradientFilter(False)
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(step, step / 20, 50, relaxation, 1e-12)
        method.SetOptimizerScales([one**2 for one in reach])
        method.SetInitialTransform(transform, inPlace=True)
        # ITK raises when a start leaves the image. That start has then lost.
        with suppress(RuntimeError):
            method.Execute(self._image, head)
            return method.GetMetricValue()
        return np.inf


def _moved(points: np.ndarray, transform: sitk.AffineTransform | sitk.Similarity3DTransform) -> np.ndarray:
    return points @ np.reshape(transform.GetMatrix(), (3, 3)).T + transform.TransformPoint((0, 0, 0))


def _apart(points: np.ndarray, others: np.ndarray) -> float:
    return float(np.sqrt(((points - others) ** 2).sum(axis=1).mean()))
