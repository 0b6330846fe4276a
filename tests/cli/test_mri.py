"""`interp mri`, with a stand-in for the fit: its files, its store and its messages."""

import json
import stat
import sys

import pandas as pd
import pytest
from matplotlib.figure import Figure
from PIL import Image

import interp
from tests.support.commands import summary
from tests.support.scans import FAILING, QUADRANTS, save, small, write_atlas


@pytest.fixture
def mri(run, toy_atlas, fitted, tmp_path):
    for name, value in (("secret1", 5), ("secret2", FAILING), ("secret3", 7)):
        save(small(value), tmp_path / "bids" / f"sub-{name}" / "anat" / f"sub-{name}_T1w.nii.gz")
    own = ["--atlas", toy_atlas["atlas"], "--labels", toy_atlas["labels"]]
    return lambda *arguments: run("mri", *own, "--out", "out", *arguments)


def listed(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file()}


def test_a_failed_fit_is_listed_and_gives_nothing_else(mri, tmp_path):
    code, out, err = mri("bids")
    folder = tmp_path / "out"
    assert code == 0 and "2 of 3 scans passed" in out
    assert "Scan 2 failed quality control: planted." in err
    assert "secret" not in out + err + (folder / "summary.json").read_text()
    qc, volumes = pd.read_csv(folder / "qc.csv"), pd.read_csv(folder / "volumes.csv")
    assert qc[["scan", "number", "status"]].to_numpy().tolist() == [
        [f"sub-secret{n}_T1w", n, status] for n, status in ((1, "pass"), (2, "fail"), (3, "pass"))
    ]
    assert list(volumes)[:4] == ["scan", "region", "volume_mm3", "percent"]
    assert volumes.iloc[5].tolist() == ["sub-secret3_T1w", "Left front", 7001, 0.7001, "native"]
    assert volumes["region"].tolist() == QUADRANTS * 2
    each = ("plots/{}.png", "text/{}.txt", "masks/{}_brain.nii.gz", "masks/{}_regions.nii.gz")
    own = {name.format(f"sub-secret{n}_T1w") for name in each for n in (1, 3)}
    assert listed(folder) == {"qc.csv", "volumes.csv", "summary.json", "contact_sheet.png"} | own
    text = (folder / "text" / "sub-secret1_T1w.txt").read_text(encoding="utf-8").splitlines()
    assert (len(text), text[0]) == (4, "Left back has a volume of 5000 mm³, which is 0.50% of the brain.")
    sheet = Image.open(folder / "contact_sheet.png").convert("L")
    assert [sheet.getpixel((15 + 560 * at, 35)) for at in range(3)] == [FAILING, 5, 7]
    for root in (folder, tmp_path / "default-store"):
        assert (root / ".gitignore").read_text() == "*\n"
        assert not any(stat.S_IMODE(path.stat().st_mode) & 0o077 for path in [root, *root.rglob("*")])


def test_work_is_kept_by_content(mri, fitted, tmp_path):
    mri("bids")
    before = (tmp_path / "out" / "volumes.csv").read_bytes()
    (tmp_path / "bids").rename(tmp_path / "moved")
    mri("moved")
    assert fitted == [5, FAILING, 7] and (tmp_path / "out" / "volumes.csv").read_bytes() == before
    assert (summary(tmp_path / "out")["scans_cached"], summary(tmp_path / "out")["scans_computed"]) == (3, 0)
    save(small(8), tmp_path / "moved/sub-secret1/anat/sub-secret1_T1w.nii.gz")
    mri("moved", *(save(small(9), tmp_path / name) for name in ("copy1.nii", "copy2.nii")))
    assert fitted[3:] == [8, 9]
    interp.measure_scans(tmp_path / "copy1.nii", **write_atlas(tmp_path, (1, 2, 3, 9)))
    assert fitted[5:] == [9]


@pytest.mark.parametrize("part", ["json", "plot.png"])
def test_a_damaged_entry_is_fitted_again(mri, fitted, tmp_path, part):
    mri("bids/sub-secret1")
    (path,) = (tmp_path / "default-store" / "scans-v1").glob(f"*.{part}")
    path.write_bytes(path.read_bytes().replace(b"5000", b"6000") if part == "json" else b"")
    mri("bids/sub-secret1")
    assert fitted == [5, 5] and pd.read_csv(tmp_path / "out" / "volumes.csv")["volume_mm3"][0] == 5000


def test_an_interrupt_keeps_finished_scans(mri, fitted, monkeypatch):
    fit = interp.mri.pipeline.measure

    def interrupted(voxels, *rest):
        if voxels.max() == 7:
            raise KeyboardInterrupt
        return fit(voxels, *rest)

    with monkeypatch.context() as patch:
        patch.setattr("interp.mri.pipeline.measure", interrupted)
        assert mri("bids")[0] != 0
    assert mri("bids")[0] == 0 and fitted == [5, FAILING, 7]


