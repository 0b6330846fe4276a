"""Regional volumes."""

import pandas as pd
from matplotlib.axes import Axes

from interp.plots.style import BLUE, canvas


def plot_shares(volumes: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A point for each scan and region."""
    with canvas(ax) as ax:
        ax.scatter(pd.factorize(volumes["region"])[0] + 1, volumes["percent"], s=9, color=BLUE, alpha=0.6, lw=0)
        ax.set(xlabel="Region, in the atlas's order", ylabel="Share of the brain (%)", ylim=(0, None))
        return ax
