"""The loader's keywords, a `ModelSpec`, a grid file and every command with a model have the same options."""

from dataclasses import asdict, fields, replace
from inspect import signature
from pathlib import Path

import pytest

import interp
from interp import InterpError, ModelSpec
from interp.evaluation.settings import Grid
from interp.model.spec import option_names
from tests.support.commands import COMMANDS

LOADING, SERVING = set(option_names("loading")), set(option_names("serving"))
# What each command has no use for. The --adapter of align compare is its own.
OFFERED = {
    **dict.fromkeys(["scaffold", "steer", "prompts", "overreach lens", "align compare"], LOADING),
    **dict.fromkeys(["evaluate", "overreach run", "overreach guard"], LOADING | SERVING),
    "overreach score": (LOADING | SERVING) - {"adapter", "revision"},
    "align train": LOADING - {"adapter", "thinking"},
    "doctor": LOADING - {"thinking"},
    "cohort": {"revision", "trust_remote_code"},
}
TYPED = ["--dtype", "float16", "--device-map", "cpu", "--adapter", "a", "--revision", "r", "--trust-remote-code"]
MEANT = {"dtype": "float16", "device_map": "cpu", "adapter": "a", "revision": "r", "trust_remote_code": True}
HERE, THERE = "http://localhost:1/v1", "http://localhost:2/v1"


def grid_of(text):
    Path("grid.toml").write_text(text)
    return interp.read_grid("grid.toml")


def test_the_loaders_keywords_are_a_specs_fields_with_the_same_defaults():
    """The loader's `processor` is an object, and a spec's has options for one."""
    keywords = {name: one.default for name, one in signature(interp.load_model).parameters.items()}
    del keywords["source"], keywords["processor"]
    assert keywords == {name: getattr(ModelSpec("m"), name) for name in LOADING}


def test_every_command_with_a_model_offers_them():
    offered = {" ".join(path): {one.name for one in it.params} & (LOADING | SERVING) for path, it in COMMANDS.items()}
    assert {command: names for command, names in offered.items() if names} == OFFERED


@pytest.mark.parametrize(
    "command",
    [
        "doctor m",
        "prompts study.toml --model m --no-thinking",
        "scaffold study.toml --model m --no-thinking",
        "evaluate study.toml --model m --no-thinking",
        "overreach run demo --model m --limit 2 --no-thinking",
        "overreach guard demo --model m --limit 2 --no-thinking",
        "overreach lens demo --model m --no-thinking",
    ],
)
def test_what_is_typed_reaches_the_loader(run, monkeypatch, command):
    asked = []

    def load_model(source, **options):
        asked.append((source, options))
        raise InterpError("Far enough.")

    monkeypatch.setattr("interp.model.loading.load_model", load_model)
    monkeypatch.setitem(vars(interp), "load_model", load_model)
    assert "Far enough" in run(*command.split(), *TYPED)[2]
    assert asked == [("m", MEANT | ({"thinking": False} if "thinking" in command else {}))]


def test_a_grid_file_has_every_field_but_the_two_that_need_a_flag(run):
    with pytest.raises(InterpError, match=r"models\.0: unknown key 'zzz'") as refusal:
        grid_of('models = [{ model = "m", zzz = 1 }]')
    keys = str(refusal.value).rstrip(".").split("The keys are ")[1].split(", ")
    assert keys == [one.name for one in fields(ModelSpec) if one.name not in ("trust_remote_code", "allow_remote")]
    first, second = grid_of('models = ["m", { model = "n", revision = 2, retries = 0 }]').models
    assert asdict(first) == asdict(ModelSpec("m", "m")) and second == ModelSpec("n", "n", revision="2", retries=0)


@pytest.mark.parametrize(
    "table, message",
    [
        ('model = "m", Dtyp = "float32"', "grid.toml: models.0: unknown key 'Dtyp'. Did you mean 'dtype'?"),
        ('name = "m"', "grid.toml: the key 'models.0.model' is missing."),
        ('model = "m", timeout = nan', "grid.toml: models.0.timeout: Input should be a finite number."),
        ('model = "m", request = 1', "grid.toml: models.0.request: Input should be a valid dictionary."),
        ('model = "m", concurrency = 0', "concurrency must be at least 1, not 0."),
    ],
)
def test_a_grid_files_mistake_is_named(run, table, message):
    with pytest.raises(InterpError) as refusal:
        grid_of(f"models = [{{ {table} }}]")
    assert str(refusal.value) == message


def test_options_change_a_grids_models_where_they_apply():
    local, served = ModelSpec("a", dtype="bfloat16"), ModelSpec("b", endpoint=HERE, key_variable="OWN", retries=1)
    grid = Grid([], [local, served], interp.EvalSettings())
    assert grid.models_with() == [local, served] and grid.models_with(["b", "c"]) == [served, ModelSpec("c")]
    assert grid.models_with(dtype="float16") == [replace(local, dtype="float16"), served]
    with pytest.raises(InterpError, match="its server's to choose"):
        grid.models_with(["c"], endpoint=HERE, dtype="float16")


@pytest.mark.parametrize(
    "endpoint, given, key",
    [(None, "MINE", "OWN"), (HERE, None, "OWN"), (HERE, "MINE", "MINE"), (THERE, None, None), (THERE, "MINE", "MINE")],
)
def test_a_grids_key_follows_no_model_to_another_server(endpoint, given, key):
    grid = Grid([], [ModelSpec("b", endpoint=HERE, key_variable="OWN")], interp.EvalSettings())
    changes = {name: value for name, value in {"endpoint": endpoint, "key_variable": given}.items() if value}
    assert grid.models_with(**changes)[0].key_variable == key
