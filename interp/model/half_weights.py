"""Run a model whose weights are held in half precision as the float32 model that it stands for.

A checkpoint saved in bfloat16 or float16 is exact in that type. So float32's numbers need no more memory for weights:
each is widened only for the operation that uses it.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from copy import deepcopy
from typing import Any

import torch
from accelerate import init_empty_weights
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

HALF = (torch.bfloat16, torch.float16)
aten = torch.ops.aten
_VIEWS = {aten.t, aten.transpose, aten.permute, aten.detach, aten.slice, aten.select, aten.split, aten.chunk}
# These pick values, so only their result is widened, and not a whole table of embeddings.
_LOOKUPS = {aten.embedding, aten.index, aten.index_select}
# A product with a larger matrix, such as the unembedding, widens a part of it at a time.
_MOST_WIDENED = 2**26


class Widened(Tensor):
    """Half-precision values that are float32 to everything that sees them. They can be read, and not changed.

    Casting inside each product would not do: models also cast their activations to the dtype of their weights.
    """

    held: Tensor
    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    @staticmethod
    def __new__(cls, held: Tensor) -> "Widened":
        layout: dict[str, Any] = {"strides": held.stride(), "device": held.device}
        self: Any = Tensor._make_wrapper_subclass(cls, held.shape, dtype=torch.float32, **layout)
        self.held = held
        return self

    def __repr__(self) -> str:  # type: ignore[override]
        return f"Widened({self.held!r})"

    @classmethod
    def __torch_dispatch__(cls, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first, kwargs, kind = args[0], kwargs or {}, func.overloadpacket
        if kind is aten.mm and args[1].numel() > _MOST_WIDENED and args[1].shape[1] > 1:
            return torch.cat([func(first, part) for part in args[1].chunk(2, dim=1)], dim=1)
        if isinstance(first, Widened):
            if func._schema.is_mutable:
                raise NotImplementedError("A weight cannot be changed while the model runs in float32.")
            if kind in _VIEWS:
                return tree_map_only(Tensor, Widened, func(first.held, *args[1:], **kwargs))
            if kind in _LOOKUPS:
                return func(first.held, *args[1:], **kwargs).float()
        args, kwargs = tree_map_only(Widened, lambda one: one.held.float(), (args, kwargs))
        return func(*args, **kwargs)


def holds_half(net: Any) -> bool:
    """Quantised layers are left alone: their kernels choose their own arithmetic."""
    return not getattr(net, "is_quantized", False) and any(one.dtype in HALF for one in net.parameters())


def exact_constants(net: Any) -> dict[tuple[nn.Module, str], Tensor]:
    """The float32 model's values for the buffers that are computed, not loaded, and so were rounded.

    Gemma's embedding scale is one, and so are the rotary frequencies of a model that was cast after loading.
    """
    rounded = [
        (module, name, f"{path}.{name}".replace(".base_layer", "").lstrip("."))
        for path, module in net.named_modules()
        for name, buffer in module.named_buffers(recurse=False)
        if buffer.dtype in HALF and name in module._non_persistent_buffers_set
    ]
    if not rounded:
        return {}
    with torch.random.fork_rng([]), init_empty_weights(include_buffers=False):
        twin = type(net)._from_config(deepcopy(net.config), dtype=torch.float32, attn_implementation="eager")
    exact = dict(twin.named_buffers(remove_duplicate=False))
    return {(module, name): exact[path] for module, name, path in rounded if path in exact}


@contextmanager
def widened(net: Any, constants: dict[tuple[nn.Module, str], Tensor]) -> Iterator[None]:
    """Inside this block `net` is a float32 model. Afterwards it has its own tensors back."""
    with ExitStack() as undo:
        for module in net.modules():
            for table in (module._parameters, module._buffers):
                for name, tensor in table.items():
                    if tensor is not None and tensor.dtype in HALF:
                        undo.callback(table.__setitem__, name, tensor)
                        table[name] = _wide(tensor, constants.get((module, name)))
        # FlashAttention's kernels take half precision only.
        if "flash" in str(before := net.config._attn_implementation):
            undo.callback(setattr, net.config, "_attn_implementation", before)
            net.config._attn_implementation = "sdpa"
        yield


def _wide(tensor: Tensor, exact: Tensor | None) -> Tensor:
    if not isinstance(tensor, nn.Parameter):
        # A constant that its owner has changed is no longer the one that was rounded.
        is_same = exact is not None and exact.real.to(tensor).equal(tensor)
        return exact.to(tensor.device) if exact is not None and is_same else tensor.float()
    # An offloaded weight is only a shape here, and arrives in that shape's dtype when its layer runs.
    is_small = tensor.is_meta or tensor.ndim < 2
    return nn.Parameter(tensor.detach().float() if is_small else Widened(tensor.detach()), requires_grad=False)
