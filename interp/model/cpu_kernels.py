"""The same arithmetic as torch's default CPU kernels, through oneDNN, where profiling found it faster."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from interp.model.prefix_attention import causal_attention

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
    with _bf16_products():
        attended = _whole_triangle(query, key, value.float(), scale) if long else _in_blocks(query, key, value, scale)
    return attended[:, :, before : before + new].to(value.dtype)


@contextmanager
def _bf16_products() -> Iterator[None]:
    """Multiply float32 tensors at bf16 speed. Ours hold bf16 values, and the scores keep float32's precision."""
    matmul: Any = torch.backends.mkldnn.matmul  # type: ignore[attr-defined]
    before = matmul.fp32_precision
    try:
        matmul.fp32_precision = "bf16"
        yield
    finally:
        matmul.fp32_precision = before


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
