"""Attention over prompts laid end to end, each holding only the tokens that the one before it lacks.

Sorted prompts are a depth-first walk of their prefix tree. Each layer keeps the keys and values of the
current path through that tree: a prompt overwrites the part that is new to it, and attends to the whole path.
Models reach this code through transformers' public registries of attention and mask functions.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.attention.bias import causal_lower_right
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function, sdpa_mask

from interp.model.anatomy import Anatomy

_NAME = "interp_shared_prefix"
# Arguments that change attention's arithmetic in ways that this module does not reproduce.
_UNSUPPORTED = ("softcap", "s_aux", "position_bias", "alibi", "head_mask")

CausalAttention = Callable[[Tensor, Tensor, Tensor, float], Tensor]


@dataclass(frozen=True)
class Segment:
    """A prompt's new tokens: positions `shared` to `length` of the prompt, from `start` in the packed row."""

    start: int
    shared: int
    length: int

    @property
    def stop(self) -> int:
        return self.start + self.length - self.shared


class _MaskRule:
    """The model's own rule for who attends to whom, applied to positions in a prompt, not in the packed row.

    Sliding windows, and image tokens that see each other, so come out as in a plain pass.
    """

    def __init__(self, mask_function: Any = causal_mask_function, use_vmap: bool = False, **_: Any) -> None:
        self.is_causal = mask_function is causal_mask_function
        self._options = {"mask_function": mask_function, "use_vmap": use_vmap, "allow_is_causal_skip": False}
        self._masks: dict[tuple[int, int], Tensor] = {}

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


@dataclass(repr=False)
class PathCache:
    """Keys and values along the current path, as `1 head position dim` per layer."""

    causal_attention: CausalAttention
    n_layers: int
    layers: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)
    segments: Sequence[Segment] = ()
    calls: int = 0

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: _MaskRule, scale: float) -> Tensor:
        """`1 head position dim` in, `1 position head dim` out."""
        keys, values = self._room(key, value)
        self.calls += 1
        output = query.new_zeros(1, query.shape[2], query.shape[1], value.shape[3])
        for segment in self.segments:
            keys[:, :, segment.shared : segment.length] = key[:, :, segment.start : segment.stop]
            values[:, :, segment.shared : segment.length] = value[:, :, segment.start : segment.stop]
            # Nothing reads the last block's output but at the answer position.
            rows = slice(segment.stop - 1 if self.calls == self.n_layers else segment.start, segment.stop)
            q, k, v = query[:, :, rows], keys[:, :, : segment.length], values[:, :, : segment.length]
            if rule.is_causal:
                attended = self.causal_attention(q, k, v, scale)
            else:
                attended = _masked_attention(q, k, v, scale, rule.mask(q.shape[2], segment.length, q.device))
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


_ACTIVE: ContextVar[PathCache] = ContextVar(_NAME)


def _attention(
    _module: nn.Module, query: Tensor, key: Tensor, value: Tensor, attention_mask: Any, **kwargs: Any
) -> tuple[Tensor, None]:
    if used := [name for name in _UNSUPPORTED if kwargs.get(name) is not None]:
        raise NotImplementedError(f"its attention uses {used[0]}")
    if not isinstance(attention_mask, _MaskRule):
        raise NotImplementedError("it builds its attention mask in a way of its own")
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    return _ACTIVE.get().attend(query, key, value, attention_mask, scale), None


AttentionInterface.register(_NAME, _attention)
AttentionMaskInterface.register(_NAME, _MaskRule)


@contextmanager
def prefix_attention(anatomy: Anatomy, cache: PathCache, segments: Sequence[Segment]) -> Iterator[None]:
    """Have the language model attend through `cache` for one forward pass."""
    before = anatomy.config._attn_implementation
    cache.segments, cache.calls = segments, 0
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
