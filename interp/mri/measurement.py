"""One scan's regional volumes, and the checks that its fit must pass before it gives any."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Literal

import numpy as np
import scipy  # its modules then load on first use, and most studies fit no scan
from pydantic import BaseModel

# A stored measurement is read without the mri extra, so only the functions that fit a scan import it.
if TYPE_CHECKING:
    from SimpleITK import Image

    from interp.mri.atlas import Atlas

FORMAT_VERSION = 1
PLOT, OVERLAY, BRAIN, REGIONS = "plot.png", "overlay.png", "brain.nii.gz", "regions.nii.gz"
IN_MNI_SPACE = "The scan was already in MNI space, so its native volumes are lost: these are of the normalised brain."
_SLAB_MM, _FACES, _EVERY = 2, 100, 3
_BLANK, _WHITE = 0.03, 0.9

# Lowest, highest and fault. No one check is enough: a wrong fit, or a cut brain, can correlate well.
LIMITS = {
    "affine_correlation": (0.33, 1, "it does not match a T1 brain in that orientation (correlation {:.2f})"),
    "starts_agreeing": (3, float("inf"), "too few starts end at the best fit ({:.0f})"),
    "correlation": (0.7, 1, "the nonlinear fit is poor (correlation {:.2f})"),
    "brain_ml": (600, 2200, "a brain of {:.0f} ml is implausible"),
    "tissue_share": (0.68, 1, "only {:.0%} of the brain's outline is tissue, so it may be a map of one tissue"),
    "stretch": (1, 1.35, "the fit stretches one axis {:.2f} times as much as another"),
    "folding": (0, 0.001, "the warp folds over in {:.2%} of the brain"),
    "flat_cm2": (0, 16, "it has a flat side, where something cuts the brain off"),
    "bare_ml": (0, 0.8, "part of the brain is blank, perhaps from a mask"),
    "voxel_mm3": (0, 65, "voxels of {:.0f} mm³ are too coarse"),
}


class Measurement(BaseModel, frozen=True, allow_inf_nan=False):
    """Only a scan that passed has `volumes`, in mm³ by region. `files` names its pictures and masks."""

    format_version: int = FORMAT_VERSION
    status: Literal["pass", "fail", "unreadable"]
    reason: str = ""
    space: Literal["native", "MNI", ""] = ""
    checks: dict[str, float] = {}
    volumes: dict[str, float] = {}
    files: list[str] = []
    checksum: str = ""

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    def percent(self, region: str) -> float:
        return self.volumes[region] / (10 * self.checks["brain_ml"])

    def text(self) -> str:
        """A sentence for each region."""
        sentences = [
            f"{region} has a volume of {mm3:.0f} mm³, which is {self.percent(region):.2f}% of the brain."
            for region, mm3 in self.volumes.items()
        ]
        return "\n".join(([IN_MNI_SPACE] if self.space == "MNI" else []) + sentences)


def measure(voxels: np.ndarray, affine: np.ndarray, atlas: "Atlas") -> tuple[Measurement, dict[str, bytes]]:
    import SimpleITK as sitk

    from interp.mri.images import affine_of, array, from_voxels, like, nifti_bytes
    from interp.mri.pictures import overlay_png, plot_png
    from interp.mri.registration import align, warp
    from interp.mri.template import load_template

    template, scan = load_template(), _prepared(voxels, affine)
    alignment = align(scan, template)
    fit = warp(sitk.Resample(scan, template.fine, alignment.transform), template)
    parts = array(sitk.Resample(like(atlas.parts, template.fine), fit.to_template, sitk.sitkNearestNeighbor))

    is_fluid = np.array([False, *atlas.fluid, False])
    counted = parts * (fit.tissue | is_fluid[parts])
    # The affine fit scales all volumes alike, so counting its voxels is counting in the scan's own space.
    mm3 = np.bincount(counted.ravel(), minlength=len(is_fluid)) * alignment.scales.prod()
    is_brain = ~is_fluid & (np.arange(len(mm3)) > 0)
    checks = {
        "affine_correlation": fit.affine_correlation,
        "starts_agreeing": alignment.agreeing,
        "correlation": fit.correlation,
        "brain_ml": mm3[is_brain].sum() / 1000,
        "tissue_share": np.count_nonzero(fit.tissue[parts > 0]) / np.count_nonzero(parts),
        "stretch": alignment.scales.max() / alignment.scales.min(),
        "folding": fit.folding,
        "flat_cm2": flat_area(is_brain[counted]) / 100,
        "bare_ml": _bare_white_matter(fit.intensity, parts > 0, affine_of(template.fine)[:3, 3]) / 1000,
        "voxel_mm3": np.linalg.norm(affine[:3, :3], axis=0).prod(),
    }
    files = {OVERLAY: overlay_png(fit.intensity, parts, template)}
    if found := faults(checks):
        return Measurement(status="fail", reason="; ".join(found), checks=checks), files

    grid, back = from_voxels(np.zeros(voxels.shape, np.uint8, "F"), affine), alignment.transform.GetInverse()
    native = array(sitk.Resample(like(counted, template.fine), grid, back, sitk.sitkNearestNeighbor)).T
    numbers = np.array([0, *atlas.values, 0], np.uint8 if max(atlas.values) < 256 else np.int32)
    files |= {
        PLOT: plot_png(fit.intensity * (parts > 0), template),
        BRAIN: nifti_bytes(is_brain[native].view(np.uint8), affine),
        REGIONS: nifti_bytes(numbers[native], affine),
    }
    volumes = dict(zip(atlas.regions, mm3[1:-1].tolist(), strict=True))
    in_mni = alignment.was_in_mni_space
    return Measurement(status="pass", space="MNI" if in_mni else "native", checks=checks, volumes=volumes), files


def flat_area(brain: np.ndarray) -> float:
    """The largest flat side of a brain on a 1 mm grid, at any angle: the mean section of its outermost 2 mm, in mm²."""
    core = scipy.ndimage.binary_erosion(brain, iterations=2 * _SLAB_MM)
    rind = np.argwhere(brain & ~core)[::_EVERY].astype(np.float32)
    if len(rind) < _FACES:
        return 0.0
    hull = scipy.spatial.ConvexHull(rind, qhull_options="QJ")
    corner, one, other = np.moveaxis(rind[hull.simplices], 1, 0)
    largest = np.argsort(-np.linalg.norm(np.cross(one - corner, other - corner), axis=1))[:_FACES]
    near = (np.count_nonzero(rind @ face[:3] + face[3] > 0.01 - _SLAB_MM) for face in hull.equations[largest])
    return max(near) * _EVERY / _SLAB_MM


def faults(checks: Mapping[str, float]) -> list[str]:
    return [why.format(checks[name]) for name, (low, high, why) in LIMITS.items() if not low <= checks[name] <= high]


def _prepared(voxels: np.ndarray, affine: np.ndarray) -> "Image":
    """The scan with its axes in one order however the file had them, air at 0, and no outliers or needless detail."""
    import nibabel as nib

    from interp.mri.images import coarser, from_voxels

    upright = nib.as_closest_canonical(nib.Nifti1Image(voxels, affine))
    values = np.asarray(upright.dataobj)
    sample = values[::2, ::2, ::2].astype(np.float64)
    air = np.percentile(sample, 5)
    top = np.percentile(sample[sample > air], 99.9) if sample.max() > air else air + 1
    scaled = np.clip((values - np.float32(air)) / np.float32(top - air), 0, 1)
    return coarser(from_voxels(scaled, upright.affine), 0.9)


def _bare_white_matter(intensity: np.ndarray, envelope: np.ndarray, origin: np.ndarray) -> int:
    """What lies within 2 mm of the blank around the brain, in mm³. In a whole brain only the brainstem's does."""
    blank, _ = scipy.ndimage.label(intensity < _BLANK)
    around = np.bincount(blank[~envelope], minlength=blank.max() + 1) > 0
    around[0] = False
    bare = scipy.ndimage.binary_dilation(around[blank], iterations=2) & envelope & (intensity > _WHITE)
    x, y, z = (np.argwhere(bare.T) + origin).T
    in_brainstem = (abs(x) < 30) & (y > -60) & (y < 20) & (z < 0)
    return int((~in_brainstem).sum())
