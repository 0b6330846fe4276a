"""The fit, against FreeSurfer and against known changes to scans."""

import io

import altered_scans as alter
import matplotlib
import nibabel as nib
import numpy as np
import pytest
from matplotlib.figure import Figure
from mri_accuracy import dice, mask, volumes
from nilearn.datasets import load_mni152_template, load_mni152_wm_template
from PIL import Image
from scipy import ndimage

import interp
from interp.mri import pictures
from interp.mri.measurement import BRAIN, IN_MNI_SPACE, LIMITS, PLOT, REGIONS, faults, flat_area
from interp.mri.template import load_template
from interp.prompts.images import landscape
from interp.study.imaging import write_synthetic
from tests.support.scans import save

PRECUNEUS = 31


def measured(images, folder, **atlas):
    paths = [save(image, folder / f"{name}.nii") for name, image in images.items()]
    return dict(zip(images, interp.measure_scans(paths, store=folder / "store", **atlas).measured, strict=True))


def pixels(scan):
    return np.asarray(Image.open(scan.entry.path(PLOT)).convert("L"), float)


@pytest.fixture(scope="module")
def synthetic(tmp_path_factory, toy_atlas):
    """The marked scans lack a ball of tissue in the left hemisphere, where the coronal and axial slices cross."""
    folder = tmp_path_factory.mktemp("synthetic")
    scan = nib.load(write_synthetic(0, folder))
    x, y, z = np.moveaxis(nib.affines.apply_affine(scan.affine, np.moveaxis(np.indices(scan.shape), 0, -1)), -1, 0)
    marked = alter.with_voxels(scan, np.where(np.hypot(np.hypot(x + 32, y + 18), z - 12) < 13, 25, alter.voxels(scan)))
    images = {
        "plain": scan,
        "marked": marked,
        "marked, stored right to left": alter.reoriented(marked, "ILP"),
        "smaller on the left": alter.reoriented(alter.shrunk(scan, (alter.voxels(scan) > 0) & (x < -4))[0], "ILP"),
        "template": load_mni152_template(2),
        "noise": alter.with_voxels(scan, np.random.default_rng(0).random(scan.shape)),
        "white matter": load_mni152_wm_template(2),
        "cut": alter.blanked(scan, alter.voxels(scan) > 0, "S", 14),
    }
    return measured(images, folder, **toy_atlas)


def test_noise_a_cut_brain_and_a_tissue_map_fail_and_give_no_numbers(synthetic):
    for name, cause in (
        ("noise", "does not match a T1 brain"),
        ("cut", "cuts the brain off"),
        ("white matter", "one tissue"),
    ):
        found = synthetic[name].measurement
        assert (found.status, found.volumes, found.files) == ("fail", {}, ["overlay.png"])
        assert cause in found.reason


@pytest.mark.parametrize("normal", [(0, 0, 1), (0.6, 0, -0.8), (0.36, 0.48, 0.8)])
def test_a_flat_side_is_measured_at_any_angle(normal):
    points = np.moveaxis(np.indices((130,) * 3), 0, -1) - 65
    ball = np.linalg.norm(points, axis=-1) < 60
    assert flat_area(ball) < 100 * LIMITS["flat_cm2"][1] / 2
    assert flat_area(ball & (points @ normal < 45.5)) == pytest.approx(np.pi * (60**2 - 44.5**2), rel=0.1)


def test_the_template_is_said_to_be_in_mni_space_and_keeps_the_atlas_sizes(synthetic):
    found, template = synthetic["template"].measurement, load_mni152_template(1)
    assert (found.space, synthetic["plain"].measurement.space) == ("MNI", "native")
    assert found.text().startswith(IN_MNI_SPACE) and "MNI" not in synthetic["plain"].measurement.text()
    left_back = template.get_fdata()[98 - 40 : 98, 134 - 66 : 134 - 16, 72 + 9 : 72 + 39]
    assert found.volumes["Left back"] == pytest.approx((left_back > 0.65 * 0.65).sum(), rel=0.02)


def test_the_order_of_storage_changes_nothing(synthetic):
    one, other = synthetic["marked"], synthetic["marked, stored right to left"]
    assert volumes(one) == pytest.approx(volumes(other), rel=1e-3)
    assert np.abs(pixels(one) - pixels(other)).mean() < 0.1


def test_left_stays_left_in_the_volumes(synthetic):
    loss = 1 - volumes(synthetic["smaller on the left"]) / volumes(synthetic["plain"])
    assert loss[:2].min() > 0.1 > 2 * abs(loss[2:]).max()


