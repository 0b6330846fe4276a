"""What a run returns, and how it is read from stored entries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from interp.errors import InterpError
from interp.model.head import Head
from interp.store.shards import Entry


@dataclass(frozen=True, repr=False)
class Readings:
    """Per prompt, at the answer position. A generated reply with no label is NaN throughout.

    hidden: `prompt layer hidden`, for the layers asked for.
    lens: `prompt layer`, those layers' log-odds through the logit lens.
    """

    hidden: np.ndarray
    lens: np.ndarray
    log_odds: np.ndarray
    label_mass: np.ndarray

    @classmethod
    def blank(cls, prompts: int, layers: int, width: int) -> "Readings":
        return cls(
            np.full((prompts, layers, width), np.nan, dtype=np.float32),
            np.full((prompts, layers), np.nan),
            np.full(prompts, np.nan),
            np.full(prompts, np.nan),
        )


def make_entries(head: Head, residual: Tensor) -> list[Entry]:
    """What is stored of `prompt layer hidden`. With the softmax's denominator, any labels can be read later."""
    log_total = head.logits(residual[:, -1]).logsumexp(-1)
    if not (residual.isfinite().all() and log_total.isfinite().all()):
        raise InterpError(f"The model's activations overflow in {residual.dtype}. Use bfloat16 or float32.")
    return [{"residual": one, "log_total": total} for one, total in zip(residual, log_total, strict=True)]


def read_entry(
    head: Head, entry: Entry, sides: tuple[Sequence[int], Sequence[int]], layers: Sequence[int]
) -> tuple[np.ndarray, np.ndarray, float, float]:
    """One prompt's fields of `Readings`. All layers are always read, so a score never depends on the request."""
    positive, negative = sides
    logits = head.logits(entry["residual"], [*positive, *negative]).double()
    lens = logits[:, : len(positive)].logsumexp(-1) - logits[:, len(positive) :].logsumexp(-1)
    mass = torch.exp(logits[-1].logsumexp(-1) - entry["log_total"]).clamp_max(1)
    kept = list(layers)
    return entry["residual"][kept].float().numpy(), lens[kept].numpy(), float(lens[-1]), float(mass)
