"""What holds for the whole tree: public names can be used from their docstrings, and tests stand alone."""

import ast
import dataclasses
import doctest
import inspect
import re
import typing
from functools import cached_property
from pathlib import Path

import pytest

import interp

TESTS, PACKAGE = Path(__file__).parent, Path(interp.__file__).parent
MAIN = """
    load_model load_study paired_prompts capture confidence_shift logit_lens scaffold_direction probe_phrases null_test
    run_scaffold sweep_edits causal_test localise generate_replies run_steering explore to_nnsight run_evaluation
    face_prompts fit_response_curve Answers Prompt Runner Cue own_opening steer_wordings
"""


def classes_in(hint):
    if inspect.isclass(hint) and hint.__module__.startswith("interp."):
        return [hint]
    return [one for part in typing.get_args(hint) for one in classes_in(part)]


def public():
    """The exports, the classes that they return, and the methods of both."""
    found = {name: getattr(interp, name) for name in interp.__all__}
    returned = (one.__annotations__.get("return") for one in list(found.values()) if inspect.isfunction(one))
    found |= {one.__name__: one for hint in returned for one in classes_in(hint)}
    for name, kind in [(name, one) for name, one in found.items() if inspect.isclass(one)]:
        for member, one in inspect.getmembers_static(kind):
            is_ours = any(member in vars(base) for base in kind.__mro__ if base.__module__.startswith("interp."))
            if (
                is_ours
                and member[0] != "_"
                and (inspect.isfunction(one) or isinstance(one, property | cached_property))
            ):
                found[f"{name}.{member}"] = one
    return found


def arguments(one):
    if dataclasses.is_dataclass(one):
        return [field.name for field in dataclasses.fields(one)]
    if hasattr(one, "model_fields"):
        return list(one.model_fields)
    is_built = inspect.isclass(one) and one.__name__ in interp.__all__ and inspect.isfunction(one.__init__)
    return list(inspect.signature(one).parameters) if inspect.isfunction(one) or is_built else []


def docstring(name, one):
    if inspect.isclass(one):
        # A dataclass with none is given its signature.
        return "" if (one.__doc__ or "").startswith(f"{one.__name__}(") else one.__doc__
    kind, _, member = name.partition(".")
    owners = public_classes()[kind].__mro__ if member else ()
    return one.__doc__ or next(
        filter(None, (vars(base)[member].__doc__ for base in owners if member in vars(base))), ""
    )


def public_classes():
    return {name: one for name, one in PUBLIC.items() if inspect.isclass(one)}


PUBLIC = public()


def test_every_public_name_has_a_docstring_that_names_its_arguments():
    lacking = {}
    for name, one in PUBLIC.items():
        words = set(re.findall(r"\w+", docstring(name, one) or ""))
        unnamed = [each for each in arguments(one) if each not in words | {"self", "ax", "options"} and each[0] != "_"]
        if unnamed or not words:
            lacking[name] = unnamed or "all"
    assert not lacking


@pytest.mark.parametrize("name", MAIN.split())
def test_a_main_name_has_an_example_that_runs(name, tiny_model, demo, model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"interp": interp, "model": tiny_model("idefics3"), "study": demo}
    examples = doctest.DocTestParser().get_examples(PUBLIC[name].__doc__)
    assert examples
    for example in examples:
        exec(re.sub("HuggingFaceTB/[\\w-]+", str(model_folder), example.source), names)


def test_tests_mirror_the_package_and_import_no_other_test():
    for path in TESTS.rglob("test_*.py"):
        assert (PACKAGE / path.parent.relative_to(TESTS)).is_dir(), path
        imports = (
            node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.Import | ast.ImportFrom)
        )
        assert not [line for line in map(ast.unparse, imports) if re.search(r"\btest_", line)], path
