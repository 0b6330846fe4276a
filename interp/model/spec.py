"""A model that is not loaded yet: what to load, or which server to ask."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from interp.errors import InterpError

if TYPE_CHECKING:
    from interp.model.model import Model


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
