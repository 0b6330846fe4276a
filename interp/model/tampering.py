"""Notice changes to a model that its weights and configuration do not show, and that no key can account for."""

from collections.abc import Container, Iterator
from functools import partial
from typing import Any

from torch import nn

# These wrap a module's `forward` to place, compile, record or document it, and leave its result alone.
_LIBRARIES = ("transformers", "torch", "accelerate")


def weightless_modules(net: nn.Module) -> dict[str, type]:
    """Such as activations, which can be swapped without changing a weight."""
    return {name: type(module) for name, module in net.named_modules() if next(module.parameters(), None) is None}


def is_tampered_with(net: nn.Module, as_loaded: dict[str, type], ours: Container[int]) -> bool:
    """Whether someone has hooked a module, replaced its `forward`, or swapped one of those that were `as_loaded`.

    transformers' own hooks, which only record, do not count. Nor do those whose handles have the ids in `ours`.
    """
    registries = [nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks]
    for name, module in net.named_modules():
        if as_loaded.get(name, type(module)) is not type(module) or _has_another_forward(module):
            return True
        registries += [module._forward_hooks, module._forward_pre_hooks]
    return any(
        not (getattr(hook, "__module__", None) or "").startswith("transformers.")
        for registry in registries
        for handle, hook in registry.items()
        if handle not in ours
    )


def _has_another_forward(module: nn.Module) -> bool:
    """On the module itself, or on its class. A class's own `forward` is written in that class's package."""
    owner = next(one for one in type(module).__mro__ if "forward" in vars(one))
    if not set(_packages(vars(owner)["forward"])) <= {owner.__module__.partition(".")[0], *_LIBRARIES}:
        return True
    # accelerate keeps what it wraps as `_old_forward`, and nnsight as its controller's `state.body`.
    own = [vars(module)[name] for name in ("forward", "_old_forward") if name in vars(module)]
    own = [getattr(getattr(forward, "state", None), "body", forward) for forward in own]
    return any(
        getattr(forward, "__self__", module) is not module or not set(_packages(forward)) <= set(_LIBRARIES)
        for forward in own
        if forward not in (vars(owner)["forward"], vars(owner)["forward"].__get__(module))
    )


def _packages(function: Any) -> Iterator[str]:
    """Where a function, and each one that it wraps, is written. `functools.wraps` disguises `__module__`."""
    while function is not None:
        code = function.func if isinstance(function, partial) else function
        yield getattr(code, "__globals__", {}).get("__name__", type(code).__module__).partition(".")[0]
        function = getattr(function, "__wrapped__", None)
