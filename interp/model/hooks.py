"""Read the residual stream by hooks, and remove exactly those hooks afterwards."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn

from interp.model.anatomy import Anatomy
from interp.model.calls import first_tensor, with_first

Pick = Callable[[Tensor], Tensor]


class _Done(Exception):
    """Ends a forward pass once the last layer has been read."""


@contextmanager
def watch_residual(anatomy: Anatomy, pick: Pick) -> Iterator[list[Tensor]]:
    """Collect a copy of `pick(batch position hidden)` at layers 0 to L of every forward pass, in order.

    Layer l is what block l + 1 receives, and layer L what the final norm receives. Reading inputs rather than
    outputs includes what a model adds between blocks, and is indifferent to what a block returns.
    """
    seen: list[Tensor] = []

    def record(_module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        # A view would keep the whole sequence alive.
        seen.append(pick(args[0] if args else kwargs["hidden_states"]).clone())

    with ExitStack() as hooks:
        for module in (*anatomy.blocks, anatomy.norm):
            hooks.enter_context(module.register_forward_pre_hook(record, with_kwargs=True))
        yield seen


def stack_layers(seen: list[Tensor]) -> Tensor:
    """Layers of `... hidden`, on any devices, as `... layer hidden` on the CPU."""
    return torch.stack([layer.to(seen[0].device) for layer in seen], dim=-2).cpu()


def run_to_last_layer(anatomy: Anatomy, inputs: dict[str, Tensor], pick: Pick) -> Tensor:
    """A forward pass that stops before the final norm and the head. Returns `... layer hidden`."""

    def stop(*_: Any) -> None:
        raise _Done

    with watch_residual(anatomy, pick) as seen, anatomy.norm.register_forward_pre_hook(stop), suppress(_Done):
        anatomy.net(**inputs, use_cache=False)
    return stack_layers(seen)


@contextmanager
def only_rows(module: nn.Module, sources: Tensor, multiple: int = 1) -> Iterator[None]:
    """Run a position-wise module on part of a `1 position hidden` input: position i gets the output of `sources[i]`.

    The number of rows that are computed is rounded up to a `multiple`.
    """
    rows, places = sources.unique(return_inverse=True)
    rows = nn.functional.pad(rows, (0, -len(rows) % multiple))

    def gather(_module: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...]:
        return (args[0][:, rows.to(args[0].device)], *args[1:])

    def scatter(_module: nn.Module, _args: tuple[Any, ...], output: Any) -> Any:
        part: Any = first_tensor(output)
        return with_first(output, part[..., places.to(part.device), :])

    with module.register_forward_pre_hook(gather), module.register_forward_hook(scatter):
        yield


@contextmanager
def without_pre_hooks(module: nn.Module) -> Iterator[None]:
    """For an input that was read after those hooks, and must not pass them twice."""
    hooks = module._forward_pre_hooks
    try:
        module._forward_pre_hooks = {}
        yield
    finally:
        module._forward_pre_hooks = hooks
