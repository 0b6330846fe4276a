"""Scan files, folders of them, and atlases."""

import gzip
import struct

import nibabel as nib
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from interp import InterpError
from interp.mri.atlas import load_atlas, read_labels
from interp.mri.files import by_pattern, distinct_names, from_sources, in_folder
from interp.mri.images import read_volume
from tests.support.scans import QUADRANTS, save, small, write_atlas

OBLIQUE = np.array([[0, 0, -4, 30], [3.2, 2.4, 0, -20], [-2.4, 3.2, 0, 7], [0, 0, 0, 1]])


def with_header(**fields):
    """Bytes, since nibabel would mend some of these on saving."""
    data = bytearray(small().to_bytes())
    header = nib.Nifti1Header(bytes(data[:348]), check=False)
    for name, value in fields.items():
        header[name] = value
    return header.binaryblock + bytes(data[348:])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("a.nii", nib.Nifti1Image),
        ("a.nii.gz", nib.Nifti1Image),
        ("A.NII.GZ", nib.Nifti1Image),
        ("a.nii", nib.Nifti2Image),
        ("a.mgz", nib.MGHImage),
    ],
)
def test_each_kind_of_file_gives_the_same_volume(tmp_path, name, kind):
    voxels = small(7).get_fdata(dtype=np.float32)
    read, affine = read_volume(save(kind(voxels, OBLIQUE), tmp_path / name))
    assert np.array_equal(read, voxels)
    assert affine == pytest.approx(OBLIQUE, abs=1e-4)


def test_scaling_a_fourth_axis_of_one_and_blanks(tmp_path):
    voxels = small(7).get_fdata()
    holed = np.where(voxels == 0, np.nan, voxels)[..., None]
    assert np.array_equal(read_volume(save(nib.Nifti1Image(holed, OBLIQUE), tmp_path / "a.nii"))[0], voxels)
    (tmp_path / "b.nii").write_bytes(with_header(scl_slope=3, scl_inter=1))
    assert np.array_equal(read_volume(tmp_path / "b.nii")[0], small(3).get_fdata() + 1)


def test_the_geometry_is_the_scanners_and_in_mm(tmp_path):
    def affine(sform, sform_code, unit="mm", qform=OBLIQUE):
        image = small()
        image.set_qform(qform, 1)
        image.set_sform(sform, sform_code)
        image.header.set_xyzt_units(unit)
        return read_volume(save(image, tmp_path / "a.nii"))[1]

    larger, metres = np.diag([1.2, 1.1, 1.2, 1]) @ OBLIQUE, np.diag([1e-3] * 3 + [1]) @ OBLIQUE
    assert affine(np.eye(4), 0) == pytest.approx(OBLIQUE, abs=1e-4)
    assert affine(larger, 4) == pytest.approx(OBLIQUE, abs=1e-4)
    assert affine(metres, 1, "meter", metres) == pytest.approx(OBLIQUE, abs=1e-4)
    with pytest.raises(InterpError, match="size of a voxel"):
        affine(larger, 1)
    with pytest.raises(InterpError, match="which side is left"):
        affine(np.diag([-1, 1, 1, 1]) @ OBLIQUE, 1)


