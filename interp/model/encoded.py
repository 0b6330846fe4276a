"""A prompt as a model takes it: tokens, pixels, and the edits on it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import xxhash
from torch import Tensor

from interp.model.fingerprint import hash_tensor
from interp.model.hooks import PlacedEdit

PER_TOKEN = ("token_type_ids", "mm_token_type_ids", "cross_attention_mask")
_ODD = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True, repr=False, eq=False)
class Encoded:
    """`extra` is whatever the processor returned that is not implied by the token ids.

    `pixels` has a hash of its image for each of an image's tokens, and 0 for the others. It may stop at the last.
    """

    ids: np.ndarray
    pixels: np.ndarray = field(default_factory=lambda: np.empty(0, dtype=np.uint64))
    extra: dict[str, Tensor] = field(default_factory=dict)
    edits: tuple[PlacedEdit, ...] = ()

    @classmethod
    def of_text(cls, ids: Any) -> "Encoded":
        return cls(np.asarray(ids, dtype=np.int32))

    def __len__(self) -> int:
        return len(self.ids)

    def followed_by(self, tokens: Sequence[int]) -> "Encoded":
        """With more text at its end, and no edits."""
        ids = np.r_[self.ids, tokens].astype(np.int32)
        # The prompt ends in text, so what is said of its last token holds for the new ones.
        like = np.arange(len(ids)).clip(max=len(self) - 1)
        extra = {name: one[:, like] if name in PER_TOKEN else one for name, one in self.extra.items()}
        return Encoded(ids, self.pixels, extra)

    @cached_property
    def trail(self) -> np.ndarray:
        """Each token's id, mixed with its image and its edits. Prompts share a prefix as far as these agree."""
        trail = self.ids.astype(np.uint64)
        trail[: len(self.pixels)] ^= self.pixels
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
