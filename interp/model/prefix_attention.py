"""Attention over prompts laid end to end, each holding only the tokens that the one before it lacks.

Sorted prompts are a depth-first walk of their prefix tree. Each layer keeps the keys and values of the
current path through that tree: a prompt overwrites the part that is new to it, and attends to the whole path.
Models reach this code through transformers' public registries of attention and mask functions.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function, sdpa_mask

from interp.model.anatomy import Anatomy

_NAME = "interp_shared_prefix"
# Arguments that change attention's arithmetic in ways that this module does not reproduce.
_UNSUPPORTED = ("softcap", "s_aux", "position_bias", "alibi", "head_mask")

CausalAttention = Callable[[Tensor, Tensor, Tensor, float], Tensor]
# Takes a layer's index, and one whole prompt's keys and values there.
Keep = Callable[[int, Tensor, Tensor], None]


@dataclass(frozen=True)
class Segment:
    """A prompt's new tokens: positions `shared` to `length` of the prompt, from `start` in the packed row.

    The last position comes `answers` times, for prompts that differ only there. Those do not see each other.
    """

    start: int
    shared: int
    length: int
    answers: int = 1

    @property
    def first_answer(self) -> int:
        return self.start + self.length - 1 - self.shared

    @property
    def stop(self) -> int:
        return self.first_answer + self.answers

    def positions(self) -> Tensor:
        """Where in its prompt each of the segment's tokens is."""
        return torch.arange(self.shared, self.length + self.answers - 1).clamp_max(self.length - 1)


class MaskRule:
    """The model's own rule for who attends to whom, applied to positions in a prompt, not in the packed row.

    Sliding windows, and image tokens that see each other, so come out as in a plain pass.
    """

    def __init__(self, mask_function: Any = causal_mask_function, use_vmap: bool = False, **_: Any) -> None:
        self.is_causal = mask_function is causal_mask_function
        self._options = {"mask_function": mask_function, "use_vmap": use_vmap, "allow_is_causal_skip": False}
        self._masks: dict[tuple[int, int], Tensor] = {}

    def __getitem__(self, _rows: Any) -> "MaskRule":
        """Gemma 4 cuts its masks to the positions whose logits are wanted. Our passes want all of them."""
        return self

    def mask(self, queries: int, length: int, device: Any) -> Tensor:
        if (queries, length) not in self._masks:
            self._masks[queries, length] = sdpa_mask(
                batch_size=1,
                q_length=queries,
                kv_length=length,
                q_offset=length - queries,
                device=device,
                **self._options,
            )
        return self._masks[queries, length].to(device)


class Attender(Protocol):
    """Stands in for attention. It counts its `calls`, to know which layer it is in."""

    n_layers: int
    calls: int

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: MaskRule, scale: float) -> Tensor: ...


@dataclass(repr=False)
class PathCache:
    """Keys and values along the current path, as `1 head position dim` per layer."""

    causal_attention: CausalAttention
    n_layers: int
    layers: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    segments: Sequence[Segment] = ()
    keep: Keep | None = None
    calls: int = 0

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: MaskRule, scale: float) -> Tensor:
        """`1 head position dim` in, `1 position head dim` out."""
        keys, values = self._room(key, value)
        self.calls += 1
        output = query.new_zeros(1, query.shape[2], query.shape[1], value.shape[3])
        for segment in self.segments:
            answers, last = slice(segment.first_answer, segment.stop), segment.length - 1
            for path, new in ((keys, key), (values, value)):
                path[:, :, segment.shared : last] = new[:, :, segment.start : answers.start]
                path[:, :, last] = new[:, :, answers.stop - 1]
            if self.keep is not None:
                for _ in range(segment.answers):
                    self.keep(self.calls - 1, keys[:, :, : segment.length], values[:, :, : segment.length])
            # Nothing reads the last block's output but at the answer position.
            start = answers.start if self.calls == self.n_layers else segment.start
            rows, length = slice(start, answers.stop), segment.length
            if segment.answers > 1:
                rows, length = slice(start, answers.start), last
                sees = None if rule.is_causal else rule.mask(1, segment.length, query.device)[0, 0, :, :last]
                own = query[:, :, answers], key[:, :, answers], value[:, :, answers]
                output[:, answers] = _side_by_side(*own, keys[:, :, :last], values[:, :, :last], scale, sees)
            if rows.start == rows.stop:
                continue
            q, k, v = query[:, :, rows], keys[:, :, :length], values[:, :, :length]
            if rule.is_causal:
                attended = self.causal_attention(q, k, v, scale)
            else:
                attended = _masked_attention(q, k, v, scale, rule.mask(q.shape[2], length, q.device))
            output[:, rows] = attended.transpose(1, 2)
        return output

    def _room(self, key: Tensor, value: Tensor) -> tuple[Tensor, Tensor]:
        keys, values = self.layers.get(self.calls, (key[:, :, :0], value[:, :, :0]))
        if (lacking := max(segment.length for segment in self.segments) - keys.shape[2]) > 0:
            keys, values = F.pad(keys, (0, 0, 0, lacking)), F.pad(values, (0, 0, 0, lacking))
            self.layers[self.calls] = keys, values
        return keys, values


