"""The tuned pass's kernels: attention over prompts laid end to end, and oneDNN where it is faster on a CPU.

Sorted prompts are a depth-first walk of their prefix tree. Each layer keeps the keys and values of the
current path through that tree: a prompt overwrites the part that is new to it, and attends to the whole path.
Models reach this code through transformers' public registries of attention and mask functions.
"""

import math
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
from torch.overrides import TorchFunctionMode
from transformers import AttentionInterface, AttentionMaskInterface
from transformers.masking_utils import causal_mask_function, sdpa_mask

from interp.model.anatomy import Anatomy
from interp.model.hooks import swapped

_NAME = "interp_shared_prefix"
# Arguments that change attention's arithmetic in ways that this module does not reproduce.
_UNSUPPORTED = ("softcap", "s_aux", "position_bias", "alibi", "head_mask")
# Weights reordered for oneDNN multiply about 5% faster, but are a second copy.
_MAX_REORDERED_BYTES = 2**30
# A block of attention scores should stay in the processor's cache.
_SCORES_PER_BLOCK = 2**20
_MAX_ROWS = 128
_LONG = 600
# oneDNN compiles and keeps a kernel for every shape that it meets, about 0.5 MB each. Rounding lengths up to
# these multiples keeps the shapes few, and so memory flat over a cohort.
_GRID = 16
TOKEN_MULTIPLE = 32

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


class OneDnnLinear(TorchFunctionMode):
    """Sends linear layers to oneDNN. Torch uses MKL for float32, which runs at half speed on AMD processors."""

    def __init__(self) -> None:
        super().__init__()
        self._reordered: dict[Tensor, Tensor] = {}
        self._room = _MAX_REORDERED_BYTES

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is not F.linear or kwargs or type(args[1]) is not nn.Parameter:
            return func(*args, **(kwargs or {}))
        x, weight, bias = args[0], args[1], args[2] if len(args) > 2 else None
        if weight not in self._reordered and weight.nbytes <= self._room:
            self._room -= weight.nbytes
            self._reordered[weight] = torch.ops.mkldnn._reorder_linear_weight(weight.detach(), 1024)
        return torch.ops.mkldnn._linear_pointwise(x, self._reordered.get(weight, weight), bias, "none", [], "")


def cpu_attention(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Causal attention of the last positions over all of them, on `1 head position dim`."""
    new, shared = query.shape[2], key.shape[2] - query.shape[2]
    long = new > max(_LONG, 2 * shared)
    # Torch has a fast bf16 kernel of its own only for AMX.
    if query.dtype != torch.bfloat16 or torch.cpu._is_amx_tile_supported():
        return (_whole_triangle if long else causal_attention)(query, key, value, scale)
    # Dummy queries on both sides, and dummy keys in the future, where no real query looks.
    before, after = shared % _GRID, -key.shape[2] % _GRID
    query = F.pad(query, (0, 0, before, after)).float()
    key, value = F.pad(key, (0, 0, 0, after)).float(), F.pad(value, (0, 0, 0, after))
    # Float32 products at bf16 speed. These tensors hold bf16 values, and the scores keep float32's precision.
    with swapped(torch.backends.mkldnn.matmul, "fp32_precision", "bf16"):  # type: ignore[attr-defined]
        attended = _whole_triangle(query, key, value.float(), scale) if long else _in_blocks(query, key, value, scale)
    return attended[:, :, before : before + new].to(value.dtype)


def _whole_triangle(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """Dummy queries for the shared prefix cost less than a mask, which keeps the kernel from skipping."""
    shared = key.shape[2] - query.shape[2]
    padded = F.pad(query, (0, 0, shared, 0))
    attended = F.scaled_dot_product_attention(padded, key, value, is_causal=True, scale=scale, enable_gqa=True)
    return attended[:, :, shared:]


def _in_blocks(query: Tensor, key: Tensor, value: Tensor, scale: float) -> Tensor:
    """A block of queries at a time, each against only the keys that it may see."""
    _, heads, new, _ = query.shape
    groups, length = key.shape[1], key.shape[2]
    most = max(_GRID, min(_MAX_ROWS, _SCORES_PER_BLOCK // (heads * length)))
    rows = _GRID * math.ceil(new / math.ceil(new / most) / _GRID)
    seen, blocks = length - new, []
    for block in query.split(rows, dim=2):
        size = block.shape[2]
        seen += size
        grouped = rearrange(block, "1 (group head) query dim -> group (head query) dim", group=groups)
        scores = query.new_empty(groups, grouped.shape[1], seen)
        scores.baddbmm_(grouped, key[0, :, :seen].mT, beta=0, alpha=scale)
        scores.view(heads, size, seen)[..., -size:].add_(torch.full((size, size), -torch.inf).triu_(1))
        weights = torch.softmax(scores, -1, out=scores).to(value.dtype)
        blocks.append(torch.bmm(weights, value[0, :, :seen]).view(1, heads, size, -1))
    return torch.cat(blocks, dim=2)
