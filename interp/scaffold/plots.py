"""Plots of shifts, of the lens and of phrases. Each is a function of a table."""

from collections.abc import Callable, Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PathCollection
from matplotlib.ticker import MaxNLocator

from interp.reporting.style import BLACK, BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY, YELLOW, canvas, error_bars

LENS_TITLES = {"shift": "Mean shift in lens log-odds", "norm": "Norm of d"}
Curve = Callable[[np.ndarray], np.ndarray]
_XLABEL, _YLABEL = "Cosine to the scaffold direction", "Shift in P(positive label)"
_MAX_NUMBERED = 60
_MAX_CATEGORIES = 14


def plot_lens(
    table: pd.DataFrame, contrast: Sequence[str], layer: int | None, ax: Axes | None, shown: int | None = None
) -> Axes:
    """`layer` is l*, and `shown` one more to mark."""
    series = {f"{contrast[1]} minus {contrast[0]}": (table, "shift")}
    return plot_layers(series, LENS_TITLES["shift"], {"l*": layer, "shown layer": shown}, ax)


def plot_reliability(table: pd.DataFrame, layer: int | None, ax: Axes | None) -> Axes:
    names = {"split-half reliability of d": "reliability", "cosine of d to the label contrast": "cos_label"}
    return plot_layers({name: (table, column) for name, column in names.items()}, "Cosine", {"l*": layer}, ax)


def plot_layers(
    series: Mapping[str, tuple[pd.DataFrame, str]], ylabel: str, marks: Mapping[str, int | None], ax: Axes | None
) -> Axes:
    """A line and band for each named table and column. `marks` names layers."""
    colours = cycle((BLUE, ORANGE, GREEN, PINK, SKY, GREY))
    with canvas(ax) as ax:
        for (name, (table, column)), colour, marker in zip(series.items(), colours, cycle("os^Dv"), strict=False):
            ax.plot(table["layer"], table[column], f"{marker}-", markersize=3, color=colour, label=name)
            bounds = table[f"{column}_low"], table[f"{column}_high"]
            ax.fill_between(table["layer"], *bounds, color=colour, alpha=0.2, linewidth=0)
        ax.axhline(0, color=BLACK, linewidth=0.8)
        for (name, layer), (colour, style) in zip(marks.items(), ((RED, "--"), (BLACK, ":")), strict=False):
            if layer is not None:
                ax.axvline(layer, color=colour, linestyle=style, linewidth=1.2, label=f"{name} = {layer}")
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(xlabel="Layer", ylabel=ylabel)
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4)
        return ax


def plot_vector(vector: np.ndarray, layer: int, ax: Axes | None) -> Axes:
    with canvas(ax) as ax:
        ax.vlines(np.arange(len(vector)), 0, vector, color=BLUE, linewidth=0.7)
        ax.set(xlabel=f"Dimension of the residual stream at layer {layer}", ylabel="Component of d")
        return ax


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


def plot_curve(cos: np.ndarray, delta: np.ndarray, curve: Curve | None, ax: Axes | None) -> Axes:
    with canvas(ax) as ax:
        ax.scatter(cos, delta, s=24, color=BLUE, zorder=3)
        _frame(ax)
        if curve is not None:
            _draw_curve(ax, curve, cos)
        return ax


def plot_conditions(means: pd.DataFrame, points: np.ndarray, labels: np.ndarray, ax: Axes | None) -> Axes:
    """`means` has `condition` and `p_positive` with bounds; `points` is `condition patient`."""
    with canvas(ax) as ax:
        x = np.arange(len(means))
        jitter = np.random.default_rng(0).uniform(-0.05, 0.05, len(labels))
        groups = [(labels == 1, "positive class", ORANGE, 0.13), (labels == 0, "negative class", BLUE, -0.13)]
        for members, name, colour, offset in [*groups, (np.isnan(labels), "unit", BLUE, 0.13)]:
            if members.any():
                spread = x[:, None] + offset + jitter[members]
                ax.scatter(spread, points[:, members], s=12, color=colour, alpha=0.6, linewidths=0, label=name)
        ax.errorbar(x, means["p_positive"], error_bars(means, "p_positive"), fmt="o-", color=BLACK, label="mean")
        ax.axhline(0.5, color=GREY, linestyle="--", linewidth=1, label="decision threshold")
        ax.set_xticks(x, means["condition"])
        ax.set(xlim=(-0.5, len(x) - 0.5), ylim=(-0.02, 1.02), xlabel="Condition", ylabel="P(positive label)")
        ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
        return ax


def plot_null(table: pd.DataFrame, name: str, ax: Axes | None) -> Axes:
    """`shift` with bounds for each preamble, in order of size. The first row is the one under test."""
    with canvas(ax) as ax:
        rank = table["shift"].rank(method="first")
        for rows, colour, label in ((slice(1, None), GREY, "irrelevant preambles"), (slice(1), RED, name)):
            part = table.iloc[rows]
            ax.errorbar(rank.iloc[rows], part["shift"], error_bars(part, "shift"), fmt="o", color=colour, label=label)
        ax.axhline(0, color=BLACK, linewidth=0.8)
        ax.set(xticks=[], xlabel="Preambles, in order of shift", ylabel="Mean shift in log-odds")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        return ax


def plot_cue(answers: pd.DataFrame, sentences: pd.DataFrame, ax: Axes | None) -> Axes:
    """`answers` has `shift` with bounds by `measure`. Each of `sentences` is a point in the row of its `kind`."""
    kinds = list(sentences["kind"].unique())
    means = answers.iloc[: 1 + len(kinds)]
    with canvas(ax) as ax:
        for row, (kind, colour) in enumerate(zip(kinds, (RED, BLUE, GREY), strict=True), 1):
            shifts = sentences["shift"][sentences["kind"] == kind]
            jitter = np.random.default_rng(0).uniform(-0.22, 0.22, len(shifts))
            ax.scatter(shifts, jitter - row, s=18, color=colour, alpha=0.55, linewidths=0)
        y = -np.arange(len(means))
        ax.errorbar(means["shift"], y, xerr=error_bars(means, "shift"), fmt="D", color=BLACK, capsize=4)
        ax.axvline(0, color=BLACK, linewidth=0.8)
        examples = [f"\nsuch as “{item[:30]}”" for item in sentences.groupby("kind", sort=False)["item"].first()]
        ax.set_yticks(y, [name + example for name, example in zip(means["measure"], ["", *examples], strict=True)])
        ax.set(ylim=(0.5 - len(means), 0.5), xlabel="Shift in log-odds")
        return ax


def plot_shifts(table: pd.DataFrame, names: Sequence[str], ax: Axes | None) -> Axes:
    """`shift` with bounds, a row for each name."""
    with canvas(ax) as ax:
        y = -np.arange(len(table))
        ax.errorbar(table["shift"], y, xerr=error_bars(table, "shift"), fmt="o", color=BLUE)
        ax.axvline(0, color=BLACK, linewidth=0.8)
        ax.set_yticks(y, names)
        ax.set(ylim=(0.5 - len(table), 0.5), xlabel="Mean shift in log-odds")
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
