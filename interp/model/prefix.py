"""The tuned pass: every shared token prefix is computed once, and no prompt is padded to another's length."""

from collections.abc import Sequence
from contextlib import ExitStack, nullcontext
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from interp.model.anatomy import Anatomy
from interp.model.chat import Encoded
from interp.model.cpu_kernels import TOKEN_MULTIPLE, OneDnnLinear, cpu_attention
from interp.model.hooks import only_rows, run_to_last_layer
from interp.model.passes import PlainPass, model_inputs
from interp.model.prefix_attention import PathCache, Segment, causal_attention, prefix_attention

_NO_TOKENS = np.empty(0, dtype=np.int32)


class SharedPrefixPass(PlainPass):
    """Packs the tokens that are new to each prompt into one row. It remembers its path between batches."""

    def __init__(self, anatomy: Anatomy, *, cpu: bool = False, images: bool = False) -> None:
        super().__init__(anatomy)
        self._images = images
        self._multiple = TOKEN_MULTIPLE if cpu else 1
        self._kernels = OneDnnLinear() if cpu else nullcontext()
        self._cache = PathCache(cpu_attention if cpu else causal_attention, len(anatomy.blocks))
        self._path = _NO_TOKENS

    def sort_key(self, prompt: Encoded) -> Any:
        return prompt.ids.tobytes()

    def batch_size(self, queue: Sequence[Encoded], budget: int) -> int:
        path = self._path
        for count, prompt in enumerate(queue):
            budget -= len(prompt) - _shared_length(path, prompt)
            if budget < 0 or prompt.extra:
                return max(count, 1)
            path = prompt.ids
        return len(queue)

    @torch.no_grad()
    def __call__(self, batch: Sequence[Encoded]) -> Tensor:
        if batch[0].extra and not self._images:
            return super().__call__(batch)
        # Until this pass ends well, the cache holds no known path.
        path, self._path = self._path, _NO_TOKENS
        segments: list[Segment] = []
        for prompt in batch:
            start = segments[-1].stop if segments else 0
            segments.append(Segment(start, _shared_length(path, prompt), len(prompt)))
            path = prompt.ids[: prompt.text_length]
        answers = torch.tensor([segment.stop - 1 for segment in segments])

        with self._kernels, ExitStack() as stack:
            if batch[0].extra:
                # The model places the image and numbers the positions on the whole prompt first.
                inputs = model_inputs(self.anatomy, batch[0])
                drop = partial(_drop_shared, segments[0])
                stack.enter_context(self.anatomy.decoder.register_forward_pre_hook(drop, with_kwargs=True))
            else:
                inputs = self._pack(batch, segments)
            stack.enter_context(prefix_attention(self.anatomy, self._cache, segments))
            if isinstance(mlp := getattr(self.anatomy.blocks[-1], "mlp", None), nn.Module):
                stack.enter_context(only_rows(mlp, answers))
            residual = run_to_last_layer(self.anatomy, inputs, lambda h: h[0, answers])
        self._path = path
        return residual

    def _pack(self, batch: Sequence[Encoded], segments: Sequence[Segment]) -> dict[str, Tensor]:
        new = [prompt.ids[segment.shared :] for prompt, segment in zip(batch, segments, strict=True)]
        # The filler belongs to no segment, so nothing attends to it.
        filler = (0, -segments[-1].stop % self._multiple)
        inputs = model_inputs(self.anatomy, Encoded.of_text(np.pad(np.concatenate(new), filler, "edge")))
        positions = F.pad(torch.cat([torch.arange(segment.shared, segment.length) for segment in segments]), filler)
        return inputs | {"position_ids": positions[None].to(inputs["input_ids"].device)}


def _shared_length(path: np.ndarray, prompt: Encoded) -> int:
    """The answer position itself is always computed, since that is where the readout is."""
    most = min(len(path), prompt.text_length, len(prompt) - 1)
    differing = np.flatnonzero(path[:most] != prompt.ids[:most])
    return int(differing[0]) if len(differing) else most


def _drop_shared(
    segment: Segment, _decoder: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Cut the shared prefix off every per-token input of the language model."""
    embeddings = kwargs["inputs_embeds"]
    if kwargs.get("position_ids") is None:
        kwargs = kwargs | {"position_ids": torch.arange(segment.length, device=embeddings.device)[None]}
    per_token = {
        name: value[..., segment.shared :]
        for name, value in kwargs.items()
        if isinstance(value, Tensor) and value.ndim > 1 and value.shape[-1] == segment.length
    }
    return args, kwargs | per_token | {"inputs_embeds": embeddings[:, segment.shared :]}
