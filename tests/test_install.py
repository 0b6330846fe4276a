"""The package as pip installs it: from a wheel and from a git URL, outside the checkout, with no extra."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

ROOT = Path(__file__).parent.parent
PIP = [sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"]
ALONE = ["--no-index", "--no-deps", "--no-build-isolation"]


def required(lines, extras=("",), found=None):
    """The installed distributions that these requirements bring, directly or not."""
    found = {} if found is None else found
    for one in map(Requirement, lines or ()):
        if one.marker is None or any(one.marker.evaluate({"extra": extra}) for extra in extras):
            package = distribution(one.name)
            if (key := (package.name, *sorted(one.extras))) not in found:
                found[key] = package
                required(package.requires, ("", *one.extras), found)
    return found.values()


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A repository of the files that git would take from the checkout."""
    copy = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "interp", copy / "interp")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.invalid", "-c", "commit.gpgsign=false"]
    for step in (["init", "--quiet"], ["add", "."], ["commit", "--quiet", "--message", "All"]):
        subprocess.run([*git, *step], cwd=copy, check=True)
    return copy


@pytest.fixture
def bare(tmp_path):
    """A new environment, with links to the required packages alone: installing torch anew would take minutes."""
    venv.create(home := tmp_path / "environment", symlinks=True)
    site = Path(sysconfig.get_path("purelib", "venv", {"base": str(home)}))
    for package in required(tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]):
        for top in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            if not (site / top).exists():
                (site / top).symlink_to(package.locate_file(top))
    return home


@pytest.mark.parametrize("way", ["wheel", "git"])
def test_scaffold_and_figures_run_and_each_extra_is_named(way, source, bare, model_folder, tmp_path):
    if way == "wheel":
        subprocess.run([*PIP, "wheel", *ALONE, "--wheel-dir", tmp_path, source], check=True)
        (target,) = tmp_path.glob("*.whl")
        listed = subprocess.check_output(["git", "ls-files", "interp"], cwd=source, text=True).split()
        assert set(listed) <= set(zipfile.ZipFile(target).namelist())
    else:
        target = f"git+{source.as_uri()}"
    subprocess.run([*PIP, "--python", bare / "bin" / "python", "install", *ALONE, target], check=True)
    (work := tmp_path / "work").mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(program, *arguments):
        command = [bare / "bin" / program, *map(str, arguments)]
        return subprocess.run(command, cwd=work, env=environment, capture_output=True, text=True)

    done = run("interp", "scaffold", "--model", model_folder, "--limit", 4, "--layer", 2)
    assert done.returncode == 0, done.stderr
    assert json.loads((work / "runs" / "demo" / "summary.json").read_text())["layer"] == 2
    assert run("python", "-c", "import interp; print(interp.__file__)").stdout.startswith(str(bare))
    if way == "wheel":
        assert run("interp", "figures", "runs/demo").stdout == "runs/figures/demo: 24 files\n"
        (work / "scan.nii").touch()
        assert "need the mri extra" in run("interp", "mri", "scan.nii").stderr
        for name, extra in (("explore(None, None)", "lab"), ("synthetic_scan(0)", "mri")):
            assert f"the {extra} extra" in run("python", "-c", f"import interp; interp.{name}").stderr
