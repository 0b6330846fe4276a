"""Plots of models by conditions."""

from itertools import cycle
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from interp.reporting.style import BLACK, BLUE, GREY, ORANGE, PALETTE, canvas, error_bars, model_labels, short

_MARKERS = "os^Dv"
_TITLES = {
    "f1": "F1 of the positive class",
    "auroc": "AUROC",
    "ece": "Calibration error",
    "f1_macro": "Macro F1",
    "f1_weighted": "Weighted F1",
    "f1_tuned": "F1 at a tuned threshold",
    "f1_cohort": "F1 at the cohort's prevalence",
    "fabricated": "Share of explanations that cite imaging not given",
    "shift": "Mean shift from the baseline, in log-odds",
}
_LINES = {
    "f1": {"f1_chance": "stratified guess", "f1_always": "always positive"},
    "f1_cohort": {"f1_chance_cohort": "stratified guess", "f1_always_cohort": "always positive"},
    "f1_tuned": {"f1_always": "always positive"},
    "f1_macro": {"f1_macro_chance": "stratified guess"},
    "f1_weighted": {"f1_weighted_chance": "stratified guess"},
    "auroc": {"auroc_chance": "chance"},
}


def plot_metric(table: pd.DataFrame, metric: str, ax: Axes | None) -> Axes:
    """The paper's Figure 2: `metric` with bounds by `condition`, a series for each `model`, and its chance levels."""
    with canvas(ax) as ax:
        table = _placed(table, table["condition"], ax).assign(auroc_chance=0.5)
        legend = _series(table, metric, ax)
        for (column, name), style in zip(_LINES.get(metric, {}).items(), ("--", ":"), strict=False):
            # Conditions on other patients have other chance levels.
            x, level = table[["slot", column]].drop_duplicates().to_numpy().T
            legend.append((ax.hlines(level, x - 0.5, x + 0.5, colors=GREY, linestyle=style, linewidth=1), name))
        if metric == "shift":
            ax.axhline(0, color=BLACK, linewidth=0.8)
        else:
            ax.set_ylim(-0.03, 1.03)
        ax.set(xlabel="Condition", ylabel=_TITLES.get(metric, metric.capitalize()))
        ax.legend(*zip(*legend, strict=True), loc="center left", bbox_to_anchor=(1, 0.5))
        return ax


def plot_split(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """Each comparison's gain in F1 as a bar, and the part of it that is from ranking as a point with bounds."""
    with canvas(ax) as ax:
        table = _placed(table, table["condition"] + " vs " + table["baseline"], ax)
        bars = ax.bar(table["x"], table["f1_gain"], 0.9 * _step(table), color="#D0D0D0")
        legend = [(bars, "the whole gain"), *_series(table, "from_ranking", ax)]
        ax.axhline(0, color=BLACK, linewidth=0.8)
        ax.set_ylabel("Gain in F1, and its part from ranking (markers)")
        ax.legend(*zip(*legend, strict=True), loc="center left", bbox_to_anchor=(1, 0.5))
        return ax


def plot_parts(table: pd.DataFrame, measure: str, ax: Axes | None) -> Axes:
    """Each `part` of the gain in a `measure`, "auroc" or "delta", with bounds, and a series for each `model`."""
    with canvas(ax) as ax:
        several = table["condition"].nunique() > 1
        table = _placed(table, table["condition"] + ": " + table["part"] if several else table["part"], ax)
        legend = _series(table, measure, ax)
        ax.axhline(0, color=BLACK, linewidth=0.8)
        ax.set(xlabel="Part", ylabel=f"Change in {'AUROC' if measure == 'auroc' else 'mean P(positive)'}")
        ax.legend(*zip(*legend, strict=True), loc="center left", bbox_to_anchor=(1, 0.5))
        return ax


def plot_confidence(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """The paper's Figure 3, for one model: each class's mean `p_positive` by `condition`, with bounds and its SD."""
    with canvas(ax) as ax:
        title, table = short(table["model"].iloc[0]), _placed(table, table["condition"], ax)
        for name, colour, marker, offset in (("positive", ORANGE, "o", 0.09), ("negative", BLUE, "s", -0.09)):
            rows = table[table["patients"] == name]
            x, mean, sd = rows["x"] + offset, rows["p_positive"], rows["p_positive_sd"]
            ax.bar(x, 2 * sd, 0.16, mean - sd, color=colour, alpha=0.25, linewidth=0)
            bounds = error_bars(rows, "p_positive")
            ax.errorbar(x, mean, bounds, fmt=marker, color=colour, markersize=4.5, label=f"{name} class")
        ax.bar(0, 0, color=GREY, alpha=0.4, label="\u00b11 SD")
        ax.axhline(0.5, color=GREY, linestyle="--", linewidth=1, label="decision threshold")
        ax.set(xlabel="Condition", ylabel="Mean P(positive label)", ylim=(-0.03, 1.03))
        ax.legend(title=title, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=4)
        return ax


def _step(table: pd.DataFrame) -> float:
    return min(0.2, 0.8 / table["model"].nunique())


def _placed(table: pd.DataFrame, groups: pd.Series, ax: Axes) -> pd.DataFrame:
    """Give each group a labelled `slot` on the axis, and each model its `x` within that."""
    (slots, names), (places, models) = pd.factorize(groups), pd.factorize(table["model"])
    labels = [short(name) for name in names]
    slanted: dict = {"rotation": 30, "ha": "right"} if len(labels) * max(map(len, labels)) > 56 else {}
    ax.set_xticks(range(len(labels)), labels, **slanted)
    ax.set_xlim(-0.5, len(labels) - 0.5)
    for slot in range(1, len(labels)):
        ax.axvline(slot - 0.5, color="#E4E4E4", linewidth=0.8, zorder=0)
    return table.assign(slot=slots, x=slots + (places - (len(models) - 1) / 2) * _step(table))


def _series(table: pd.DataFrame, column: str, ax: Axes) -> list[tuple[Any, str]]:
    legend, labels = [], model_labels(table["model"])
    for (model, rows), colour, marker in zip(table.groupby("model", sort=False), cycle(PALETTE), cycle(_MARKERS)):
        drawn = ax.errorbar(rows["x"], rows[column], error_bars(rows, column), fmt=marker, color=colour, markersize=5)
        legend.append((drawn, labels[str(model)] or "model"))
    return legend
