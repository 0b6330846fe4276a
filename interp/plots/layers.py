"""Plots with the layer on the horizontal axis."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from interp.plots.style import BLACK, BLUE, GREEN, ORANGE, RED, canvas


def plot_layers(
    table: pd.DataFrame, series: Mapping[str, str], ylabel: str, marks: Mapping[str, int | None], ax: Axes | None
) -> Axes:
    """A line and band for each column in `series`, which gives their names; `marks` names layers."""
    with canvas(ax) as ax:
        for (column, name), colour in zip(series.items(), (BLUE, ORANGE, GREEN), strict=False):
            ax.plot(table["layer"], table[column], "o-", markersize=3, color=colour, label=name)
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
