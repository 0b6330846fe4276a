"""What a run returns, and how it is read from stored entries."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from interp.errors import InterpError
from interp.model.head import Head, log_odds
from interp.prompts.prompt import Fork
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

    def fill(self, rows: list[int], head: Head, entry: Entry, fork: Fork, layers: Sequence[int]) -> None:
        """Read one entry into `rows`. A generated reply brings its own fork, or nothing if it states no label."""
        if "residual" not in entry:
            return
        positive, negative = fork.positive, fork.negative
        if "positive" in entry:
            positive, negative = tuple(entry["positive"].tolist()), tuple(entry["negative"].tolist())
        # All layers are always read, so that a score never depends on which were asked for.
        logits = head.logits(entry["residual"], [*positive, *negative]).double()
        lens = log_odds(logits, len(positive))
        self.hidden[rows] = entry["residual"][list(layers)].float().numpy()
        self.lens[rows] = lens[list(layers)].numpy()
        self.log_odds[rows] = float(lens[-1])
        self.label_mass[rows] = float(torch.exp(logits[-1].logsumexp(-1) - entry["log_total"]).clamp_max(1))


def check_finite(residual: Tensor, scores: Tensor) -> None:
    # A norm whose squares overflow gives zeros, and so scores that look fine.
    if not (residual.float().square().sum(-1).isfinite().all() and scores.isfinite().all()):
        raise InterpError(
            f"The model's activations overflow in {residual.dtype}. Use bfloat16 or float32, and no huge edit."
        )


def make_entries(head: Head, residual: Tensor) -> list[Entry]:
    """What is stored of `prompt layer hidden`. With the softmax's denominator, any labels can be read later."""
    log_total = head.logits(residual[:, -1]).logsumexp(-1)
    check_finite(residual, log_total)
    return [{"residual": one, "log_total": total} for one, total in zip(residual, log_total, strict=True)]
