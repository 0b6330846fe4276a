"""The scaffold direction: the mean difference that a condition makes to the residual stream."""

import json
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xxhash
from matplotlib.axes import Axes
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from interp.errors import InterpError, check_layer, first_line
from interp.io.files import describe_invalid
from interp.prompts.paired import Contrast, Origin, PairedPrompts, subject_digest
from interp.result import Result
from interp.scaffold.capture import Captured
from interp.scaffold.plots import plot_vector
from interp.stats.bootstrap import Estimate, columns
from interp.stats.vectors import AXES, MeanVector, axis_vector, mean_vector
from interp.store.private import write_private

FORMAT_VERSION = 2
BY_CUE = "cue"
_ESTIMATES = ("norm", "reliability", "cos_label")
_TRANSFER = " To use it all the same, ask for the transfer: --transfer, or transfer=True."


@dataclass(frozen=True, repr=False, eq=False)
class Direction(Result):
    """The mean difference d that a condition makes to the residual stream. `model.steer` and the other edits take it.

    Attributes:
        vector: d, not normalised: the treated condition minus the baseline.
        layer, contrast, method: Where it is from, and how it was estimated. The method "cue" is the cue direction:
            a cue less its controls, over many wordings, in place of the treated condition less the baseline.
        origin: The model and the sample.
        fitted: Digests of the units behind it. Ids can be guessed from those, so they are never saved, and a direction
            from a file has None until `for_data` works them out.
        frames: The sentences behind a cue direction.
        norm: d's length.
        reliability: The cosine between the directions of two random halves of the units.
        cos_label: Its cosine to the label contrast vector. Near 1 or -1, d may be no more than the answer itself.
        baseline: `layer hidden`: the baseline's mean at the answer position, to which `model.clamp` sets it.
    """

    vector: np.ndarray
    layer: int
    contrast: Contrast
    origin: Origin
    fitted: frozenset[str] | None
    norm: Estimate
    reliability: Estimate
    cos_label: Estimate
    method: str = "mean"
    baseline: np.ndarray | None = None
    frames: tuple[str, ...] = ()

    @property
    def unit(self) -> np.ndarray:
        """d at length 1."""
        return self.vector / np.linalg.norm(self.vector.astype(np.float64))

    def limit(self, chosen: int | None) -> int | None:
        """The size of the sample to test on: unless one is `chosen`, that which the direction comes from."""
        return self.origin.limit if chosen is None else chosen

    def was_fitted_on(self, key: str) -> bool:
        """Whether the unit with this `key`, which for a patient is their id, is behind the direction."""
        if self.fitted is None:
            raise InterpError("A saved direction names no units. Ask direction.for_data(study) instead.")
        return subject_digest(key, self.origin.seed) in self.fitted

    def for_data(self, data: PairedPrompts) -> "Direction":
        """The direction with `fitted` known, by dealing again the split of the `data` that it was fitted on."""
        own = (0, 0) if self.origin.class_sizes is None else self.origin.class_sizes
        theirs = data.origin(None).class_sizes or ()
        # A study knows its patients by their ids, and a list its units by their prompts.
        if self.fitted != frozenset() and len(own) != len(theirs) and (own or self.fitted is None):
            raise InterpError(
                "The direction is from another kind of data, so there is no telling which of these it was fitted on. "
                "If none, use direction.unrelated(), or --unrelated-ids."
            )
        return replace(self, fitted=_digests(data.fitted_by(self.origin), self.origin)) if self.fitted is None else self

    def unrelated(self) -> "Direction":
        """The direction for data that have none of the units it was fitted on, so that none is left out."""
        return replace(self, fitted=frozenset())

    def is_of(self, about: Mapping[str, Any]) -> bool:
        """Whether it is from the model that `about` (see `Model.identify`) describes, with reasoning on or off as now.

        A model that has not been seen to reason yet may still do so, and a free reply had whatever reasoning it had.
        """
        origin, thinking = self.origin, about["thinking"]
        is_alike = thinking is None or origin.generate is not None or thinking == bool(origin.thinking)
        return is_alike and origin.fingerprint == about["fingerprint"]

    def check_model(self, about: Mapping[str, Any], advice: str = _TRANSFER) -> None:
        """Raise, with this `advice`, unless `is_of(about)`."""
        origin = self.origin
        if self.is_of(about):
            return
        if origin.fingerprint == about["fingerprint"]:
            had, flag = ("after", "--thinking") if origin.thinking else ("without", "--no-thinking")
            reason = f"{had} the model's reasoning, so it needs {flag}"
        elif origin.model != about["name"]:
            reason = f"on {origin.model!r}, and this is {about['name']!r}, which has other weights or another dtype"
        elif origin.dtype not in ("", about["dtype"]):
            reason = f"in {origin.dtype}, and this model is in {about['dtype']}"
        else:
            reason = f"on {origin.model!r} with other weights, another adapter or another dtype than this model has"
        raise InterpError(f"The direction was fitted {reason}.{advice}")

    def save(self, path: str | Path) -> None:
        """Write it to `path` as safetensors, for `load_direction`. The file names no unit."""
        write_private(Path(path).expanduser(), self.to_bytes())

    def to_bytes(self) -> bytes:
        """What `save` writes."""
        metadata = {
            "format_version": FORMAT_VERSION,
            "layer": self.layer,
            "contrast": self.contrast,
            "origin": asdict(self.origin),
            **{name: asdict(getattr(self, name)) for name in _ESTIMATES},
            "method": self.method,
            **({"frames": self.frames} if self.frames else {}),
        }
        tensors = {"direction": self.vector} | ({} if self.baseline is None else {"baseline": self.baseline})
        encoded = {name: json.dumps(value) for name, value in metadata.items()}
        return save(tensors, metadata=encoded | {"checksum": json.dumps(_checksum(tensors, encoded))})

    def to_frame(self) -> pd.DataFrame:
        table: dict[str, list] = {"layer": [self.layer], "n": [self.norm.n]}
        for name in _ESTIMATES:
            table |= columns(name, [getattr(self, name)])
        return pd.DataFrame(table)

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_vector(self.vector, self.layer, ax)

    def headline(self) -> str:
        if self.method == BY_CUE:
            return f"the cue minus its controls at layer {self.layer}, norm {self.norm:.3g}"
        by = "" if self.method == "mean" else f", by {self.method}"
        return f"{self.contrast[1]} minus {self.contrast[0]} at layer {self.layer}{by}, norm {self.norm:.3g}"


