"""Plots of what edits do: maps, the dose-response curve, a direction among its controls, and patches."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import CenteredNorm
from matplotlib.patheffects import withStroke

from interp.reporting.style import BLACK, BLUE, GREEN, GREY, ORANGE, canvas, error_bars
from interp.result import LOW_MASS
from interp.scaffold.plots import plot_layers

_MOST_TICKS = 17
_SHARE = "Share of the effect restored"
_EDITS = {
    "add": ("added: share reproduced", BLUE, "o"),
    "subtract": ("subtracted: share removed", GREEN, "s"),
    "clamp": ("clamped: share removed", ORANGE, "D"),
}


def plot_strengths(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """A cell in which the model is not answering is crossed, and has no say in the scale of colours."""
    is_low = table["label_mass"] < LOW_MASS
    scaled = table if is_low.all() else table[~is_low]
    with canvas(_plot_map(table, scaled, "strength", "shift", "Mean shift in log-odds", ax)) as ax:
        if is_low.any():
            x, y = (table[name].rank(method="dense")[is_low] - 1 for name in ("layer", "strength"))
            outline = [withStroke(linewidth=3, foreground="white")]
            ax.plot(x, y, "x", color=BLACK, path_effects=outline, label="the labels hold under half of the probability")
            ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1))
        return ax


def plot_heads(table: pd.DataFrame, ax: Axes | None) -> Axes:
    return _plot_map(table, table, "head", "share", _SHARE, ax)


def _plot_map(table: pd.DataFrame, scaled: pd.DataFrame, y: str, value: str, label: str, ax: Axes | None) -> Axes:
    """A cell for each `layer` and each of the column `y`. White is zero, grey undefined, and `scaled` rows in range."""
    grid = table.pivot(index=y, columns="layer", values=value)
    with canvas(ax) as ax:
        ax.set_facecolor(GREY)
        cells = grid.to_numpy(dtype=float)
        norm = CenteredNorm(halfrange=float(np.nan_to_num(scaled[value].abs().max())) or 1.0)
        image = ax.imshow(cells, cmap="RdBu_r", norm=norm, origin="lower", aspect="auto", interpolation="nearest")
        for axis, values in ((ax.xaxis, grid.columns), (ax.yaxis, grid.index)):
            ticks = range(0, len(values), -(-len(values) // _MOST_TICKS))
            axis.set_ticks(ticks, [f"{values[tick]:g}" for tick in ticks])
        ax.set(xlabel="Layer", ylabel=y.capitalize())
        ax.figure.colorbar(image, ax=ax, label=label, extend="both" if len(scaled) < len(table) else "neither")
        return ax


def plot_dose(table: pd.DataFrame, layer: int | None, ax: Axes | None) -> Axes:
    """`shift` and `predicted`, with bounds, by `strength`."""
    with canvas(ax) as ax:
        x = table["strength"]
        label = "predicted by the probe's fit on the projection" if table["predicted"].notna().any() else None
        ax.plot(x, table["predicted"], "--", color=ORANGE, label=label)
        ax.fill_between(x, table["predicted_low"], table["predicted_high"], color=ORANGE, alpha=0.2, linewidth=0)
        ax.errorbar(x, table["shift"], error_bars(table, "shift"), fmt="o-", color=BLUE, label="measured")
        ax.axhline(0, color=BLACK, linewidth=0.8)
        ax.set(xlabel=f"Strength, in multiples of d at layer {layer}", ylabel="Mean shift in log-odds")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        return ax


def plot_controls(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """`share` by `control` and `edit`. A kind with many members gets one row, of points without bounds."""
    many = table["control"].isin(["random", "irrelevant"])
    table = table.assign(row=table["name"].mask(many, table["control"] + " directions"))
    rows = {name: -place for place, name in enumerate(table["row"].unique())}
    with canvas(ax) as ax:
        for offset, (edit, (label, colour, marker)) in zip((0.22, 0, -0.22), _EDITS.items(), strict=True):
            single, crowd = (table[(table["edit"] == edit) & members] for members in (~many, many))
            y, errors = single["row"].map(rows) + offset, error_bars(single, "share")
            ax.errorbar(single["share"], y, xerr=errors, fmt=marker, markersize=4.5, color=colour, label=label)
            y = crowd["row"].map(rows) + offset
            ax.scatter(crowd["share"], y, s=14, marker=marker, color=colour, alpha=0.5, linewidths=0)
        ax.axvline(0, color=BLACK, linewidth=0.8)
        ax.axvline(1, color=GREY, linestyle="--", linewidth=1)
        ax.set_yticks(list(rows.values()), list(rows))
        ax.set(xlabel="Share of the effect", ylim=(0.5 - len(rows), 0.5))
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, handletextpad=0.2, columnspacing=1)
        return ax


def plot_patching(table: pd.DataFrame, lens_layer: int | None, causal_layer: int | None, ax: Axes | None) -> Axes:
    """Patches of the residual stream, with `at`, `role` and `share`."""
    names, is_check = {"answer": "at the answer position"}, table["role"] == "check"
    series = {names.get(str(at), f"over the {at}"): (rows, "share") for at, rows in table[~is_check].groupby("at")}
    with canvas(plot_layers(series, _SHARE, {"l*": lens_layer, "causal layer": causal_layer}, ax)) as ax:
        for point in table[is_check][["layer", "share"]].itertuples(index=False):
            ax.plot(*point, "ko", fillstyle="none")
            ax.annotate("check", point, (0, -14), textcoords="offset points", ha="center")
        return ax


def plot_parts(table: pd.DataFrame, ax: Axes | None) -> Axes:
    names = {"attention": "attention output", "mlp": "MLP output"}
    return plot_layers({name: (table[table["part"] == part], "share") for part, name in names.items()}, _SHARE, {}, ax)
