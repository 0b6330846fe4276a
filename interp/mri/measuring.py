"""One scan, from its file to its measurement."""

from pathlib import Path

import nibabel as nib
import numpy as np
import SimpleITK as sitk
from pydantic import ValidationError

from interp.errors import InterpError
from interp.mri.alignment import align
from interp.mri.atlas import Atlas
from interp.mri.cuts import bare_white_matter, flat_area
from interp.mri.grids import array, coarser, from_voxels, like, nifti_bytes, one_thread
from interp.mri.measurement import BRAIN, OVERLAY, PLOT, REGIONS, Entry, Measurement
from interp.mri.pictures import overlay_png, plot_png
from interp.mri.quality import faults
from interp.mri.reading import read_volume
from interp.mri.template import load_template
from interp.mri.warping import warp


def measure_into(entry: Entry, path: Path, atlas: Atlas) -> Measurement:
    """Only a finished fit is stored. Any other fault may be the machine's, and is looked for again."""
    try:
        voxels, affine = read_volume(path)
    except InterpError as error:
        return Measurement(status="unreadable", reason=str(error))
    entry.require_writable()
    try:
        with one_thread():
            return entry.write(*measure(voxels, affine, atlas))
    except (RuntimeError, ValidationError):  # ITK's only exception; a check that is not a number
        return Measurement(status="fail", reason="the fit broke down: it shows no head, or memory ran out")


def measure(voxels: np.ndarray, affine: np.ndarray, atlas: Atlas) -> tuple[Measurement, dict[str, bytes]]:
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
        "bare_ml": bare_white_matter(fit.intensity, parts > 0, template) / 1000,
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


def _prepared(voxels: np.ndarray, affine: np.ndarray) -> sitk.Image:
    """The scan with its axes in one order however the file had them, air at 0, and no outliers or needless detail."""
    upright = nib.as_closest_canonical(nib.Nifti1Image(voxels, affine))
    values = np.asarray(upright.dataobj)
    sample = values[::2, ::2, ::2].astype(np.float64)
    air = np.percentile(sample, 5)
    top = np.percentile(sample[sample > air], 99.9) if sample.max() > air else air + 1
    scaled = np.clip((values - np.float32(air)) / np.float32(top - air), 0, 1)
    return coarser(from_voxels(scaled, upright.affine), 0.9)
