"""Plots of answers per condition, and of shifts against a null."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from interp.plots.style import BLACK, BLUE, GREY, ORANGE, RED, canvas, error_bars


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


def plot_shifts(table: pd.DataFrame, names: Sequence[str], ax: Axes | None) -> Axes:
    """`shift` with bounds, a row for each name."""
    with canvas(ax) as ax:
        y = -np.arange(len(table))
        ax.errorbar(table["shift"], y, xerr=error_bars(table, "shift"), fmt="o", color=BLUE)
        ax.axvline(0, color=BLACK, linewidth=0.8)
        ax.set_yticks(y, names)
        ax.set(ylim=(0.5 - len(table), 0.5), xlabel="Mean shift in log-odds")
        return ax
