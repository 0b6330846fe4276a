"""A model that is not loaded yet: what to load, or which server to ask."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interp.errors import InterpError

if TYPE_CHECKING:
    from interp.model.model import Model

PAPER_MODELS = {
    # Table 7 links InternVL2.5 under these names, and its text means 3.5. Only the copies in transformers' own
    # format, here and for LLaVA, load without running code from their repositories.
    "InternVL3.5-4B": "OpenGVLab/InternVL3_5-4B-HF",
    "InternVL3.5-14B": "OpenGVLab/InternVL3_5-14B-HF",
    "GLM-4.1V-9B": "zai-org/GLM-4.1V-9B-Thinking",
    "GLM-4.6V-Flash": "zai-org/GLM-4.6V-Flash",
    "LLaVA-OV-1.5-4B": "Deep-VLM/LLaVA-OneVision-1.5-4B-Instruct-hf",
    "Ministral-3-3B": "mistralai/Ministral-3-3B-Instruct-2512-BF16",
    "Ministral-3-14B": "mistralai/Ministral-3-14B-Instruct-2512-BF16",
    "Qwen2.5-VL-3B": "Qwen/Qwen2.5-VL-3B-Instruct",
    "Qwen2.5-VL-32B": "Qwen/Qwen2.5-VL-32B-Instruct",
    "Qwen2.5-VL-72B": "Qwen/Qwen2.5-VL-72B-Instruct",
    "Qwen3-VL-2B": "Qwen/Qwen3-VL-2B-Instruct",
    "Qwen3-VL-32B": "Qwen/Qwen3-VL-32B-Instruct",
}
_FOLDED = {short.casefold(): checkpoint for short, checkpoint in PAPER_MODELS.items()}


def checkpoint_of(name: str) -> str:
    """A folder of that name comes before a short name."""
    return name if Path(name).is_dir() else _FOLDED.get(name.casefold(), name)


@dataclass(frozen=True)
class ModelSpec:
    """`model` and the five options after `name` are `load_model`'s. `name` is what results call it.

    `processor` replaces the study's image options. `thinking` overrides the check for reasoning, and `tokens` the run's
    limit on a reply. `gpus` overrides a cluster's GPUs per worker.

    With an `endpoint`, `model` is the server's name for it, and `request` is added to each request's body.
    `allow_remote` lets patients' records go to a host other than this machine. `key_variable` names the environment
    variable with the server's key; without it only OpenAI gets one. A `revision` vouches for the server's weights, so
    that stored replies are used again.
    """

    model: str
    name: str | None = None
    dtype: str | None = None
    device_map: str | None = None
    adapter: str | None = None
    revision: str | None = None
    trust_remote_code: bool = False
    processor: dict[str, Any] | None = None
    thinking: bool | None = None
    tokens: int | None = None
    gpus: float | None = None
    endpoint: str | None = None
    allow_remote: bool = False
    key_variable: str | None = None
    concurrency: int = 8
    retries: int = 6
    timeout: float = 300
    request: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not str(self.model).strip():
            raise InterpError("A model's name is empty.")
        for name, least in (("tokens", 1), ("gpus", 0), ("concurrency", 1), ("retries", 0), ("timeout", 0.001)):
            if (value := getattr(self, name)) is not None and not value >= least:
                raise InterpError(f"{name} must be at least {least}, not {value}.")
        if self.endpoint is not None:
            for name in ("dtype", "device_map", "adapter", "processor"):
                if getattr(self, name) is not None:
                    raise InterpError(f"An endpoint's {name} is its server's to choose, and cannot be set here.")

    @property
    def title(self) -> str:
        return self.name or "+".join(map(str, filter(None, (self.model, self.adapter))))

    def load(self) -> "Model":
        from interp.model.loading import load_model

        return load_model(
            self.model,
            dtype=self.dtype,
            device_map=self.device_map,
            adapter=self.adapter,
            revision=self.revision,
            trust_remote_code=self.trust_remote_code,
            thinking=self.thinking,
        )

    def found_from(self, folder: Path) -> "ModelSpec":
        """With its model and adapter as absolute paths, if they are folders there. It keeps its title."""

        def located(name: str | None) -> Any:
            return str((folder / name).absolute()) if name and (folder / name).is_dir() else name

        if self.endpoint is not None:
            return self
        return replace(self, model=located(self.model), adapter=located(self.adapter), name=self.title)
