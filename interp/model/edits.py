"""Edits of activations, as `with` blocks. From the user's call down to a hook:

- `EditMethods` are the four that a `Model` has: `steer`, `project_out`, `clamp` and `patch`.
- Each returns `Edits`, a `with` block. The model's `OpenBlocks`, `model.edits`, holds those that have been entered.
- A block has an `Edit` for each layer or head: one operation (add, clamp or patch) at one `Site`, on no prompt yet.
- For each prompt, a `Placement` (placing.py) finds the tokens, and turns each `Edit` into a `PlacedEdit`. Those are
  what `hooks.editing` applies in a forward pass.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, ExitStack
from dataclasses import dataclass
from functools import cached_property, partial
from inspect import signature
from itertools import product
from numbers import Integral, Real
from typing import Any, Protocol

import numpy as np
import torch
import torch.nn.functional as F
import xxhash
from numpy.typing import ArrayLike
from torch import Tensor, nn

from interp.errors import InterpError, check_layer, first_line
from interp.model.anatomy import Anatomy
from interp.model.fingerprint import tensor_bytes
from interp.model.hooks import PARTS, Site, swapped

ANSWER, EVERYWHERE, IMAGE = "answer", "all", "image"

Layers = int | Iterable[int]


class FittedDirection(Protocol):
    """A direction that knows where it comes from. `baseline` is the baseline's mean, as `layer hidden`."""

    @property
    def vector(self) -> np.ndarray: ...
    @property
    def layer(self) -> int: ...
    @property
    def baseline(self) -> np.ndarray | None: ...
    def check_model(self, about: Mapping[str, Any]) -> None: ...


DirectionLike = FittedDirection | ArrayLike


@dataclass(frozen=True, repr=False, eq=False)
class Edits:
    """What `model.steer`, `project_out`, `clamp` and `patch` return. Enter it with `with`, or hand it to a sweep.

    Inside the block, the edits hold in every capture, score and reply. Blocks nest, and `a + b` is a and then b.

    Attributes:
        owner: The open blocks of the model that made them. They work on no other.
        edits: One operation for each layer or head, in the order that they act.
        descriptions: Each call in words, for reports.
        directions: The fitted directions that they use.
        must_fit: Those that were not transferred. They are checked against the model's weights at every use.

    Example:
        >>> both = model.clamp(direction) + model.patch("C1", layers=4, at="record")
        >>> with both:
        ...     edited = interp.capture(model, study, ["C2"])
    """

    owner: "OpenBlocks"
    edits: tuple["Edit", ...] = ()
    descriptions: tuple[str, ...] = ()
    directions: tuple[FittedDirection, ...] = ()
    must_fit: tuple[FittedDirection, ...] = ()

    def check_model(self, about: Mapping[str, Any]) -> None:
        """Refuse a direction that was fitted on another model than `about`, which `Model.identify` gives."""
        for direction in self.must_fit:
            direction.check_model(about)

    def __add__(self, other: "Edits") -> "Edits":
        self.owner.check_owns(other)
        return Edits(
            self.owner,
            self.edits + other.edits,
            self.descriptions + other.descriptions,
            self.directions + other.directions,
            self.must_fit + other.must_fit,
        )

    def __enter__(self) -> None:
        self.owner.push(self)

    def __exit__(self, *_: object) -> None:
        self.owner.pop(self)

    def __repr__(self) -> str:
        return f"<Edits: {'; '.join(self.descriptions) or 'none'}>"


@dataclass(frozen=True, repr=False, eq=False)
class Edit:
    """One operation at one site. `at` is the answer position, everywhere, the image, or a span of the prompt."""

    site: Site
    at: str
    operation: "_Add | _Clamp | Patch"


