"""A model that is not loaded yet: what to load, or which server to ask.

The commands' model options and a grid file's keys are made from these fields. So a new option for loading is a field
here and a keyword of `load_model`, and nothing else.
"""

from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interp.errors import InterpError

if TYPE_CHECKING:
    from interp.model.model import Model

# A server chooses these for itself.
LOCAL_ONLY = ("dtype", "device_map", "adapter", "processor")


def _option(group: str, help: str, default: Any = None, **shown: str) -> Any:
    """A field that commands offer as an option, with this help. `load_model` takes those of the group "loading"."""
    return field(default=default, metadata={"group": group, "option": {"help": help, **shown}})


@dataclass(frozen=True)
class ModelSpec:
    """A model that is not loaded yet, or one on a server. Evaluations, audits and clusters take it as a model.

    Args:
        model: A hub id, a model or peft adapter folder, or a short name. With `endpoint`, the server's name for it.
        name: What results call it. By default that is `model`, with `adapter` if there is one.
        dtype, device_map, adapter, trust_remote_code, thinking: As for `load_model`.
        revision: As for `load_model`. With `endpoint`, any text that vouches for the server's weights, so that stored
            replies are used again.
        processor: Options for the image processor, in place of the study's.
        tokens: The most tokens in a reply, in place of the run's limit.
        gpus: GPUs for each worker, in place of the cluster's number.
        endpoint: The URL of an OpenAI-compatible server to ask, in place of loading the model.
        allow_remote: Let records and images go to an endpoint on another machine.
        key_variable: The environment variable with the server's key. Without it, only OpenAI gets a key.
        concurrency, retries, timeout: Requests at once, further tries of one that fails, and the seconds for each.
        request: Added to the body of each request.

    Example:
        >>> spec = interp.ModelSpec("HuggingFaceTB/SmolVLM-500M-Instruct", name="small")
        >>> run = interp.run_evaluation([spec], study)
    """

    model: str
    name: str | None = None
    dtype: str | None = _option("loading", "Default: float32. bfloat16 and float16 are faster, and bias a shift.")
    device_map: str | None = _option("loading", "A device, or auto. Default: every GPU, else the CPU.")
    adapter: str | None = _option("loading", "A peft adapter to put on the model.")
    revision: str | None = _option("loading", "A branch, tag or commit on the hub.")
    trust_remote_code: bool = _option("loading", "Run the code in the model's repository.", False)
    processor: dict[str, Any] | None = None
    thinking: bool | None = _option(
        "loading", "Have the model reason before it answers. Default: if it does so itself."
    )
    tokens: int | None = None
    gpus: float | None = None
    endpoint: str | None = _option("serving", "Ask this OpenAI-compatible server.", metavar="URL")
    allow_remote: bool = _option("serving", "Send records and images to an endpoint elsewhere.", False)
    key_variable: str | None = _option(
        "serving", "Holds the endpoint's key. Default: none, or OPENAI_API_KEY for OpenAI."
    )
    concurrency: int = _option("serving", "Requests at once. Default: 8.", 8)
    retries: int = _option("serving", "Of a request that fails. Default: 6.", 6)
    timeout: float = _option("serving", "Seconds for a request. Default: 300.", 300)
    request: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not str(self.model).strip():
            raise InterpError("A model's name is empty.")
        for name, least in (("tokens", 1), ("gpus", 0), ("concurrency", 1), ("retries", 0), ("timeout", 0.001)):
            if (value := getattr(self, name)) is not None and not value >= least:
                raise InterpError(f"{name} must be at least {least}, not {value}.")
        for name in LOCAL_ONLY:
            if self.endpoint is not None and getattr(self, name) is not None:
                raise InterpError(f"An endpoint's {name} is its server's to choose, and cannot be set here.")

    @property
    def title(self) -> str:
        """What results call the model."""
        return self.name or "+".join(map(str, filter(None, (self.model, self.adapter))))

    def load(self) -> "Model":
        """Load the model in this process, with `load_model`."""
        # `interp --help` reads this module, and must not wait for torch.
        from interp.model.loading import load_model

        return load_model(self.model, **{name: getattr(self, name) for name in option_names("loading")})

    def found_from(self, folder: Path) -> "ModelSpec":
        """With its model and adapter as absolute paths, if they are folders in `folder`. It keeps its title."""

        def located(name: str | None) -> Any:
            return str((folder / name).absolute()) if name and (folder / name).is_dir() else name

        if self.endpoint is not None:
            return self
        return replace(self, model=located(self.model), adapter=located(self.adapter), name=self.title)


def option_names(group: str) -> tuple[str, ...]:
    return tuple(one.name for one in fields(ModelSpec) if one.metadata.get("group") == group)
