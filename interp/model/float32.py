"""Float32 arithmetic that is float32 on all hardware, also for the head of a model in half precision."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import TorchFunctionMode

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
            args = [_upcast(value) for value in args]
            kwargs = {name: _upcast(value) for name, value in kwargs.items()}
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


def _upcast(value: Any) -> Any:
    return value.float() if isinstance(value, Tensor) and value.is_floating_point() else value