def causal_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Causal attention of the last positions over all of them."""
    return _masked_attention(query, key, value, scale, causal_lower_right(query.shape[2], key.shape[2]))


def _masked_attention(query: Tensor, key: Tensor, value: Tensor, scale: float, mask: Tensor) -> Tensor:
    """Torch's attention on `1 head position dim`. Its fused kernels take no mask with grouped heads."""
    groups = query.shape[1] // key.shape[1]
    key, value = key.repeat_interleave(groups, dim=1), value.repeat_interleave(groups, dim=1)
    return F.scaled_dot_product_attention(query, key, value, attn_mask=mask, scale=scale)


def _side_by_side(
    query: Tensor, key: Tensor, value: Tensor, keys: Tensor, values: Tensor, scale: float, sees: Tensor | None
) -> Tensor:
    """Each row attends to the prefix's `keys` and `values`, where `sees` allows, and to its own key and value."""
    groups, rows = key.shape[1], query.shape[2]
    grouped = rearrange(query.float() * scale, "1 (group head) row dim -> group head row dim", group=groups)
    # The rows' own keys take one more column of scores, and so a softmax over all of it.
    keys, values = (F.pad(path[0].float(), (0, 0, 0, 1)) for path in (keys, values))
    scores = (grouped.flatten(1, 2) @ keys.mT).unflatten(1, (-1, rows))
    scores[..., -1] = (grouped * key[0, :, None]).sum(-1)
    if sees is not None:
        scores[..., :-1].masked_fill_(~sees, -torch.inf)
    weights = scores.softmax(-1)
    attended = (weights.flatten(1, 2) @ values).unflatten(1, (-1, rows)) + weights[..., -1:] * value[0, :, None]
    return rearrange(attended, "group head row dim -> 1 row (group head) dim").to(query.dtype)


_ACTIVE: ContextVar[Attender] = ContextVar(_NAME)


def _attention(
    _module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **kwargs: Any
) -> tuple[Tensor, None]:
    if used := [name for name in _UNSUPPORTED if kwargs.get(name) is not None]:
        raise NotImplementedError(f"its attention uses {used[0]}")
    if not isinstance(attention_mask, MaskRule):
        raise NotImplementedError("it builds its attention mask in a way of its own")
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    return _ACTIVE.get().attend(query, key, value, attention_mask, scale), None


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, MaskRule)


@contextmanager
def attending_through(anatomy: Anatomy, cache: Attender) -> Iterator[None]:
    """Have the language model attend through `cache` for one forward pass."""
    before = anatomy.config._attn_implementation
    cache.calls = 0
    token = _ACTIVE.set(cache)
    try:
        # With a dict, only this config changes, and not those nested in it.
        anatomy.config._attn_implementation = {"": _NAME}
        yield
    finally:
        anatomy.config._attn_implementation = {"": before}
        _ACTIVE.reset(token)
    if cache.calls != cache.n_layers:
        raise NotImplementedError("not every block has one standard attention layer")
