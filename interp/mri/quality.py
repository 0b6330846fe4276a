"""Whether a fit may become numbers. No one check is enough: a wrong fit, or a cut brain, can correlate well."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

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


def bare_white_matter(intensity: np.ndarray, envelope: np.ndarray, origin: np.ndarray) -> int:
    """What lies within 2 mm of the blank around the brain, in mm³. In a whole brain only the brainstem's does."""
    blank, _ = ndimage.label(intensity < _BLANK)
    around = np.bincount(blank[~envelope], minlength=blank.max() + 1) > 0
    around[0] = False
    bare = ndimage.binary_dilation(around[blank], iterations=2) & envelope & (intensity > _WHITE)
    x, y, z = (np.argwhere(bare.T) + origin).T
    in_brainstem = (abs(x) < 30) & (y > -60) & (y < 20) & (z < 0)
    return int((~in_brainstem).sum())


@dataclass(frozen=True)
class Limit:
    low: float
    high: float
    fault: str


LIMITS = {
    "affine_correlation": Limit(0.33, 1, "it does not match a T1 brain in that orientation (correlation {:.2f})"),
    "starts_agreeing": Limit(3, float("inf"), "too few starts end at the best fit ({:.0f})"),
    "correlation": Limit(0.7, 1, "the nonlinear fit is poor (correlation {:.2f})"),
    "brain_ml": Limit(600, 2200, "a brain of {:.0f} ml is implausible"),
    "tissue_share": Limit(0.68, 1, "only {:.0%} of the brain's outline is tissue, so it may be a map of one tissue"),
    "stretch": Limit(1, 1.35, "the fit stretches one axis {:.2f} times as much as another"),
    "folding": Limit(0, 0.001, "the warp folds over in {:.2%} of the brain"),
    "flat_cm2": Limit(0, 16, "it has a flat side, where something cuts the brain off"),
    "bare_ml": Limit(0, 0.8, "part of the brain is blank, perhaps from a mask"),
    "voxel_mm3": Limit(0, 65, "voxels of {:.0f} mm³ are too coarse"),
}


def faults(checks: Mapping[str, float]) -> list[str]:
    return [one.fault.format(checks[name]) for name, one in LIMITS.items() if not one.low <= checks[name] <= one.high]
