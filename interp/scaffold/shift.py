"""The confidence shift (Eq. 3), and whether it changes the ranking of patients or only the threshold."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import expit

from interp.prompts.paired import Contrast
from interp.result import Result
from interp.scaffold.capture import Captured
from interp.scaffold.plots import plot_shifts
from interp.stats.bootstrap import Estimate, columns, mean_estimates
from interp.stats.classification import at_prevalence, auroc, compare, f1


@dataclass(frozen=True, repr=False, eq=False)
class Shift(Result):
    """The treated condition minus the baseline, over the same units.

    Attributes:
        contrast: The two conditions.
        delta, log_odds: The mean shift in P(positive) and in log-odds, for `all` units and for those whose label is
            `positive` or `negative`. Each is an estimate with `value`, `low` and `high`.
        auroc, f1: The baseline's, the treated condition's, and the gain. They are empty without labels of both classes.
        prevalence: The share of those units that is positive.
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


def f1_at(captured: Captured, prevalence: float) -> list[Estimate]:
    """As a shift's `f1`, with the classes weighted to this share of positives."""
    _, rows, units = captured.pair(None, fitting=False)
    log_odds = captured.log_odds[rows][:, units]
    return compare(at_prevalence(f1, prevalence), captured.labels[units], log_odds, captured.seed(units))


def confidence_shift(captured: Captured, contrast: Sequence[str] | None = None) -> Shift:
    """How far a condition moves the answer, over all captured units, fitting and held out.

    Args:
        captured: From `capture`.
        contrast: Two of its conditions, the baseline first. The default is its first two.

    Example:
        >>> shift = interp.confidence_shift(interp.capture(model, study))
        >>> print(f"{shift.log_odds['all']:+.2f}")
    """
    names, rows, units = captured.pair(contrast, fitting=False)
    log_odds, labels, seed = captured.log_odds[rows][:, units], captured.labels[units], captured.seed(units)
    shifts = np.stack([expit(log_odds[1]) - expit(log_odds[0]), log_odds[1] - log_odds[0]])
    classes = {"all": np.ones(len(labels), dtype=bool), "positive": labels == 1, "negative": labels == 0}
    means = {name: mean_estimates(shifts[:, of], captured.seed(units[of])) for name, of in classes.items() if of.any()}
    both_classes = len(means) == len(classes)
    return Shift(
        names,
        delta={name: pair[0] for name, pair in means.items()},
        log_odds={name: pair[1] for name, pair in means.items()},
        auroc=compare(auroc, labels, log_odds, seed) if both_classes else [],
        f1=compare(f1, labels, log_odds, seed) if both_classes else [],
        prevalence=float(labels.mean()),
    )