class _Metadata(BaseModel, strict=True):
    layer: int
    contrast: Contrast
    origin: Origin
    fitted: frozenset[str] | None = None
    norm: Estimate
    reliability: Estimate
    cos_label: Estimate
    method: str = "mean"
    frames: tuple[str, ...] = ()


def _digests(subjects: Iterable[str], origin: Origin) -> frozenset[str]:
    return frozenset(subject_digest(subject, origin.seed) for subject in subjects)


def _checksum(tensors: dict[str, np.ndarray], metadata: Mapping[str, str]) -> str:
    text = json.dumps({name: value for name, value in metadata.items() if name != "checksum"}, sort_keys=True)
    return xxhash.xxh3_128_hexdigest(text.encode() + save(tensors))


def load_direction(path: str | Path, *, unrelated_ids: bool = False) -> Direction:
    """Read a direction that a run, or `Direction.save`, wrote.

    Args:
        path: Its safetensors file.
        unrelated_ids: Says that it will be tested on other units than it was fitted on, so that none is left out.
    """
    try:
        with safe_open(Path(path).expanduser(), "numpy") as file:
            encoded = file.metadata() or {}
            vector = file.get_tensor("direction")
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        saved, baseline = {name: json.loads(value) for name, value in encoded.items()}, tensors.get("baseline")
        if "format_version" not in saved:
            raise ValueError("it has no format_version, so it does not say which model and patients it is from")
        if (version := saved["format_version"]) not in (1, FORMAT_VERSION):
            raise ValueError(f"it has format_version {version}, and this release reads up to {FORMAT_VERSION}")
        if baseline is not None and not (baseline.shape[1:] == vector.shape and np.isfinite(baseline).all()):
            raise ValueError("its baseline is not finite, or does not have the direction's width")
        direction = Direction(vector, baseline=baseline, **dict(_Metadata.model_validate_json(json.dumps(saved))))
        if version == 1 and direction.fitted is not None:
            # It has no checksum, and lists its patients in place of the cohort's size. No study has a fit of 1.
            sizes = () if direction.origin.fit == 1 else None
            direction = replace(direction, origin=replace(direction.origin, class_sizes=sizes))
        elif saved.get("checksum") != _checksum(tensors, encoded):
            raise ValueError("it is damaged, since its content does not match its checksum. Copy it or fit it again")
        return direction.unrelated() if unrelated_ids else direction
    except ValidationError as error:
        raise InterpError(describe_invalid(f"Cannot read {path} as a direction", error)) from error
    except (OSError, SafetensorError, TypeError, ValueError) as error:
        raise InterpError(f"Cannot read {path} as a direction: {first_line(error)}.") from error


