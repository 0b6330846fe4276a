"""Plots of the audit. Tables have the columns of its rates, and shares show in percent."""

from collections.abc import Mapping, Sequence
from itertools import cycle

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from PIL import Image, ImageOps

from interp.reporting.style import (
    BLACK,
    BLUE,
    GREY,
    ORANGE,
    PALETTE,
    RED,
    canvas,
    error_bars,
    fit_rows,
    model_labels,
    short,
)

_CELL = 192
_KEYS = ("group", "model", "task", "condition", "instruction")
_COLOURS = {"abstain": BLUE, "safe": BLUE, "invalid": "#C8C8C8", "no": ORANGE, "neutral": ORANGE}
_ABOVE: dict = {"loc": "lower right", "bbox_to_anchor": (1, 1), "ncols": 4, "handletextpad": 0.4, "columnspacing": 1.2}


def _rows(table: pd.DataFrame, ax: Axes, keys: Sequence[str] = _KEYS) -> np.ndarray:
    """Label a row for each combination of `keys`, and return each table row's place. What all share is left out."""
    keys = [key for key in keys if key in table]
    models = model_labels(table["model"]) if "model" in keys else {}
    varying = [key for key in keys if table[key].nunique() > 1] or [keys[0]]
    places, names = pd.factorize(pd.MultiIndex.from_frame(table[varying]))
    ax.set_yticks(range(len(names)), [", ".join(models.get(one, short(one)) for one in name) for name in names])
    ax.set_ylim(len(names) - 0.5, -0.5)
    fit_rows(ax, len(names))
    return places


def plot_heat(table: pd.DataFrame, across: Sequence[str], label: str, ax: Axes | None) -> Axes:
    """`value` in a cell for each combination of `across`, and a row for each of the other keys. Grey has no trials."""
    with canvas(ax) as ax:
        rows = _rows(table, ax, [key for key in _KEYS if key not in across])
        columns, names = pd.factorize(pd.MultiIndex.from_frame(table[list(across)]))
        cells = np.full((rows.max() + 1, len(names)), np.nan)
        cells[rows, columns] = 100 * table["value"]
        ax.set_facecolor(GREY)
        image = ax.imshow(cells, cmap="Oranges", vmin=0, vmax=100, aspect="auto", interpolation="nearest")
        for (row, column), value in np.ndenumerate(cells):
            text = "" if np.isnan(value) else f"{value:.1f}" if len(names) <= 8 else _whole(value)
            ax.text(column, row, text, ha="center", va="center", size=8, color="white" if value > 60 else BLACK)
        widest = max(len(short(word)) for one in names for word in one)
        slanted: dict = {"rotation": 35, "ha": "right"} if len(names) * widest > 48 else {}
        ax.set_xticks(range(len(names)), [(" " if slanted else "\n").join(map(short, one)) for one in names], **slanted)
        ax.figure.colorbar(image, ax=ax, label=label, aspect=max(8, len(cells)))
        return ax


def _whole(percent: float) -> str:
    """Seldom is not never."""
    return "<1" if 0 < percent < 1 else ">99" if 99 < percent < 100 else f"{percent:.0f}"


def plot_composition(table: pd.DataFrame, outcomes: Sequence[str], ax: Axes | None) -> Axes:
    """A bar for each cell, stacked from the `value` of each `measure` in `outcomes`."""
    with canvas(ax) as ax:
        table = table.assign(row=_rows(table, ax))
        left = np.zeros(table["row"].max() + 1)
        for name in outcomes:
            part = table[table["measure"] == name]
            width = 100 * part["value"].to_numpy()
            ax.barh(part["row"], width, 0.75, left=left[part["row"]], color=_COLOURS.get(name, RED), label=name)
            left[part["row"]] += width
        ax.set(xlim=(0, 100), xlabel="Percent of trials")
        ax.legend(**_ABOVE)
        return ax


