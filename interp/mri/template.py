"""nilearn's bundled template, ICBM 152 2009a without its skull: on the grids that a fit uses, and warped for the demo.

SimpleITK's own convention differs, but it only matters to its readers and writers, which are not used.
Arrays that come from `array` are `z y x`.
"""

import gzip
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from nilearn.datasets import load_mni152_template
from scipy.spatial.transform import Rotation

from interp.store import is_writable, read_only
from interp.store.private import private_folder, write_atomically


def from_voxels(voxels: np.ndarray, affine: np.ndarray) -> sitk.Image:
    """`voxels` is `x y z`, as nibabel gives it."""
    image, spacing = sitk.GetImageFromArray(voxels.T), np.linalg.norm(affine[:3, :3], axis=0)
    image.SetSpacing(spacing.tolist())
    image.SetOrigin(affine[:3, 3].tolist())
    image.SetDirection((affine[:3, :3] / spacing).ravel().tolist())
    return image


def affine_of(image: sitk.Image) -> np.ndarray:
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = np.reshape(image.GetDirection(), (3, 3)) * image.GetSpacing(), image.GetOrigin()
    return affine


def array(image: sitk.Image) -> np.ndarray:
    return sitk.GetArrayFromImage(image)


def like(values: np.ndarray, grid: sitk.Image) -> sitk.Image:
    image = sitk.GetImageFromArray(values)
    image.CopyInformation(grid)
    return image


def positions(mask: np.ndarray, grid: sitk.Image) -> np.ndarray:
    """`voxel xyz`, in the world."""
    affine = affine_of(grid)
    return np.argwhere(mask.T) @ affine[:3, :3].T + affine[:3, 3]


def coarser(image: sitk.Image, mm: float) -> sitk.Image:
    """Average whole blocks of voxels, to sides of about `mm`."""
    return sitk.BinShrink(image, [max(1, round(mm / side)) for side in image.GetSpacing()])


def finer(image: sitk.Image, grid: sitk.Image) -> sitk.Image:
    return sitk.Resample(image, grid, useNearestNeighborExtrapolator=True)


def nifti_bytes(voxels: np.ndarray, affine: np.ndarray) -> bytes:
    image = nib.Nifti1Image(voxels, affine)
    image.header.set_xyzt_units("mm")
    return gzip.compress(image.to_bytes(), 3, mtime=0)


@contextmanager
def one_thread() -> Iterator[None]:
    """ITK sums in an order that depends on its threads, and a fit must not depend on the machine's size."""
    before = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads()
    sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(1)
    try:
        yield
    finally:
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(before)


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


_KNOTS = 6
_WARP_MM = 4


def write_synthetic(seed: int, store: Path) -> Path:
    path = store / "synthetic-v1" / f"{seed}.nii.gz"
    if not is_writable(path.parent):
        if not os.access(path, os.R_OK):
            raise read_only(store, "a synthetic scan")
        return path
    for folder in (store, path.parent):
        private_folder(folder)
    write_atomically(path, scan_bytes(seed))
    return path


def scan_bytes(seed: int) -> bytes:
    with one_thread():
        return _scan(np.random.RandomState(seed))  # unlike Generator, its stream is frozen


def _scan(random: np.random.RandomState) -> bytes:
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
