"""The nonlinear fit of the template to a scan that an affine fit has already put on the template's grid."""

from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from interp.mri.grids import array, coarser, finer, like
from interp.mri.template import GREY, WHITE, Template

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
