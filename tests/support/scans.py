"""Small synthetic volumes, an atlas that needs no download, and a stand-in for the fit."""

import io
import os
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from PIL import Image

from interp.mri.measurement import BRAIN, OVERLAY, PLOT, REGIONS, Measurement

FAILING = 13
QUADRANTS = ["Left back", "Left front", "Right back", "Right front"]


def small(value=1, affine=None):
    """A cube of `value` in a 64 mm volume."""
    voxels = np.zeros((16, 16, 16), np.float32)
    voxels[4:12, 3:9, 5:7] = value
    return nib.Nifti1Image(voxels, np.diag([4.0, 4, 4, 1]) if affine is None else affine)


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)
    return path


def write_atlas(folder, values=(1, 2, 3, 4)):
    """Four boxes inside the template's brain, at 2 mm. Each is 40 x 50 x 30 mm."""
    voxels = np.zeros((60, 70, 40), np.int16)
    for value, (x, y) in zip(values, ((10, 10), (10, 35), (30, 10), (30, 35)), strict=True):
        voxels[x : x + 20, y : y + 25, 10:25] = value
    save(nib.Nifti1Image(voxels, nib.affines.from_matvec(2 * np.eye(3), (-59, -85, -10))), folder / "atlas.nii.gz")
    (folder / "labels.txt").write_text("\n".join(QUADRANTS))
    return {"atlas": folder / "atlas.nii.gz", "labels": folder / "labels.txt"}


@pytest.fixture(scope="session")
def toy_atlas(tmp_path_factory):
    return write_atlas(tmp_path_factory.mktemp("atlas"))


@pytest.fixture(scope="session")
def harvard_oxford(real_data, tmp_path_factory):
    """nilearn may write to its folder, so without NILEARN_DATA it gets a copy."""
    with pytest.MonkeyPatch.context() as patch:
        if "NILEARN_DATA" not in os.environ:
            copy = shutil.copytree(real_data / "nilearn_data", tmp_path_factory.mktemp("nilearn") / "data")
            patch.setenv("NILEARN_DATA", str(copy))
        yield Path(os.environ["NILEARN_DATA"])


@pytest.fixture
def fitted(monkeypatch):
    """Replaces the fit, in this process. A scan's value becomes its volumes and its plot's grey; FAILING fails.

    Yields the values of the scans that were fitted.
    """
    values = []

    def measure(voxels, affine, atlas):
        values.append(value := int(voxels.max()))
        Image.new("RGB", (40, 20), (value,) * 3).save(picture := io.BytesIO(), format="png")
        if value == FAILING:
            return Measurement(status="fail", reason="planted", checks={"brain_ml": 1}), {OVERLAY: picture.getvalue()}
        volumes = {region: 1000.0 * value + at for at, region in enumerate(atlas.regions)}
        files = dict.fromkeys((PLOT, OVERLAY, BRAIN, REGIONS), picture.getvalue())
        space = "MNI" if value == 99 else "native"
        return Measurement(status="pass", space=space, checks={"brain_ml": 1000}, volumes=volumes), files

    monkeypatch.setattr("interp.mri.pipeline.measure", measure)
    monkeypatch.setattr("interp.mri.pipeline.cpu_count", lambda: 1)
    return values
