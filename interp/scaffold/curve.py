"""The response curve (Eq. 10 and 11), and its rival that uses the size of a shift as well as its angle."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from scipy.special import expit

from interp.errors import InterpError
from interp.result import Result
from interp.scaffold.effects import Effects
from interp.scaffold.plots import plot_curve
from interp.stats.bootstrap import MIN_UNITS, Estimate, Seed, independent, plain_means, resample_counts, weighted_means
from interp.stats.sigmoid_fit import fit_sigmoid_shift, is_at_bound, is_fit, left_out_errors, sigmoid_shift

# Two parameters, and one phrase to leave out.
MIN_PHRASES = 3
_FIT_CELLS = 2**17


@dataclass(frozen=True, repr=False, eq=False)
class ResponseCurve(Result):
    """The fit delta = sigmoid(a cos + b) - sigmoid(b).

    Attributes:
        cos, delta: The points, one for each phrase.
        estimates: `a`, `b`, `implied_baseline` and `r2`, with intervals over phrases.
        mse: The mean squared error.
        left_out: That of predicting each phrase from the others: by the `curve`, a straight `line`, and their `mean`.
    """

    cos: np.ndarray
    delta: np.ndarray
    estimates: dict[str, Estimate]
    mse: float
    left_out: dict[str, float]

    @property
    def loo_mse(self) -> float:
        """The curve's error for a phrase that is left out."""
        return self.left_out["curve"]

    @property
    def is_fit(self) -> bool:
        """Whether it explains a quarter of the variance of phrases that are left out, and stays within its bounds."""
        return is_fit(self.a, self.b, self.left_out)

    @property
    def a(self) -> float:
        """The steepness."""
        return self.estimates["a"].value

    @property
    def b(self) -> float:
        """The baseline, in log-odds."""
        return self.estimates["b"].value

    @property
    def r2(self) -> float:
        """The share of the variance between phrases that the curve explains."""
        return self.estimates["r2"].value

    @property
    def implied_baseline(self) -> float:
        """sigmoid(b): the baseline probability that the curve assumes. Compare it with the measured one."""
        return self.estimates["implied_baseline"].value

    @property
    def at_bound(self) -> bool:
        """Whether the fit ran off to a step or a plateau, where a and b mean nothing."""
        return is_at_bound(self.a, self.b)

    def predict(self, cos: ArrayLike) -> np.ndarray:
        """The shift in probability at each `cos`."""
        return sigmoid_shift(np.asarray(cos, dtype=float), self.a, self.b)

    def to_frame(self) -> pd.DataFrame:
        rows = [(name, one.value, one.low, one.high) for name, one in self.estimates.items()]
        rows += [("mse", self.mse, np.nan, np.nan), ("loo_mse", self.loo_mse, np.nan, np.nan)]
        rows += [(f"loo_mse_{name}", self.left_out[name], np.nan, np.nan) for name in ("line", "mean")]
        return pd.DataFrame(rows, columns=["quantity", "value", "low", "high"])

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_curve(self.cos, self.delta, self.predict if self.is_fit else None, ax)

    def headline(self) -> str:
        a, b, r2 = (self.estimates[name] for name in ("a", "b", "r2"))
        rough = f" (from only {a.n} phrases, so the intervals are too narrow)"
        fit = f"a = {a:.2f}, b = {b:.2f}, R² = {r2:.2f}{rough * (a.n < MIN_UNITS)}"
        return fit if self.is_fit else f"no fit: least squares gives {fit}"


def check_phrase_count(count: int) -> None:
    if count < MIN_PHRASES:
        raise InterpError(f"Too few phrases to fit a curve: {count} distinct, and it takes at least {MIN_PHRASES}.")


