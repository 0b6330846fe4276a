"""Signs that part of the brain is not in the scan. The warp would stretch the rest over the gap, and fit well."""

import numpy as np
from scipy import ndimage

from interp.mri.grids import affine_of
from interp.mri.template import Template

# A whole brain's outermost slice grows with its thickness, by about this many mm² per mm.
_CAP = 400
_BLANK, _WHITE = 0.03, 0.9


def edge_area(voxels: np.ndarray, brain: np.ndarray, sides: np.ndarray) -> float:
    """The most brain in an outermost slice that is not blank, beyond a rounded brain's, in mm². Arrays are native."""
    filled, areas = voxels != voxels[0, 0, 0], [0.0]
    for axis, thickness in enumerate(sides):
        (slices,) = np.nonzero(filled.any(axis=tuple({0, 1, 2} - {axis})))
        for outermost in (slices[0], slices[-1]):
            count = np.moveaxis(brain, axis, 0)[outermost].sum()
            areas.append(count * sides.prod() / thickness - _CAP * thickness)
    return float(max(areas))


def bare_white_matter(intensity: np.ndarray, envelope: np.ndarray, template: Template) -> int:
    """What lies within 2 mm of the blank around the brain, in mm³. In a whole brain only the brainstem's does."""
    blank, _ = ndimage.label(intensity < _BLANK)
    around = np.bincount(blank[~envelope], minlength=blank.max() + 1) > 0
    around[0] = False
    bare = ndimage.binary_dilation(around[blank], iterations=2) & envelope & (intensity > _WHITE)
    x, y, z = (np.argwhere(bare.T) + affine_of(template.fine)[:3, 3]).T
    in_brainstem = (abs(x) < 30) & (y > -60) & (y < 20) & (z < 0)
    return int((~in_brainstem).sum())
