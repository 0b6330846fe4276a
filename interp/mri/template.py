"""nilearn's bundled template, ICBM 152 2009a without its skull: on the grids of a fit, or warped to pass for a scan."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import SimpleITK as sitk
from nilearn.datasets import load_mni152_template
from scipy.spatial.transform import Rotation

from interp.mri.images import affine_of, array, coarser, from_voxels, nifti_bytes, one_thread, positions

# The brain with a margin of about 10 mm. Each side is divisible by 4, and x is symmetric to within a voxel.
_SIZE, _ORIGIN = (168, 204, 180), (-83.0, -118.0, -84.0)
# The template's intensities, on nilearn's scale of 0 to 1.
OUTSIDE, FLUID, GREY, WHITE = 0.2, 0.5, 0.65, 0.87
_KNOTS, _WARP_MM = 6, 4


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


@one_thread()
def scan_bytes(seed: int) -> bytes:
    random = np.random.RandomState(seed)  # unlike Generator, its stream is frozen
    template = load_template()
    bend = sitk.BSplineTransformInitializer(template.coarse, [_KNOTS] * 3, order=2)
    bend.SetParameters(random.normal(0, _WARP_MM, len(bend.GetParameters())).tolist())
    sizes = random.uniform(0.84, 0.9) + random.uniform(-0.03, 0.03, 3)
    turn = Rotation.from_euler("xyz", random.normal(0, (8, 3, 3)), degrees=True).as_matrix()
    place = sitk.AffineTransform((turn / sizes).ravel().tolist(), (0, 0, 0), template.points.mean(axis=0).tolist())
    values = array(sitk.Resample(template.coarse, sitk.CompositeTransform([bend, place]))).T
    gain = 1 + random.uniform(-0.1, 0.1) * np.linspace(-1, 1, values.shape[2])
    noisy = (values * gain + random.normal(0, 0.015, values.shape)) * (values > 0)
    return nifti_bytes(np.clip(200 / WHITE * noisy, 0, 255).astype(np.uint8), affine_of(template.coarse))
