"""A hash of all that makes a model compute what it does: weights, adapter, dtype and configuration."""

import json
from collections.abc import Iterator
from contextlib import nullcontext
from itertools import chain
from typing import Any

import torch
import xxhash
from accelerate.utils import align_module_device
from torch import Tensor

from interp.model.half_weights import HALF

_VALUES_AT_ONCE = 2**22
_BOOKKEEPING = ("transformers_version", "architectures", "use_cache", "dtype")
_ADAPTER_STATE = ("active_adapters", "disable_adapters", "merged_adapters", "scaling")


def tensor_bytes(tensor: Tensor) -> memoryview:
    return tensor.detach().contiguous().reshape(-1).view(torch.uint8).cpu().numpy().data


def hash_tensor(digest: xxhash.xxh3_128, name: str, tensor: Tensor, dtype: torch.dtype | None = None) -> None:
    digest.update(f"{name} {dtype or tensor.dtype} {tuple(tensor.shape)}".encode())
    for part in tensor.detach().reshape(-1).split(_VALUES_AT_ONCE):
        digest.update(tensor_bytes(part.cpu().to(dtype or tensor.dtype)))


def fingerprint(net: Any, *, widen: bool = False) -> str:
    """Reads every weight on every call. Nothing cheaper notices all edits in place, and it runs at GB/s.

    With `widen`, it is that of the float32 model which half-precision weights stand for.
    """
    digest = xxhash.xxh3_128(json.dumps(_settings(net.config.to_dict()), sort_keys=True, default=str).encode())
    for name, module in net.named_modules():
        if hasattr(module, "adapter_layer_names"):
            digest.update(repr([getattr(module, field, None) for field in _ADAPTER_STATE]).encode())
        offloaded = any(parameter.is_meta for parameter in module.parameters(recurse=False))
        with align_module_device(module, "cpu") if offloaded else nullcontext():
            for field, tensor in _stored_tensors(module):
                is_wide = widen and tensor.dtype in HALF
                hash_tensor(digest, f"{name}.{field}", tensor, torch.float32 if is_wide else tensor.dtype)
    return digest.hexdigest()


def _stored_tensors(module: torch.nn.Module) -> Iterator[tuple[str, Tensor]]:
    """Derived buffers may change from call to call, so only their dtype counts: `.to(bfloat16)` coarsens RoPE."""
    for name, tensor in chain(module.named_parameters(recurse=False), module.named_buffers(recurse=False)):
        derived = name in module._non_persistent_buffers_set
        yield name, torch.empty(0, dtype=tensor.dtype) if derived else tensor


def _settings(config: dict[Any, Any]) -> dict[str, Any]:
    return {
        str(name): _settings(value) if isinstance(value, dict) else value
        for name, value in config.items()
        if not str(name).startswith("_") and name not in _BOOKKEEPING
    }
