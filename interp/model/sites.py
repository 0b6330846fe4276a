"""Where in a network an activation can be changed, and the hooks that change it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.hooks import RemovableHandle

from interp.errors import InterpError
from interp.model.anatomy import Anatomy

PARTS = ("residual", "attention", "mlp", "heads")
_ATTENTION, _MLP, _PROJECTION = ("self_attn", "attn"), ("mlp", "feed_forward"), ("o_proj", "out_proj", "c_proj")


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
        found = _child(anatomy.blocks[self.layer - 1], _MLP if self.part == "mlp" else _ATTENTION)
        return _child(found, _PROJECTION) if self.part == "heads" else found

    def hook(self, anatomy: Anatomy, change: Callable[[Tensor], Tensor]) -> RemovableHandle:
        """Pass the activation, `batch position hidden`, through `change` in every forward pass."""

        def before(_module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            if args:
                return (change(args[0]), *args[1:]), kwargs
            return args, kwargs | {"hidden_states": change(kwargs["hidden_states"])}

        def after(_module: nn.Module, _args: Any, output: Any) -> Any:
            return (change(output[0]), *output[1:]) if isinstance(output, tuple) else change(output)

        module: Any = self.module(anatomy)
        if self.part in ("attention", "mlp"):
            return module.register_forward_hook(after)
        return module.register_forward_pre_hook(before, with_kwargs=True)


def _child(module: nn.Module | None, names: Iterable[str]) -> nn.Module | None:
    return next((child for name in names if isinstance(child := getattr(module, name, None), nn.Module)), None)


@dataclass(frozen=True, repr=False, eq=False)
class Placed:
    """An edit on one prompt. `digest` stands for all that it does at one of its `positions`.

    `change` takes `position hidden` in float32, and the indices into `positions` that those rows have.
    """

    site: Site
    at: str
    positions: np.ndarray
    change: Callable[[Tensor, np.ndarray], Tensor]
    digest: int


# An edit, its row of the batch, and the place of each of its positions in that row, or -1 if it is not computed.
Slot = tuple[Placed, int, np.ndarray]


class _Editor:
    """Edits one site. Places count on through the forward passes of a generation."""

    def __init__(self) -> None:
        self.slots: list[Slot] = []
        self.seen = 0

    def __call__(self, hidden: Tensor) -> Tensor:
        start, self.seen = self.seen, self.seen + hidden.shape[1]
        hidden = hidden.clone()
        for edit, row, places in self.slots:
            if len(which := np.flatnonzero((places >= start) & (places < self.seen))):
                index = torch.from_numpy(places[which] - start)
                hidden[row, index] = edit.change(hidden[row, index].float(), which).to(hidden.dtype)
        return hidden


@contextmanager
def editing(anatomy: Anatomy, slots: Iterable[Slot]) -> Iterator[None]:
    """Apply edits, in order. Hooks that are registered later see the edited activations."""
    editors: dict[Site, _Editor] = defaultdict(_Editor)
    for slot in slots:
        editors[slot[0].site].slots.append(slot)
    with ExitStack() as hooks:
        for site, editor in editors.items():
            hooks.enter_context(site.hook(anatomy, editor))
        yield
    for site, editor in editors.items():
        if not editor.seen:
            raise InterpError(f"The {site.part} of layer {site.layer} cannot be edited: the model does not call it.")


def unpacked(*rows: Iterable[Placed]) -> list[Slot]:
    """The slots of a batch in which each row is one whole prompt, given each row's edits."""
    return [(edit, row, edit.positions) for row, edits in enumerate(rows) for edit in edits]
