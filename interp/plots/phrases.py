"""The phrase map: each phrase's cosine to the direction against its confidence shift."""

from collections.abc import Callable
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection

from interp.plots.style import BLACK, BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY, YELLOW, canvas, error_bars

Curve = Callable[[np.ndarray], np.ndarray]
_XLABEL, _YLABEL = "Cosine to the scaffold direction", "Shift in P(positive label)"
_MAX_NUMBERED = 60
_MAX_CATEGORIES = 14


def plot_phrases(
    phrases: pd.DataFrame, null: pd.DataFrame, curve: Curve | None, ax: Axes | None, typed: pd.DataFrame | None = None
) -> Axes:
    """All tables have `cos` and `delta`. Phrases also have `category` and bounds, and are numbered by row.

    `typed` ones have bounds, and stand out as stars. Their numbers follow the others'.
    """
    with canvas(ax) as ax:
        marks, names = [], []
        if len(null):
            marks.append(ax.scatter(null["cos"], null["delta"], s=14, marker="x", color=GREY, linewidths=0.8))
            names.append("Irrelevant (null)")
        styles = zip(cycle((RED, BLUE, GREEN, ORANGE, PINK, SKY, BLACK)), cycle("os^Dv"))
        categories = phrases["category"]
        if categories.nunique() > _MAX_CATEGORIES:
            categories = pd.Series("Phrases", index=phrases.index)
        for (category, part), (colour, marker) in zip(phrases.groupby(categories, sort=False), styles, strict=False):
            marks.append(_points(ax, part, colour, s=24, marker=marker))
            names.append(str(category)[:30])
        if typed is not None and len(typed):
            marks.append(_points(ax, typed, BLACK, s=170, marker="*", facecolor=YELLOW))
            names.append("Yours")
            phrases = pd.concat([phrases, typed])
        _frame(ax)
        handles: list = [*marks]
        others = null[["cos", "delta"]].to_numpy(float)
        if curve is not None:
            handles += _draw_curve(ax, curve, phrases["cos"].to_numpy())
            others = np.vstack([others, handles[-1].get_xydata()])
            names.append("Fitted curve")
        if len(phrases) <= _MAX_NUMBERED:
            _number(ax, phrases[["cos", "delta"]].to_numpy(), others)
        ax.legend(handles, names, loc="center left", bbox_to_anchor=(1, 0.5), fontsize=8.5)
        return ax


def plot_curve(cos: np.ndarray, delta: np.ndarray, curve: Curve, ax: Axes | None) -> Axes:
    with canvas(ax) as ax:
        ax.scatter(cos, delta, s=24, color=BLUE, zorder=3)
        _frame(ax)
        _draw_curve(ax, curve, cos)
        return ax


def _points(ax: Axes, rows: pd.DataFrame, colour: str, **style: Any) -> PathCollection:
    bars = error_bars(rows, "delta"), error_bars(rows, "cos")
    ax.errorbar(rows["cos"], rows["delta"], *bars, fmt="none", color=colour, linewidth=0.7, alpha=0.6)
    style.setdefault("facecolor", colour)
    return ax.scatter(rows["cos"], rows["delta"], edgecolor=colour, zorder=3, **style)


def _frame(ax: Axes) -> None:
    ax.axhline(0, color=GREY, linewidth=0.6)
    ax.axvline(0, color=GREY, linewidth=0.6)
    ax.set(xlabel=_XLABEL, ylabel=_YLABEL)


def _draw_curve(ax: Axes, curve: Curve, cos: np.ndarray) -> list:
    x = np.linspace(min(np.nanmin(cos), 0), max(np.nanmax(cos), 0), 200)
    return ax.plot(x, curve(x), color=BLACK, linewidth=1.2)


def _number(ax: Axes, points: np.ndarray, others: np.ndarray) -> None:
    """Put each number in the nearest spot around its point that is free, if it can be of the `others` too."""
    limits = np.array([ax.get_xlim(), ax.get_ylim()])
    # In units of about one label's width and height.
    scale = np.ptp(limits, axis=1) / (30, 26)
    angles = np.linspace(0, 2 * np.pi, 12, endpoint=False) + 0.8
    offsets = np.concatenate([radius * np.c_[np.cos(angles), np.sin(angles)] for radius in (1, 1.7, 2.5, 3.4)])
    drawn = np.isfinite(points).all(axis=1)
    taken = list(points[drawn] / scale)
    for index in np.flatnonzero(drawn):
        spots = points[index] / scale + offsets
        room = np.linalg.norm(spots[:, None] - np.array(taken), axis=-1).min(axis=1)
        clear = np.fmin.reduce(np.linalg.norm(spots[:, None] - others / scale, axis=-1), axis=1, initial=0.6)
        inside = ((spots * scale > limits[:, 0]) & (spots * scale < limits[:, 1])).all(axis=1)
        spot = spots[np.argmax((np.minimum(room, 0.99) + clear / 10) * inside)]
        taken.append(spot)
        leader = {"arrowstyle": "-", "color": GREY, "linewidth": 0.4, "shrinkA": 0, "shrinkB": 2}
        ax.annotate(
            str(index + 1), points[index], spot * scale, fontsize=7, ha="center", va="center", arrowprops=leader
        )
