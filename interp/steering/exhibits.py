"""The plots and tables of a steering run."""

from functools import partial

import pandas as pd
from pydantic import BaseModel

from interp.reporting.exhibits import Parts, Plot, Section, interval_key, report
from interp.reporting.runs import Run
from interp.reporting.summary import Summary
from interp.scaffold.exhibits import ANSWERED, HEADINGS, KEY, Fitted, held_out, not_answering
from interp.scaffold.plots import plot_shifts
from interp.stats.bootstrap import Estimate
from interp.steering.plots import plot_controls, plot_dose, plot_heads, plot_parts, plot_patching, plot_strengths

_HEADS = 20
_HEADINGS = {"share": "share of the effect", "predicted": "predicted shift", "own_shift": "its sentence's shift"}


class _Settings(BaseModel):
    direction: Fitted
    condition: str


class _Summary(Summary):
    settings: _Settings
    layer: int
    lens_layer: int | None
    causal_layer: int | None


@report("steer", "Steering", HEADINGS | _HEADINGS, KEY)
def of_steering(run: Run) -> Parts:
    summary = run.summary_as(_Summary)
    about, (baseline, treated) = summary.settings.direction.sentence(summary.layer), summary.settings.direction.contrast
    yield Section(
        "Sufficiency, necessity and controls",
        f"Each edit is at the answer position. A clamp sets {treated}'s coordinate along a direction to {baseline}'s "
        "mean, so it moves the stream less, the less the conditions differ along that direction. A share of 1 is the "
        "whole effect. KL is of the next token, in nats.",
    )
    controls = run.table("controls.csv", control=str, name=str, edit=str, condition=str, share=Estimate, **ANSWERED)
    caption = (
        f"{about} It and other directions of its norm are added to {baseline}, and subtracted or clamped in {treated}, "
        f"{held_out(run, controls)}.{not_answering(controls, 'edits')} {interval_key(controls, run.resampled)} A faint "
        "point is one of many directions."
    )
    # With no effect there are no shares, and so no figure. The page's table still needs the caption.
    if run.frames or controls["share"].notna().any():
        yield Plot("controls", caption, partial(plot_controls, controls))
    if run.frames:
        yield _brief(run.frames["controls.csv"], "condition", "p_positive", "auroc", "label_mass")

    if run.has("wordings.csv"):
        yield Section(
            "Unseen wordings", "A remedy is not told the wording, so the clamp acts on cue and controls alike."
        )
        unseen = run.table("wordings.csv", measure=str, shift=Estimate, frames=int, n=int)
        caption = f"{about} The cue and its controls in {unseen['frames'][0]} frames that d was not fitted on, "
        caption += f"{held_out(run, unseen)}. {interval_key(unseen, f'frames and {run.resampled}')}"
        yield Plot("wordings", caption, partial(plot_shifts, unseen, list(unseen["measure"])))
        if run.frames:
            yield unseen

    yield Section("Dose and layer", "The map adds one vector at all layers, though the stream's size varies by layer.")
    steered = f"{about} Strength times d is added at the answer position under {summary.settings.condition}"
    dose = run.table("dose.csv", strength=float, shift=Estimate, predicted=Estimate, **ANSWERED)
    caption = f"{steered}, {held_out(run, dose)}.{not_answering(dose, 'strengths')}"
    key = interval_key(dose, run.resampled, "Bars and bands")
    yield Plot("dose", f"{caption} {key}", partial(plot_dose, dose, summary.layer))
    cells = run.table("map.csv", layer=int, strength=float, shift=Estimate, **ANSWERED)
    caption = f"{steered} at each layer in turn, {held_out(run, cells)}. {run.where_intervals_are}"
    yield Plot("strengths", caption, partial(plot_strengths, cells))
    if run.frames:
        yield _brief(run.frames["dose.csv"], "layer", "auroc")
    if run.has("patching.csv"):
        yield from _patching(run, summary)


def _patching(run: Run, summary: _Summary) -> Parts:
    patches = run.table("patching.csv", at=str, part=str, layer=int, head=int, role=str, share=Estimate, n=int)
    (baseline, treated), key = summary.settings.direction.contrast, interval_key(patches, run.resampled, "Bands")
    caption = f"One activation under {baseline} is replaced by the same {run.unit}'s under {treated}, "
    caption += f"{held_out(run, patches)}."
    residual, parts, heads = (
        patches[patches["part"].isin(names)] for names in (["residual"], ["attention", "mlp"], ["head"])
    )
    yield Section("Patching by layer", "The patch of the last layer is a check, and no finding.")
    chart = partial(plot_patching, residual, summary.lens_layer, summary.causal_layer)
    yield Plot("patching", f"{caption} The last layer restores everything by construction. {key}", chart)
    if (whole := run.frames.get("patching.csv")) is not None:
        yield from (_brief(rows, "head", "part") for _, rows in whole.query("part == 'residual'").groupby("at"))

    yield Section(
        "Patching by part and by head",
        "The output of one block's attention, MLP or head, at the answer position. Each is numbered by the layer that "
        "it writes. Parts act on each other, so their shares need not add up to 1. The last table has the heads with "
        "the largest shifts.",
    )
    if len(parts):
        yield Plot("patching-parts", f"{caption} {key}", partial(plot_parts, parts))
    if len(heads):
        yield Plot("patching-heads", f"{caption} {run.where_intervals_are}", partial(plot_heads, heads))
    if whole is not None:
        yield from (_brief(whole[whole["part"] == part], "at", "head", "role") for part in ("attention", "mlp"))
        largest = whole.query("part == 'head'")["shift"].abs().nlargest(_HEADS)
        yield _brief(whole.loc[largest.index], "at", "part", "role")


def _brief(table: pd.DataFrame, *dropped: str) -> pd.DataFrame:
    return table.drop(columns=["n", *dropped])
