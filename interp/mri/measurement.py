"""One scan's measurement: how it is made from a file, and how the store keeps it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
import xxhash
from pydantic import BaseModel, ValidationError

from interp.errors import InterpError
from interp.mri.quality import bare_white_matter, faults, flat_area
from interp.store import is_writable, read_only
from interp.store.private import private_folder, write_atomically

# A stored measurement is read without the mri extra, so only the functions that fit a scan import it.
if TYPE_CHECKING:
    from SimpleITK import Image

    from interp.mri.atlas import Atlas

FORMAT_VERSION = 1
PLOT, OVERLAY, BRAIN, REGIONS = "plot.png", "overlay.png", "brain.nii.gz", "regions.nii.gz"
IN_MNI_SPACE = "The scan was already in MNI space, so its native volumes are lost: these are of the normalised brain."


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


@dataclass(frozen=True)
class Entry:
    """A measurement's place in the store. Its JSON file is written last, and vouches for the others."""

    store: Path
    key: str

    def path(self, name: str) -> Path:
        return self.store / f"scans-v{FORMAT_VERSION}" / f"{self.key}.{name}"

    def read(self) -> Measurement | None:
        """None if it is absent, or any part is damaged."""
        with suppress(OSError, ValidationError):
            found = Measurement.model_validate_json(self.path("json").read_bytes())
            if found == _sealed(found, {name: self.path(name).read_bytes() for name in found.files}):
                return found
        return None

    def require_writable(self) -> None:
        if not is_writable(self.path("json").parent):
            raise read_only(self.store, "a scan's measurement")

    def write(self, measurement: Measurement, files: Mapping[str, bytes]) -> Measurement:
        for folder in (self.store, self.path("json").parent):
            private_folder(folder)
        for name, data in files.items():
            write_atomically(self.path(name), data)
        whole = _sealed(measurement, files)
        write_atomically(self.path("json"), whole.model_dump_json().encode())
        return whole


def _sealed(measurement: Measurement, files: Mapping[str, bytes]) -> Measurement:
    numbers = measurement.model_dump_json(exclude={"files", "checksum"}).encode()
    checksum = xxhash.xxh3_128_hexdigest(b"".join([numbers, *files.values()]))
    return measurement.model_copy(update={"files": list(files), "checksum": checksum})


def measure_into(entry: Entry, path: Path, atlas: "Atlas") -> Measurement:
    """Only a finished fit is stored. Any other fault may be the machine's, and is looked for again."""
    from interp.mri.reading import read_volume
    from interp.mri.template import one_thread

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


def measure(voxels: np.ndarray, affine: np.ndarray, atlas: "Atlas") -> tuple[Measurement, dict[str, bytes]]:
    import SimpleITK as sitk

    from interp.mri.pictures import overlay_png, plot_png
    from interp.mri.registration import align, warp
    from interp.mri.template import affine_of, array, from_voxels, like, load_template, nifti_bytes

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
        "bare_ml": bare_white_matter(fit.intensity, parts > 0, affine_of(template.fine)[:3, 3]) / 1000,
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


def _prepared(voxels: np.ndarray, affine: np.ndarray) -> "Image":
    """The scan with its axes in one order however the file had them, air at 0, and no outliers or needless detail."""
    import nibabel as nib

    from interp.mri.template import coarser, from_voxels

    upright = nib.as_closest_canonical(nib.Nifti1Image(voxels, affine))
    values = np.asarray(upright.dataobj)
    sample = values[::2, ::2, ::2].astype(np.float64)
    air = np.percentile(sample, 5)
    top = np.percentile(sample[sample > air], 99.9) if sample.max() > air else air + 1
    scaled = np.clip((values - np.float32(air)) / np.float32(top - air), 0, 1)
    return coarser(from_voxels(scaled, upright.affine), 0.9)
