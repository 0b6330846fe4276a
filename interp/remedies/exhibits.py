"""The plots and tables of preference pairs, of a training, and of a comparison of remedies."""

from collections.abc import Sequence
from functools import partial

import pandas as pd
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator

from interp.evaluation.exhibits import F1_COLUMNS, HOLM, f1_key
from interp.evaluation.metrics import side_by_side
from interp.evaluation.plots import plot_metric
from interp.io.results import with_bounds
from interp.remedies.adapter import TERMS
from interp.remedies.verdicts import BOUNDS, GAPS, LOSSES
from interp.reporting.exhibits import Parts, Plot, Section, Table, interval_key, report
from interp.reporting.runs import Run
from interp.reporting.style import BLACK, BLUE, GREEN, GREY, ORANGE, canvas
from interp.reporting.summary import Summary
from interp.scaffold.exhibits import HEADINGS
from interp.scaffold.plots import LENS_TITLES, plot_layers
from interp.stats.bootstrap import MIN_UNITS, Estimate

_CELL, _AS_MODEL = ("remedy", "condition"), {"remedy": "model"}
_COMPARE_HEADINGS = {
    "called": "shift in share called positive",
    "shift_positive": "shift in the positive class",
    "shift_negative": "shift in the negative class",
    "max_shift": "shift in a class, at most",
    "max_auroc_gap": "gap in AUROC, at most",
    "max_shift_change": "change in a class's shift, at most",
    "max_auroc_gain": "gain in AUROC, at most",
    "max_auroc_loss": "loss of AUROC, at most",
    "max_accuracy_loss": "loss of accuracy, at most",
    "max_f1_loss": "loss of F1, at most",
}


class _Summary(Summary):
    layer: int | None


@report("align train", "MPO training", {"wins": "share with a positive margin"})
def of_training(run: Run) -> Parts:
    yield Section(
        "Training",
        "The margin is \N{GREEK SMALL LETTER BETA} times the gain in log-probability of the chosen reply, less that of "
        "the rejected one. Both gains are over the base model, so it starts at 0.",
    )
    terms = ["loss", *TERMS]
    losses = run.table("log.csv", step=int, split=str, **dict.fromkeys(terms, float))
    chart = partial(plot_losses, losses, terms, "Loss")
    yield Plot("losses", "The loss of one training run, which is the weighted sum of the three terms.", chart)
    if (log := run.frames.get("log.csv")) is not None:
        yield partial(plot_losses, log, ["margin"], "Preference margin")
        held_out = log[log["split"] != "train"]
        yield (log if held_out.empty else held_out)[["step", "split", *terms, "margin", "wins"]]


@report("align compare", "Remedies compared", HEADINGS | _COMPARE_HEADINGS)
def of_comparison(run: Run) -> Parts:
    frames, layer = run.frames, run.summary_as(_Summary).layer
    yield Section(
        "F1",
        "The paper's Table 6, with two cheaper remedies beside MPO. Ablation clamps the scaffold direction to the "
        f"baseline's mean, under every condition. Each threshold calls as many fitting {run.units} positive as are.",
        is_open=True,
    )
    f1 = run.table("metrics.csv", remedy=str, condition=str, n=int, **F1_COLUMNS)
    scored = f"{f1['n'].max():,} held-out {run.units}. Only MPO uses the adapter."
    caption = f"F1 under each remedy, on {scored} {f1_key(run, f1)}"
    yield Table("table-6-remedies", caption, side_by_side(f1, "remedy", "f1"))
    if run.has("metrics.csv", "f1_cohort"):
        rows = run.table("metrics.csv", remedy=str, condition=str, f1_cohort=Estimate)
        caption = f"F1 under each remedy, with the classes weighted back to the cohort's prevalence, on {scored}"
        key = interval_key(rows, run.resampled, "Brackets")
        yield Table("remedies-in-the-cohort", f"{caption} {key}", side_by_side(rows, "remedy", "f1_cohort"))
    if frames:
        metrics = frames["metrics.csv"].rename(columns=_AS_MODEL)
        yield partial(plot_metric, metrics, "f1")
        yield Section("AUROC", f"How well {run.units} are ranked. A threshold cannot change it.", is_open=True)
        yield from (partial(plot_metric, metrics, "auroc"), side_by_side(metrics, "model", "auroc"))

    yield Section(
        "The gap between conditions",
        "Each condition less the baseline. A gap closes if the shift in each class is shown to be under a quarter of "
        "the base model's larger one, and no gap remains in AUROC. That is symmetry without recovery if AUROC is shown "
        "to fall under one condition and does not rise under the other. Beside each verdict is the most that the "
        "intervals allow. Intervals take each remedy as it was fitted: another training run, or other fitting "
        f"{run.units}, would give another.",
        is_open=True,
    )
    gaps = run.table("gaps.csv", remedy=str, baseline=str, condition=str, shift=Estimate).rename(columns=_AS_MODEL)
    caption = f"What is left of the shift under each remedy, on {scored} {interval_key(gaps, run.units)}"
    yield Plot("gaps", caption, partial(plot_metric, gaps, "shift"))
    if frames:
        yield with_bounds(frames["gaps.csv"], *_CELL, *GAPS)
        yield with_bounds(frames["gaps.csv"], *_CELL, "verdict", *BOUNDS)
        text = f"Each remedy less the base model, on the same {run.units}. {HOLM}"
        yield Section("What each remedy costs", text, is_open=True)
        costs = "f1_gain", "f1_p_holm", "accuracy_gain", "accuracy_p_holm", "auroc_gain", "auroc_p_holm"
        yield with_bounds(frames["changes.csv"], *_CELL, *costs, "verdict", "max_auroc_gain", *LOSSES)
    if (replies := frames.get("replies.csv")) is not None:
        yield Section(
            "Fabricated imaging",
            "Among the replies that explain themselves, with exact binomial intervals. "
            f"With fewer than {MIN_UNITS} there is none, and a rate says little. A threshold changes no reply. "
            "Ablation acts only where a reply states its label, so it can hardly change what an explanation cites.",
            is_open=True,
        )
        yield partial(plot_metric, replies.rename(columns=_AS_MODEL), "fabricated")
        yield with_bounds(replies, *_CELL, "n", "invalid", "cut_off", "explained", "cites_imaging", "fabricated")

    yield Section("Inside the model, before and after training", "The lens, and the size of the scaffold direction d.")
    lens = run.table("lens.csv", remedy=str, layer=int, shift=Estimate)
    caption = f"The logit lens without and with the adapter, for the fitting {run.units}. "
    caption += interval_key(lens, run.units, "Bands")
    yield Plot("lens", caption, partial(plot_training_change, lens, "shift", layer))
    if frames:
        yield partial(plot_training_change, frames["lens.csv"], "norm", layer)
        yield with_bounds(frames["lens.csv"], "remedy", "layer", "shift", "norm", "cos_label")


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
