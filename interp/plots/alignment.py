"""Plots of preference pairs, of training, and of what remedies do to the gap between conditions."""

from collections.abc import Sequence

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from interp.plots.style import BLACK, BLUE, GREEN, GREY, ORANGE, canvas


def plot_pair_counts(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """`pairs` by `condition`, for each `split`."""
    with canvas(ax) as ax:
        counts = table.pivot_table("pairs", "condition", "split", "sum", fill_value=0, sort=False)
        counts.plot.bar(ax=ax, stacked=True, color=[BLUE, ORANGE], rot=0)
        ax.set(xlabel="Condition of the prompt", ylabel="Pairs")
        return ax


def plot_losses(log: pd.DataFrame, columns: Sequence[str], ylabel: str, ax: Axes | None) -> Axes:
    """Each column by `step`: a line for the training pairs, and points for the held-out ones."""
    with canvas(ax) as ax:
        trained, held_out = log[log["split"] == "train"], log[log["split"] != "train"]
        legend = []
        for name, colour in zip(columns, (BLACK, BLUE, ORANGE, GREEN), strict=False):
            legend += ax.plot(trained["step"], trained[name], color=colour, linewidth=1.2, label=name)
            ax.plot(held_out["step"], held_out[name], "o", color=colour, markerfacecolor="white")
        if len(held_out):
            legend.append(Line2D([], [], ls="", marker="o", color=GREY, markerfacecolor="white", label="held out"))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set(xlabel="Step", ylabel=ylabel)
        ax.legend(handles=legend, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=5)
        return ax
