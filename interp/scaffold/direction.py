"""The scaffold direction: the mean difference that a condition makes to the residual stream."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from pydantic import BaseModel, ValidationError
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from interp.cohort.documents import describe_invalid
from interp.cohort.sampling import subject_digest
from interp.errors import InterpError, check_layer, first_line
from interp.plots.layers import plot_vector
from interp.result import Result
from interp.scaffold.captured import Captured, Contrast, Origin
from interp.stats.axes import AXES, axis_vector
from interp.stats.bootstrap import Estimate, columns
from interp.stats.vectors import MeanVector, mean_vector
from interp.store.private import write_private

FORMAT_VERSION = 1
_ESTIMATES = ("norm", "reliability", "cos_label")
_TRANSFER = " To use it all the same, ask for the transfer: --transfer, or transfer=True."


@dataclass(frozen=True, repr=False, eq=False)
class Direction(Result):
    """`vector` is d, unnormalised: treated minus baseline. `fitted` holds digests of the ids behind it.

    `baseline` is the baseline's mean at the answer position, as `layer hidden`.
    """

    vector: np.ndarray
    layer: int
    contrast: Contrast
    origin: Origin
    fitted: frozenset[str]
    norm: Estimate
    reliability: Estimate
    cos_label: Estimate
    method: str = "mean"
    baseline: np.ndarray | None = None

    @property
    def unit(self) -> np.ndarray:
        return self.vector / np.linalg.norm(self.vector.astype(np.float64))

    def limit(self, chosen: int | None) -> int | None:
        """The size of the sample to test on: unless one is chosen, that which the direction comes from."""
        return self.origin.limit if chosen is None else chosen

    def was_fitted_on(self, subject: str) -> bool:
        return subject_digest(subject, self.origin.seed) in self.fitted

    def check_model(self, about: Mapping[str, Any], advice: str = _TRANSFER) -> None:
        """Refuse a model, as `Model.identify` describes it, that is not the one that the direction was fitted on."""
        origin = self.origin
        if origin.fingerprint == about["fingerprint"]:
            return
        if origin.model != about["name"]:
            reason = f"on {origin.model!r}, and this is {about['name']!r}, which has other weights or another dtype"
        elif origin.dtype not in ("", about["dtype"]):
            reason = f"in {origin.dtype}, and this model is in {about['dtype']}"
        else:
            reason = f"on {origin.model!r} with other weights, another adapter or another dtype than this model has"
        raise InterpError(f"The direction was fitted {reason}.{advice}")

    def save(self, path: str | Path) -> None:
        write_private(Path(path).expanduser(), self.to_bytes())

    def to_bytes(self) -> bytes:
        metadata = {
            "format_version": FORMAT_VERSION,
            "layer": self.layer,
            "contrast": self.contrast,
            "origin": asdict(self.origin),
            "fitted": sorted(self.fitted),
            **{name: asdict(getattr(self, name)) for name in _ESTIMATES},
            "method": self.method,
        }
        tensors = {"direction": self.vector} | ({} if self.baseline is None else {"baseline": self.baseline})
        encoded = {name: json.dumps(value) for name, value in metadata.items()}
        return save(tensors, metadata=encoded)

    def to_frame(self) -> pd.DataFrame:
        table: dict[str, list] = {"layer": [self.layer], "n": [len(self.fitted)]}
        for name in _ESTIMATES:
            table |= columns(name, [getattr(self, name)])
        return pd.DataFrame(table)

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_vector(self.vector, self.layer, ax)

    def headline(self) -> str:
        by = "" if self.method == "mean" else f", by {self.method}"
        return f"{self.contrast[1]} minus {self.contrast[0]} at layer {self.layer}{by}, norm {self.norm:.3g}"


class _Metadata(BaseModel, strict=True):
    layer: int
    contrast: Contrast
    origin: Origin
    fitted: frozenset[str]
    norm: Estimate
    reliability: Estimate
    cos_label: Estimate
    method: str = "mean"


def load_direction(path: str | Path) -> Direction:
    try:
        with safe_open(Path(path).expanduser(), "numpy") as file:
            saved = {name: json.loads(value) for name, value in (file.metadata() or {}).items()}
            vector = file.get_tensor("direction")
            baseline = file.get_tensor("baseline") if "baseline" in file.keys() else None  # noqa: SIM118
        if "format_version" not in saved:
            raise ValueError("it has no format_version, so it does not say which model and patients it is from")
        if (version := saved["format_version"]) != FORMAT_VERSION:
            raise ValueError(f"it has format_version {version}, and this release reads {FORMAT_VERSION}")
        if baseline is not None and not (baseline.shape[1:] == vector.shape and np.isfinite(baseline).all()):
            raise ValueError("its baseline is not finite, or does not have the direction's width")
        return Direction(vector, baseline=baseline, **dict(_Metadata.model_validate_json(json.dumps(saved))))
    except ValidationError as error:
        raise InterpError(describe_invalid(f"Cannot read {path} as a direction", error)) from error
    except (OSError, SafetensorError, TypeError, ValueError) as error:
        raise InterpError(f"Cannot read {path} as a direction: {first_line(error)}.") from error


def paired_direction(
    captured: Captured, rows: Sequence[int], patients: np.ndarray, layer: int, method: str = "mean"
) -> MeanVector:
    """By default Eq. 4, with the sign that Eq. 6 and Table 8 imply."""
    baseline, treated = (captured.hidden[row, patients, layer].astype(np.float64) for row in rows)
    if method == "mean" or not (treated - baseline).mean(axis=0).any():
        return mean_vector(treated - baseline, captured.label_contrast, captured.origin.seed)
    return axis_vector(AXES[method], baseline, treated, captured.label_contrast, captured.origin.seed)


def check_method(method: str) -> None:
    if method not in ("mean", *AXES):
        raise InterpError(f"Unknown method {method!r}: choose from mean, {', '.join(AXES)}.")


def scaffold_direction(
    captured: Captured, layer: int | None, contrast: Sequence[str] | None = None, *, method: str = "mean"
) -> Direction:
    """d at `layer`, from the fitting patients. "pca" and "logistic" give the mean difference along their own axis."""
    check_method(method)
    if layer is None:
        raise InterpError("The lens found no effect to locate, so there is no l*. Name a layer to go on.")
    check_layer(layer, captured.n_layers)
    names, rows, patients = captured.pair(contrast, fitting=True)
    mean = paired_direction(captured, rows, patients, layer, method)
    if mean.norm.value == 0:
        raise InterpError(f"{names[0]} and {names[1]} do not differ at layer {layer}, so it has no direction.")
    subjects = captured.units["subject"].iloc[patients]
    return Direction(
        vector=mean.vector.astype(np.float32),
        layer=int(layer),
        contrast=names,
        origin=captured.origin,
        fitted=frozenset(subject_digest(subject, captured.origin.seed) for subject in subjects),
        norm=mean.norm,
        reliability=mean.reliability,
        cos_label=mean.cosine,
        method=method,
        baseline=captured.hidden[rows[0], patients].mean(axis=0, dtype=np.float64).astype(np.float32),
    )
