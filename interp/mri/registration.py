"""Fit the template to a scan: first affinely, from several starts, and then with a warp."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from scipy.spatial.transform import Rotation

from interp.mri.images import array, coarser, finer, like, positions
from interp.mri.template import GREY, WHITE, Template

# Pitch, roll and yaw in degrees. Heads vary most in pitch.
STARTS = ((0, 0, 0), (25, 0, 0), (-25, 0, 0), (45, 0, 0), (-45, 0, 0), (0, 25, 0), (0, -25, 0), (0, 0, 25), (0, 0, -25))
_USUAL_SIZE = 0.9  # the template is larger than nearly every brain
_BRAIN_HEIGHT = 130
_SAME_FIT_MM = 6
# The metric sees the template's brain and this much around it, which is dark with or without a skull.
_RIM_MM = 3

# Each level's voxel size in mm, its iterations, and in voxels each update's smoothing and longest step. Smoothing the
# whole field would pull it back to the affine fit, and hide real differences.
_LEVELS = ((4, 36, 2.5, 1), (2, 15, 2.8, 2))
_BIAS_MM = 15
# After the affine fit, what is this deep is brain, and what is this far outside is not.
_SURELY_IN, _SURELY_OUT = 8, -4
_DARK = 0.3
# Fluid has about 0.3 of grey matter's intensity in a T1 scan. Tissue starts halfway between them.
_TISSUE = 0.65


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


@dataclass(frozen=True, repr=False, eq=False)
class Warp:
    """`to_template` takes a point of the aligned scan to the template. The arrays are on the template's fine grid.

    `intensity` is the scan with its slow variation removed and white matter at 1. `tissue` is what is not fluid.
    """

    to_template: sitk.Transform
    intensity: np.ndarray
    tissue: np.ndarray
    affine_correlation: float
    correlation: float
    folding: float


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


def warp(aligned: sitk.Image, template: Template) -> Warp:
    scan, goal, inner = coarser(aligned, 2), array(template.coarse), template.depth > 4
    even = array(scan) / array(finer(_bias(scan, goal, inner), scan))
    brain = _brain(even, template)
    stripped = sitk.HistogramMatching(like(np.clip(even, 0, 1.1) * brain, scan), template.coarse, 256, 7, True)
    field = _demons(stripped, template.coarse)
    folded = array(sitk.DisplacementFieldJacobianDeterminant(field)) <= 0
    to_template = sitk.DisplacementFieldTransform(field)

    # Now that white matter is known, it alone gives the bias, which wide sulci then cannot pass for.
    warped = array(sitk.Resample(template.coarse, to_template))
    bias = _bias(scan, warped, warped > 0.8)
    even_again = array(scan) / array(finer(bias, scan))
    grey = np.median(even_again[abs(warped - GREY) < 0.05])
    intensity = array(aligned) / array(finer(bias, aligned))
    return Warp(
        to_template,
        intensity=intensity / np.float32(WHITE),
        tissue=intensity > _TISSUE * grey,
        affine_correlation=_correlation(even[inner], goal[inner]),
        correlation=_correlation(even[inner], warped[inner]),
        folding=float(folded[brain].mean()),
    )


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


def _bias(scan: sitk.Image, goal: np.ndarray, where: np.ndarray) -> sitk.Image:
    """The smooth factor from `goal` to the scan: a local least-squares fit, and the overall one far from `where`."""
    products, squares = (
        sitk.SmoothingRecursiveGaussian(coarser(like(values * goal * where, scan), 4), _BIAS_MM)
        for values in (array(scan), goal)
    )
    above, below = np.maximum(array(products), 0), np.maximum(array(squares), 0)
    overall = above.sum() / below.sum() or 1
    return like(((above + 1e-3 * overall) / (below + 1e-3)).astype(np.float32), products)


def _brain(even: np.ndarray, template: Template) -> np.ndarray:
    """Part the brain from any skull along the darkest surface between them."""
    deep = template.depth > _SURELY_IN
    seeds = np.select([deep, template.depth < _SURELY_OUT], [1, 2]).astype(np.uint8)
    darkness = (-100 * np.clip(even, 0, 1)).astype(np.int16)
    basins = sitk.MorphologicalWatershedFromMarkers(
        sitk.GetImageFromArray(darkness), sitk.GetImageFromArray(seeds), markWatershedLine=False
    )
    return ndimage.binary_fill_holes((array(basins) == 1) & (deep | (even > _DARK)))


def _demons(scan: sitk.Image, goal: sitk.Image) -> sitk.Image:
    """Displacements from the scan to the template, so that labels come to the scan with no inversion."""
    field = sitk.Image(scan.GetSize(), sitk.sitkVectorFloat64)
    field.CopyInformation(scan)
    for mm, iterations, smoothing, step in _LEVELS:
        demons = sitk.DiffeomorphicDemonsRegistrationFilter()
        demons.SetUseFirstOrderExp(True)
        demons.SetNumberOfIterations(iterations)
        demons.SetMaximumRMSError(0)
        demons.SetMaximumUpdateStepLength(step)
        demons.SetSmoothDisplacementField(False)
        demons.SetSmoothUpdateField(True)
        demons.SetUpdateFieldStandardDeviations(smoothing)
        fixed = coarser(scan, mm)
        field = demons.Execute(fixed, coarser(goal, mm), finer(field, fixed))
    return field


def _correlation(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.corrcoef(one, other)[0, 1]) if one.std() and other.std() else 0.0