class EditMethods:
    """The methods of `Model` that make edits."""

    anatomy: Anatomy
    edits: "OpenBlocks"

    def steer(
        self,
        direction: DirectionLike,
        strength: float = 1.0,
        *,
        layers: Layers | None = None,
        at: str = ANSWER,
        transfer: bool = False,
    ) -> Edits:
        """Add a multiple of a direction to the residual stream.

        Args:
            direction: An `interp.Direction`, or a bare vector. It is not normalised.
            strength: The multiple. 0 is no edit.
            layers: One layer or several, from 0 (the embedding) to `n_layers`. By default, the direction's own.
            at: "answer" for the answer position, "all", "image", or a span of the prompt, such as "preamble".
            transfer: Allow a direction that was fitted on another model.

        Example:
            >>> with model.steer(direction, strength=-1.0):
            ...     steered = interp.capture(model, study, ["C2"])
        """
        vector, sites = self._vector(direction), self._sites(layers, direction)
        add = _Add((_finite(strength, "The strength") * vector).float())
        edits = [Edit(site, at, add) for site in sites if strength != 0]
        return self._block(edits, f"add {strength:g} times a direction", direction, transfer)

    def project_out(
        self, direction: DirectionLike, *, layers: Layers | None = None, at: str = ANSWER, transfer: bool = False
    ) -> Edits:
        """Set the coordinate along the direction to zero, which may be far from any value that it ever takes.

        Args:
            direction: As for `steer`, or a `direction hidden` array. Its rows are projected out together, however
                they lie to each other.
            layers, at, transfer: As for `steer`.
        """
        vectors = self._vectors(direction)
        if vectors.ndim == 1:
            return self.clamp(direction, to=0.0, layers=layers, at=at, transfer=transfer)
        if not vectors.any(dim=1).all():
            raise InterpError("One of the directions is zero, so there is no coordinate along it.")
        _, sizes, axes = torch.linalg.svd(F.normalize(vectors, dim=1), full_matrices=False)
        # Rows that repeat each other, up to float32's rounding, span no further axis.
        axes = axes[sizes > 1e-5 * sizes[0]].float()
        edits = [Edit(site, at, _Clamp(axis, 0.0)) for site in self._sites(layers, None) for axis in axes]
        return self._block(edits, f"project out a subspace of {len(axes)} dimensions", None, False)

    def clamp(
        self,
        direction: DirectionLike,
        *,
        to: float | None = None,
        layers: Layers | None = None,
        at: str = ANSWER,
        transfer: bool = False,
    ) -> Edits:
        """Set the coordinate along the unit direction, and leave all others.

        Args:
            direction, layers, at, transfer: As for `steer`.
            to: The coordinate. By default it is the baseline's mean at each layer, as recorded when the direction was
                fitted. That is known only at the answer position of the direction's own model.
        """
        vector, sites = self._vector(direction), self._sites(layers, direction)
        if not vector.any():
            raise InterpError("The direction is zero, so there is no coordinate along it.")
        unit = vector / vector.norm()
        if to is not None:
            values = [_finite(to, "The coordinate")] * len(sites)
        elif (baseline := getattr(direction, "baseline", None)) is None or transfer or at != ANSWER:
            raise InterpError(
                "The baseline's mean is known only for a direction that records it, on its own model, at the answer "
                "position. Give the coordinate with to=."
            )
        elif len(baseline) != len(self.anatomy.blocks) + 1:
            raise InterpError(f"The direction is for another model: its baseline has layers 0 to {len(baseline) - 1}.")
        else:
            values = [float(baseline[site.layer] @ unit.numpy()) for site in sites]
        edits = [Edit(site, at, _Clamp(unit.float(), value)) for site, value in zip(sites, values, strict=True)]
        target = "its fitted baseline's mean" if to is None else f"{to:g}"
        return self._block(edits, f"clamp a direction to {target}", direction, transfer)

    def patch(
        self,
        condition: str,
        *,
        layers: Layers,
        at: str = ANSWER,
        part: str = "residual",
        head: int | Iterable[int] | None = None,
    ) -> Edits:
        """Take activations from the same unit's unedited prompt under another condition.

        Args:
            condition: The name of that condition.
            layers, at: As for `steer`. A span must have as many tokens under both conditions.
            part: "residual", or the "attention" or "mlp" output of the block that writes the layer.
            head: Take only the output of this attention head, or of these, counted from 0.

        Example:
            >>> with model.patch("C2", layers=12, head=3):
            ...     patched = interp.capture(model, study, ["C1"])
        """
        if not isinstance(condition, str):
            raise InterpError("A patch comes from a condition: give its name.")
        if part not in PARTS[:3] or (head is not None and part == "mlp"):
            raise InterpError(f"The part is one of {', '.join(PARTS[:3])}, and only attention has heads.")
        if head is None:
            edits = [Edit(site, at, Patch(condition)) for site in self._sites(layers, None, part)]
            return self._block(edits, f"patch {part} from {condition}", None, False)
        if not (heads := list(dict.fromkeys(head if isinstance(head, Iterable) else [head]))):
            raise InterpError("Name at least one head with head=.")
        edits = []
        for site, one in product(self._sites(layers, None, "heads"), heads):
            count = self.anatomy.parts[site.layer - 1].n_heads
            if not isinstance(one, Integral) or not 0 <= one < count:
                raise InterpError(f"Head {one!r} is out of range: layer {site.layer} has heads 0 to {count - 1}.")
            edits.append(Edit(site, at, Patch(condition, (int(one), count))))
        return self._block(edits, f"patch head {', '.join(map(str, heads))} from {condition}", None, False)

    def _vector(self, direction: DirectionLike) -> Tensor:
        if (vector := self._vectors(direction)).ndim > 1:
            raise InterpError(f"This edit takes one direction, not an array of {len(vector)}. Add edits with +.")
        return vector

    def _vectors(self, direction: DirectionLike) -> Tensor:
        """One vector, or one in each row. A tensor keeps its gradient, for direct calls of the network."""
        try:
            values = getattr(direction, "vector", direction)
            vectors = values.cpu() if isinstance(values, Tensor) else torch.tensor(np.asarray(values, dtype=float))
        except (TypeError, ValueError, RuntimeError) as error:
            raise InterpError(f"A direction is an interp.Direction or a vector: {first_line(error)}.") from None
        width, shape = self.anatomy.config.hidden_size, tuple(vectors.shape)
        if vectors.ndim not in (1, 2) or shape[-1] != width or not vectors.numel():
            advice = "it is for another model, and cannot be transferred" if vectors.ndim == 1 else "give rows of that"
            raise InterpError(
                f"The direction has shape {shape}, and this model's residual stream has width {width}: {advice}."
            )
        if not vectors.isfinite().all():
            raise InterpError("The direction has values that are not finite.")
        return vectors.double()

    def _sites(self, layers: Layers | None, direction: object, part: str = "residual") -> list[Site]:
        chosen = getattr(direction, "layer", ()) if layers is None else layers
        sites = []
        for layer in dict.fromkeys(chosen if isinstance(chosen, Iterable) else [chosen]):
            check_layer(layer, len(self.anatomy.blocks))
            sites.append(Site(int(layer), part))
            if part != "residual" and (layer == 0 or sites[-1].module(self.anatomy) is None):
                raise InterpError(f"Layer {layer} is written by no block with {part} that can be edited.")
        if not sites:
            raise InterpError("Name at least one layer with layers=.")
        return sites

    def _block(self, edits: list[Edit], what: str, direction: object, transfer: bool) -> Edits:
        if not all(isinstance(edit.at, str) for edit in edits):
            raise InterpError('at= is a name: "answer", "all", "preamble", "record" or "image".')
        layers = ", ".join(dict.fromkeys(str(edit.site.layer) for edit in edits))
        descriptions = (f"{what} at layer {layers} ({edits[0].at})",) if edits else ()
        fitted: tuple = (direction,) if hasattr(direction, "check_model") else ()
        return Edits(self.edits, tuple(edits), descriptions, fitted, () if transfer else fitted)


