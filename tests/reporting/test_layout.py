"""The owner of run folders, on a small made-up layout: failures at every step, several writers, and odd places."""

import errno
import json
import os
import stat
import subprocess
import sys
from contextlib import suppress
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

from interp.errors import InterpError
from interp.reporting import commit
from interp.reporting.layout import Layout
from interp.reporting.runs import RunFiles
from interp.store.private import write_private

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and exchanges folders")

LAYOUT = Layout("toy", private=("patients.csv", "old.csv", "new.csv"), aggregate=("means.csv",))
STEPS = ("mkdir", "open", "rename", "replace", "link", "unlink", "rmdir", "fsync", "chmod")


def files_of(name):
    """Each run has a file that the other lacks, and one in a subfolder."""
    own = "old.csv" if name == "A" else "new.csv"
    return {file: f"secret {name}".encode() for file in ("patients.csv", own, "scans/one.csv")} | {
        "means.csv": name.encode()
    }


def write(out, name, **facts):
    LAYOUT.write(out, files_of(name), LAYOUT.summary({"model": name, **facts}))


def seen(folder):
    """The runs that someone who lists the folder and opens its files finds any part of."""
    names = {path.read_text()[-1] for path in folder.glob("*.csv")}
    names |= {path.read_text()[-1] for path in folder.glob("scans/*.csv")}
    return names | {json.loads(path.read_text())["model"] for path in folder.glob("summary.json")}


def whole(folder):
    """The name of the one run that is all there, or None."""
    name, *others = seen(folder) or [None]
    return None if others or not all((folder / file).exists() for file in ("summary.json", *files_of(name))) else name


def wholes(root):
    return sorted(filter(None, (whole(path.parent) for path in root.rglob("summary.json"))))


def untracked(root):
    listed = subprocess.check_output(["git", "ls-files", "--others", "--exclude-standard"], cwd=root, text=True)
    return [root / name for name in listed.splitlines()]


def break_at(patch, step, fail):
    """Call `fail` in place of that file-system call. The list that is returned says whether it came."""
    calls, came = count(), []

    def broken(function):
        def call(*arguments, **options):
            if next(calls) == step:
                came.append(True)
                fail()
            return function(*arguments, **options)

        return call

    for name in STEPS:
        patch.setattr(os, name, broken(getattr(os, name)))
    patch.setattr(commit, "_exchange", broken(commit._exchange))
    return came


def fork(work):
    if (child := os.fork()) == 0:
        try:
            work()
            os._exit(0)
        finally:
            os._exit(1)
    return child


def status(child):
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def killed_at(step, work):
    def die():
        break_at(pytest.MonkeyPatch(), step, lambda: os._exit(9))
        work()

    code = status(fork(die))
    assert code in (0, 9)
    return code == 9


def failed_at(step, work):
    def full():
        raise OSError(errno.ENOSPC, "No space left on device")

    with pytest.MonkeyPatch.context() as patch, suppress(InterpError):
        came = break_at(patch, step, full)
        work()
    return bool(came)


def refuse(*_):
    raise OSError(errno.EINVAL, "Invalid argument")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    return tmp_path


@pytest.mark.parametrize("stopped_at", [killed_at, failed_at])
@pytest.mark.parametrize("place, new", [("ours", "B"), ("ours", "A"), ("user's", "B"), ("user's", "A"), ("NFS", "B")])
def test_a_writer_that_stops_at_any_step_leaves_one_whole_run(repository, monkeypatch, stopped_at, place, new):
    if place == "NFS":
        monkeypatch.setattr(commit, "_exchange", refuse)
    outcomes = set()
    for step in count():
        (root := repository / str(step)).mkdir()
        out = root / "out"
        if place == "user's":
            out.mkdir()
            (out / "notes.txt").write_text("mine")
        write(out, "A")
        if not stopped_at(step, lambda out=out: write(out, new)):
            break
        assert len(seen(out)) <= 1 and wholes(root)
        if place == "ours" or stopped_at is failed_at or (out / "summary.json").exists():
            assert whole(out)
        assert not [path for path in untracked(root) if b"secret" in path.read_bytes()]

        RunFiles(out).check("summary.json", *files_of("A"), *files_of("B"))
        outcomes.add(whole(out))
        assert "A" in wholes(root)
        write(out, new)
        assert whole(out) == new and wholes(root) == sorted({"A", new})
        assert not list(root.rglob("*partial*"))
        assert place != "user's" or (out / "notes.txt").read_text() == "mine"
    assert step > 20 and outcomes == {"A", new}


