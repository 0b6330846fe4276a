"""What an edit does, apart from any prompt."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xxhash
from torch import Tensor

from interp.model.fingerprint import tensor_bytes
from interp.model.sites import Site

ANSWER, EVERYWHERE, IMAGE = "answer", "all", "image"


@dataclass(frozen=True, repr=False, eq=False)
class Add:
    vector: Tensor

    def __call__(self, hidden: Tensor, _which: np.ndarray | None = None) -> Tensor:
        return hidden + self.vector.to(hidden.device)

    @cached_property
    def key(self) -> str:
        return f"add {xxhash.xxh3_128_hexdigest(tensor_bytes(self.vector))}"


@dataclass(frozen=True, repr=False, eq=False)
class Clamp:
    """Sets the coordinate along `unit` to `value`, and leaves all others."""

    unit: Tensor
    value: float

    def __call__(self, hidden: Tensor, _which: np.ndarray | None = None) -> Tensor:
        unit = self.unit.to(hidden.device)
        return hidden + (self.value - (hidden * unit).sum(-1, keepdim=True)) * unit

    @cached_property
    def key(self) -> str:
        return f"clamp {xxhash.xxh3_128_hexdigest(tensor_bytes(self.unit))} {self.value!r}"


@dataclass(frozen=True)
class Patch:
    """Takes the activation from the same unit's unedited prompt under `condition`. `head` is (which, of how many)."""

    condition: str
    head: tuple[int, int] = (0, 1)

    @property
    def key(self) -> str:
        """The condition's name changes nothing. Its prompt joins the key when the edit is placed."""
        return f"patch {self.head}"


@dataclass(frozen=True, repr=False, eq=False)
class Edit:
    """`at` is the answer position, everywhere, the image, or a span that the prompt names."""

    site: Site
    at: str
    operation: Add | Clamp | Patch
