"""The logit lens: its sweep over the layers, the layer l* that it points to, and the tokens that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import expit

from interp.errors import InterpError, check_layer
from interp.model.model import Model
from interp.prompts.paired import Contrast
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.capture import Captured
from interp.scaffold.direction import paired_direction
from interp.scaffold.plots import plot_lens, plot_reliability
from interp.stats.bootstrap import Estimate, columns, mean_estimates, sample_and_resamples, weighted_means

RULES = ("step", "sustained", "threshold")
# A direction this much smaller than the onset's is not the one that causes it.
_NEGLIGIBLE = 0.1


@dataclass(frozen=True, repr=False, eq=False)
class Lens(Result):
    """The shift at every layer, as the model's final norm and head would read it.

    Attributes:
        contrast, rule: The two conditions, and how l* was found.
        layer: l*, where the shift is about to set in. None when there is no effect to locate.
        final: The shift in the model's own log-odds.
        table: What `to_frame` gives.
    """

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
        """Draw d's reliability and its cosine to the label contrast, by layer, on `ax`."""
        return plot_reliability(self.table, self.layer, ax)

    def headline(self) -> str:
        if self.layer is None:
            return f"no effect to locate: the final shift is {self.final:+.2f} in log-odds"
        return f"l* = {self.layer} of {len(self.table) - 1}, for a final shift of {self.final:+.2f} in log-odds"


def check_rule(rule: str, threshold: float) -> None:
    if rule not in RULES:
        raise InterpError(f"Unknown rule {rule!r}: choose from {', '.join(RULES)}.")
    if not 0 < threshold < 1:
        raise InterpError(f"The threshold is a probability between 0 and 1, not {threshold}.")


def logit_lens(
    captured: Captured, contrast: Sequence[str] | None = None, *, rule: str = "step", threshold: float = 0.1
) -> Lens:
    """Read every layer of the fitting units through the final norm and the head, and find l*.

    Args:
        captured: From `capture`.
        contrast: Two of its conditions, the baseline first. The default is its first two.
        rule: Where the shift counts as setting in. "step" is where it reaches half its final size, whatever lone dips
            and spikes there are. "sustained" allows no dip. "threshold" is the paper's rule.
        threshold: For that rule, the change in probability.

    Example:
        >>> lens = interp.logit_lens(interp.capture(model, study))
        >>> lens.layer, lens.plot()
    """
    check_rule(rule, threshold)
    names, rows, units = captured.pair(contrast, fitting=True)
    seed = captured.seed(units)
    baseline, treated = (captured.lens[row, units].T for row in rows)
    shifts = mean_estimates(treated - baseline, seed)
    directions = [paired_direction(captured, rows, units, layer) for layer in range(len(shifts))]

    counts = sample_and_resamples(len(units), seed)
    if rule == "threshold":
        onsets = threshold_onset(weighted_means(expit(treated) - expit(baseline), counts).T, threshold)
    else:
        find = step_onset if rule == "step" else sustained_onset
        onsets = find(weighted_means(treated - baseline, counts).T)
    stars = step_back(onsets, np.array([one.norm.value for one in directions]))
    located = stars[0] >= 0 and shifts[-1].excludes_zero is not False
    layers, has_wins = np.arange(len(shifts)), located and shifts[-1].excludes_zero

    table = pd.DataFrame(
        {
            "layer": layers,
            **columns("p_baseline", mean_estimates(expit(baseline), seed)),
            **columns("p_treated", mean_estimates(expit(treated), seed)),
            **columns("shift", shifts),
            "wins": (stars[1:, None] == layers).mean(axis=0) if has_wins else np.nan,
            **columns("norm", [one.norm for one in directions]),
            **columns("reliability", [one.reliability for one in directions]),
            **columns("cos_label", [one.cosine for one in directions]),
        }
    )
    return Lens(names, int(stars[0]) if located else None, rule, shifts[-1], table)


def top_tokens(
    model: Model | Runner, captured: Captured, layer: int, contrast: Sequence[str] | None = None, *, count: int = 10
) -> pd.DataFrame:
    """What the model would say if it stopped at a layer. Only its final norm and head are run.

    Args:
        model: The one that `captured` is from.
        captured, contrast: As for `logit_lens`.
        layer: The layer to read.
        count: How many tokens to list for each condition.

    Returns:
        `condition`, `rank`, `token` and `probability`, which is the mean over the fitting units.
    """
    runner = Runner.of(model, None)
    if runner.fingerprint() != captured.origin.fingerprint:
        raise InterpError("The activations were captured from other weights, or in another dtype, than this model has.")
    check_layer(layer, captured.n_layers)
    if count < 1:
        raise InterpError(f"Ask for at least one token, not {count}.")
    names, rows, units = captured.pair(contrast, fitting=True)
    found = [
        (name, rank, *token)
        for name, row in zip(names, rows, strict=True)
        for rank, token in enumerate(runner.likeliest(captured.hidden[row, units, layer], count), 1)
    ]
    return pd.DataFrame(found, columns=["condition", "rank", "token", "probability"])


# Each rule for the layer at which a shift sets in takes `... layer`, and gives `...`, or -1 for nowhere.
def _arrived(shift: np.ndarray) -> np.ndarray:
    """Where the shift has the final one's sign and at least half its size."""
    final = shift[..., -1:]
    return (shift * np.sign(final) >= np.abs(final) / 2) & (final != 0)


def sustained_onset(shift: np.ndarray) -> np.ndarray:
    """The earliest layer from which the shift never lapses. One late dip moves it past the dip."""
    run = np.logical_and.accumulate(_arrived(shift)[..., ::-1], axis=-1).sum(axis=-1)
    return np.where(run > 0, shift.shape[-1] - run, -1)


def step_onset(shift: np.ndarray) -> np.ndarray:
    """The start of the step that disagrees with the fewest layers, so lone dips and spikes do not move it.

    Of equally good starts it takes the latest. With no dip or spike it is `sustained_onset`.
    """
    arrived = _arrived(shift)
    support = np.where(arrived, 1, -1)[..., ::-1].cumsum(axis=-1)
    return np.where(arrived[..., -1], shift.shape[-1] - 1 - support.argmax(axis=-1), -1)


def threshold_onset(delta: np.ndarray, threshold: float) -> np.ndarray:
    """The paper's rule, literally: the first layer at which the probability departs by `threshold`."""
    departed = np.abs(delta) >= threshold
    return np.where(departed.any(axis=-1), departed.argmax(axis=-1), -1)


def step_back(onset: np.ndarray, norms: np.ndarray) -> np.ndarray:
    """l*: the layer before the onset, unless the direction, whose size per layer is `norms`, is not there yet."""
    before = np.maximum(onset - 1, 0)
    return np.where((onset > 0) & (norms[before] > _NEGLIGIBLE * norms[onset]), before, onset)
