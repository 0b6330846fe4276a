"""The logit lens: its sweep over the layers, the layer l* that it points to, and the tokens that it reads."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from matplotlib.axes import Axes
from scipy.special import expit

from interp.errors import InterpError, check_layer
from interp.model.model import Model
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.capture import Captured, Contrast
from interp.scaffold.direction import paired_direction
from interp.scaffold.plots import plot_lens, plot_reliability
from interp.stats.bootstrap import MIN_UNITS, Estimate, columns, mean_estimates, sample_and_resamples, weighted_means

RULES = ("step", "sustained", "threshold")
# A direction this much smaller than the onset's is not the one that causes it.
_NEGLIGIBLE = 0.1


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
    if rule not in RULES:
        raise InterpError(f"Unknown rule {rule!r}: choose from {', '.join(RULES)}.")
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
        onsets = threshold_onset(weighted_means(expit(treated) - expit(baseline), counts).T, threshold)
    else:
        find = step_onset if rule == "step" else sustained_onset
        onsets = find(weighted_means(treated - baseline, counts).T)
    stars = step_back(onsets, np.array([one.norm.value for one in directions]))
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


# The logits of this many patients are held at once.
_ROWS = 256


def top_tokens(
    model: Model | Runner, captured: Captured, layer: int, contrast: Sequence[str] | None = None, *, count: int = 10
) -> pd.DataFrame:
    """`condition`, `rank`, `token` and `probability`: the mean over the fitting patients, through the lens.

    It reads the captured activations, and runs only the model's final norm and head.
    """
    runner = Runner.of(model, None)
    if runner.fingerprint() != captured.origin.fingerprint:
        raise InterpError("The activations were captured from other weights, or in another dtype, than this model has.")
    check_layer(layer, captured.n_layers)
    if count < 1:
        raise InterpError(f"Ask for at least one token, not {count}.")
    names, rows, patients = captured.pair(contrast, fitting=True)
    found = []
    for name, row in zip(names, rows, strict=True):
        parts = torch.from_numpy(captured.hidden[row, patients, layer]).split(_ROWS)
        mean = torch.stack([runner.model.head.logits(part).softmax(-1).sum(0) for part in parts]).sum(0) / len(patients)
        values, tokens = mean.topk(min(count, len(mean)))
        for rank, (token, value) in enumerate(zip(tokens.tolist(), values.tolist(), strict=True), 1):
            found.append((name, rank, runner.model.chat.tokenizer.decode([token]), value))
    return pd.DataFrame(found, columns=["condition", "rank", "token", "probability"])
