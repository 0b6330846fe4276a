"""The plots and tables of a scaffold run, and of the paper's own numbers."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pandas as pd

from interp.evaluation.plots import plot_metric
from interp.io.results import numbered
from interp.reporting.exhibits import Exhibit, Plot, Table, file_names, how_many, interval_key
from interp.reporting.runs import Run
from interp.result import LOW_MASS
from interp.scaffold.plots import plot_lens, plot_null, plot_phrases, plot_reliability
from interp.stats.classification import chance_levels
from interp.stats.sigmoid_fit import fit_one, is_at_bound, sigmoid_shift


def of_scaffold(run: Run) -> Iterator[Exhibit]:
    summary, (baseline, treated) = run.summary, run.summary.settings.contrast
    mode = "Answers are read from free replies. " * bool(summary.settings.generate)
    yield from lens_plots(run, (baseline, treated), summary.lens_layer, "patients", mode)
    null = run.table("null.csv", "preamble", "role", "shift~", "label_mass", "n")
    caption = f"{mode}The shift from {baseline} under {treated} and under irrelevant preambles, {_held_out(null)}."
    if summary.null_p_value is None:
        caption += " This is no test: the conditions differ in more than their preambles, or no reply states a label."
    else:
        as_large = (null["shift"].abs()[1:] >= abs(null["shift"][0])).sum()
        caption += f" Of {null['shift'][1:].count()}, {as_large} move it at least as far, in either direction."
    yield Plot(
        "null", f"{caption}{_not_answering(null, 'preambles')} {interval_key(null)}", partial(plot_null, null, treated)
    )
    if summary.curve is None:
        return

    phrases = numbered(run.table("phrases.csv", "category", "phrase", "cos~", "delta~", "label_mass", "n"))
    irrelevant = run.table("phrases_null.csv", "preamble", "cos", "delta").rename(columns={"preamble": "phrase"})
    a, b, r2 = summary.curve.a, summary.curve.b, summary.curve.r2
    caption = (
        f"{mode}Each phrase {'after' if summary.settings.append else 'in place of'} the preamble of {baseline}, "
        f"{_held_out(phrases)}{' of the positive class' * summary.settings.positive_only}. "
        f"{_direction((baseline, treated), summary.settings.method, summary.layer)}{_not_answering(phrases, 'phrases')}"
    )
    fit = f"The curve has a = {a:.2f}, b = {b:.2f} and R² = {r2:.2f}. Numbers are rows of the table of phrases."
    fit += " The fit ran to its bounds, so a and b cannot be interpreted." * is_at_bound(a.value, b.value)
    curve = partial(sigmoid_shift, a=a.value, b=b.value)
    chart = partial(plot_phrases, phrases, irrelevant.assign(category="Irrelevant (null)"), curve)
    yield Plot("figure-4-phrases", f"{caption} {fit} {interval_key(phrases)}", chart)
    yield Table("table-8-phrases", f"{caption} {interval_key(phrases, 'Brackets')}", phrases.drop(columns="n"))


def lens_plots(run: Run, contrast: tuple[str, str], layer: int | None, units: str, about: str) -> Iterator[Exhibit]:
    """`about` opens each caption."""
    lens = run.table("lens.csv", "layer", "shift~")
    caption = f"{about}Each layer, read through the final norm and the head, for the fitting {units}."
    yield Plot("lens", f"{caption} {interval_key(lens, 'Bands', units)}", partial(plot_lens, lens, contrast, layer))
    quality = run.table("lens.csv", "layer", "reliability~", "cos_label~")
    caption = f"{about}d is {contrast[1]} minus {contrast[0]} at each layer, for the fitting {units}. "
    caption += interval_key(quality, "Bands", units)
    if quality["reliability_low"].notna().any():
        caption += " That of the reliability is over random splits."
    yield Plot("direction", caption, partial(plot_reliability, quality, layer))


def _held_out(table: pd.DataFrame) -> str:
    """Replies with no label leave some rows with fewer."""
    return f"on {how_many(table['n'])} held-out patients"


def _direction(contrast: tuple[str, str], method: str, layer: int | None) -> str:
    axis = "" if method == "mean" else f", along the axis of the method {method}"
    return f"The direction d is {contrast[1]} minus {contrast[0]} at layer {layer}{axis}."


def _not_answering(table: pd.DataFrame, what: str) -> str:
    low = (table["label_mass"] < LOW_MASS).sum()
    return f" For {low} of {len(table)} {what}, the labels hold under half of the probability." * bool(low)


_NO_INTERVALS = "The paper gives no intervals."


def of_paper(run: Run) -> Iterator[Exhibit]:
    f1 = run.table("f1.csv", "cohort", "model", "condition", "f1", "positives", "n")
    cohorts = list(f1["cohort"].unique())
    for cohort, name in zip(cohorts, file_names(cohorts), strict=True):
        rows = f1[f1["cohort"] == cohort].assign(f1_low=np.nan, f1_high=np.nan)
        levels = chance_levels(rows["positives"].iloc[0] / rows["n"].iloc[0])
        rows = rows.assign(f1_chance=levels["f1_chance"], f1_always=levels["f1_always"])
        caption = f"F1 on {cohort}. The chance levels are ours, from the paper's class sizes. {_NO_INTERVALS}"
        yield Plot(f"figure-2-f1-{name}", caption, partial(plot_metric, rows, "f1"))

    phrases = numbered(run.table("phrases.csv", "category", "phrase", "cos", "delta"))
    # Rounded, since the last digits of a fit differ between machines.
    a, b = (round(one, 3) for one in fit_one(phrases["cos"].to_numpy(), phrases["delta"].to_numpy()))
    phrases = phrases.assign(**dict.fromkeys(("cos_low", "cos_high", "delta_low", "delta_high"), np.nan))
    caption = (
        f"Qwen2.5-VL-3B on FOR2107. Numbers are rows of the paper's Table 8. The curve is our fit to them: "
        f"a = {a}, b = {b}. {_NO_INTERVALS}"
    )
    curve = partial(sigmoid_shift, a=a, b=b)
    yield Plot("figure-4-phrases", caption, partial(plot_phrases, phrases, phrases[:0], curve))