WHOLE = small().to_bytes()
PACKED = gzip.compress(WHOLE, 0)
MGH = nib.MGHImage(small().get_fdata(dtype=np.float32), OBLIQUE).to_bytes()
BAD = {
    "cut short": ("a.nii", WHOLE[:5000], "cut short"),
    "cut short, packed": ("a.nii.gz", PACKED[:5000], "cut short"),
    "one byte changed": ("a.nii.gz", PACKED[:5000] + b"\x7f" + PACKED[5001:], "damaged"),
    "no bytes": ("a.nii.gz", b"", "cut short"),
    "text": ("a.nii", b"id,age\n" * 200, "not a NIfTI"),
    "cut short mgz": ("a.mgz", gzip.compress(MGH)[:100], "cut short"),
    "absurd mgz": (
        "a.mgz",
        gzip.compress(MGH[:4] + struct.pack(">3i", 2000, 2000, 2000) + MGH[16:]),
        "limit|cut short",
    ),
    "mgz with no orientation": ("a.mgz", gzip.compress(MGH[:28] + b"\0\0" + MGH[30:]), "no orientation"),
    "series": ("a.nii", with_header(dim=[4, 16, 16, 8, 2, 1, 1, 1]), r"4D series \(16 x 16 x 8 x 2\)"),
    "slice": ("a.nii", with_header(dim=[2, 64, 64, 1, 1, 1, 1, 1]), "single slice"),
    "no voxels": ("a.nii", with_header(dim=[3, 16, 0, 16, 1, 1, 1, 1]), "empty"),
    "all zero": ("a.nii", small(0).to_bytes(), "empty"),
    "all blank": ("a.nii", small(np.nan).to_bytes(), "empty"),
    "absurd size": ("a.nii", with_header(dim=[3, 30000, 30000, 30000, 1, 1, 1, 1]), "30000 x 30000 x 30000"),
    "absurd voxels": ("a.nii", small(affine=np.diag([1e3, 4, 4, 1])).to_bytes(), "voxel size of 1000 x 4 x 4"),
    "too small": ("a.nii", small(affine=np.eye(4)).to_bytes(), "field of view of 16 x 16 x 16"),
    "flat grid": ("a.nii", with_header(srow_y=[4, 0, 0, 0]), "not that of a 3D grid"),
    "no orientation": ("a.nii", with_header(sform_code=0, qform_code=0), "no orientation"),
    "no voxel size": ("a.nii", with_header(sform_code=0, qform_code=1, pixdim=[1, 4, 0, 4, 1, 1, 1, 1]), "size of 0"),
    "complex": ("a.nii", with_header(datatype=32, bitpix=64), "complex"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_file_is_refused_by_its_cause(tmp_path, case):
    name, data, cause = BAD[case]
    (tmp_path / name).write_bytes(data)
    with pytest.raises(InterpError, match=cause) as refusal:
        read_volume(tmp_path / name)
    assert name not in str(refusal.value)


@given(st.dictionaries(st.integers(0, 351), st.integers(0, 255), min_size=1, max_size=40))
def test_a_damaged_header_is_refused_or_gives_a_usable_volume(tmp_path_factory, changes):
    path = tmp_path_factory.getbasetemp() / "damaged.nii"
    path.write_bytes(bytes(changes.get(at, byte) for at, byte in enumerate(WHOLE)))
    try:
        voxels, affine = read_volume(path)
    except InterpError:
        return
    assert voxels.ndim == 3 and np.isfinite(voxels).all() and np.isfinite(np.linalg.inv(affine)).all()


def touch(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).touch()


def found(files):
    return [(file.subject, file.session, file.path.name) for file in files]


def test_bids_and_oasis_folders(tmp_path):
    wanted = {
        "OAS30001_MR_d0129/anat2/NIFTI/sub-OAS30001_ses-d0129_run-01_T1w.nii.gz": ("OAS30001", "d0129"),
        "OAS30001_MR_d0757/anat1/sub-OAS30001_sess-d0757_T1w.nii.gz": ("OAS30001", "d0757"),
        "OAS30002_MR_d0010/mri/T1.mgz": ("OAS30002", "d0010"),
        "sub-a/ses-1/anat/sub-a_ses-1_t1w.NII": ("a", "1"),
        "sub-b/anat/sub-b_T1w.nii.gz": ("b", ""),
        "sub-b/anat/sub-b_ce-gad_T1w.nii.gz": ("b", ""),
    }
    others = ["T2w.nii.gz", "T1w.json", "part-phase_T1w.nii", "T1w_brainmask.nii", "T1map.nii"]
    touch(tmp_path, *wanted, *(f"sub-b/anat/sub-b_{name}" for name in others), "sub-b/anat/._sub-b_T1w.nii")
    touch(tmp_path, "derivatives/fit/sub-c/anat/sub-c_T1w.nii.gz", ".git/sub-d_T1w.nii.gz")
    (tmp_path / "sub-b" / "loop").symlink_to(tmp_path)
    assert found(in_folder(tmp_path)) == [(*ids, name.rpartition("/")[2]) for name, ids in wanted.items()]


def test_plain_folders_and_patterns(tmp_path):
    touch(tmp_path, "flat/p1.nii", "flat/p2.mgz", "flat/notes.txt", "[x]/p1/v2/p1_a.nii", "[x]/p1/v3/p9_a.nii")
    assert found(in_folder(tmp_path / "flat")) == [("p1", "", "p1.nii"), ("p2", "", "p2.mgz")]
    assert found(by_pattern(tmp_path, "./[x]/{subject}/{session}/{subject}_*.nii")) == [("p1", "v2", "p1_a.nii")]
    assert len(from_sources([tmp_path / "flat", tmp_path / "flat" / ".." / "flat" / "p1.nii"])) == 2
    for source, cause in (("flat/notes.txt", "not a .nii"), ("absent.nii", "no such file"), ("[x]", "has no scan")):
        with pytest.raises(InterpError, match=cause):
            from_sources([tmp_path / source])


def test_a_named_t1_hides_only_its_own_subjects_other_volumes(tmp_path):
    touch(tmp_path, "p1.nii", "p3_T1.nii", "p3_FLAIR.nii", "p30.nii", "sub-x_acq-a_T1w.nii", "sub-x_T2w.nii")
    assert [file.subject for file in in_folder(tmp_path)] == ["p1", "p3", "p30", "x"]


def test_scans_with_one_file_name_are_told_apart(tmp_path):
    paths = [tmp_path / name for name in ("a/mri/T1.mgz", "b/mri/T1.mgz", "c.nii", "C.nii.gz", "d.v1.nii")]
    assert distinct_names(paths) == ["a_T1", "b_T1", "c_3", "C_4", "d.v1"]


LABELS = {
    "l.txt": "Background\nFrontal pole\n\nInsula\n",
    "l.lut": "# colours\n0 Unknown 0 0 0 0\n3  Frontal pole 10 20 30 0\n5 Absent 1 1 1 0\n7\tInsula 1 2 3 0\n",
    "fsleyes.lut": "3 0.47 0.07 0.52 Frontal pole\n7 1 0 0.5 Insula\n",
    "snap.txt": '0 0 0 0 0 0 0 "Clear Label"\n3 255 0 0 1 1 1 "Frontal pole"\n7 0 255 0 1 1 1 "Insula"\n',
    "l.tsv": "index\tname\n7\tInsula\n3\tFrontal pole\n",
    "l.csv": "Our atlas\n\nName;INDEX\nFrontal pole;3,0\nInsula;07\n",
    "l.xml": "<atlas><header><type>Probabilistic</type></header><data><label index='2'>Frontal pole</label>"
    "<label index='6'>Insula </label></data></atlas>",
}


@pytest.mark.parametrize("name", LABELS)
def test_each_kind_of_label_file(tmp_path, name):
    (tmp_path / name).write_text(LABELS[name])
    assert read_labels(tmp_path / name, [3, 7]) == {3: "Frontal pole", 7: "Insula"}


@pytest.mark.parametrize(
    ("text", "name"), [("1 Pre_L 2001\n2 Pre_R 2002", "Pre_L"), ("1 Area 100\n2 Area 101", "Area 100")]
)
def test_a_number_after_a_name(tmp_path, text, name):
    (tmp_path / "l.txt").write_text(text)
    assert read_labels(tmp_path / "l.txt", [1, 2])[1] == name


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("l.txt", "A\nB\nC\n", "3 names, and the atlas's image has 2"),
        ("l.txt", "", "no name for region 1"),
        ("l.txt", "Title\n1 A\n2 B\n", "some lines only"),
        ("l.csv", "index,name\n0,A\n1,B\n", "no name for region 2"),
        ("l.csv", "index,name\n1,A\n2,B\n2,C\n", "region 2 twice"),
        ("l.csv", "index,name\n1,A\nx,B\n", "line 3, column 'index'"),
        ("l.csv", "id,name\n1,A\n2,B\n", "needs the column 'index'"),
        ("l.xml", "<atlas>", "not an FSL atlas"),
    ],
)
def test_labels_that_could_be_misplaced_are_refused(tmp_path, name, text, cause):
    (tmp_path / name).write_text(text)
    with pytest.raises(InterpError, match=cause):
        read_labels(tmp_path / name, [1, 2])


