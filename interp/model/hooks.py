"""The hooks that read activations and change them. Exactly those are removed afterwards.

torch has no public way to list or skip hooks. All use of its private registries is at the end, with a check of them.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from interp.errors import InterpError
from interp.model.anatomy import Anatomy, first_tensor, with_first

PARTS = ("residual", "attention", "mlp", "heads")

Pick = Callable[[Tensor], Tensor]


class _Done(Exception):
    """Ends a forward pass once the last layer has been read."""


@contextmanager
def swapped(owner: object, name: str, value: object) -> Iterator[None]:
    """A block in which an attribute has another value."""
    before = getattr(owner, name)
    try:
        setattr(owner, name, value)
        yield
    finally:
        setattr(owner, name, before)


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


@dataclass(frozen=True)
class Site:
    """The residual stream at a layer, or a part of the block that writes that layer.

    `attention` and `mlp` are those modules' outputs. `heads` is the heads' outputs side by side, before they are mixed.
    """

    layer: int
    part: str = "residual"

    def module(self, anatomy: Anatomy) -> nn.Module | None:
        """None if the block has no such part."""
        if self.part == "residual":
            return (*anatomy.blocks, anatomy.norm)[self.layer]
        path = getattr(anatomy.parts[self.layer - 1], self.part)
        return None if path is None else anatomy.blocks[self.layer - 1].get_submodule(path)

    def hook(self, anatomy: Anatomy, change: Callable[[Tensor], Tensor]) -> RemovableHandle:
        """Pass the activation, `batch position hidden`, through `change` in every forward pass."""

        def before(_module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if args:
                return (change(args[0]), *args[1:]), kwargs
            return args, kwargs | {"hidden_states": change(kwargs["hidden_states"])}

        def after(_module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any], output: Any) -> Any:
            written: Any = first_tensor(output)
            # A mixture of experts may return all rows of the batch in one.
            batch = len((args or tuple(kwargs.values()))[0]) if written.ndim == 2 else len(written)
            return with_first(output, change(written.reshape(batch, -1, written.shape[-1])).reshape(written.shape))

        module: Any = self.module(anatomy)
        if self.part in ("attention", "mlp"):
            return module.register_forward_hook(after, with_kwargs=True)
        return module.register_forward_pre_hook(before, with_kwargs=True)


@dataclass(frozen=True, repr=False, eq=False)
class PlacedEdit:
    """An `Edit` on the tokens of one prompt. `digest` stands for all that it does at one of its `positions`.

    `change` takes `position hidden` in float32, and the indices into `positions` that those rows have.
    """

    site: Site
    at: str
    positions: np.ndarray
    change: Callable[[Tensor, np.ndarray], Tensor]
    digest: int


# An edit, its row of the batch, and the place of each of its positions in that row, or -1 if it is not computed.
Slot = tuple[PlacedEdit, int, np.ndarray]


@contextmanager
def editing(anatomy: Anatomy, slots: Iterable[Slot]) -> Iterator[None]:
    """Apply edits, in order. Hooks that are registered later see the edited activations.

    Places count on through the forward passes of a generation.
    """
    by_site: dict[Site, list[Slot]] = defaultdict(list)
    for slot in slots:
        by_site[slot[0].site].append(slot)
    stop, uncalled = 0, set(by_site)

    def count(hidden: Tensor) -> Tensor:
        nonlocal stop
        stop += hidden.shape[1]
        return hidden

    def edit_at(site: Site, hidden: Tensor) -> Tensor:
        uncalled.discard(site)
        # Counted from the end: when Gemma 4 generates, its later blocks get the last position alone.
        start, hidden = stop - hidden.shape[1], hidden.clone()
        for edit, row, places in by_site[site]:
            if len(which := np.flatnonzero((places >= start) & (places < stop))):
                index = torch.from_numpy(places[which] - start)
                hidden[row, index] = edit.change(hidden[row, index].float(), which).to(hidden.dtype)
        return hidden

    with ExitStack() as hooks:
        if by_site:
            hooks.enter_context(Site(0).hook(anatomy, count))
        for site in by_site:
            hooks.enter_context(site.hook(anatomy, partial(edit_at, site)))
        yield
    for site in uncalled:
        raise InterpError(f"The {site.part} of layer {site.layer} cannot be edited: the model does not call it.")


def unpacked(*rows: Iterable[PlacedEdit]) -> list[Slot]:
    """The slots of a batch in which each row is one whole prompt, given each row's edits."""
    return [(edit, row, edit.positions) for row, edits in enumerate(rows) for edit in edits]


def hooks_on(modules: Iterable[nn.Module]) -> dict[int, Any]:
    """Every hook that runs before or after these modules, global ones included, by its handle's id."""
    registries = [nn.modules.module._global_forward_hooks, nn.modules.module._global_forward_pre_hooks]
    registries += [one for module in modules for one in (module._forward_hooks, module._forward_pre_hooks)]
    return {handle: hook for registry in registries for handle, hook in registry.items()}


def without_pre_hooks(module: nn.Module) -> AbstractContextManager[None]:
    """For an input that was read after those hooks, and must not pass them twice.

    Calling `module.forward` would also skip the hooks on its output, which a user's logits depend on.
    """
    return swapped(module, "_forward_pre_hooks", {})


def check_registries() -> None:
    """If torch kept hooks elsewhere, a hooked model would get stored results, and a last layer's edit act twice."""
    probe, calls, shared = nn.Identity(), list[object](), nn.modules.module
    others = probe.register_forward_hook, shared.register_module_forward_hook, shared.register_module_forward_pre_hook
    with suppress(AttributeError), ExitStack() as hooks:
        handles = [hooks.enter_context(probe.register_forward_pre_hook(lambda *_: calls.append(None)))]
        handles += [hooks.enter_context(register(lambda *_: None)) for register in others]
        with without_pre_hooks(probe):
            probe(torch.zeros(1, 1, 1))
        if not calls and {one.id for one in handles} <= hooks_on([probe]).keys():
            return
    raise InterpError(f"torch {torch.__version__} keeps hooks where interp cannot see them. Install an earlier torch.")
