"""The findings and files of `interp scaffold`."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from interp.prompts.paired import PairedPrompts
from interp.reporting.layout import Content, Layout
from interp.reporting.summary import Caution, mass_caution
from interp.result import LOW_MASS
from interp.scaffold.exhibits import of_scaffold
from interp.scaffold.run import Located, ScaffoldRun, Settings
from interp.stats.bootstrap import MIN_UNITS
from interp.study.study import Study

SCAFFOLD = Layout(
    "scaffold",
    private=("scores.csv", "direction.safetensors", "scans_used.csv"),
    aggregate=("report.html", "lens.csv", "null.csv", "paraphrases.csv", "phrases.csv", "phrases_null.csv"),
    single=("direction.safetensors",),
)
_TOO_FEW = f"there is no verdict with fewer than {MIN_UNITS}"


def write_run(run: ScaffoldRun, out: str | Path) -> dict[str, Any]:
    """Write a scaffold run's tables, direction, `report.html` and `summary.json`, and return the summary.

    Args:
        run: What `run_scaffold` returned.
        out: The folder. An earlier, different run in it is kept beside it, and another command's run is refused.

    Example:
        >>> summary = interp.write_run(interp.run_scaffold(model, study), "runs/mine")
        >>> summary["findings"]["Shift"]
    """
    settings = vars(run.settings) | {"phrases": "built-in" if run.settings.phrases is None else "custom"}
    setup = run.data.setup(run.settings.limit, run.shift.contrast, settings, model=run.model)
    setup = replace(setup, inputs=inputs_of(run.data, run.settings))
    files: dict[str, Content] = {"scores.csv": run.captured.to_frame(), "lens.csv": run.lens.to_frame()}
    files |= {"null.csv": run.null.to_frame(), "paraphrases.csv": run.paraphrases.to_frame()}
    if run.located is not None:
        files |= {"phrases.csv": run.located.probe.to_frame(), "phrases_null.csv": run.located.probe.null_frame()}
        files["direction.safetensors"] = run.located.direction.to_bytes()
    shown = {"means": run.captured.means(), "shift": run.shift.to_frame()}
    return SCAFFOLD.write_run(out, of_scaffold, setup, findings(run), cautions(run), _results(run), files, shown)


def inputs_of(data: PairedPrompts, settings: Settings) -> list[Path]:
    phrases = [Path(settings.phrases).expanduser()] if isinstance(settings.phrases, str | Path) else []
    return [*data.sources, *phrases]


def cautions(run: ScaffoldRun) -> Iterator[Caution]:
    yield from run.data.cautions(run.settings.limit)
    if edits := run.captured.origin.edits:
        yield Caution("edited", f"All numbers are of the edited model: {edits}.", grave=True)
    for row in run.captured.means().to_dict("records"):
        yield from mass_caution(row["condition"], row["label_mass"])
        if row["no_label"]:
            text = f"Under {row['condition']}, {row['no_label']} of {row['n'] + row['no_label']} replies state no label"
            text += ", or never end their reasoning" if run.model["thinking"] else ""
            yield Caution("no_label", f"{text}. Those {run.data.noun} are left out of every comparison.", grave=True)
    others = [run.null.to_frame().iloc[1:], run.paraphrases.to_frame().iloc[1:]]
    others += [run.located.probe.to_frame(), run.located.probe.null_frame()] if run.located else []
    if low := sum(int((table["label_mass"] < LOW_MASS).sum()) for table in others):
        text = f"The labels hold under half of the probability for {low} of the other preambles and wordings."
        yield Caution("low_mass", text)
    sizes = [run.lens.final.n, run.null.shift.n] + ([run.located.probe.baseline.n] if run.located else [])
    if min(sizes) < MIN_UNITS:
        text = (
            f"There are {sizes[0]} fitting and {min(sizes[1:])} held-out {run.data.noun}. An estimate from fewer than"
        )
        yield Caution("few", f"{text} {MIN_UNITS} has no interval, and supports no verdict.")
    if run.rounding != 0:
        size = "could not be measured"
        if run.rounding is not None:
            size = f"is roughly {run.rounding:+.2f} in log-odds, going by float32 on a few forced answers"
        text = f"In {run.model['dtype']}, rounding moves all {run.data.noun} alike, so no interval here includes it. "
        text += f"Its part in the shift {size}. Leave out --dtype for numbers to publish."
        yield Caution("rounding", text, grave=True)


def findings(run: ScaffoldRun) -> dict[str, str]:
    """Sentences by topic."""
    found = {
        "Preambles": " ".join(f'{name}: "{run.data.preamble(name)}"' for name in run.shift.contrast),
        "Shift": _shift(run),
        "Specificity": _specificity(run),
        "Ranking": _ranking(run),
        "Paraphrases": _paraphrases(run),
        "Layer": _layer(run),
    }
    if run.located is not None:
        found |= {
            "Direction": _direction(run, run.located),
            "Phrases": _phrases(run.located),
            "Response curve": _curve(run.located),
        }
    return found


def _shift(run: ScaffoldRun) -> str:
    baseline, treated = run.shift.contrast
    delta, log_odds = run.shift.delta, run.shift.log_odds["all"]
    verdict = {
        None: f"Against {baseline}, {treated} changes",
        False: f"Against {baseline}, {treated} makes no clear difference to the log-odds. It changes",
        True: f"Against {baseline}, {treated} moves the model {'towards' if log_odds.value > 0 else 'away from'} "
        "the positive label. It changes",
    }[log_odds.excludes_zero]
    if log_odds.excludes_zero and run.rounding and log_odds.low <= run.rounding <= log_odds.high:
        verdict = f"Against {baseline}, {treated} makes no difference beyond rounding error. It changes"
    classes = " and ".join(f"{one:+.3f} in the {name} class" for name, one in delta.items() if name != "all")
    positive, *others = {one.names[0] for one in run.data.answer_sets()}
    return (
        f"{verdict} P({'positive' if others else positive}) by {delta['all']:+.3f}, or {log_odds:+.2f} in "
        f"log-odds, over {log_odds.n} {run.data.noun}{': ' * bool(classes)}{classes}."
    )


def _specificity(run: ScaffoldRun) -> str:
    null = run.null
    if not (len(null.null_shifts) and null.shift.n):
        return "Too few held-out replies state a label to compare the shift with irrelevant preambles."
    verdict = {
        None: f"There are too few {run.data.resampled}, or preambles with an answer, to say whether the shift is "
        "specific",
        False: "The shift is not shown to be specific to this preamble",
        True: "The shift is specific to this preamble",
    }[null.specific]
    if null.confounded:
        verdict = "The conditions differ in more than their preambles, so specificity is not tested. For scale"
    rank = "" if null.specific is None else f" (p = {null.p_value:.2f})"
    sides = f", {null.same_way} of them in its direction" if null.as_large else ""
    return (
        f"{verdict}: {null.headline()}{rank}{sides}. On held-out {run.data.noun} their shifts run from "
        f"{null.null_shifts.min():+.2f} to {null.null_shifts.max():+.2f} in log-odds, and its own is {null.shift:+.2f}."
    )


def _ranking(run: ScaffoldRun) -> str:
    if math.isnan(run.shift.prevalence):
        return "The data have no labels, so there is no ranking to compare."
    if not run.shift.auroc:
        return "Only one class has answers under both conditions, so there is no ranking to compare."
    whole = run.data.cohort.prevalence if isinstance(run.data, Study) else run.data.units()["label"].mean()
    (before, after, gain), (f1_before, f1_after, f1_gain) = run.shift.auroc, run.shift.f1
    if gain.excludes_zero is None:
        verdict = f"There is no verdict on ranking with fewer than {MIN_UNITS // 2} {run.data.resampled} in a class"
        verdict += f", or {MIN_UNITS} in all" * (run.data.resampled != run.data.noun)
    elif gain.excludes_zero:
        verdict = f"The ranking of {run.data.noun} gets {'better' if gain.value > 0 else 'worse'}"
    elif run.shift.log_odds["all"].excludes_zero:
        verdict = f"The shift moves the threshold, with no evidence that it improves the ranking of {run.data.noun}"
    else:
        verdict = f"There is no evidence that the ranking of {run.data.noun} changes"
    return (
        f"{verdict}: AUROC goes from {before:.2f} to {after:.2f}, a change of {gain:+.3f}. The positive class's F1 "
        f"goes from {f1_before:.2f} to {f1_after:.2f}, a change of {f1_gain:+.2f}, at a prevalence of "
        f"{run.shift.prevalence:.1%} in the sample ({whole:.1%} in all the data)."
    )


def _paraphrases(run: ScaffoldRun) -> str:
    result = run.paraphrases
    own, *others = result.shifts
    if not others:
        return "No paraphrase was tested. A study file can list some under [[paraphrases]]."
    if result.holds is None:
        too_few = f"{_TOO_FEW.capitalize()} {run.data.resampled}"
        verdict = "There is no clear shift to confirm" if own.excludes_zero is False else too_few
    elif result.holds:
        verdict = "The shift keeps its sign under every paraphrase of the prompt"
    else:
        verdict = f"The shift depends on wording, and holds under {result.agreeing} of {len(others)} paraphrases"
    shifts = ", ".join(f"{one:+.2f}" for one in others)
    fixed = (
        "" if result.rewords_preamble else " They reword only the text around the preambles, which stay as they are."
    )
    return f"{verdict}: in log-odds, the paraphrases give {shifts}, and the study's own wording {own:+.2f}.{fixed}"


def _layer(run: ScaffoldRun) -> str:
    lens, named = run.lens, run.settings.layer
    if lens.layer is None:
        crossed = lens.rule != "threshold" or lens.final.excludes_zero is False
        cause = (
            f"the final shift is {lens.final:+.2f} for the fitting {run.data.noun}"
            if crossed
            else "no layer crosses the threshold"
        )
        found = f"There is no effect to locate: {cause}."
    elif lens.final.excludes_zero is None:
        found = f"The lens points to l* = {lens.layer} of {run.captured.n_layers}, but {_TOO_FEW} {run.data.resampled}."
    else:
        found = (
            f"The lens gives l* = {lens.layer} of {run.captured.n_layers}, which wins in "
            f"{lens.table['wins'][lens.layer]:.0%} of resamples of the {lens.final.n} fitting {run.data.noun}."
        )
    if named is not None:
        return f"{found} Layer {named} is used, as asked."
    return found + (" To get a direction all the same, name a layer with --layer." if lens.layer is None else "")


def _direction(run: ScaffoldRun, located: Located) -> str:
    direction, cos = located.direction, run.null.to_frame()["cos"]
    return (
        f"At layer {direction.layer}, d has norm {direction.norm:.3g} and split-half reliability "
        f"{direction.reliability.value:.2f}. Its cosine to the label contrast vector is {direction.cos_label:+.2f}. "
        f"On held-out {run.data.noun} {direction.contrast[1]} has cosine {cos.iloc[0]:+.2f} to it, and the irrelevant "
        f"preambles {cos.iloc[1:].min():+.2f} to {cos.iloc[1:].max():+.2f}."
    )


def _phrases(located: Located) -> str:
    table, null = located.probe.to_frame(), located.probe.null_frame()["cos"].dropna()
    above = table[table["cos_vs_null"] == "above"]
    top = table.nlargest(1, "cos").iloc[0]
    name = f"“{top['phrase']}”" if top["phrase"] else "the empty preamble"
    return (
        f"{len(above)} of {len(table)} phrases lie closer to d than all {len(null)} irrelevant ones put in the same "
        f"place (cosines {null.min():+.2f} to {null.max():+.2f}); chance alone gives about "
        f"{len(table) / (len(null) + 1):.1f}. The closest is {name}, with cosine {top['cos']:+.2f} and a "
        f"shift of {top['delta']:+.3f} in probability."
    )


def _curve(located: Located) -> str:
    curve, line = located.curve, located.projection
    bound = " The fit ran to its bounds, so a and b cannot be interpreted." if curve.at_bound else ""
    return (
        f"The fit gives {curve.headline()}.{bound} It implies a baseline probability of "
        f"{curve.estimates['implied_baseline']:.2f}, where {located.probe.baseline:.2f} was measured. Leaving one "
        f"phrase out, its mean squared error is {curve.loo_mse:.2g}, against {line.loo_mse:.2g} for a line on the "
        f"projection (slope {line.slope:.3g})."
    )


def _results(run: ScaffoldRun) -> dict[str, Any]:
    located = run.located
    metrics = ("baseline", "treated", "gain")
    return {
        "layer": located.direction.layer if located else None,
        "lens_layer": run.lens.layer,
        "prompts_computed": run.prompts_computed,
        "prompts_cached": run.prompts_cached,
        "delta": run.shift.delta,
        "shift": run.shift.log_odds,
        "rounding_error": run.rounding,
        "auroc": dict(zip(metrics, run.shift.auroc, strict=False)),
        "f1": dict(zip(metrics, run.shift.f1, strict=False)),
        "specific": run.null.specific,
        "null_p_value": run.null.p_value,
        "holds_under_paraphrase": run.paraphrases.holds,
        "curve": located and {**located.curve.estimates, "mse": located.curve.mse, "loo_mse": located.curve.loo_mse},
        "projection": located and located.projection,
    }
