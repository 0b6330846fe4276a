"""The demo's scans. Each is nilearn's template under a seeded warp: it is of no one, and knows nothing of a label."""

import os
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scipy.spatial.transform import Rotation

from interp.mri.grids import affine_of, array, nifti_bytes, one_thread
from interp.mri.template import WHITE, load_template
from interp.store.location import is_writable, read_only
from interp.store.private import private_folder, write_atomically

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
