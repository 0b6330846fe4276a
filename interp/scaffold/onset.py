"""Rules for the layer at which a shift sets in. Each takes `... layer` and gives `...`, or -1 for nowhere."""

import numpy as np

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
