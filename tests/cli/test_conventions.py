"""What all commands have in common."""

import re
import subprocess
import sys
from collections import defaultdict

import pytest

from interp.cli.main import EXAMPLES
from tests.support.commands import COMMANDS, parse


def test_the_help_has_an_example_of_every_command_that_parses(run):
    code, said, _ = run("--help")
    assert code == 0 and sorted(map(parse, EXAMPLES)) == sorted(COMMANDS)
    for line in EXAMPLES:
        assert f" {line}\n" in said and f"Example: {line}\n" in run(*parse(line), "--help")[1]


def test_the_help_imports_nothing_heavy():
    heavy = {"torch", "numpy", "pandas", "matplotlib", "pydantic"}
    program = f"import sys, interp.cli.main; sys.exit(bool({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_an_option_has_help_and_one_kind_of_value_in_every_command(run):
    kinds = defaultdict(set)
    for path, command in COMMANDS.items():
        assert all(one.help for one in command.params)
        for name, kind in re.findall(r"(?m)^  (--[\w-]+) (\S+)", run(*path, "--help")[1]):
            kinds[name].add(re.sub(r"list\[(.*)\]", r"\1", kind))
    assert kinds["--limit"] == {"<int>"} and {name: found for name, found in kinds.items() if len(found) > 1} == {}


@pytest.mark.parametrize("path", COMMANDS, ids=" ".join)
def test_a_mistake_is_one_line(run, path):
    code, said, complaint = run(*path, "--no-such-option")
    assert (code, said) == (2, "") and complaint.startswith("Error: ") and complaint.count("\n") == 1
