"""Edits as `with` blocks, and the edits that are in force on a model."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from inspect import signature
from typing import Any, Protocol

import numpy as np
from torch import Tensor, nn

from interp.errors import InterpError
from interp.model.anatomy import Anatomy
from interp.model.edits import ANSWER, EVERYWHERE, Edit, Patch


class Fitted(Protocol):
    """A direction that knows where it comes from. `baseline` is the baseline's mean, as `layer hidden`."""

    @property
    def vector(self) -> np.ndarray: ...
    @property
    def layer(self) -> int: ...
    @property
    def baseline(self) -> np.ndarray | None: ...
    def check_model(self, about: Mapping[str, Any]) -> None: ...


@dataclass(frozen=True, repr=False, eq=False)
class Edits:
    """What `model.steer` and its kin return: enter it with `with`, or hand it to a sweep. `a + b` is a, then b.

    Those of `directions` that are in `own` are checked against the model's weights whenever the edits are used.
    """

    stack: "EditStack"
    edits: tuple[Edit, ...] = ()
    descriptions: tuple[str, ...] = ()
    directions: tuple[Fitted, ...] = ()
    own: tuple[Fitted, ...] = ()

    def check_model(self, about: Mapping[str, Any]) -> None:
        for direction in self.own:
            direction.check_model(about)

    def __add__(self, other: "Edits") -> "Edits":
        self.stack.check_owns(other)
        return Edits(
            self.stack,
            self.edits + other.edits,
            self.descriptions + other.descriptions,
            self.directions + other.directions,
            self.own + other.own,
        )

    def __enter__(self) -> None:
        self.stack.push(self)

    def __exit__(self, *_: object) -> None:
        self.stack.pop(self)

    def __repr__(self) -> str:
        return f"<Edits: {'; '.join(self.descriptions) or 'none'}>"


class EditStack:
    """The open blocks of one model, outermost first.

    A runner places their edits on each prompt itself. The hooks here serve direct calls of the network.
    """

    def __init__(self, anatomy: Anatomy, identify: Callable[[], Mapping[str, Any]]) -> None:
        self.anatomy, self._identify = anatomy, identify
        self._open: list[tuple[Edits, ExitStack, set[int]]] = []
        self._paused = False

    @property
    def in_force(self) -> Edits:
        return sum((block for block, _, _ in self._open), Edits(self))

    @property
    def hook_ids(self) -> set[int]:
        return {one for _, _, ids in self._open for one in ids}

    def check_owns(self, edits: object) -> None:
        if not isinstance(edits, Edits) or edits.stack is not self:
            raise InterpError("Edits must come from this model's steer, project_out, clamp or patch.")

    def push(self, block: Edits) -> None:
        if block.own:
            block.check_model(self._identify())
        with ExitStack() as hooks:
            ids = {hooks.enter_context(handle).id for handle in self._hooks(block)}
            self._open.append((block, hooks.pop_all(), ids))

    def pop(self, block: Edits) -> None:
        latest = max(index for index, (one, _, _) in enumerate(self._open) if one is block)
        self._open.pop(latest)[1].close()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """For passes whose prompts carry their own edits."""
        before = self._paused
        try:
            self._paused = True
            yield
        finally:
            self._paused = before

    def _hooks(self, block: Edits) -> Iterator[Any]:
        if any(edit.at == ANSWER for edit in block.edits):
            yield self.anatomy.net.register_forward_pre_hook(self._refuse_right_padding, with_kwargs=True)
        for edit in block.edits:
            yield edit.site.hook(self.anatomy, partial(self._edit_direct_call, edit))

    def _edit_direct_call(self, edit: Edit, hidden: Tensor) -> Tensor:
        """Bare tokens have no spans and no other condition. Their answer position is each forward pass's last."""
        if self._paused:
            return hidden
        if isinstance(edit.operation, Patch) or edit.at not in (ANSWER, EVERYWHERE):
            raise InterpError(
                "A patch, or an edit over a span, needs to know the prompt, so the network cannot be called directly "
                "in this block. Use interp.capture or interp.generate_replies."
            )
        where = slice(-1 if edit.at == ANSWER else 0, None)
        edited = hidden.clone()
        edited[:, where] = edit.operation(hidden[:, where].float()).to(hidden.dtype)
        return edited

    def _refuse_right_padding(self, net: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        mask = (dict(zip(signature(net.forward).parameters, args, strict=False)) | kwargs).get("attention_mask")
        if isinstance(mask, Tensor) and mask.ndim == 2 and not mask[:, -1].all():
            raise InterpError("The batch is padded on the right, so its last token is no answer position. Pad left.")