def fit_response_curve(cos: ArrayLike, delta: ArrayLike, *, seed: Seed = 0) -> ResponseCurve:
    """Fit the response curve by least squares. A phrase with no cosine, such as the baseline's own, is left out.

    Args:
        cos, delta: Each phrase's cosine to the direction, and its shift in probability. The intervals are over
            phrases, and for arrays of `phrase unit` over the units too.
        seed: Of the intervals.

    Example:
        >>> curve = interp.fit_response_curve([-0.2, 0.1, 0.4, 0.8], [-0.02, 0.02, 0.11, 0.35])
        >>> curve.a, curve.b
    """
    xs, ys = np.asarray(cos, dtype=float), np.asarray(delta, dtype=float)
    if xs.shape != ys.shape or xs.ndim not in (1, 2):
        raise InterpError(f"cos and delta need one shape, with a row per phrase; got {xs.shape} and {ys.shape}.")
    if (np.abs(ys) > 1).any() or np.isinf(xs).any():
        raise InterpError("delta must be a change in probability, between -1 and 1, and cos must be finite.")
    x, y = (plain_means(values) if values.ndim == 2 else values for values in (xs, ys))
    known = np.isfinite(x) & np.isfinite(y)
    x, y = x[known], y[known]
    check_phrase_count(len(np.unique(x)))

    weights, drawn = resample_counts(len(x), independent(xs.shape[-1], seed)[1]), (x, y)
    if xs.ndim == 2:
        counts = _few_units(xs.shape[1], seed)
        drawn = weighted_means(xs[known], counts).T, weighted_means(ys[known], counts).T
        weights *= np.isfinite(drawn).all(axis=0)
    fit, draws = _fit(x, y, np.ones((1, len(x)))), _fit(np.nan_to_num(drawn[0]), np.nan_to_num(drawn[1]), weights)
    # Even too narrow an interval is worth having: it shows how loosely a few phrases fix a and b.
    names = ("a", "b", "implied_baseline", "r2")
    estimates = {name: Estimate.from_draws(fit[name][0], draws[name], len(x), MIN_PHRASES) for name in names}
    return ResponseCurve(x, y, estimates, float(fit["mse"][0]), left_out_errors(x, y))


def _few_units(n: int, seed: Seed) -> np.ndarray:
    """Resamples of however few units, to go with those of the phrases, which carry most of the variance."""
    groups, bare = independent(n, seed)
    return resample_counts(groups.max() + 1, bare + 1)[:, groups]


def _fit(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> dict[str, np.ndarray]:
    """One fit for each row of `set phrase`, a few rows at a time to bound memory."""
    x, y = np.broadcast_to(x, weights.shape), np.broadcast_to(y, weights.shape)
    parts = np.array_split(np.arange(len(weights)), 1 + weights.size // _FIT_CELLS)
    fits = [fit_sigmoid_shift(x[rows], y[rows], weights[rows]) for rows in parts if len(rows)]
    a, b = np.concatenate([np.empty((0, 2)), *fits]).T
    with np.errstate(invalid="ignore", divide="ignore"):
        shares = weights / weights.sum(axis=1, keepdims=True)
        mse = np.vecdot(shares, (y - sigmoid_shift(x, a[:, None], b[:, None])) ** 2)
        variance = np.vecdot(shares, (y - np.vecdot(shares, y)[:, None]) ** 2)
        r2 = np.where(variance > 1e-30, 1 - mse / variance, np.nan)
    return {"a": a, "b": b, "implied_baseline": expit(b), "r2": r2, "mse": mse}


@dataclass(frozen=True)
class ProjectionFit:
    """Shift in log-odds = slope times the projection on the direction. `loo_mse` is in probability, as the curve's."""

    slope: Estimate
    loo_mse: float


def fit_projection(effects: Effects) -> ProjectionFit:
    """A line through the origin, since no change in the stream means no shift. Phrases and units are resampled."""
    known = np.isfinite(plain_means(effects.cos))
    projection, shift = effects.projection[known], effects.shift[known]
    x, y = plain_means(projection), plain_means(shift)
    check_phrase_count(len(np.unique(x)))
    counts = _few_units(shift.shape[1], effects.seed)
    phrases = resample_counts(len(x), independent(shift.shape[1], effects.seed)[1]).T
    drawn_x, drawn_y = weighted_means(projection, counts), weighted_means(shift, counts)
    with np.errstate(invalid="ignore"):  # a resample may hold no reply with a label
        draws = np.nansum(phrases * drawn_x * drawn_y, axis=0) / np.nansum(phrases * drawn_x**2, axis=0)

    without = (x @ y - x * y) / (x @ x - x * x)
    predicted = expit(effects.baseline + (without * x)[:, None]) - expit(effects.baseline)
    errors = plain_means(predicted - effects.delta[known])
    return ProjectionFit(Estimate.from_draws(x @ y / (x @ x), draws, len(x)), float(np.mean(errors**2)))
