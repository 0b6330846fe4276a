"""Plots of models by conditions."""

from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from interp.plots.style import BLACK, BLUE, GREEN, GREY, ORANGE, PINK, RED, SKY, canvas, error_bars

_COLOURS = (BLUE, ORANGE, GREEN, PINK, SKY, RED, BLACK)
_MARKERS = "os^Dv"
_TITLES = {
    "f1": "F1 of the positive class",
    "auroc": "AUROC",
    "ece": "Calibration error",
    "f1_macro": "Macro F1",
    "f1_weighted": "Weighted F1",
    "f1_tuned": "F1 at a tuned threshold",
    "fabricated": "Share of explanations that cite imaging not given",
}
_LINES = {
    "f1": {"f1_chance": "stratified guess", "f1_always": "always positive"},
    "f1_tuned": {"f1_always": "always positive"},
    "f1_macro": {"f1_macro_chance": "stratified guess"},
    "f1_weighted": {"f1_weighted_chance": "stratified guess"},
    "auroc": {"auroc_chance": "chance"},
}


def plot_metric(table: pd.DataFrame, metric: str, ax: Axes | None) -> Axes:
    """The paper's Figure 2: `metric` with bounds by `condition`, a series for each `model`, and its chance levels."""
    with canvas(ax) as ax:
        conditions, models = list(table["condition"].unique()), list(table["model"].unique())
        offsets = (np.arange(len(models)) - (len(models) - 1) / 2) * min(0.15, 0.8 / len(models))
        table = table.assign(x=table["condition"].map(conditions.index), auroc_chance=0.5)
        handles, names = [], [_short(str(model)) or "model" for model in models]
        for model, offset, colour, marker in zip(models, offsets, cycle(_COLOURS), cycle(_MARKERS)):
            rows = table[table["model"] == model]
            bars = error_bars(rows, metric)
            handles.append(ax.errorbar(rows["x"] + offset, rows[metric], bars, fmt=marker, color=colour, markersize=5))
        for (column, name), style in zip(_LINES.get(metric, {}).items(), ("--", ":"), strict=False):
            # Conditions on other patients have other chance levels.
            x, level = table[["x", column]].drop_duplicates().to_numpy().T
            handles.append(ax.hlines(level, x - 0.5, x + 0.5, GREY, style, linewidth=1))  # type: ignore[arg-type]
            names.append(name)
        slanted = {"rotation": 30, "ha": "right"} if len(conditions) * max(map(len, conditions)) > 60 else {}
        ax.set_xticks(range(len(conditions)), list(map(_short, conditions)), **slanted)  # type: ignore[arg-type]
        ax.set(xlim=(-0.5, len(conditions) - 0.5), ylim=(-0.03, 1.03), xlabel="Condition")
        ax.set_ylabel(_TITLES.get(metric, metric.capitalize()))
        ax.legend(handles, names, loc="center left", bbox_to_anchor=(1, 0.5))
        return ax


def plot_split(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Each comparison's gain in F1 against the part of it that is from ranking."""
    with canvas(ax) as ax:
        handles, models = [], list(table["model"].unique())
        for model, colour, marker in zip(models, cycle(_COLOURS), cycle(_MARKERS)):
            rows = table[table["model"] == model]
            bars = error_bars(rows, "from_ranking"), error_bars(rows, "f1_gain")
            points = rows["f1_gain"], rows["from_ranking"]
            handles.append(ax.errorbar(*points, *bars, fmt=marker, color=colour, markersize=5, elinewidth=0.8))
        lines = [ax.axline((0, 0), slope=slope, color=GREY, linestyle=style) for slope, style in ((1, "--"), (0, ":"))]
        ax.set(xlabel="Gain in F1", ylabel="The part from ranking")
        names = [*(_short(str(model)) for model in models), "all from ranking", "all from the threshold"]
        ax.legend([*handles, *lines], names, loc="center left", bbox_to_anchor=(1, 0.5))
        return ax


def _short(name: str) -> str:
    """The end of a path or of a hub id is what tells it from the others."""
    return name if len(name) <= 28 else f"\u2026{name[-27:]}"
