"""One colour-blind-safe style, in which text is only ever text."""

import io
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import PurePath

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.text import Text

# Okabe and Ito's palette.
BLUE, ORANGE, GREEN, PINK, SKY, RED, BLACK = "#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#000000"
YELLOW, GREY = "#F0E442", "#8C8C8C"
PALETTE = (BLUE, ORANGE, GREEN, PINK, SKY, RED, BLACK)
SIZE = (7.5, 4.2)
# A plot with its table and all else that it needs, but for the axes.
Chart = partial[Axes]
_OURS = "interp"
_LONGEST = 44
RC: dict = {"text.parse_math": False, "text.usetex": False, "font.size": 9.5, "legend.frameon": False}


@contextmanager
def canvas(ax: Axes | None) -> Iterator[Axes]:
    """The given axes, or new ones that a notebook will show."""
    if ax is None:
        import matplotlib.pyplot as plt  # picks a GUI backend, which commands do without

        # A notebook's first figure turns on inline display. Leaving the settings' block would turn it off again.
        figure = plt.figure(figsize=SIZE, layout="constrained", gid=_OURS)
    with mpl.rc_context(RC):
        ax = figure.subplots() if ax is None else ax
        ax.spines[["top", "right"]].set_visible(False)
        yield ax
        # An axis's title and first tick are as old as the axes, and so are not under these settings.
        for text in ax.findobj(Text):
            text.set_parse_math(False)


def fit_rows(ax: Axes, rows: int) -> None:
    """Make a figure as high as its rows need, unless it is the user's own."""
    if isinstance(ax.figure, Figure) and ax.figure.get_gid() == _OURS:
        ax.figure.set_figheight(max(2.4, 1.5 + 0.23 * rows))


def short(name: str) -> str:
    """A long path or hub id loses its first folders, and then its last words. None is cut: 11B would read 1B."""
    if len(name) <= _LONGEST:
        return name
    if folders := re.fullmatch(rf"(?s).*?([/\\].{{1,{_LONGEST}}})", name):
        return f"\u2026{folders[1]}"
    last = re.split(r"[/\\]", name)[-1]
    return re.sub(r"(?<=[-_ ])[^-_ ]*$", "", last[:_LONGEST]) + "\u2026"


def model_labels(names: Iterable[str]) -> dict[str, str]:
    """Hub ids and paths by their last parts, if those tell them apart."""
    ends = {name: PurePath(name).name or name for name in names}
    return {name: short(end if len(set(ends.values())) == len(ends) else name) for name, end in ends.items()}


def figure_of(draw: Callable[[Axes], object], size: tuple[float, float] = SIZE) -> Figure:
    """One that pyplot does not know, so no window or notebook shows it."""
    figure = Figure(figsize=size, layout="constrained", gid=_OURS)
    draw(figure.subplots())
    return figure


def png(draw: Callable[[Axes], object], size: tuple[float, float] = SIZE) -> bytes:
    buffer = io.BytesIO()
    figure_of(draw, size).savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    return buffer.getvalue()


def error_bars(table: pd.DataFrame, name: str) -> np.ndarray:
    """The columns `name_low` and `name_high` as matplotlib wants them."""
    return np.clip([table[name] - table[f"{name}_low"], table[f"{name}_high"] - table[name]], 0, None)
