"""Run commands as users do, in a folder with a small study of their own."""

import json
import shlex
import sys

import pytest
import typer

from interp.cli.main import app, main
from tests.support.reference import noise_image

STUDY = """
[cohort]
tables = ["t.csv"]
id = "id"
label = "group"
positive = ["a"]
negative = ["b"]
[task]
positive = "Cognitive Decline"
negative = "Cognitive Normal"
[processor]
do_image_splitting = false
[conditions.same]
preamble = "You are given a patient's clinical information."
[conditions.picture]
preamble = "A picture follows."
image = "picture.png"
"""


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text(STUDY)
    (tmp_path / "t.csv").write_text(
        "id,group,age\n" + "".join(f"secret{i},{'ab'[i % 2]},{20 + i}\n" for i in range(40))
    )
    (tmp_path / "few.txt").write_text("=1+1\n<script>alert(1)</script>\nIt costs $5 or $6.\n")
    noise_image(0).save(tmp_path / "picture.png")

    def run(*arguments):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["interp", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return stop.value.code, *capsys.readouterr()

    return run


def summary(folder):
    return json.loads((folder / "summary.json").read_text(), parse_constant=pytest.fail)


def leaves(group, path=()):
    for name, command in group.commands.items():
        yield from leaves(command, (*path, name)) if hasattr(command, "commands") else [((*path, name), command)]


COMMANDS = dict(leaves(typer.main.get_command(app)))


def parse(line):
    """Raises if the line names no command, or has options that the command does not take."""
    words = shlex.split(line, comments=True)[1:]
    (path,) = [path for path in COMMANDS if tuple(words[: len(path)]) == path]
    COMMANDS[path].make_context(path[-1], words[len(path) :])
    return path
