"""Captured activations: all that the shift, the lens and the direction need, with no model loaded."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import expit

from interp.errors import InterpError
from interp.plots.shifts import plot_conditions
from interp.result import Result
from interp.stats.bootstrap import columns, mean_estimates

Contrast = tuple[str, str]


@dataclass(frozen=True)
class Origin:
    """How activations were obtained. `generate` is the longest free reply, or None for a forced opening.

    `class_sizes` counts the whole cohort's negative and positive patients. It is empty if the units are no study's
    patients, and None if that was not recorded. A `narrowed` sample passed over some, such as those with no scan.
    `cohort_check` is the cohort's, and `thinking` as the model describes it.
    """

    model: str = ""
    fingerprint: str = ""
    seed: int = 0
    fit: float = 1.0
    limit: int | None = None
    generate: int | None = None
    dtype: str = ""
    edits: str = ""
    class_sizes: tuple[int, ...] | None = ()
    narrowed: bool = False
    cohort_check: int = 0
    thinking: bool | None = None


def as_contrast(names: Sequence[str]) -> Contrast:
    if isinstance(names, str) or len(names) != 2 or names[0] == names[1]:
        raise InterpError(f"A contrast is two different conditions, the baseline first; got {names!r}.")
    return names[0], names[1]


@dataclass(frozen=True, repr=False, eq=False)
class Captured(Result):
    """Readings at the answer position. A generated reply that states no label is NaN throughout.

    units: `subject`, `label` and `fitting`, a row per patient.
    hidden: `condition patient layer hidden`, the residual stream at layers 0 to L.
    lens: `condition patient layer`, in log-odds.
    label_mass: `condition patient`.
    label_contrast: `hidden`, the unit vector that the head reads as positive rather than negative.
    """

    conditions: tuple[str, ...]
    units: pd.DataFrame
    hidden: np.ndarray
    lens: np.ndarray
    label_mass: np.ndarray
    label_contrast: np.ndarray
    origin: Origin = Origin()

    @property
    def log_odds(self) -> np.ndarray:
        """`condition patient`"""
        return self.lens[..., -1]

    @property
    def n_layers(self) -> int:
        return self.lens.shape[-1] - 1

    @property
    def labels(self) -> np.ndarray:
        return self.units["label"].to_numpy(dtype=float, na_value=np.nan)

    def pair(self, contrast: Sequence[str] | None, *, fitting: bool) -> tuple[Contrast, list[int], np.ndarray]:
        """A contrast (default: the first two conditions), its two rows, and the patients scored under both."""
        names = as_contrast(self.conditions[:2] if contrast is None else contrast)
        if unknown := set(names) - set(self.conditions):
            raise InterpError(f"Condition {min(unknown)!r} was not captured, only {', '.join(self.conditions)}.")
        rows = [self.conditions.index(name) for name in names]
        usable = np.isfinite(self.log_odds[rows]).all(axis=0)
        if fitting:
            if not self.units["fitting"].any():
                raise InterpError("Every patient is held out, so there is no one to fit on.")
            usable &= self.units["fitting"].to_numpy()
        if not usable.any():
            unread = np.isnan(self.log_odds[rows])
            raise InterpError(
                f"No {'fitting ' if fitting else ''}patient has an answer under both {names[0]} and {names[1]}: "
                f"{unread.sum()} of {unread.size} replies state no label. Force the opening, or allow more tokens."
            )
        return names, rows, np.flatnonzero(usable)

    def to_frame(self) -> pd.DataFrame:
        """Per-patient scores."""
        return pd.concat(
            [
                self.units[["subject", "label"]].assign(
                    condition=name, log_odds=log_odds, p_positive=expit(log_odds), label_mass=mass
                )
                for name, log_odds, mass in zip(self.conditions, self.log_odds, self.label_mass, strict=True)
            ],
            ignore_index=True,
        )

    def means(self) -> pd.DataFrame:
        """Per condition: how many replies have a label, and their mean probability and label mass."""
        return pd.DataFrame(
            {
                "condition": self.conditions,
                "n": np.isfinite(self.log_odds).sum(axis=1),
                "no_label": np.isnan(self.log_odds).sum(axis=1),
                **columns("p_positive", mean_estimates(expit(self.log_odds), self.origin.seed)),
                **columns("label_mass", mean_estimates(self.label_mass, self.origin.seed)),
            }
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_conditions(self.means(), expit(self.log_odds), self.labels, ax)

    def headline(self) -> str:
        return f"{len(self.units)} patients under {', '.join(self.conditions)}, layers 0 to {self.n_layers}"

    def _shown(self) -> pd.DataFrame:
        return self.means()
