"""The four edits that a model offers, and the checks on their arguments."""

import math
from collections.abc import Iterable
from itertools import product
from numbers import Integral, Real

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import ArrayLike
from torch import Tensor

from interp.errors import InterpError, check_layer, first_line
from interp.model.anatomy import Anatomy
from interp.model.edit_blocks import Edits, EditStack, Fitted
from interp.model.edits import ANSWER, Add, Clamp, Edit, Patch
from interp.model.sites import PARTS, Site

Layers = int | Iterable[int]


class Editable:
    """In every edit, `layers` defaults to the direction's own, and `at` is "answer", "all", or a span: "preamble",
    "record" or "image". A direction may be a bare vector. One fitted on another model needs `transfer=True`.
    """

    anatomy: Anatomy
    edits: EditStack

    def steer(
        self,
        direction: Fitted | ArrayLike,
        strength: float = 1.0,
        *,
        layers: Layers | None = None,
        at: str = ANSWER,
        transfer: bool = False,
    ) -> Edits:
        """Add `strength` times the unnormalised direction."""
        vector, sites = self._vector(direction), self._sites(layers, direction)
        add = Add((_finite(strength, "The strength") * vector).float())
        edits = [Edit(site, at, add) for site in sites if strength != 0]
        return self._block(edits, f"add {strength:g} times a direction", direction, transfer)

    def project_out(
        self, direction: Fitted | ArrayLike, *, layers: Layers | None = None, at: str = ANSWER, transfer: bool = False
    ) -> Edits:
        """Set the coordinate along the direction to zero, which may be far from any value that it ever takes.

        The rows of a `direction width` array are projected out together, however they lie to each other.
        """
        vectors = self._vectors(direction)
        if vectors.ndim == 1:
            return self.clamp(direction, to=0.0, layers=layers, at=at, transfer=transfer)
        if not vectors.any(dim=1).all():
            raise InterpError("One of the directions is zero, so there is no coordinate along it.")
        _, sizes, axes = torch.linalg.svd(F.normalize(vectors, dim=1), full_matrices=False)
        # Rows that repeat each other, up to float32's rounding, span no further axis.
        axes = axes[sizes > 1e-5 * sizes[0]].float()
        edits = [Edit(site, at, Clamp(axis, 0.0)) for site in self._sites(layers, None) for axis in axes]
        return self._block(edits, f"project out a subspace of {len(axes)} dimensions", None, False)

    def clamp(
        self,
        direction: Fitted | ArrayLike,
        *,
        to: float | None = None,
        layers: Layers | None = None,
        at: str = ANSWER,
        transfer: bool = False,
    ) -> Edits:
        """Set the coordinate along the unit direction to `to`: by default, to the mean that it was fitted with."""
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
        edits = [Edit(site, at, Clamp(unit.float(), value)) for site, value in zip(sites, values, strict=True)]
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
        """Take activations from the same patient's unedited prompt under another condition.

        `part` is "residual", or the "attention" or "mlp" output of the block that writes the layer. With `head`, one
        or several counted from 0, only those attention heads' outputs are taken.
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

    def _vector(self, direction: Fitted | ArrayLike) -> Tensor:
        if (vector := self._vectors(direction)).ndim > 1:
            raise InterpError(f"This edit takes one direction, not an array of {len(vector)}. Add edits with +.")
        return vector

    def _vectors(self, direction: Fitted | ArrayLike) -> Tensor:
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


def _finite(number: object, name: str) -> float:
    if not isinstance(number, Real) or not math.isfinite(number):
        raise InterpError(f"{name} must be a finite number, not {number!r}.")
    return float(number)
