"""A hash of all that makes a model compute what it does, and the changes to a model that no hash can show."""

import json
from collections.abc import Container, Iterator
from contextlib import nullcontext
from functools import cache, partial
from itertools import chain
from typing import Any

import torch
import xxhash
from accelerate.utils import align_module_device
from torch import Tensor, nn

from interp.model.hooks import hooks_on
from interp.model.precision import HALF

_VALUES_AT_ONCE = 2**22
_BOOKKEEPING = ("transformers_version", "architectures", "use_cache", "dtype")
_ADAPTER_STATE = ("active_adapters", "disable_adapters", "merged_adapters", "scaling")
# These put a `forward` on a module to place or compile it, and leave its result alone.
_PLUMBING = ("accelerate", "torch", "transformers")
# These may be installed from a checkout, or come with a model.
_LIBRARIES = (*_PLUMBING, "peft", "transformers_modules")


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


def is_tampered_with(net: Any, as_loaded: dict[str, type], ours: Container[int]) -> bool:
    """Whether someone has hooked a module, replaced its `forward`, or swapped one of those that were `as_loaded`.

    transformers' own hooks, which only record, do not count. Nor do those whose handles have the ids in `ours`.
    """
    for name, module in net.named_modules():
        # An adapter that is added later is in the fingerprint.
        is_as_loaded = as_loaded.get(name, type(module)) is type(module) or hasattr(module, "adapter_layer_names")
        if not is_as_loaded or _has_another_forward(module):
            return True
    return any(
        not (getattr(hook, "__module__", None) or "").startswith("transformers.")
        for handle, hook in hooks_on(net.modules()).items()
        if handle not in ours
    )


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


def _has_another_forward(module: nn.Module) -> bool:
    owner = next(one for one in type(module).__mro__ if "forward" in vars(one))
    written, package = vars(owner)["forward"], owner.__module__.partition(".")[0]
    if _is_replaced_on_class(written, package):
        return True
    if "_orig_mod" in module._modules:  # `torch.compile`'s wrapper, whose inner module is looked at in its turn
        return False
    for name in vars(module).keys() & {"forward", "_old_forward"}:
        # accelerate keeps what it wraps as `_old_forward`, and nnsight as its controller's `state.body`.
        *wrappers, body = _layers(getattr(getattr(forward := vars(module)[name], "state", None), "body", forward))
        is_own = getattr(forward, "__self__", module) is module and body in _layers(written)
        if not is_own or any(_package(one) not in _PLUMBING for one in wrappers if one not in _layers(written)):
            return True
    return False


@cache
def _is_replaced_on_class(forward: Any, package: str) -> bool:
    """A class's own `forward` is written in its package. That, and any decorator, is a library and not a script."""
    layers = _layers(forward)
    files = (getattr(one, "__globals__", {}).get("__file__", "") for one in layers if _package(one) not in _LIBRARIES)
    return _package(layers[-1]) != package or not all("-packages" in file for file in files)


def _layers(function: Any) -> list[Any]:
    """A function and each one that it wraps, unbound. `functools.wraps` disguises names, but not globals."""
    code = function.func if isinstance(function, partial) else getattr(function, "__func__", function)
    return [code, *(_layers(function.__wrapped__) if hasattr(function, "__wrapped__") else ())]


def _package(function: Any) -> str:
    return getattr(function, "__globals__", {}).get("__name__", type(function).__module__).partition(".")[0]
