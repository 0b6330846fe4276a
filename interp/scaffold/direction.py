"""The scaffold direction: the mean difference that a condition makes to the residual stream."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from numbers import Integral
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from interp.cohort.sampling import subject_digest
from interp.errors import InterpError, first_line
from interp.plots.layers import plot_vector
from interp.scaffold.captured import Captured, Contrast, Origin
from interp.scaffold.result import Result
from interp.stats.bootstrap import Estimate, columns
from interp.stats.vectors import MeanVector, mean_vector
from interp.store.private import write_private

FORMAT_VERSION = 1
_ESTIMATES = ("norm", "reliability", "cos_label")


@dataclass(frozen=True, repr=False, eq=False)
class Direction(Result):
    """`vector` is d, unnormalised: treated minus baseline. `fitted` holds digests of the ids behind it."""

    vector: np.ndarray
    layer: int
    contrast: Contrast
    origin: Origin
    fitted: frozenset[str]
    norm: Estimate
    reliability: Estimate
    cos_label: Estimate

    @property
    def unit(self) -> np.ndarray:
        return self.vector / np.linalg.norm(self.vector.astype(np.float64))

    def was_fitted_on(self, subject: str) -> bool:
        return subject_digest(subject, self.origin.seed) in self.fitted

    def save(self, path: str | Path) -> None:
        metadata = {
            "format_version": FORMAT_VERSION,
            "layer": self.layer,
            "contrast": self.contrast,
            "origin": asdict(self.origin),
            "fitted": sorted(self.fitted),
            **{name: asdict(getattr(self, name)) for name in _ESTIMATES},
        }
        encoded = {name: json.dumps(value) for name, value in metadata.items()}
        write_private(Path(path), save({"direction": self.vector}, metadata=encoded))

    def to_frame(self) -> pd.DataFrame:
        table: dict[str, list] = {"layer": [self.layer], "n": [len(self.fitted)]}
        for name in _ESTIMATES:
            table |= columns(name, [getattr(self, name)])
        return pd.DataFrame(table)

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_vector(self.vector, self.layer, ax)

    def headline(self) -> str:
        return f"{self.contrast[1]} minus {self.contrast[0]} at layer {self.layer}, norm {self.norm:.3g}"


def load_direction(path: str | Path) -> Direction:
    try:
        with safe_open(Path(path), "numpy") as file:
            saved = {name: json.loads(value) for name, value in (file.metadata() or {}).items()}
            vector = file.get_tensor("direction")
        if (version := saved["format_version"]) == FORMAT_VERSION:
            return Direction(
                vector,
                saved["layer"],
                tuple(saved["contrast"]),
                Origin(**saved["origin"]),
                frozenset(saved["fitted"]),
                **{name: Estimate(**saved[name]) for name in _ESTIMATES},
            )
    except (OSError, SafetensorError, KeyError, TypeError, ValueError) as error:
        raise InterpError(f"Cannot read {path} as a direction: {first_line(error)}.") from error
    raise InterpError(f"{path} has format_version {version}, and this release reads {FORMAT_VERSION}.")


def check_layer(layer: object, n_layers: int) -> None:
    if not isinstance(layer, Integral) or not 0 <= int(layer) <= n_layers:
        raise InterpError(f"Layer {layer} is out of range: this model has layers 0 (the embedding) to {n_layers}.")


def paired_direction(captured: Captured, rows: Sequence[int], patients: np.ndarray, layer: int) -> MeanVector:
    """Eq. 4, with the sign that Eq. 6 and Table 8 imply."""
    baseline, treated = (captured.hidden[row, patients, layer].astype(np.float64) for row in rows)
    return mean_vector(treated - baseline, captured.label_contrast, captured.origin.seed)


def scaffold_direction(captured: Captured, layer: int | None, contrast: Sequence[str] | None = None) -> Direction:
    """d at `layer`, from the fitting patients."""
    if layer is None:
        raise InterpError("The lens found no effect to locate, so there is no l*. Name a layer to go on.")
    check_layer(layer, captured.n_layers)
    names, rows, patients = captured.pair(contrast, fitting=True)
    mean = paired_direction(captured, rows, patients, layer)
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
    )
