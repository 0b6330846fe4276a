"""nilearn's bundled template, ICBM 152 2009a without its skull, on the grids that a fit uses."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import SimpleITK as sitk
from nilearn.datasets import load_mni152_template

from interp.mri.grids import array, coarser, from_voxels, positions

# The brain with a margin of about 10 mm. Each side is divisible by 4, and x is symmetric to within a voxel.
_SIZE, _ORIGIN = (168, 204, 180), (-83.0, -118.0, -84.0)
# The template's intensities, on nilearn's scale of 0 to 1.
OUTSIDE, FLUID, GREY, WHITE = 0.2, 0.5, 0.65, 0.87


@dataclass(frozen=True, repr=False, eq=False)
class Template:
    """`fine` has 1 mm voxels and `coarse` 2 mm. `depth` is in mm below the brain's surface, on the coarse grid."""

    fine: sitk.Image
    coarse: sitk.Image
    depth: np.ndarray
    points: np.ndarray  # a sample of the brain, as `point xyz`

    @property
    def brain(self) -> np.ndarray:
        return array(self.fine) > OUTSIDE


@cache
def load_template() -> Template:
    bundled = load_mni152_template(resolution=1)
    whole = from_voxels(np.asarray(bundled.dataobj, np.float32), bundled.affine)
    fine = sitk.Resample(whole, _SIZE, sitk.Transform(), sitk.sitkNearestNeighbor, _ORIGIN)
    brain = coarser(sitk.Cast(fine > OUTSIDE, sitk.sitkFloat32), 2) > 0.5
    depth = array(sitk.SignedMaurerDistanceMap(brain, True, squaredDistance=False, useImageSpacing=True))
    return Template(fine, coarser(fine, 2), depth, positions(depth >= 0, brain)[::97])
