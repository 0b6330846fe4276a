"""Scans with a known change, for the MRI pipeline's checks. scipy makes them, so they share no code with the fit."""

import nibabel as nib
import numpy as np
from nibabel.orientations import axcodes2ornt, io_orientation, ornt_transform
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

Image = nib.Nifti1Image


def voxels(image: Image) -> np.ndarray:
    return np.asarray(image.dataobj, np.float32)


def with_voxels(image: Image, values: np.ndarray) -> Image:
    return Image(values.astype(np.float32), image.affine)


def reoriented(image: Image, axes: str) -> Image:
    """The same head, stored in another order."""
    return image.as_reoriented(ornt_transform(io_orientation(image.affine), axcodes2ornt(tuple(axes))))


def relabelled(image: Image, matrix: np.ndarray) -> Image:
    """The same voxels under another header."""
    return Image(voxels(image), nib.affines.from_matvec(matrix) @ image.affine)


def scaled(image: Image, factor: float) -> Image:
    return relabelled(image, factor * np.eye(3))


def tilted(image: Image, axis: str, degrees: float) -> Image:
    """The head turned inside a slightly larger grid, which keeps its directions."""
    values, grid = np.pad(voxels(image), 20), image.affine @ nib.affines.from_matvec(np.eye(3), [-20] * 3)
    turn = np.linalg.inv(grid[:3, :3]) @ Rotation.from_euler(axis, degrees, degrees=True).as_matrix() @ grid[:3, :3]
    centre = np.array(ndimage.center_of_mass(values))
    return Image(ndimage.affine_transform(values, turn, centre - turn @ centre, order=1), grid)


def binned(image: Image, block: tuple[int, int, int]) -> Image:
    """Larger voxels, each the mean of a block."""
    values, size = voxels(image), np.array(image.shape) // block
    values = values[tuple(map(slice, size * block))].reshape(np.column_stack([size, block]).ravel())
    larger = nib.affines.from_matvec(np.diag(block).astype(float), (np.array(block) - 1) / 2)
    return Image(values.mean(axis=(1, 3, 5)), image.affine @ larger)


def degraded(image: Image, noise: float, bias: float) -> Image:
    """Rician noise, as a share of white matter's intensity, and a gain from 1 - bias to 1 + bias along one axis."""
    values, random = voxels(image), np.random.default_rng(0)
    real, imaginary = (
        random.standard_normal((2, *values.shape), np.float32) * noise * np.percentile(values[values > 0], 90)
    )
    return with_voxels(image, np.hypot(values * np.linspace(1 - bias, 1 + bias, values.shape[2]) + real, imaginary))


def blanked(image: Image, brain: np.ndarray, side: str, mm: float) -> Image:
    """With nothing from `mm` inside the brain's outermost point on one of the sides R, A, S, L, P and I."""
    axis, sign = "RASLPI".index(side) % 3, 1 if side in "RAS" else -1
    reach = sign * sum(index * image.affine[axis, n] for n, index in enumerate(np.indices(image.shape, sparse=True)))
    return with_voxels(image, voxels(image) * (reach < reach[brain].max() - mm))


def holed(image: Image, brain: np.ndarray, radius: float) -> Image:
    """With a ball of fluid deep in the left hemisphere, like an old stroke."""
    values, points = voxels(image).copy(), nib.affines.apply_affine(image.affine, np.argwhere(brain))
    inside = np.linalg.norm(points - points.mean(axis=0) - (-28, 10, 0), axis=1) < radius
    values[tuple(np.argwhere(brain)[inside].T)] = 0.25 * np.median(values[brain])
    return with_voxels(image, values)


def shrunk(image: Image, region: np.ndarray, loss: float = 0.2) -> tuple[Image, float]:
    """The scan with `region` smaller by about `loss`, and the share of its volume that it really lost.

    The displacement is the gradient of a potential whose Laplacian is the region. So the region alone loses volume,
    and its surroundings only shift to close the gap.
    """
    inside = ndimage.zoom(region.astype(np.float32), 0.5, order=1)
    spacing = (np.array(region.shape) - 1) / (np.array(inside.shape) - 1)
    sides = spacing * image.header.get_zooms()[:3]
    waves = np.meshgrid(*map(fft.fftfreq, inside.shape, sides), indexing="ij", sparse=True)
    squared = sum(wave**2 for wave in waves)
    squared[0, 0, 0] = np.inf
    spectrum = fft.fftn(ndimage.gaussian_filter(inside, 0.7)) / squared / (2j * np.pi)
    pulls = [
        ndimage.zoom(fft.ifftn(spectrum * wave).real.astype(np.float32), np.divide(region.shape, inside.shape), order=1)
        / side
        for wave, side in zip(waves, image.header.get_zooms(), strict=True)
    ]
    strength, near = loss, ndimage.maximum_filter(region, 7)
    for _ in range(4):
        source = [index + strength * pull[near] for index, pull in zip(np.nonzero(near), pulls, strict=True)]
        lost = 1 - ndimage.map_coordinates(region.astype(np.float32), source, order=1).sum() / region.sum()
        used, strength = strength, strength * loss / lost
    source = [
        index + used * pull for index, pull in zip(np.indices(region.shape, np.float32, True), pulls, strict=True)
    ]
    return with_voxels(image, ndimage.map_coordinates(voxels(image), source, order=1)), float(lost)
