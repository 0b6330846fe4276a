"""The plots and tables of a cohort's overview."""

import textwrap
from collections.abc import Sequence
from functools import partial
from pathlib import PurePath

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from pydantic import AliasPath, BaseModel, Field

from interp.reporting.exhibits import Parts, Plot, Section, report
from interp.reporting.runs import Run
from interp.reporting.style import BLACK, BLUE, GREY, ORANGE, RED, canvas
from interp.reporting.summary import Summary

_SHOWN = 20
_BINS = 40
_MISSING = {"missing_positive": "missing, positive class", "missing_negative": "missing, negative class"}


class _Lengths(BaseModel, extra="allow"):
    name: str = Field(alias="class")


class _Summary(Summary):
    baseline: float | None = Field(None, validation_alias=AliasPath("baseline", "auroc", "value"))
    tokenizer: str | None = Field(None, validation_alias=AliasPath("settings", "tokenizer"))
    tokens: list[_Lengths] | None = None


@report("cohort", "Cohort", _MISSING)
def of_cohort(run: Run) -> Parts:
    summary = run.summary_as(_Summary)
    if (variables := run.frames.get("variables.csv")) is not None:
        yield Section(
            "Predictive power",
            f"Each variable's AUROC among the {run.units} who have a value; the plot has the highest. For three or "
            "more categories it is cross-validated. Otherwise it is taken in the better direction, so chance gives a "
            "little over 0.5.",
        )
        yield partial(plot_power, variables, np.nan if summary.baseline is None else summary.baseline)
        yield variables.sort_values("auroc", ascending=False, kind="stable").drop(columns=list(_MISSING))
        text = "A missing value leaves its line out of the record, which a model can see."
        yield Section("Missing values", f"{text} The plot has the variables whose classes differ most.")
        yield from (partial(plot_missing, variables), variables[["variable", "title", "n", *_MISSING]])
    if summary.tokens:
        yield Section("Token lengths", is_open=True)
        tokenizer = PurePath(summary.tokenizer or "the tokenizer").name
        caption = f"The length of every {run.unit}'s record, without the instructions, in tokens of {tokenizer}."
        counts, classes = run.table("tokens.csv", label=int, tokens=int, n=int), [one.name for one in summary.tokens]
        yield Plot("figure-9-10-tokens", caption, partial(plot_lengths, counts, classes))
        if run.frames:
            lengths = pd.DataFrame([one.model_dump(by_alias=True) for one in summary.tokens])
            yield lengths.drop(columns="label").round(1).astype("str")


def plot_power(variables: pd.DataFrame, baseline: float, ax: Axes | None) -> Axes:
    """The rows with the highest `auroc`, against that of all variables together."""
    top = variables.dropna(subset="auroc").nlargest(_SHOWN, "auroc")
    with canvas(ax) as ax:
        y, leaking = _rows(ax, top), (top["leak"] != "").to_numpy()
        ax.hlines(y, 0.5, top["auroc"], color=GREY, linewidth=1)
        for rows, colour, name in ((~leaking, BLUE, "one variable"), (leaking, RED, "one that leaks")):
            if rows.any():
                ax.plot(top["auroc"][rows], y[rows], "o", color=colour, label=name, clip_on=False)
        ax.axvline(0.5, color=BLACK, linewidth=0.8)
        ax.axvline(baseline, color=ORANGE, linestyle="--", label="logistic baseline")
        ax.set(xlim=(np.nanmin([0.5, baseline, *top["auroc"]]) - 0.02, 1.01), xlabel="AUROC")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=3)
        return ax


def plot_missing(variables: pd.DataFrame, ax: Axes | None) -> Axes:
    """The rows whose classes differ most in how often the value is missing."""
    gap = (variables["missing_positive"] - variables["missing_negative"]).abs()
    top = variables.loc[gap.nlargest(_SHOWN).index]
    with canvas(ax) as ax:
        y = _rows(ax, top)
        ax.hlines(y, top["missing_negative"], top["missing_positive"], color=GREY, linewidth=1)
        ax.plot(top["missing_negative"], y, "s", color=BLUE, label="negative class")
        ax.plot(top["missing_positive"], y, "o", color=ORANGE, markersize=5, label="positive class")
        ax.set(xlim=(-0.02, 1.02), xlabel="Share with no value")
        ax.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        return ax


def plot_lengths(counts: pd.DataFrame, classes: Sequence[str], ax: Axes | None) -> Axes:
    """`n` records by `label` and `tokens`. `classes` names the positive one first."""
    least, most = counts["tokens"].min(), counts["tokens"].max()
    # Bins of a whole number of tokens, or some would hold more lengths than others.
    width = 1 + (most - least) // _BINS
    edges = np.arange(least, most + width + 1, width) - 0.5
    with canvas(ax) as ax:
        drawn, names = [], []
        styles: list[dict] = [{"color": ORANGE, "fill": True, "alpha": 0.7}, {"color": BLUE, "linewidth": 1.5}]
        for label, name, style in zip((1, 0), classes, styles, strict=True):
            own = counts[counts["label"] == label]
            shares = np.histogram(own["tokens"], edges, weights=own["n"])[0] / own["n"].sum()
            drawn.append(ax.stairs(shares, edges, **style))
            names.append(f"{name} (n = {own['n'].sum():,})")
        ax.set(xlabel="Tokens in the record", ylabel="Share of the class")
        ax.legend(drawn, names, loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
        return ax


def _rows(ax: Axes, variables: pd.DataFrame) -> np.ndarray:
    y = -np.arange(len(variables))
    labels = [
        title if len(title) <= 42 else textwrap.shorten(f"{name}: {title}", 42, placeholder="…")
        for title, name in zip(variables["title"], variables["variable"], strict=True)
    ]
    ax.set_yticks(y, labels)
    ax.set_ylim(-max(1, len(variables)) + 0.5, 0.5)
    return y
