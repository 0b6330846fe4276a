"""Raters' scores."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from interp.plots.style import BLUE, GREEN, ORANGE, canvas


def plot_ratings(table: pd.DataFrame, criteria: Mapping[str, str], ax: Axes | None = None) -> Axes:
    """A row for each group. `criteria` gives the title of each stem of the columns `_mean` and `_sd`."""
    named = ["condition", "class"] if table["model"].nunique() == 1 else ["model", "condition", "class"]
    labels = [f"{', '.join(row[named])} (n = {row['n']})" for _, row in table.iterrows()]
    rows = np.arange(len(table))
    with canvas(ax) as ax:
        styles = zip(criteria.items(), (-0.2, 0, 0.2), (BLUE, ORANGE, GREEN), "osD", strict=True)
        for (name, title), offset, color, marker in styles:
            ax.errorbar(
                table[f"{name}_mean"], rows + offset, xerr=table[f"{name}_sd"], fmt=marker, color=color, label=title
            )
        ax.set_yticks(rows, labels)
        ax.set(xlabel="Rating (mean ± standard deviation)", xticks=[1, 2, 3, 4], ylim=(len(table) - 0.5, -0.5))
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, columnspacing=1)
        return ax
