"""Float32 arithmetic on all hardware, also for weights that are held in half precision.

A checkpoint saved in bfloat16 or float16 is exact in that type. So float32's numbers need no more memory for weights:
each is widened only for the operation that uses it.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from copy import deepcopy
from typing import Any

import torch
import torch.nn.functional as F
from accelerate import init_empty_weights
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

HALF = (torch.bfloat16, torch.float16)
aten = torch.ops.aten
_VIEWS = {aten.t, aten.transpose, aten.permute, aten.detach, aten.slice, aten.select, aten.split, aten.chunk}
# These pick values, so only their result is widened, and not a whole table of embeddings.
_LOOKUPS = {aten.embedding, aten.index, aten.index_select}
# A product with a larger matrix, such as the unembedding, widens a part of it at a time.
_MOST_WIDENED = 2**26
_ROWS_AT_ONCE = 4096
# Other operations promote mixed dtypes by themselves.
_NEED_ONE_DTYPE = {F.layer_norm, F.rms_norm, torch.matmul, torch.addmm}


@contextmanager
def full_precision() -> Iterator[None]:
    """Float32 products keep all their bits. cuDNN's convolutions use TF32 by default, and users may allow more."""
    backends: Any = torch.backends
    cudnn, mkldnn = backends.cudnn, backends.mkldnn
    kernels = backends.cuda.matmul, cudnn.conv, cudnn.rnn, mkldnn.matmul, mkldnn.conv
    with ExitStack() as undo:
        for kernel in kernels:
            undo.callback(setattr, kernel, "fp32_precision", kernel.fp32_precision)
        # torch's older switches refuse to be read while they disagree with these. If they do, the user has left them.
        with suppress(RuntimeError):
            undo.callback(setattr, cudnn, "allow_tf32", cudnn.allow_tf32)
            cudnn.allow_tf32 = False
        with suppress(RuntimeError):
            undo.callback(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision())
            torch.set_float32_matmul_precision("highest")
        for kernel in kernels:
            kernel.fp32_precision = "ieee"
        for device in ("cpu", "cuda"):
            if torch.is_autocast_enabled(device):
                undo.enter_context(torch.autocast(device, enabled=False))
        yield


class HeadInFloat32(TorchFunctionMode):
    """Upcasts weights as they are used, a slice at a time, so that the unembedding is never copied whole.

    Working on calls rather than on parameters keeps LoRA wrappers and offloaded weights in play. With `tokens`,
    a layer with `vocabulary` outputs computes only those.
    """

    def __init__(self, vocabulary: int, tokens: Sequence[int] | None) -> None:
        super().__init__()
        self.vocabulary, self.tokens = vocabulary, tokens

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.linear:
            return self._linear(*args, **kwargs)
        if func in _NEED_ONE_DTYPE:
            args, kwargs = tree_map_only(Tensor, lambda x: x.float() if x.is_floating_point() else x, (args, kwargs))
        return func(*args, **kwargs)

    def _linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        parts: list[Any] = [slice(row, row + _ROWS_AT_ONCE) for row in range(0, len(weight), _ROWS_AT_ONCE)]
        if self.tokens is not None and len(weight) == self.vocabulary:
            parts = [list(self.tokens)]
        x = x.to(weight.device, torch.float32)
        return torch.cat(
            [F.linear(x, weight[part].float(), None if bias is None else bias[part].float()) for part in parts],
            dim=-1,
        )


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
