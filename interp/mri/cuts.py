"""Signs that part of the brain is not in the scan. The warp would stretch the rest over the gap, and fit well."""

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from interp.mri.grids import affine_of
from interp.mri.template import Template

_SLAB_MM, _FACES, _EVERY = 2, 100, 3
_BLANK, _WHITE = 0.03, 0.9


def flat_area(brain: np.ndarray) -> float:
    """The largest flat side of a brain on a 1 mm grid, at any angle: the mean section of its outermost 2 mm, in mm²."""
    rind = np.argwhere(brain & ~ndimage.binary_erosion(brain, iterations=2 * _SLAB_MM))[::_EVERY].astype(np.float32)
    if len(rind) < _FACES:
        return 0.0
    hull = ConvexHull(rind, qhull_options="QJ")
    corner, one, other = np.moveaxis(rind[hull.simplices], 1, 0)
    largest = np.argsort(-np.linalg.norm(np.cross(one - corner, other - corner), axis=1))[:_FACES]
    near = (np.count_nonzero(rind @ face[:3] + face[3] > 0.01 - _SLAB_MM) for face in hull.equations[largest])
    return max(near) * _EVERY / _SLAB_MM


def bare_white_matter(intensity: np.ndarray, envelope: np.ndarray, template: Template) -> int:
    """What lies within 2 mm of the blank around the brain, in mm³. In a whole brain only the brainstem's does."""
    blank, _ = ndimage.label(intensity < _BLANK)
    around = np.bincount(blank[~envelope], minlength=blank.max() + 1) > 0
    around[0] = False
    bare = ndimage.binary_dilation(around[blank], iterations=2) & envelope & (intensity > _WHITE)
    x, y, z = (np.argwhere(bare.T) + affine_of(template.fine)[:3, 3]).T
    in_brainstem = (abs(x) < 30) & (y > -60) & (y < 20) & (z < 0)
    return int((~in_brainstem).sum())
