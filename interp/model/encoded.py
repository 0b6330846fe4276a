"""A prompt as a model takes it: tokens, pixels, and the edits on it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import torch.nn.functional as F
import xxhash
from torch import Tensor

from interp.model.fingerprint import hash_tensor
from interp.model.sites import Placed

PER_TOKEN = ("token_type_ids", "mm_token_type_ids")
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, repr=False, eq=False)
class Encoded:
    """`extra` is whatever the processor returned that is not implied by the token ids.

    The first `text_length` tokens precede any image, so their activations depend on the `trail` alone.
    """

    ids: np.ndarray
    text_length: int
    extra: dict[str, Tensor] = field(default_factory=dict)
    edits: tuple[Placed, ...] = ()

    @classmethod
    def of_text(cls, ids: Any) -> "Encoded":
        return cls(np.asarray(ids, dtype=np.int32), len(ids))

    def __len__(self) -> int:
        return len(self.ids)

    def followed_by(self, tokens: Sequence[int]) -> "Encoded":
        """With more text at its end, and no edits."""
        ids = np.r_[self.ids, tokens].astype(np.int32)
        extra = {name: F.pad(one, (0, len(tokens))) if name in PER_TOKEN else one for name, one in self.extra.items()}
        return Encoded(ids, self.text_length if extra else len(ids), extra)

    @cached_property
    def trail(self) -> np.ndarray:
        """Each token's id, mixed with the edits on it in their order. Prompts share a prefix as far as these agree."""
        trail = self.ids.astype(np.uint64)
        for edit in self.edits:
            positions = edit.positions[edit.positions < len(trail)]
            trail[positions] = trail[positions] * _ODD + np.uint64(edit.digest)
        return trail

    def key(self, task: str) -> str:
        """A hash of all that decides what a model gives for this prompt and task."""
        digest = xxhash.xxh3_128(f"{task} {len(self)}".encode())
        digest.update(self.ids.astype("<i4").tobytes())
        for name, value in sorted(self.extra.items()):
            hash_tensor(digest, name, value)
        for edit in self.edits:
            digest.update(f"edit {edit.digest} {len(edit.positions)}".encode())
            digest.update(edit.positions.astype("<i4").tobytes())
        return digest.hexdigest()
