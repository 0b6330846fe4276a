"""Ways to run prompts. `PlainPass` is the reference that every other one is checked against."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from interp.model.anatomy import Anatomy, input_device
from interp.model.encoded import Encoded
from interp.model.hooks import editing, run_to_last_layer, unpacked


def model_inputs(anatomy: Anatomy, prompt: Encoded) -> dict[str, Tensor]:
    """One prompt as a batch of one, on the model's device."""
    ids = torch.from_numpy(prompt.ids).long()[None]
    inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids), **prompt.extra}
    device = input_device(anatomy)
    return {
        name: value.to(device, anatomy.net.dtype if value.is_floating_point() else None)
        for name, value in inputs.items()
    }


class PlainPass:
    """One ordinary forward pass per prompt."""

    def __init__(self, anatomy: Anatomy) -> None:
        self.anatomy = anatomy

    def sort_key(self, prompt: Encoded) -> Any:
        """Prompts that run well together sort together."""
        return 0

    def batch_size(self, queue: Sequence[Encoded], budget: int) -> int:
        """How many prompts from the front of a sorted queue fit in `budget` tokens; at least one."""
        return 1

    @torch.no_grad()
    def __call__(self, batch: Sequence[Encoded]) -> Tensor:
        """The residual stream at each prompt's last token: `prompt layer hidden`."""
        residuals = []
        for prompt in batch:
            with editing(self.anatomy, unpacked(prompt.edits)):
                inputs = model_inputs(self.anatomy, prompt)
                residuals.append(run_to_last_layer(self.anatomy, inputs, lambda h: h[:, -1]))
        return torch.cat(residuals)


class PaddedPass(PlainPass):
    """Text prompts of like length in one batch, for models whose prefixes cannot be shared.

    Padding is on the right, where a causal model never looks: no mask or position id has to make up for it.
    """

    def sort_key(self, prompt: Encoded) -> Any:
        return bool(prompt.extra), -len(prompt)

    def batch_size(self, queue: Sequence[Encoded], budget: int) -> int:
        return max(1, sum(not prompt.extra for prompt in queue[: budget // len(queue[0])]))

    @torch.no_grad()
    def __call__(self, batch: Sequence[Encoded]) -> Tensor:
        if len(batch) == 1:
            return super().__call__(batch)
        rows = [torch.from_numpy(prompt.ids).long() for prompt in batch]
        padded = torch.nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=int(rows[0][-1]))
        ids = padded.to(input_device(self.anatomy))
        index = list(range(len(batch))), [len(prompt) - 1 for prompt in batch]
        inputs = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        with editing(self.anatomy, unpacked(*(prompt.edits for prompt in batch))):
            return run_to_last_layer(self.anatomy, inputs, lambda h: h[index])