class OpenBlocks:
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
        if not isinstance(edits, Edits) or edits.owner is not self:
            raise InterpError("Edits must come from this model's steer, project_out, clamp or patch.")

    def push(self, block: Edits) -> None:
        if block.must_fit:
            block.check_model(self._identify())
        with ExitStack() as hooks:
            ids = {hooks.enter_context(handle).id for handle in self._hooks(block)}
            self._open.append((block, hooks.pop_all(), ids))

    def pop(self, block: Edits) -> None:
        latest = max(index for index, (one, _, _) in enumerate(self._open) if one is block)
        self._open.pop(latest)[1].close()

    def paused(self) -> AbstractContextManager[None]:
        """For passes whose prompts carry their own edits."""
        return swapped(self, "_paused", True)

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


@dataclass(frozen=True, repr=False, eq=False)
class _Add:
    vector: Tensor

    def __call__(self, hidden: Tensor, _which: np.ndarray | None = None) -> Tensor:
        return hidden + self.vector.to(hidden.device)

    @cached_property
    def key(self) -> str:
        return f"add {xxhash.xxh3_128_hexdigest(tensor_bytes(self.vector))}"


@dataclass(frozen=True, repr=False, eq=False)
class _Clamp:
    """Sets the coordinate along `unit` to `value`, and leaves all others."""

    unit: Tensor
    value: float

    def __call__(self, hidden: Tensor, _which: np.ndarray | None = None) -> Tensor:
        unit = self.unit.to(hidden.device)
        return hidden + (self.value - (hidden * unit).sum(-1, keepdim=True)) * unit

    @cached_property
    def key(self) -> str:
        return f"clamp {xxhash.xxh3_128_hexdigest(tensor_bytes(self.unit))} {self.value!r}"


@dataclass(frozen=True)
class Patch:
    """Takes the activation from the same unit's unedited prompt under `condition`. `head` is (which, of how many)."""

    condition: str
    head: tuple[int, int] = (0, 1)

    @property
    def key(self) -> str:
        """The condition's name changes nothing. Its prompt joins the key when the edit is placed."""
        return f"patch {self.head}"


def _finite(number: object, name: str) -> float:
    if not isinstance(number, Real) or not math.isfinite(number):
        raise InterpError(f"{name} must be a finite number, not {number!r}.")
    return float(number)
