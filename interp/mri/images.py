"""3D images: read from NIfTI or MGH if their geometry can be trusted, held in SimpleITK, and written as NIfTI.

A message gives the cause alone, since a scan's path usually holds an id. Coordinates are nibabel's: SimpleITK's own
convention matters only to its readers and writers, which are not used.
"""

import gzip
import logging
import math
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from nibabel.filebasedimages import ImageFileError
from nibabel.freesurfer.mghformat import MGHError
from nibabel.openers import ImageOpener
from nibabel.spatialimages import HeaderDataError

from interp.errors import InterpError

MAX_VOXELS = 512**3
_VOXEL_MM, _SIDE_MM = (0.1, 8), (60, 1000)
_MM_PER_UNIT = {1: 1000, 3: 0.001}  # by NIfTI's codes for metres and microns
_SCANNER = 1
_EXTRAS = 2**24  # bytes that a file may hold before and after its voxels
_DAMAGE = (OSError, EOFError, ValueError, TypeError, KeyError, OverflowError, zlib.error)


def read_volume(path: Path) -> tuple[np.ndarray, np.ndarray]:
    """Finite voxels in float32 as `x y z`, and the matrix from their indices to mm."""
    with _as_unreadable():
        lazy: Any = nib.load(path)
        if not isinstance(lazy, nib.Nifti1Image | nib.MGHImage):
            raise InterpError("it is not a NIfTI or MGH volume")
        shape = _shape(lazy)
        stored = math.prod(shape) * lazy.get_data_dtype().itemsize
        with ImageOpener(str(path)) as file:
            # Only reading to the end checks a compressed file's checksum.
            data = file.read(stored + _EXTRAS)
        if isinstance(lazy, nib.MGHImage) and not any(data[28:30]):  # without goodRASFlag, nibabel makes up a geometry
            raise InterpError("its header has no orientation, so left may be right")
        affine = _nifti_affine(lazy, data) if isinstance(lazy, nib.Nifti1Image) else np.asarray(lazy.affine, np.float64)
        _check_geometry(shape, affine)
        voxels = type(lazy).from_bytes(data).get_fdata(dtype=np.float32).reshape(shape, order="F")
    voxels = np.where(np.isfinite(voxels), voxels, np.float32(0))
    if voxels.min() == voxels.max():
        raise InterpError("it is empty: every voxel has the same value")
    return voxels, affine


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
    """The voxels as `z y x`."""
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


@contextmanager
def _as_unreadable() -> Iterator[None]:
    log = logging.getLogger("nibabel.global")
    was, log.disabled = log.disabled, True
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    except InterpError:
        raise
    except (*_DAMAGE, ImageFileError, HeaderDataError, MGHError):
        raise InterpError("it is cut short or damaged, or is not a NIfTI or MGH file") from None
    finally:
        log.disabled = was


def _shape(image: Any) -> tuple[int, ...]:
    shape = tuple(map(int, image.shape))
    size = " x ".join(map(str, shape))
    if min(shape, default=0) < 1:
        raise InterpError(f"it is empty: its header gives a size of {size or 0} voxels")
    if math.prod(shape[3:]) > 1:
        raise InterpError(f"it is a 4D series ({size}), not a single 3D volume")
    if len(shape) < 3 or min(shape[:3]) == 1:
        raise InterpError(f"it is a single slice ({size}), not a 3D volume")
    if math.prod(shape) > MAX_VOXELS:
        raise InterpError(f"its header gives a size of {size} voxels, and the limit is {MAX_VOXELS:,} in all")
    if image.get_data_dtype().kind not in "iuf":
        raise InterpError("its voxels are colours or complex numbers")
    return shape[:3]


def _nifti_affine(image: nib.Nifti1Image, data: bytes) -> np.ndarray:
    header = image.header
    (sform, sform_code), (qform, qform_code) = header.get_sform(coded=True), header.get_qform(coded=True)
    if not (sform_code or qform_code):
        raise InterpError("its header has no orientation (sform_code and qform_code are 0), so left may be right")
    # nibabel takes a voxel size of 0 for 1.
    sizes = np.abs(type(header)(data[: header.sizeof_hdr], check=False)["pixdim"][1:4])
    if not sform_code and not sizes.all():
        raise InterpError("its header gives a voxel size of 0")
    affine = sform if sform_code else qform
    if sform_code and qform_code and sizes.all():
        if np.linalg.det(sform) * np.linalg.det(qform) < 0:
            raise InterpError("its header's sform and qform disagree on which side is left")
        if not np.allclose(np.linalg.norm(sform[:3, :3], axis=0), sizes, rtol=0.005):
            if qform_code != _SCANNER or sform_code == _SCANNER:
                raise InterpError("its header's sform and qform disagree on the size of a voxel")
            affine = qform  # the sform is a fit to some other image, and the qform is the scanner's
    unit = _MM_PER_UNIT.get(int(header["xyzt_units"]) & 7, 1)
    return np.diag([unit, unit, unit, 1]) @ affine


def _check_geometry(shape: tuple[int, ...], affine: np.ndarray) -> None:
    sizes = np.linalg.norm(affine[:3, :3], axis=0)
    if not np.isfinite(affine).all() or not abs(np.linalg.det(affine[:3, :3])) > sizes.prod() / 2:
        raise InterpError("its header's geometry is not that of a 3D grid")
    for what, found, (low, high) in (("voxel size", sizes, _VOXEL_MM), ("field of view", sizes * shape, _SIDE_MM)):
        if found.min() < low * 0.999 or found.max() > high * 1.001:
            sides = " x ".join(f"{side:.4g}" for side in found)
            raise InterpError(f"its header gives a {what} of {sides} mm, and each side must be {low} to {high} mm")