def test_a_scan_that_breaks_the_fit_stops_no_other(mri, tmp_path, monkeypatch):
    fit = interp.mri.pipeline.measure

    def breaking(voxels, *rest):
        if voxels.max() == 5:
            raise RuntimeError("ITK ERROR")
        return fit(voxels, *rest)

    with monkeypatch.context() as patch:
        patch.setattr("interp.mri.pipeline.measure", breaking)
        mri("bids")
    assert pd.read_csv(tmp_path / "out" / "qc.csv")["status"].tolist() == ["fail", "fail", "pass"]
    assert "2 of 3 scans passed" in mri("bids")[1]


def test_a_new_run_removes_its_own_old_files_and_no_others(mri, tmp_path):
    mri("bids")
    (tmp_path / "out" / "plots" / "mine.png").touch()
    (tmp_path / "out" / "report.html").touch()
    save(small(FAILING), tmp_path / "bids/sub-secret1/anat/sub-secret1_T1w.nii.gz")
    mri("bids")
    left = listed(tmp_path / "out")
    assert {"plots/mine.png", "report.html", "plots/sub-secret3_T1w.png"} <= left
    assert not [name for name in left if "secret1" in name]
    assert "text/sub-secret1_T1w.txt" in listed(tmp_path / "out.earlier" / "out-1")
    code, _, err = mri("out/masks/sub-secret3_T1w_brain.nii.gz")
    assert code == 1 and "is an input" in err and listed(tmp_path / "out") == left


def test_a_run_without_a_manifest_is_kept_with_its_scans_files(mri, tmp_path):
    mri("bids")
    before = listed(out := tmp_path / "out")
    (out / ".interp-run.json").unlink()
    (out / ".written.json").write_text(json.dumps([name for name in before if "/" in name or "sheet" in name]))
    assert mri("bids/sub-secret1")[0] == 0 and listed(tmp_path / "out.earlier" / "out-1") == before


def test_bad_files_are_errors_that_stop_no_other_scan(mri, tmp_path):
    (tmp_path / "cut.nii").write_bytes(small().to_bytes()[:900])
    (tmp_path / "bids/sub-secret4_T1w.nii.gz").symlink_to("annex")
    code, _, err = mri("cut.nii")
    assert (code, err) == (
        1,
        "Error: cut.nii is unusable: it is cut short or damaged, or is not a NIfTI or MGH file.\n",
    )
    code, _, err = mri("cut.nii", "bids")
    assert code == 1 and "Scan 5 is unusable: it is a link to nothing" in err and "secret" not in err
    assert pd.read_csv(tmp_path / "out" / "qc.csv")["status"].tolist()[:3] == ["unreadable", "pass", "fail"]
    assert mri("bids/sub-secret2")[0] == 1


def test_no_earlier_run_or_file_of_the_users_is_lost(mri, fitted, tmp_path):
    (own := tmp_path / "out" / "masks" / "sub-secret1_T1w_brain.nii.gz").parent.mkdir(parents=True)
    own.write_text("mine")
    err = mri("bids")[2]
    assert "did not write" in err and "secret" not in err and not fitted
    assert listed(tmp_path / "out") == {"masks/" + own.name}
    own.unlink()
    mri("bids")
    before = listed(tmp_path / "out")
    (tmp_path / "cut.nii").write_bytes(small().to_bytes()[:900])
    code, _, err = mri("cut.nii")
    assert code == 1 and "is kept" in err and "cut short" in err and listed(tmp_path / "out") == before


def test_a_scan_in_mni_space_is_said_to_be(mri, tmp_path):
    code, _, err = mri(save(small(99), tmp_path / "=1+1.nii"))
    assert code == 0 and "already in MNI space" in err and summary(tmp_path / "out")["in_mni_space"] == 1
    assert pd.read_csv(tmp_path / "out" / "volumes.csv")[["scan", "space"]].iloc[0].tolist() == ["'=1+1", "MNI"]
    assert "native volumes are lost" in (tmp_path / "out" / "text" / "=1+1.txt").read_text(encoding="utf-8")


def test_another_commands_run_is_left_alone(mri, fitted, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "scores.csv").touch()
    (tmp_path / "out" / "summary.json").write_text(json.dumps({"format_version": 1, "command": "scaffold"}))
    assert "holds a run of interp scaffold" in mri("bids")[2] and not fitted


def test_the_extra_is_named(mri, monkeypatch):
    monkeypatch.delitem(sys.modules, "interp.mri.atlas", raising=False)
    monkeypatch.setitem(sys.modules, "SimpleITK", None)
    assert 'pip install ".[mri]"' in mri("bids")[2]


def test_the_notebook_display_has_no_id(mri, toy_atlas):
    scans = interp.measure_scans("bids", **toy_atlas)
    assert "secret" not in repr(scans) + scans._repr_html_() and "Left back" in scans._repr_html_()
    assert len(scans.plot(Figure().subplots()).collections[0].get_offsets()) == 8
