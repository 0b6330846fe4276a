"""The exhibits of a scaffold run and of a steering run."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from interp.figures.exhibits import IN_THE_CSV, Exhibit, Plot, Table, interval_key
from interp.figures.runs import Run
from interp.plots.layers import plot_lens, plot_parts, plot_patching, plot_reliability
from interp.plots.phrases import plot_phrases
from interp.plots.shifts import plot_null
from interp.plots.steering import plot_controls, plot_dose, plot_heads, plot_strengths
from interp.stats.sigmoid_fit import sigmoid_shift


def of_scaffold(run: Run) -> Iterator[Exhibit]:
    summary, (baseline, treated) = run.summary, run.summary.settings.contrast
    yield from lens_plots(run, (baseline, treated), summary.lens_layer, "patients")
    null = run.table("null.csv", "preamble", "role", "shift~", "n")
    caption = f"The shift from {baseline} under {treated} and under irrelevant preambles, {_held_out(null)}."
    sizes = null["shift"].abs()
    caption += f" Of {sizes[1:].count()}, {(sizes[1:] >= sizes[0]).sum()} move it at least as far, in either direction."
    yield Plot("null", f"{caption} {interval_key(null)}", partial(plot_null, null, treated))
    if summary.curve is None:
        return

    phrases = numbered(run.table("phrases.csv", "category", "phrase", "cos~", "delta~", "n"))
    irrelevant = run.table("phrases_null.csv", "preamble", "cos", "delta").rename(columns={"preamble": "phrase"})
    a, b, r2 = summary.curve.a, summary.curve.b, summary.curve.r2
    caption = (
        f"Each phrase {'after' if summary.settings.append else 'in place of'} the preamble of {baseline}, "
        f"{_held_out(phrases)}{' of the positive class' * summary.settings.positive_only}. The direction is "
        f"{treated} minus {baseline} at layer {summary.layer}."
    )
    fit = f"The curve has a = {a:.2f}, b = {b:.2f} and R² = {r2:.2f}. Numbers are rows of the table of phrases."
    curve = partial(sigmoid_shift, a=a.value, b=b.value)
    chart = partial(plot_phrases, phrases, irrelevant.assign(category="Irrelevant (null)"), curve)
    yield Plot("figure-4-phrases", f"{caption} {fit} {interval_key(phrases)}", chart)
    yield Table("table-8-phrases", f"{caption} {interval_key(phrases, 'Brackets')}", phrases.drop(columns="n"))


def lens_plots(run: Run, contrast: tuple[str, str], layer: int | None, units: str) -> Iterator[Exhibit]:
    lens = run.table("lens.csv", "layer", "shift~")
    caption = f"Each layer, read through the final norm and the head, for the fitting {units}."
    yield Plot("lens", f"{caption} {interval_key(lens, 'Bands', units)}", partial(plot_lens, lens, contrast, layer))
    quality = run.table("lens.csv", "layer", "reliability~", "cos_label~")
    caption = f"The direction d at each layer, from the fitting {units}. {interval_key(quality, 'Bands', units)}"
    if quality["reliability_low"].notna().any():
        caption += " That of the reliability is over random splits."
    yield Plot("direction", caption, partial(plot_reliability, quality, layer))


def numbered(phrases: pd.DataFrame) -> pd.DataFrame:
    return phrases.set_axis(pd.RangeIndex(1, len(phrases) + 1, name="#")).reset_index()


def of_steering(run: Run) -> Iterator[Exhibit]:
    summary = run.summary
    controls = run.table("controls.csv", "control", "name", "edit", "condition", "share~", "n")
    if controls["share"].notna().any():
        caption = (
            f"Edits at layer {summary.layer} along d and along other directions of its norm, {_held_out(controls)}. "
            f"{interval_key(controls)} A faint point is one of many directions."
        )
        yield Plot("controls", caption, partial(plot_controls, controls))
    steered = f"Strength times d, added at the answer position under {summary.settings.condition}"
    dose = run.table("dose.csv", "strength", "shift~", "predicted~", "n")
    caption = f"{steered}, {_held_out(dose)}. {interval_key(dose, 'Bars and bands')}"
    yield Plot("dose", caption, partial(plot_dose, dose, summary.layer))
    cells = run.table("map.csv", "layer", "strength", "shift~", "n")
    caption = f"{steered} at each layer in turn, {_held_out(cells)}. d is from layer {summary.layer}. {IN_THE_CSV}"
    yield Plot("strengths", caption, partial(plot_strengths, cells))
    if not run.has("patching.csv"):
        return

    patches = run.table("patching.csv", "at", "part", "layer", "head", "role", "share~", "n")
    caption = f"One activation of the baseline is replaced by the treated condition's, {_held_out(patches)}."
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
    least, most = table["n"].min(), table["n"].max()
    return f"on {most if least == most else f'{least} to {most}'} held-out patients"
