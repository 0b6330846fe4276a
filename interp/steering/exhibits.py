"""The plots and tables of a steering run."""

from collections.abc import Iterator
from functools import partial

from interp.errors import InterpError
from interp.reporting.exhibits import IN_THE_CSV, Exhibit, Plot, interval_key
from interp.reporting.runs import Run
from interp.scaffold.exhibits import _direction, _held_out, _not_answering
from interp.steering.plots import plot_controls, plot_dose, plot_heads, plot_parts, plot_patching, plot_strengths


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
