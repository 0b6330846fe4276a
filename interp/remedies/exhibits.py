"""The plots and tables of preference pairs, of a training, and of a comparison of remedies."""

from collections.abc import Iterator, Sequence
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from interp.evaluation.exhibits import _CHANCE, _chance
from interp.evaluation.metrics import side_by_side
from interp.evaluation.plots import plot_metric
from interp.remedies.adapter import TERMS
from interp.reporting.exhibits import Exhibit, Plot, Table, interval_key
from interp.reporting.runs import Run
from interp.reporting.style import BLACK, BLUE, GREEN, GREY, ORANGE, canvas
from interp.scaffold.plots import LENS_TITLES, plot_layers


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


def plot_training_change(table: pd.DataFrame, column: str, layer: int | None, ax: Axes | None) -> Axes:
    """The lens's `shift` or `norm` for each `remedy`: first the base model, and then the trained one."""
    parts = ((rows, column) for _, rows in table.groupby("remedy", sort=False))
    series = dict(zip(("before MPO", "after MPO"), parts, strict=True))
    return plot_layers(series, LENS_TITLES[column], {"ablated layer": layer}, ax)


def of_training(run: Run) -> Iterator[Exhibit]:
    terms = ["loss", *TERMS]
    chart = partial(plot_losses, run.table("log.csv", "step", "split", *terms), terms, "Loss")
    yield Plot("losses", "The loss of one training run, which is the weighted sum of the three terms.", chart)


def of_comparison(run: Run) -> Iterator[Exhibit]:
    f1 = run.table("metrics.csv", "remedy", "condition", "n", "f1~", *_CHANCE)
    scored = f"{f1['n'].max():,} held-out patients. Only MPO uses the adapter."
    yield Table(
        "table-6-remedies", f"F1 under each remedy, on {scored} {_chance(f1)}", side_by_side(f1, "remedy", "f1")
    )
    gaps = run.table("gaps.csv", "remedy", "baseline", "condition", "shift~").rename(columns={"remedy": "model"})
    caption = f"What is left of the shift under each remedy, on {scored} {interval_key(gaps)}"
    yield Plot("gaps", caption, partial(plot_metric, gaps, "shift"))
    lens = run.table("lens.csv", "remedy", "layer", "shift~")
    caption = f"The logit lens without and with the adapter, for the fitting patients. {interval_key(lens, 'Bands')}"
    yield Plot("lens", caption, partial(plot_training_change, lens, "shift", run.summary.layer))