def test_an_atlas_keeps_its_sides_and_sizes_on_the_template(tmp_path):
    atlas = load_atlas(*write_atlas(tmp_path, (5, 6, 300, 1001)).values())
    assert (atlas.regions, atlas.values) == (tuple(QUADRANTS), (5, 6, 300, 1001))
    assert np.bincount(atlas.parts.ravel())[1:5] == pytest.approx([40 * 50 * 30] * 4, rel=0.002)
    left, right = (np.nonzero(atlas.parts == region)[2] for region in (1, 3))
    assert left.max() < right.min()


def test_an_atlas_in_another_space_or_of_probabilities_is_refused(tmp_path):
    image, labels = write_atlas(tmp_path).values()
    good = nib.load(image)
    moved = nib.Nifti1Image(good.get_fdata(), nib.affines.from_matvec(2 * np.eye(3)))
    for bad, cause in (
        (moved, "not in MNI space"),
        (nib.Nifti1Image(good.get_fdata() / 5, good.affine), "whole numbers"),
    ):
        with pytest.raises(InterpError, match=cause):
            load_atlas(save(bad, tmp_path / "bad.nii"), labels)
    with pytest.raises(InterpError, match="both its image and its labels"):
        load_atlas(image)


def test_without_a_network_or_a_copy_the_error_says_what_to_put_where(tmp_path, monkeypatch):
    def offline(*arguments, **options):
        raise ConnectionError

    monkeypatch.setenv("NILEARN_DATA", str(tmp_path))
    monkeypatch.setattr("interp.mri.atlas.fetch_atlas_harvard_oxford", offline)
    with pytest.raises(InterpError) as refusal:
        load_atlas()
    assert f"HarvardOxford-Cortical.xml in {tmp_path}/fsl/data/atlases," in str(refusal.value)
    assert f"thr25-1mm.nii.gz in {tmp_path}/fsl/data/atlases/HarvardOxford." in str(refusal.value)
