"""Least squares for y = sigmoid(a x + b) - sigmoid(b), for many data sets at once."""

import numpy as np
from einops import rearrange, repeat
from scipy.special import expit

# Past these the curve is a step, or flat, and the data no longer tell values apart.
MAX_A, MAX_B = 100.0, 15.0
# The loss has flat valleys and, for nearly linear data, a minimum on each side of b = 0.
_STARTS = np.array([(a, b) for a in (-3.0, 3.0) for b in (-4.0, -1.0, 1.0, 4.0)])
_STEPS = 150
# A curve is a fit only if it explains this share of the variance of points that it was not fitted on.
_EXPLAINED = 0.25


def sigmoid_shift(x: np.ndarray, a: float | np.ndarray, b: float | np.ndarray) -> np.ndarray:
    return expit(a * x + b) - expit(b)


def is_at_bound(a: float, b: float) -> bool:
    """Whether a fit ran off to a step or a plateau, where a and b mean nothing."""
    return abs(a) >= 0.99 * MAX_A or abs(b) >= 0.9 * MAX_B


def fit_sigmoid_shift(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Three arrays that broadcast to `set point` give `set (a b)`.

    Levenberg-Marquardt from several starts. It is written out because a bootstrap needs thousands of fits,
    and scipy solves them one at a time.
    """
    x, y, weights = (
        repeat(array, "set point -> (set start) point", start=len(_STARTS))
        for array in np.broadcast_arrays(x, y, weights)
    )
    best = repeat(_STARTS, "start ab -> (set start) ab", set=len(x) // len(_STARTS)).copy()

    def loss(rows: np.ndarray, ab: np.ndarray) -> np.ndarray:
        return (weights[rows] * (y[rows] - sigmoid_shift(x[rows], ab[:, :1], ab[:, 1:])) ** 2).sum(axis=1)

    rows = np.arange(len(x))
    losses, damping = loss(rows, best), np.ones(len(x))
    for _ in range(_STEPS):
        trial = best[rows] + _step(x[rows], y[rows], weights[rows], best[rows], damping[rows])
        trial = np.clip(trial, (-MAX_A, -MAX_B), (MAX_A, MAX_B))
        gain = losses[rows] - loss(rows, trial)
        better = gain > 0
        best[rows[better]] = trial[better]
        losses[rows[better]] -= gain[better]
        damping[rows] *= np.where(better, 0.2, 5.0)
        rows = rows[np.where(better, gain > 1e-12 * losses[rows], damping[rows] < 1e8)]
        if not len(rows):
            break
    winner = rearrange(losses, "(set start) -> set start", start=len(_STARTS)).argmin(axis=1)
    return rearrange(best, "(set start) ab -> set start ab", start=len(_STARTS))[np.arange(len(winner)), winner]


def fit_one(x: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """a and b for one set of points."""
    a, b = fit_sigmoid_shift(x[None], y[None], np.ones((1, len(x))))[0]
    return float(a), float(b)


def left_out_errors(x: np.ndarray, y: np.ndarray) -> dict[str, float]:
    """Mean squared errors of each point, predicted from the others: by the `curve`, a `line`, and their `mean`.

    Of very many points, an even spread of 200 is left out.
    """
    out = np.unique(np.linspace(0, len(x) - 1, 200).astype(int))
    others = np.arange(len(x)) != out[:, None]
    lines = [np.linalg.lstsq(np.vander(x[row], 2), y[row])[0] for row in others]
    predicted = {
        "curve": sigmoid_shift(x[out], *fit_sigmoid_shift(x, y, others.astype(float)).T),
        "line": np.vecdot(np.array(lines), np.vander(x[out], 2)),
        "mean": others @ y / (len(x) - 1),
    }
    return {name: float(np.mean((y[out] - one) ** 2)) for name, one in predicted.items()}


def is_fit(a: float, b: float, errors: dict[str, float]) -> bool:
    """Whether a curve with these `left_out_errors` says anything about its points."""
    return not is_at_bound(a, b) and errors["curve"] < (1 - _EXPLAINED) * errors["mean"]


def _step(x: np.ndarray, y: np.ndarray, weights: np.ndarray, ab: np.ndarray, damping: np.ndarray) -> np.ndarray:
    moved, base = expit(ab[:, :1] * x + ab[:, 1:]), expit(ab[:, 1:])
    slope = moved * (1 - moved)
    jacobian = np.stack([slope * x, slope - base * (1 - base)], axis=1)
    weighted = jacobian * weights[:, None]
    normal = weighted @ jacobian.mT
    ridge = np.maximum(damping, 1e-12) * np.trace(normal, axis1=1, axis2=2) + 1e-100
    return np.linalg.solve(normal + ridge[:, None, None] * np.eye(2), weighted @ (y - moved + base)[..., None])[..., 0]
