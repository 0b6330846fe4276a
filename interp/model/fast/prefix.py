"""The tuned pass: every shared prefix of text and images is computed once, and no prompt is padded.

Prompts that differ only at the answer position, as those of a sweep of edits do, cost one token each.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, nullcontext
from dataclasses import replace
from functools import partial
from itertools import accumulate, takewhile
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from interp.model.anatomy import Anatomy
from interp.model.encoded import Encoded
from interp.model.fast.kernels import (
    TOKEN_MULTIPLE,
    Keep,
    OneDnnLinear,
    PathCache,
    Segment,
    attending_through,
    causal_attention,
    cpu_attention,
)
from interp.model.hooks import Site, Slot, editing, only_rows, run_to_last_layer
from interp.model.passes import PlainPass, model_inputs

_NO_TOKENS = np.empty(0, dtype=np.uint64)


class SharedPrefixPass(PlainPass):
    """Packs the tokens that are new to each prompt into one row. It remembers its path between batches."""

    def __init__(self, anatomy: Anatomy, *, cpu: bool = False, images: bool = False) -> None:
        super().__init__(anatomy)
        self.cpu, self.images = cpu, images
        self._multiple = TOKEN_MULTIPLE if cpu else 1
        self._kernels = OneDnnLinear() if cpu else nullcontext()
        self._cache = PathCache(cpu_attention if cpu else causal_attention, len(anatomy.blocks))
        self._path = _NO_TOKENS

    def sort_key(self, prompt: Encoded) -> Any:
        return prompt.trail.tobytes()

    def batch_size(self, queue: Sequence[Encoded], budget: int) -> int:
        if queue[0].extra:
            # The model places the images of one prompt at a time, and only its riders can come along.
            riders = takewhile(partial(_rides_on, queue[0]), queue[:budget])
            return sum(1 for _ in riders) if self.images else 1
        path = self._path
        for count, prompt in enumerate(queue):
            budget -= len(prompt) - shared_length(path, prompt)
            if budget < 0 or prompt.extra:
                return max(count, 1)
            path = prompt.trail
        return len(queue)

    @torch.no_grad()
    def __call__(self, batch: Sequence[Encoded], keep: Keep | None = None) -> Tensor:
        if batch[0].extra and not self.images:
            return super().__call__(batch)
        # Until this pass ends well, the cache holds no known path.
        path, self._path = self._path, _NO_TOKENS
        segments, slots = _lay_out(path, batch)
        answers = torch.cat([torch.arange(segment.first_answer, segment.stop) for segment in segments])

        with self._kernels, ExitStack() as stack:
            if batch[0].extra:
                # The model places the image and numbers the positions on the whole prompt first.
                inputs = model_inputs(self.anatomy, batch[0])
                cut = partial(_keep_segment, segments[0], np.flatnonzero(batch[0].pixels))
                stack.enter_context(self.anatomy.decoder.register_forward_pre_hook(cut, with_kwargs=True))
            else:
                inputs = self._pack(batch, segments)
            self._cache.segments, self._cache.keep = segments, keep
            stack.callback(setattr, self._cache, "keep", None)
            stack.enter_context(attending_through(self.anatomy, self._cache))
            width = segments[-1].stop if batch[0].extra else inputs["input_ids"].shape[1]
            for block, sources in _mlp_sources(batch, segments, answers, width, len(self.anatomy.blocks)):
                if (mlp := Site(block + 1, "mlp").module(self.anatomy)) is not None:
                    stack.enter_context(only_rows(mlp, sources, self._multiple))
            stack.enter_context(editing(self.anatomy, slots))
            residual = run_to_last_layer(self.anatomy, inputs, lambda h: h[0, answers])
        self._path = batch[-1].trail
        return residual

    def _pack(self, batch: Sequence[Encoded], segments: Sequence[Segment]) -> dict[str, Tensor]:
        positions, ends = [segment.positions() for segment in segments], accumulate(one.answers for one in segments)
        new = [batch[end - 1].ids[where.numpy()] for end, where in zip(ends, positions, strict=True)]
        # The filler belongs to no segment, so nothing attends to it.
        filler = (0, -segments[-1].stop % self._multiple)
        inputs = model_inputs(self.anatomy, Encoded.of_text(np.pad(np.concatenate(new), filler, "edge")))
        return inputs | {"position_ids": F.pad(torch.cat(positions), filler)[None].to(inputs["input_ids"].device)}


def _lay_out(path: np.ndarray, batch: Sequence[Encoded]) -> tuple[list[Segment], list[Slot]]:
    """The packed row's segments, and where in it each edit falls. Edits on a shared prefix are in the cache."""
    segments: list[Segment] = []
    slots: list[Slot] = []
    for index, prompt in enumerate(batch):
        last = len(prompt) - 1
        if index and _rides_on(batch[index - 1], prompt):
            segments[-1] = replace(segments[-1], answers=segments[-1].answers + 1)
            shared = last
        else:
            shared = shared_length(path, prompt)
            segments.append(Segment(segments[-1].stop if segments else 0, shared, len(prompt)))
        for edit in prompt.edits:
            places = segments[-1].stop - 1 - (last - edit.positions)
            slots.append((edit, 0, np.where(edit.positions >= shared, places, -1)))
        path = prompt.trail
    return segments, slots