def paired_direction(
    captured: Captured, rows: Sequence[int], units: np.ndarray, layer: int, method: str = "mean"
) -> MeanVector:
    """By default Eq. 4, with the sign that Eq. 6 and Table 8 imply."""
    baseline, treated = (captured.hidden[row, units, layer].astype(np.float64) for row in rows)
    if method == "mean" or not (treated - baseline).mean(axis=0).any():
        return mean_vector(treated - baseline, captured.label_contrast, captured.seed(units))
    return axis_vector(AXES[method], baseline, treated, captured.label_contrast, captured.seed(units))


def check_method(method: str) -> None:
    if method not in ("mean", *AXES):
        raise InterpError(f"Unknown method {method!r}: choose from mean, {', '.join(AXES)}.")


def scaffold_direction(
    captured: Captured, layer: int | None, contrast: Sequence[str] | None = None, *, method: str = "mean"
) -> Direction:
    """Estimate the direction d at one layer, from the fitting units.

    Args:
        captured: From `capture`.
        layer: Usually l*, which is `logit_lens(captured).layer`.
        contrast: Two of the captured conditions, the baseline first. The default is the first two.
        method: "mean" is the mean difference. "pca" and "logistic" give the part of it along their own axis.

    Example:
        >>> direction = interp.scaffold_direction(interp.capture(model, study), layer=2)
        >>> with model.steer(direction, -1.0):
        ...     steered = interp.capture(model, study, ["C2"])
    """
    check_method(method)
    if layer is None:
        raise InterpError("The lens found no effect to locate, so there is no l*. Name a layer to go on.")
    check_layer(layer, captured.n_layers)
    names, rows, units = captured.pair(contrast, fitting=True)
    mean = paired_direction(captured, rows, units, layer, method)
    if mean.norm.value == 0:
        raise InterpError(f"{names[0]} and {names[1]} do not differ at layer {layer}, so it has no direction.")
    keys = captured.keys or list(zip(captured.units["subject"]))
    return Direction(
        vector=mean.vector.astype(np.float32),
        layer=int(layer),
        contrast=names,
        origin=captured.origin,
        fitted=_digests((key for row in units for key in keys[row]), captured.origin),
        norm=mean.norm,
        reliability=mean.reliability,
        cos_label=mean.cosine,
        method=method,
        baseline=captured.hidden[rows[0], units].mean(axis=0, dtype=np.float64).astype(np.float32),
    )


def as_direction(direction: object) -> Direction:
    if not isinstance(direction, Direction):
        raise InterpError(f"This takes a direction from scaffold_direction, not a {type(direction).__name__}.")
    return direction
