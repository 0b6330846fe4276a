"""What commands share: their options, alone or in groups, and how a run's summary is printed."""

import textwrap
import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from functools import wraps
from inspect import Parameter, Signature, signature
from pathlib import Path
from typing import Annotated, Any, TypeVar

from typer import Argument, Option

from interp.errors import InterpError, some
from interp.model.spec import ModelSpec, option_names

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
Number = TypeVar("Number", int, float)

StudyName = Annotated[
    str,
    Argument(
        metavar="STUDY",
        help="A study file, or a built-in: demo, oasis3, for2107, nhanes-depression, "
        "nhanes-cognition, ds002748, vqa-rad.",
    ),
]
Data = Annotated[Path | None, Option(help="The study's folder of tables, or its one table. Default: beside it.")]
Format = Annotated[str | None, Option(help="Records as list, sentences or json. Default: the study's, or list.")]
Limit = Annotated[int | None, Option(help="Use a seeded sample of this many patients, balanced by class.")]
Store = Annotated[Path | None, Option(help="The cache of results. Default: $INTERP_STORE, or .interp/store.")]
OutFile = Annotated[Path | None, Option(help="Write to this file instead of standard output.")]
ModelName = Annotated[str, Option("--model", help="A hub id, a model or peft adapter folder, or a short name.")]
Processor = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="For the image processor, such as do_image_splitting=false.")
]
Tokens = Annotated[int | None, Option(help="The most in a reply. Default: 512, or 4096 if it thinks.")]
RayAddress = Annotated[
    str | None, Option(metavar="ADDRESS", help="Spread the work over this Ray cluster: HOST:PORT or auto.")
]


@dataclass(frozen=True)
class Group:
    """Options that a command declares as one parameter, `Annotated[..., group]`, which gets what `build` makes of them.

    They are `build`'s named parameters, and then these `fields` of `ModelSpec`. Those that are None are left out.
    """

    build: Callable[..., Any]
    fields: tuple[str, ...] = ()

    def without(self, *names: str) -> "Group":
        return replace(self, fields=tuple(name for name in self.fields if name not in names))

    def options(self) -> list[Parameter]:
        named = [one for one in signature(self.build).parameters.values() if one.kind is not one.VAR_KEYWORD]
        return [*named, *map(_field_as_option, self.fields)]


def _field_as_option(name: str) -> Parameter:
    """It has no default of its own, so that what was typed can be told from what a grid file or the spec says."""
    field = ModelSpec.__dataclass_fields__[name]
    kind: Any = field.type
    flag, kind, default = ([f"--{name.replace('_', '-')}"], kind, False) if kind is bool else ([], kind | None, None)
    annotation = Annotated[kind, Option(*flag, **field.metadata["option"])]
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)


def spelt_out(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer needs it, with a parameter for each option of its groups. A spec's fields go last."""
    declared = signature(command).parameters
    marks = {name: getattr(one.annotation, "__metadata__", [None])[-1] for name, one in declared.items()}
    groups = {name: mark for name, mark in marks.items() if isinstance(mark, Group)}
    shown = [one for name in declared for one in (groups[name].options() if name in groups else [declared[name]])]
    shown.sort(key=lambda one: any(one.name in group.fields for group in groups.values()))

    @wraps(command)
    def run(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group.build(**given(**{one.name: values.pop(one.name) for one in group.options()}))
        command(**values)

    vars(run)["__signature__"] = Signature([one.replace(kind=Parameter.KEYWORD_ONLY) for one in shown])
    run.__annotations__ = {one.name: one.annotation for one in shown}
    return run


def _model_options(**chosen: Any) -> dict[str, Any]:
    """Every command that has a model comes through here, so this is where its libraries are silenced."""
    from interp.model.loading import silence_libraries

    silence_libraries()
    return chosen


def _one_model(model: ModelName = DEFAULT_MODEL, **chosen: Any) -> ModelSpec:
    return ModelSpec(model, **_model_options(**chosen))


@contextmanager
def open_cluster(
    ray: RayAddress = None,
    gpus_per_worker: Annotated[float | None, Option(help="With --ray. Default: 1 if the cluster has GPUs.")] = None,
    cpus_per_worker: Annotated[
        int | None, Option(help="With --ray. Default: 1 beside a GPU, else a whole node's.")
    ] = None,
) -> Iterator[Any]:
    """Yields a `Cluster`, or None without an address."""
    if ray is not None:
        from interp.runner.cluster import Cluster

        with Cluster(ray, gpus=gpus_per_worker, cpus=cpus_per_worker) as cluster:
            yield cluster
    elif gpus_per_worker is None and cpus_per_worker is None:
        yield None
    else:
        raise InterpError("--gpus-per-worker and --cpus-per-worker need --ray.")


# MODEL gives a `ModelSpec`. The others give keywords for one, to commands that name their models in another way.
MODEL = Group(_one_model, option_names("loading"))
LOADING = Group(_model_options, option_names("loading"))
TOKENIZER = Group(_model_options, ("revision", "trust_remote_code"))
SERVING_OR_LOADING = Group(_model_options, option_names("serving") + option_names("loading"))

Model = Annotated[ModelSpec, MODEL]
ModelOptions = Annotated[dict[str, Any], SERVING_OR_LOADING]
Ray = Annotated[AbstractContextManager[Any], Group(open_cluster)]


def folder(out: Path | None, name: str) -> Path:
    return Path("runs", name) if out is None else out.expanduser()


def assigned(items: list[str], option: str) -> dict[str, str]:
    parts = [item.partition("=") for item in items]
    found = {name.strip(): value.strip() for name, sign, value in parts if sign}
    if len(found) < len(items):
        raise InterpError(f"{option} takes NAME=VALUE, once for each name.")
    return found


def image_options(items: list[str] | None) -> dict[str, Any] | None:
    """Values are written as under [processor] in a study file."""
    if not items:
        return None
    try:
        return tomllib.loads("\n".join(f"{name} = {value}" for name, value in assigned(items, "--processor").items()))
    except tomllib.TOMLDecodeError:
        raise InterpError("--processor takes values as TOML has them: false, 512, or {longest_edge = 512}.") from None


def refuse_nameless(chosen: Mapping[str, Any], named: object, option: str = "--model") -> None:
    if "endpoint" in chosen and not named:
        raise InterpError(f"An endpoint needs {option}, with the server's name for it.")


def refuse_failures(failed: Iterable[str]) -> None:
    if distinct := list(dict.fromkeys(failed)):
        raise InterpError(f"{some(distinct)} failed. All other results are written.")


def numbers(text: str, read: Callable[[str], Number], rule: str) -> list[Number]:
    try:
        return [read(part) for part in text.split(",")]
    except ValueError:
        raise InterpError(f"{rule} with commas between them, not {text!r}.") from None


def names(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]


def names_if_any(text: str | None) -> list[str] | None:
    return None if text is None else names(text)


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def print_summary(summary: Mapping[str, Any], out: Path, file: str = "report.html") -> None:
    lines = [f"Caution: {caution}" for caution in summary["cautions"]]
    lines += [f"{topic}: {sentence}" for topic, sentence in summary["findings"].items()]
    print("\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines))
    if "prompts_computed" in summary:
        print(f"Prompts: {summary['prompts_computed']} computed, {summary['prompts_cached']} from the store.")
    print(f"{Path(file).stem.capitalize()}: {out / file}")
