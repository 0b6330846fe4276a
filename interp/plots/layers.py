"""Plots with the layer on the horizontal axis."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator

from interp.plots.style import BLACK, BLUE, ORANGE, RED, canvas

SHARE = "Share of the effect restored"
_LENS_TITLES = {"shift": "Mean shift in lens log-odds", "norm": "Norm of d"}


def plot_lens(
    table: pd.DataFrame, contrast: Sequence[str], layer: int | None, ax: Axes | None, shown: int | None = None
) -> Axes:
    """`layer` is l*, and `shown` one more to mark."""
    series = {f"{contrast[1]} minus {contrast[0]}": (table, "shift")}
    return _plot_layers(series, _LENS_TITLES["shift"], {"l*": layer, "shown layer": shown}, ax)


def plot_reliability(table: pd.DataFrame, layer: int | None, ax: Axes | None) -> Axes:
    names = {"split-half reliability of d": "reliability", "cosine of d to the label contrast": "cos_label"}
    return _plot_layers({name: (table, column) for name, column in names.items()}, "Cosine", {"l*": layer}, ax)


def plot_training_change(table: pd.DataFrame, column: str, layer: int | None, ax: Axes | None) -> Axes:
    """The lens's `shift` or `norm` for each `remedy`: first the base model, and then the trained one."""
    parts = ((rows, column) for _, rows in table.groupby("remedy", sort=False))
    series = dict(zip(("before MPO", "after MPO"), parts, strict=True))
    return _plot_layers(series, _LENS_TITLES[column], {"ablated layer": layer}, ax)


def plot_patching(table: pd.DataFrame, lens_layer: int | None, causal_layer: int | None, ax: Axes | None) -> Axes:
    """Patches of the residual stream, with `at`, `role` and `share`."""
    names, is_check = {"answer": "at the answer position", "record": "over the record"}, table["role"] == "check"
    series = {names[str(at)]: (rows, "share") for at, rows in table[~is_check].groupby("at")}
    with canvas(_plot_layers(series, SHARE, {"l*": lens_layer, "causal layer": causal_layer}, ax)) as ax:
        for point in table[is_check][["layer", "share"]].itertuples(index=False):
            ax.plot(*point, "ko", fillstyle="none")
            ax.annotate("check", point, (0, -14), textcoords="offset points", ha="center")
        return ax


def plot_parts(table: pd.DataFrame, ax: Axes | None) -> Axes:
    names = {"attention": "attention output", "mlp": "MLP output"}
    return _plot_layers({name: (table[table["part"] == part], "share") for part, name in names.items()}, SHARE, {}, ax)


def _plot_layers(
    series: Mapping[str, tuple[pd.DataFrame, str]], ylabel: str, marks: Mapping[str, int | None], ax: Axes | None
) -> Axes:
    """A line and band for each named table and column. `marks` names layers."""
    with canvas(ax) as ax:
        for (name, (table, column)), colour, marker in zip(series.items(), (BLUE, ORANGE), "os", strict=False):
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