@pytest.mark.parametrize("stopped_at", [killed_at, failed_at])
def test_a_single_file_is_whole_and_its_remains_are_ignored_and_cleared(repository, stopped_at):
    for step in count():
        (folder := repository / str(step)).mkdir()
        write_private(path := folder / "records.jsonl", b"secret A")
        if not stopped_at(step, lambda path=path: write_private(path, b"secret B")):
            break
        assert path.read_bytes() in (b"secret A", b"secret B")
        assert not [one for one in untracked(folder) if b"secret" in one.read_bytes()]
        write_private(path, b"secret B")
        assert sorted(one.read_bytes() for one in folder.rglob("*.jsonl")) == [b"secret A", b"secret B"]
        assert not list(folder.rglob("*partial*"))
    assert step > 10


@pytest.mark.parametrize("is_users", [False, True])
def test_writers_at_once_lose_no_run(repository, is_users):
    out = repository / "out"
    if is_users:
        (out / "mine").mkdir(parents=True)

    def work(name):
        for _ in range(8):
            LAYOUT.check(out)
            write(out, name)

    children = [fork(lambda name=name: work(name)) for name in "ABC"]
    assert list(map(status, children)) == [0] * 3
    assert whole(out) and set(wholes(repository)) == set("ABC") and len(wholes(repository)) <= 4
    assert (out / "mine").is_dir() == is_users


def test_runs_in_turn_are_each_kept_once_in_a_private_place(repository, caplog):
    out, shelf = repository / "out", repository / "out.earlier"
    write(out, "A", prompts_computed=5)
    write(out, "A", prompts_computed=0)
    assert not shelf.exists() and not caplog.text
    for name in "BABAB":
        write(out, name, prompts_computed=0)
    assert {path.name: whole(path) for path in shelf.glob("out-*")} == {"out-1": "A", "out-2": "B"}
    assert caplog.messages[-1].endswith(f"is kept in {shelf / 'out-1'}.")
    assert stat.S_IMODE(shelf.stat().st_mode) == 0o700 and untracked(repository) == []

    # A copy that is no longer whole does not stand for the run.
    (shelf / "out-2" / "patients.csv").unlink()
    write(out, "A")
    assert whole(shelf / "out-3") == "B"


def test_a_run_with_other_results_or_fewer_files_is_another_run(tmp_path):
    summary, table = LAYOUT.summary({}), pd.DataFrame({"x": [1, 2]})
    for contents in ({"patients.csv": table[:1]}, {"patients.csv": table, "means.csv": table}, {"patients.csv": table}):
        LAYOUT.write(tmp_path / "out", contents, summary)
    assert len(list(tmp_path.glob("out.earlier/*/patients.csv"))) == 2


def test_the_working_directory_and_a_link_stay_what_they_are(tmp_path, monkeypatch):
    (real := tmp_path / "real").mkdir(mode=0o750)
    (link := tmp_path / "link").symlink_to(real)
    for name in "AB":
        write(link, name)
    assert link.is_symlink() and whole(real) == "B" and stat.S_IMODE(real.stat().st_mode) == 0o750
    monkeypatch.chdir(real)
    write(Path(), "C")
    assert whole(Path()) == whole(real) == "C" and whole(real / "real.earlier" / "real-1") == "B"


def test_a_file_with_the_run_s_own_content_becomes_the_run_s(tmp_path):
    write_private(tmp_path / "out" / "means.csv", b"A")
    with pytest.raises(InterpError, match=r"would be lost: means\.csv"):
        write(tmp_path / "out", "B")
    write(tmp_path / "out", "A")
    assert wholes(tmp_path) == ["A"] and "means.csv" in RunFiles(tmp_path / "out")


def test_a_folder_that_was_emptied_holds_no_run(tmp_path):
    Layout("other", ("x.csv",)).write(out := tmp_path / "out", {"x.csv": b"x"})
    with pytest.raises(InterpError, match="holds a run of interp other"):
        write(out, "A")
    (out / "x.csv").unlink()
    write(out, "A")
    assert list(tmp_path.iterdir()) == [out] and whole(out) == "A"


def test_a_manifest_cannot_name_a_file_outside_its_folder(tmp_path):
    write(out := tmp_path / "out", "A")
    manifest = out / ".interp-run.json"
    manifest.write_text(manifest.read_text().replace("old.csv", "../mine.csv"))
    with pytest.raises(InterpError, match="is damaged"):
        write(out, "B")
