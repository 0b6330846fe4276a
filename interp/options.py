"""What commands share: their options, and how a run's summary is printed."""

import textwrap
import tomllib
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

from typer import Argument, Option

from interp.errors import InterpError, some

if TYPE_CHECKING:
    from interp.model.model import Model
    from interp.runner.cluster import Cluster

DEFAULT_MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"
Number = TypeVar("Number", int, float)

StudyName = Annotated[
    str,
    Argument(
        metavar="STUDY",
        help="A study file, or a built-in: demo, oasis3, for2107, nhanes-depression, nhanes-cognition, ds002748.",
    ),
]
Data = Annotated[Path | None, Option(help="The study's folder of tables, or its one table. Default: beside it.")]
Format = Annotated[str | None, Option(help="Records as list, sentences or json. Default: the study's, or list.")]
Limit = Annotated[int | None, Option(help="Use a seeded sample of this many patients, balanced by class.")]
Store = Annotated[Path | None, Option(help="The cache of results. Default: $INTERP_STORE, or .interp/store.")]
OutFile = Annotated[Path | None, Option(help="Write to this file instead of standard output.")]
ModelName = Annotated[str, Option("--model", help="A hub id, a model or peft adapter folder, or a short name.")]
Dtype = Annotated[str | None, Option(help="Default: float32. bfloat16 and float16 are faster, and bias a shift.")]
Thinking = Annotated[
    bool | None, Option(help="Have the model reason before it answers. Default: if it does so itself.")
]
DeviceMap = Annotated[str | None, Option(help="A device, or auto. Default: every GPU, else the CPU.")]
Adapter = Annotated[str | None, Option(help="A peft adapter to put on the model.")]
Revision = Annotated[str | None, Option(help="A branch, tag or commit on the hub.")]
RemoteCode = Annotated[bool, Option("--trust-remote-code", help="Run the code in the model's repository.")]
Processor = Annotated[
    list[str] | None, Option(metavar="NAME=VALUE", help="For the image processor, such as do_image_splitting=false.")
]
Endpoint = Annotated[str | None, Option(metavar="URL", help="Ask this OpenAI-compatible server.")]
AllowRemote = Annotated[bool, Option("--allow-remote", help="Send records and images to an endpoint elsewhere.")]
KeyVariable = Annotated[
    str | None, Option(help="Holds the endpoint's key. Default: none, or OPENAI_API_KEY for OpenAI.")
]
Concurrency = Annotated[int | None, Option(help="Requests at once. Default: 8.")]
Retries = Annotated[int | None, Option(help="Of a request that fails. Default: 6.")]
Timeout = Annotated[float | None, Option(help="Seconds for a request. Default: 300.")]
Tokens = Annotated[int | None, Option(help="The most in a reply. Default: 512, or 4096 if it thinks.")]
Ray = Annotated[str | None, Option(metavar="ADDRESS", help="Spread the work over this Ray cluster: HOST:PORT or auto.")]
Gpus = Annotated[float | None, Option(help="With --ray. Default: 1 if the cluster has GPUs.")]
Cpus = Annotated[int | None, Option(help="With --ray. Default: 1 beside a GPU, else a whole node's.")]


def open_cluster(
    address: str | None, gpus: float | None = None, cpus: int | None = None
) -> "AbstractContextManager[Cluster | None]":
    if address is None:
        if gpus is not None or cpus is not None:
            raise InterpError("--gpus-per-worker and --cpus-per-worker need --ray.")
        return nullcontext()
    from interp.runner.cluster import Cluster

    return Cluster(address, gpus=gpus, cpus=cpus)


def open_model(
    name: str,
    dtype: str | None,
    device_map: str | None,
    adapter: str | None,
    revision: str | None,
    remote: bool,
    thinking: bool | None = None,
) -> "Model":
    from interp.model.loading import load_model, silence_libraries

    silence_libraries()
    return load_model(
        name,
        dtype=dtype,
        device_map=device_map,
        adapter=adapter,
        revision=revision,
        trust_remote_code=remote,
        thinking=thinking,
    )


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


def refuse_nameless(endpoint: str | None, named: object, option: str = "--model") -> None:
    if endpoint is not None and not named:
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


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def print_summary(summary: Mapping[str, Any], out: Path, file: str = "report.html") -> None:
    lines = [f"Caution: {caution}" for caution in summary["cautions"]]
    lines += [f"{topic}: {sentence}" for topic, sentence in summary["findings"].items()]
    print("\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines))
    if "prompts_computed" in summary:
        print(f"Prompts: {summary['prompts_computed']} computed, {summary['prompts_cached']} from the store.")
    print(f"{Path(file).stem.capitalize()}: {out / file}")
