"""The exhibits of a scaffold run and of a steering run."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from interp.errors import InterpError
from interp.figures.exhibits import IN_THE_CSV, Exhibit, Plot, Table, how_many, interval_key
from interp.figures.runs import Run
from interp.plots.layers import plot_lens, plot_parts, plot_patching, plot_reliability
from interp.plots.phrases import plot_phrases
from interp.plots.shifts import plot_null
from interp.plots.steering import plot_controls, plot_dose, plot_heads, plot_strengths
from interp.report.tables import numbered
from interp.result import LOW_MASS
from interp.stats.sigmoid_fit import is_at_bound, sigmoid_shift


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


def of_steering(run: Run) -> Iterator[Exhibit]:
    summary, fitted = run.summary, run.summary.settings.direction
    if fitted is None:
        raise InterpError(f"The summary in {run.folder} does not name its direction. Run interp steer again.")
    about, (baseline, treated) = _direction(fitted.contrast, fitted.method, summary.layer), fitted.contrast
    controls = run.table("controls.csv", "control", "name", "edit", "condition", "share~", "label_mass", "n")
    if controls["share"].notna().any():
        caption = (
            f"{about} It and other directions of its norm are added to {baseline}, and subtracted or clamped in "
            f"{treated}, {_held_out(controls)}.{_not_answering(controls, 'edits')} {interval_key(controls)} A faint "
            "point is one of many directions."
        )
        yield Plot("controls", caption, partial(plot_controls, controls))
    steered = f"{about} Strength times d is added at the answer position under {summary.settings.condition}"
    dose = run.table("dose.csv", "strength", "shift~", "predicted~", "label_mass", "n")
    caption = f"{steered}, {_held_out(dose)}.{_not_answering(dose, 'strengths')} {interval_key(dose, 'Bars and bands')}"
    yield Plot("dose", caption, partial(plot_dose, dose, summary.layer))
    cells = run.table("map.csv", "layer", "strength", "shift~", "label_mass", "n")
    caption = f"{steered} at each layer in turn, {_held_out(cells)}. {IN_THE_CSV}"
    yield Plot("strengths", caption, partial(plot_strengths, cells))
    if not run.has("patching.csv"):
        return

    patches = run.table("patching.csv", "at", "part", "layer", "head", "role", "share~", "n")
    caption = (
        f"One activation under {baseline} is replaced by the same patient's under {treated}, {_held_out(patches)}."
    )
    residual, parts, heads = (
        patches[patches["part"].isin(names)] for names in (["residual"], ["attention", "mlp"], ["head"])
    )
    key = interval_key(patches, "Bands")
    chart = partial(plot_patching, residual, summary.lens_layer, summary.causal_layer)
    yield Plot("patching", f"{caption} The last layer restores everything by construction. {key}", chart)
    if len(parts):
        yield Plot("patching-parts", f"{caption} {key}", partial(plot_parts, parts))
    if len(heads):
        yield Plot("patching-heads", f"{caption} {IN_THE_CSV}", partial(plot_heads, heads))


def _held_out(table: pd.DataFrame) -> str:
    """Replies with no label leave some rows with fewer."""
    return f"on {how_many(table['n'])} held-out patients"


def _direction(contrast: tuple[str, str], method: str, layer: int | None) -> str:
    axis = "" if method == "mean" else f", along the axis of the method {method}"
    return f"The direction d is {contrast[1]} minus {contrast[0]} at layer {layer}{axis}."


def _not_answering(table: pd.DataFrame, what: str) -> str:
    low = (table["label_mass"] < LOW_MASS).sum()
    return f" For {low} of {len(table)} {what}, the labels hold under half of the probability." * bool(low)
