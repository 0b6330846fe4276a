"""The logit-lens sweep, and the layer l* that it points to."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import expit

from interp.errors import InterpError
from interp.plots.layers import plot_lens, plot_reliability
from interp.result import Result
from interp.scaffold import onset
from interp.scaffold.captured import Captured, Contrast
from interp.scaffold.direction import paired_direction
from interp.stats.bootstrap import MIN_UNITS, Estimate, columns, mean_estimates, sample_and_resamples, weighted_means


@dataclass(frozen=True, repr=False, eq=False)
class Lens(Result):
    """`layer` is l*, or None when there is no effect to locate. `final` is the shift in the model's log-odds."""

    contrast: Contrast
    layer: int | None
    rule: str
    final: Estimate
    table: pd.DataFrame

    def to_frame(self) -> pd.DataFrame:
        """Per layer: both probabilities, the shift, how often it is l* in a bootstrap, and d's size and quality."""
        return self.table.copy()

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_lens(self.table, self.contrast, self.layer, ax)

    def plot_direction(self, ax: Axes | None = None) -> Axes:
        return plot_reliability(self.table, self.layer, ax)

    def headline(self) -> str:
        if self.layer is None:
            return f"no effect to locate: the final shift is {self.final:+.2f} in log-odds"
        return f"l* = {self.layer} of {len(self.table) - 1}, for a final shift of {self.final:+.2f} in log-odds"


def check_rule(rule: str, threshold: float) -> None:
    if rule not in onset.RULES:
        raise InterpError(f"Unknown rule {rule!r}: choose from {', '.join(onset.RULES)}.")
    if not 0 < threshold < 1:
        raise InterpError(f"The threshold is a probability between 0 and 1, not {threshold}.")


def logit_lens(
    captured: Captured, contrast: Sequence[str] | None = None, *, rule: str = "step", threshold: float = 0.1
) -> Lens:
    """Sweep the lens over the fitting patients. `threshold` is for the rule of that name; see `onset`."""
    check_rule(rule, threshold)
    names, rows, patients = captured.pair(contrast, fitting=True)
    seed = captured.origin.seed
    baseline, treated = (captured.lens[row, patients].T for row in rows)
    shifts = mean_estimates(treated - baseline, seed)
    directions = [paired_direction(captured, rows, patients, layer) for layer in range(len(shifts))]

    counts = sample_and_resamples(len(patients), seed)
    if rule == "threshold":
        onsets = onset.threshold_onset(weighted_means(expit(treated) - expit(baseline), counts).T, threshold)
    else:
        find = onset.step_onset if rule == "step" else onset.sustained_onset
        onsets = find(weighted_means(treated - baseline, counts).T)
    stars = onset.step_back(onsets, np.array([one.norm.value for one in directions]))
    located = stars[0] >= 0 and shifts[-1].excludes_zero is not False
    layers = np.arange(len(shifts))

    table = pd.DataFrame(
        {
            "layer": layers,
            **columns("p_baseline", mean_estimates(expit(baseline), seed)),
            **columns("p_treated", mean_estimates(expit(treated), seed)),
            **columns("shift", shifts),
            "wins": (stars[1:, None] == layers).mean(axis=0) if located and len(patients) >= MIN_UNITS else np.nan,
            **columns("norm", [one.norm for one in directions]),
            **columns("reliability", [one.reliability for one in directions]),
            **columns("cos_label", [one.cosine for one in directions]),
        }
    )
    return Lens(names, int(stars[0]) if located else None, rule, shifts[-1], table)