def _mlp_sources(
    batch: Sequence[Encoded], segments: Sequence[Segment], answers: Tensor, width: int, n_blocks: int
) -> Iterator[tuple[int, Tensor]]:
    """For each block whose MLP can skip rows: the row whose output each row takes.

    Riders are all alike until their edits begin, and nothing reads the last block but at the answers.
    """
    begins = torch.tensor([_first_edited_block(prompt, n_blocks) for prompt in batch])
    sizes = [segment.answers for segment in segments]
    groups = zip(answers.split(sizes), begins.split(sizes), strict=True)
    stand_ins = torch.cat([rows[starts.argmax()].expand(len(rows)) for rows, starts in groups])
    for block in range(n_blocks):
        taken, is_last = torch.where(begins > block, stand_ins, answers), block == n_blocks - 1
        if is_last or not taken.equal(answers):
            others = taken[0].repeat(width) if is_last else torch.arange(width)
            yield block, others.index_copy(0, answers, taken)


def _first_edited_block(prompt: Encoded, default: int) -> int:
    """The index of the first block that an edit at the answer position reaches."""
    sites = (edit.site for edit in prompt.edits if len(prompt) - 1 in edit.positions)
    return min((site.layer - (site.part != "residual") for site in sites), default=default)


def _rides_on(first: Encoded, second: Encoded) -> bool:
    """Whether two prompts are one but for the edits at the answer position."""
    return first.ids is second.ids and np.array_equal(first.trail[:-1], second.trail[:-1])


def shared_length(path: np.ndarray, prompt: Encoded) -> int:
    """The answer position itself is always computed, since that is where the readout is."""
    most = min(len(path), len(prompt) - 1)
    differing = np.flatnonzero(path[:most] != prompt.trail[:most])
    return int(differing[0]) if len(differing) else most


def _keep_segment(
    segment: Segment, pictured: np.ndarray, _decoder: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Cut the shared prefix off every per-token input of the language model, and repeat the answer position.

    `pictured` are the positions of the images' tokens.
    """
    positions, seen = segment.positions(), int((pictured < segment.shared).sum())

    def cut(value: Any) -> Any:
        if isinstance(value, list | tuple):
            # Qwen3-VL adds features to the images' tokens between its first blocks.
            return [one[seen:] if isinstance(one, Tensor) and len(one) == len(pictured) else one for one in value]
        if not isinstance(value, Tensor) or value.ndim < 2:
            return value
        if value.shape[:2] == (1, segment.length):
            return value[:, positions]
        return value[..., positions] if value.shape[-1] == segment.length else value

    if kwargs.get("position_ids") is None:
        kwargs = kwargs | {"position_ids": torch.arange(segment.length, device=kwargs["inputs_embeds"].device)[None]}
    return args, {name: cut(value) for name, value in kwargs.items()}
