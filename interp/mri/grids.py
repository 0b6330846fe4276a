"""Between numpy and SimpleITK. World coordinates are NIfTI's throughout: right, anterior, superior, in mm.

SimpleITK's own convention differs, but it only matters to its readers and writers, which are not used.
Arrays that come from `array` are `z y x`.
"""

import gzip
from collections.abc import Iterator
from contextlib import contextmanager

import nibabel as nib
import numpy as np
import SimpleITK as sitk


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
