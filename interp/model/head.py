"""The logit lens: the model's own final norm, once, then its own head, in float32."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor

from interp.model.anatomy import Anatomy, input_device
from interp.model.hooks import without_pre_hooks
from interp.model.precision import HeadInFloat32, full_precision


@dataclass(frozen=True, repr=False, eq=False)
class Head:
    """Turns residuals into logits. `squash` is the soft-cap or scale that the model applies last."""

    anatomy: Anatomy
    squash: Callable[[Tensor], Tensor]

    @torch.no_grad()
    def _unsquashed(self, residual: Tensor, tokens: Sequence[int] | None) -> Tensor:
        device = next((p.device for p in self.anatomy.norm.parameters() if not p.is_meta), None)
        x = residual.to(device or input_device(self.anatomy), torch.float32)
        with full_precision(), HeadInFloat32(self.anatomy.vocabulary, tokens), without_pre_hooks(self.anatomy.norm):
            return self.anatomy.head(self.anatomy.norm(x))

    def logits(self, residual: Tensor, tokens: Sequence[int] | None = None) -> Tensor:
        """`... hidden` to `... token`, for the given tokens or the whole vocabulary, on the CPU."""
        return self.squash(self._unsquashed(residual, tokens)).cpu()

    def label_contrast(self, positive: Sequence[int], negative: Sequence[int]) -> Tensor:
        """The unit vector in the residual stream that the head reads as positive rather than negative.

        It is the difference of the unembedding's rows times the final norm's gain. Reading it off the axes
        needs no knowledge of how a norm stores that gain.
        """
        axes = torch.eye(self.anatomy.config.hidden_size)
        tokens = [*positive, *negative]
        rows = (self._unsquashed(axes, tokens) - self._unsquashed(-axes, tokens)).cpu()
        return F.normalize(rows[:, : len(positive)].mean(-1) - rows[:, len(positive) :].mean(-1), dim=0)


def log_odds(logits: Tensor, positives: int) -> Tensor:
    """From `... token`: the positive answers' logits, and then the negative ones'."""
    return logits[..., :positives].logsumexp(-1) - logits[..., positives:].logsumexp(-1)


def candidate_heads(anatomy: Anatomy) -> list[Head]:
    """The head as it is, and with each transform that the config names: not every model applies its own."""
    squashes: list[Callable[[Tensor], Tensor]] = [lambda logits: logits]
    if cap := getattr(anatomy.config, "final_logit_softcapping", None):
        squashes.append(lambda logits: cap * torch.tanh(logits / cap))
    if factor := getattr(anatomy.config, "logit_scale", None):
        squashes.append(lambda logits: logits * factor)
    if divisor := getattr(anatomy.config, "logits_scaling", None):
        squashes.append(lambda logits: logits / divisor)
    return [Head(anatomy, squash) for squash in squashes]
