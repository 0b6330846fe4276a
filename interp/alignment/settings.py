"""How MPO trains."""

import math
from dataclasses import dataclass
from typing import Any, Self

from interp.errors import InterpError

TERMS = ("sigmoid", "bco_pair", "sft")
_PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "cpu": {
        **{"rank": 8, "alpha": 16, "learning_rate": 2e-4, "warmup_steps": 4, "epochs": 2, "batch": 4, "limit": 64},
        **{"gradient_checkpointing": False, "save_every": 4},
    },
}


@dataclass(frozen=True)
class TrainSettings:
    """The options of `interp align train`. The defaults are the paper's Tables 11 and 12.

    `weights` are Eq. 12's, in the order of `TERMS`. `batch` is the pairs per step over all processes. `limit` trains on
    at most so many pairs, and scores as many held-out ones. A checkpoint is saved every `save_every` steps.
    """

    weights: tuple[float, ...] = (0.8, 0.2, 1.0)
    beta: float = 0.1
    rank: int = 64
    alpha: int = 128
    dropout: float = 0.05
    learning_rate: float = 5e-5
    warmup_steps: int = 100
    epochs: int = 3
    batch: int = 16
    limit: int | None = None
    seed: int = 0
    gradient_checkpointing: bool = True
    save_every: int = 50

    def __post_init__(self) -> None:
        if len(self.weights) != len(TERMS) or not any(self.weights) or not all(0 <= w < math.inf for w in self.weights):
            raise InterpError(f"Give weights for {', '.join(TERMS)}: none negative, and not all zero.")
        for name in ("beta", "learning_rate"):
            if not 0 < getattr(self, name) < math.inf:
                raise InterpError(f"{name} must be a positive number, not {getattr(self, name)}.")
        if not 0 <= self.dropout < 1:
            raise InterpError(f"dropout must be from 0 to below 1, not {self.dropout}.")
        least = {
            "rank": 1,
            "alpha": 1,
            "warmup_steps": 0,
            "epochs": 1,
            "batch": 1,
            "limit": 2,
            "seed": 0,
            "save_every": 1,
        }
        for name, bound in least.items():
            value = getattr(self, name)
            if (name, value) != ("limit", None) and not (isinstance(value, int) and bound <= value < 2**32):
                raise InterpError(f"{name} must be a whole number of at least {bound}, not {value}.")

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Self:
        """The settings "paper" or "cpu", with some of them changed."""
        if name not in _PRESETS:
            raise InterpError(f"Unknown preset {name!r}: choose from {', '.join(_PRESETS)}.")
        return cls(**_PRESETS[name] | changes)

    def steps(self, pairs: int) -> int:
        return self.epochs * math.ceil(pairs / self.batch)