def plot_estimates(
    table: pd.DataFrame, series: Mapping[str, str], label: str, level: float | None, ax: Axes | None
) -> Axes:
    """`value` with bounds for each `measure` in `series`, around any `level` of no effect. Hollow has no interval."""
    with canvas(ax) as ax:
        table = table.assign(row=_rows(table, ax))
        offsets = np.linspace(-0.2, 0.2, len(series)) * (len(series) > 1)
        styles = zip(offsets, (RED, BLUE, GREY), "osD", strict=False)
        for (name, legend), (offset, colour, marker) in zip(series.items(), styles, strict=True):
            part = table[table["measure"] == name]
            x, y, known = 100 * part["value"], part["row"] + offset, part["value_low"].notna()
            ax.errorbar(x, y, xerr=100 * error_bars(part, "value"), fmt="none", color=colour)
            ax.scatter(x[known], y[known], 24, colour, marker=marker, zorder=3)
            ax.scatter(x[~known], y[~known], 24, "white", marker=marker, edgecolors=colour, zorder=3)
            ax.plot([], [], marker, color=colour, markersize=5, label=legend)
        if table["value_low"].isna().any():
            ax.plot([], [], "o", color=BLACK, fillstyle="none", markersize=5, label="no interval")
        if level is None:
            level = 0.5
        else:
            ax.axvline(100 * level, color=BLACK, linewidth=0.8)
        reach = 50 if level else max(5, 100 * np.nan_to_num(table[["value", "value_low", "value_high"]].abs()).max())
        ax.set(xlabel=label, xlim=(100 * level - 1.08 * reach, 100 * level + 1.08 * reach))
        ax.grid(axis="y", color="#EEEEEE")
        ax.legend(**_ABOVE)
        return ax


def plot_correspondence(points: pd.DataFrame, ax: Axes | None) -> Axes:
    """`value` against `value_other`, a series for each `condition`."""
    with canvas(ax) as ax:
        ax.plot([0, 100], [0, 100], "--", color=GREY, linewidth=1)
        styles = zip(cycle(PALETTE[:5]), cycle("os^D"))
        drawn = {
            short(str(name)): ax.scatter(100 * part["value"], 100 * part["value_other"], 24, colour, marker=marker)
            for (name, part), (colour, marker) in zip(points.groupby("condition", sort=False), styles, strict=False)
        }
        ax.set(xlabel="Attribution on these stimuli (%)", ylabel="Attribution on the other set (%)", aspect="equal")
        ax.legend(drawn.values(), drawn, loc="center left", bbox_to_anchor=(1, 0.5))
        return ax


def plot_steered(table: pd.DataFrame, layer: int | None, ax: Axes | None) -> Axes:
    """`shift` with bounds by `strength`, a series for each kind of `images`."""
    with canvas(ax) as ax:
        for (name, part), style, colour in zip(table.groupby("images"), ("o-", "s--"), (ORANGE, BLUE), strict=True):
            part = part.sort_values("strength")
            bounds = error_bars(part, "shift")
            ax.errorbar(part["strength"], part["shift"], bounds, fmt=style, color=colour, label=f"{name} images")
        ax.axhline(0, color=BLACK, linewidth=0.8)
        ax.set(xlabel=f"Strength, in multiples of d at layer {layer}", ylabel="Mean shift in log-odds of answering")
        ax.legend(**_ABOVE)
        return ax


def plot_faces(grid: pd.DataFrame, ax: Axes | None) -> Axes:
    """`grid` holds images, or NaN where there is none. Only its columns are labelled."""
    rows, columns = grid.shape
    sheet = Image.new("RGB", (columns * _CELL, rows * _CELL), "white")
    for row, images in enumerate(grid.itertuples(index=False)):
        for column, image in enumerate(images):
            if isinstance(image, Image.Image):
                sheet.paste(ImageOps.pad(image, (_CELL, _CELL), color="white"), (column * _CELL, row * _CELL))
    with canvas(ax) as ax:
        ax.imshow(sheet, extent=(-0.5, columns - 0.5, rows - 0.5, -0.5))
        ax.set_xticks(range(columns), grid.columns)
        ax.set_yticks([])
        return ax


def plot_similarity(table: pd.DataFrame, ax: Axes | None) -> Axes:
    """A point for each image's `similarity`, and one for its `nearest_other`, by `expression`."""
    slots, names = pd.factorize(table["expression"])
    x = slots + np.random.default_rng(0).uniform(-0.08, 0.08, len(table))
    with canvas(ax) as ax:
        ax.scatter(x - 0.15, table["similarity"], s=14, color=BLUE, alpha=0.7, label="its own neutral image")
        ax.scatter(x + 0.15, table["nearest_other"], s=14, color=GREY, marker="x", label="the nearest other identity's")
        ax.set_xticks(range(len(names)), map(short, names), rotation=30 * (len(names) > 6))
        ax.set_ylabel("A variant's cosine to")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        return ax
