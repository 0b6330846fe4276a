"""The confidence shift (Eq. 3), and whether it changes the ranking of patients or only the threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import expit

from interp.result import Result
from interp.scaffold.capture import Captured, Contrast
from interp.scaffold.plots import plot_shifts
from interp.stats.bootstrap import Estimate, columns, mean_estimates
from interp.stats.classification import auroc, compare, f1


@dataclass(frozen=True, repr=False, eq=False)
class Shift(Result):
    """Treated minus baseline, by group of patients: `all`, `positive` and `negative`.

    `auroc` and `f1` each hold the baseline's, the treated condition's and the gain; they are empty without labels.
    `prevalence` is that of the patients behind them.
    """

    contrast: Contrast
    delta: Mapping[str, Estimate]
    log_odds: Mapping[str, Estimate]
    auroc: Sequence[Estimate]
    f1: Sequence[Estimate]
    prevalence: float

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "patients": list(self.delta),
                "n": [one.n for one in self.delta.values()],
                **columns("delta", list(self.delta.values())),
                **columns("shift", list(self.log_odds.values())),
            }
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_shifts(self.to_frame(), list(self.delta), ax)

    def headline(self) -> str:
        return (
            f"{self.contrast[1]} minus {self.contrast[0]} is {self.delta['all']:+.3f} in probability "
            f"and {self.log_odds['all']:+.2f} in log-odds"
        )


def confidence_shift(captured: Captured, contrast: Sequence[str] | None = None) -> Shift:
    """The paired shift over all captured patients, fitting and held out."""
    names, rows, patients = captured.pair(contrast, fitting=False)
    log_odds, labels, seed = captured.log_odds[rows][:, patients], captured.labels[patients], captured.origin.seed
    shifts = np.stack([expit(log_odds[1]) - expit(log_odds[0]), log_odds[1] - log_odds[0]])
    groups = {"all": np.ones(len(labels), dtype=bool), "positive": labels == 1, "negative": labels == 0}
    means = {name: mean_estimates(shifts[:, members], seed) for name, members in groups.items() if members.any()}
    both_classes = len(means) == len(groups)
    return Shift(
        names,
        delta={name: pair[0] for name, pair in means.items()},
        log_odds={name: pair[1] for name, pair in means.items()},
        auroc=compare(auroc, labels, log_odds, seed) if both_classes else [],
        f1=compare(f1, labels, log_odds, seed) if both_classes else [],
        prevalence=float(labels.mean()),
    )