def test_left_stays_left_in_the_plot(synthetic):
    """What was taken from the left of the scan is gone from beside the plot's L."""
    plain, marked = synthetic["plain"], synthetic["marked, stored right to left"]
    figure = Figure(figsize=pictures.INCHES, dpi=100)
    pictures.draw_brain(np.float32(load_template().brain), load_template(), figure)
    figure.savefig(io.BytesIO())
    # The opening drops contour lines, which shift a little everywhere.
    darker = ndimage.binary_opening(pixels(plain) - pixels(marked) > 120, iterations=2)
    lettered = [ax for ax in figure.axes if {"L", "R"} <= {text.get_text() for text in ax.texts}]
    assert len(lettered) == 2
    for ax in lettered:
        at = {text.get_text(): text.get_window_extent().x0 for text in ax.texts}
        columns = np.nonzero(darker)[1]
        columns = columns[(columns > ax.bbox.x0) & (columns < ax.bbox.x1)]
        assert len(columns) > 200
        assert (abs(columns - at["L"]) < abs(columns - at["R"])).all()
    assert {text.get_text() for ax in figure.axes for text in ax.texts} == {"L", "R", "x=-8", "y=-18", "z=12"}
    assert {image.get_clim()[0] for ax in figure.axes for image in ax.images} == {0}


def test_a_plot_is_pixels_alone_whatever_the_users_style(synthetic):
    brain = np.float32(load_template().brain)
    with matplotlib.rc_context({"font.size": 30, "savefig.bbox": "tight", "image.interpolation": "bicubic"}):
        styled = pictures.plot_png(brain, load_template())
    assert styled == pictures.plot_png(brain, load_template())
    with Image.open(synthetic["plain"].entry.path(PLOT)) as plot:
        assert (set(plot.info), plot.size) == ({"dpi"}, landscape().size)


@pytest.mark.parametrize("check", LIMITS)
def test_each_check_can_fail_a_fit_by_itself(synthetic, check):
    good, (low, _, fault) = synthetic["plain"].measurement.checks, LIMITS[check]
    assert faults(good) == []
    for bad in (low - 0.01, float("nan")):
        assert faults(good | {check: bad}) == [fault.format(bad)]


@pytest.fixture(scope="module")
def real(real_data, harvard_oxford, tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    paths = [real_data / "aomic", real_data / "ds002748" / "sub-40"]
    head, stripped = interp.measure_scans(paths, store=folder / "store").measured
    scan = nib.load(head.path)
    smaller, lost = alter.shrunk(scan, mask(head, REGIONS) == PRECUNEUS)
    assert lost == pytest.approx(0.2, abs=0.005)
    images = {
        "tilted": alter.tilted(scan, "x", 20),
        "scaled": alter.scaled(scan, 1.05),
        "shrunk": smaller,
        "back to front": alter.relabelled(scan, np.diag([1, -1, 1])),
    }
    return {"head": head, "stripped": stripped} | measured(images, folder)


def test_real_scans_pass_and_differ_in_their_shares(real):
    head, stripped = (volumes(real[name]) / real[name].measurement.checks["brain_ml"] for name in ("head", "stripped"))
    assert len(head) == 48
    assert 0.04 < np.median(abs(head / stripped - 1)) < 0.3
    assert real["back to front"].measurement.status == "fail"


def test_the_brain_mask_agrees_with_freesurfer(real, real_data):
    labels = np.asarray(nib.load(real_data / "aomic" / "sub-0001_aparc+aseg.mgz").dataobj)
    assert dice(mask(real["head"], BRAIN) > 0, labels > 0) >= 0.93
    assert real["head"].measurement.checks["brain_ml"] == pytest.approx((labels > 0).sum() / 1000, rel=0.04)
    assert dice((mask(real["head"], REGIONS) == 2) & (labels > 1000), labels % 1000 == 35) > 0.75  # the insula


def test_volumes_are_those_of_the_regions_on_the_scans_own_grid(real):
    scan = real["stripped"]
    voxel = np.prod(nib.load(scan.path).header.get_zooms())
    # The mask is resampled, which moves a small region's border by up to half a voxel.
    errors = abs(np.bincount(mask(scan, REGIONS).ravel())[1:] * voxel / volumes(scan) - 1)
    assert np.median(errors) < 0.01 and errors.max() < 0.05


def test_tilting_and_scaling(real):
    before = volumes(real["head"])
    assert np.median(abs(volumes(real["tilted"]) / before - 1)) < 0.03
    assert volumes(real["scaled"]) / before == pytest.approx([1.05**3] * 48, rel=0.03)


def test_a_planted_shrinkage_shows_in_its_region(real):
    loss = 1 - volumes(real["shrunk"]) / volumes(real["head"])
    assert 0.1 <= loss[PRECUNEUS - 1] == loss.max() < 0.25
    assert np.median(abs(loss)) < 0.02


def test_the_plot_of_a_head_shows_no_more_than_that_of_a_bare_brain(real):
    head, stripped = (pixels(real[name]) > 40 for name in ("head", "stripped"))
    assert dice(head, stripped) > 0.9
    assert head.sum() < 1.1 * stripped.sum()
