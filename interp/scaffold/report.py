"""The findings and files of `interp scaffold`."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd
from scipy.special import expit

from interp.prompts.cue import CUE
from interp.prompts.paired import PairedPrompts
from interp.reporting.layout import Layout
from interp.reporting.summary import Caution, mass_caution
from interp.result import LOW_MASS
from interp.scaffold.cue import CONTROLS, CueTest
from interp.scaffold.curve import ProjectionFit, ResponseCurve
from interp.scaffold.direction import Direction
from interp.scaffold.exhibits import of_scaffold
from interp.scaffold.lens import Lens
from interp.scaffold.null import NullTest
from interp.scaffold.paraphrases import Paraphrases
from interp.scaffold.probe import Probe
from interp.scaffold.run import ScaffoldRun, Settings
from interp.scaffold.shift import f1_at
from interp.stats.bootstrap import MIN_UNITS, Estimate
from interp.study.study import Study

SCAFFOLD = Layout(
    "scaffold",
    private=("scores.csv", "direction.safetensors", "cue_direction.safetensors", "scans_used.csv"),
    aggregate=(
        *("report.html", "lens.csv", "replies.csv", "cue.csv", "wordings.csv", "cue_lens.csv", "null.csv"),
        *("paraphrases.csv", "phrases.csv", "phrases_null.csv", "categories.csv"),
    ),
    single=("direction.safetensors", "cue_direction.safetensors"),
)
# Forced scores that agree with a smaller share of at least so many free replies do not describe them.
_AGREEING, _COMPARED = 0.75, 4
_TOO_FEW = f"there is no verdict with fewer than {MIN_UNITS}"


def write_run(run: ScaffoldRun, out: str | Path) -> dict[str, Any]:
    """Write a scaffold run's tables, direction, `report.html` and `summary.json`, and return the summary.

    Args:
        run: What `run_scaffold` returned.
        out: The folder. An earlier, different run in it is kept beside it, and another command's run is refused.

    Example:
        >>> summary = interp.write_run(interp.run_scaffold(model, study), "runs/mine")
        >>> summary["findings"]["Answer"]
    """
    settings = vars(run.settings) | {"phrases": "built-in" if run.settings.phrases is None else "custom"}
    settings["cue"] = run.cue and run.cue.cue
    setup = run.data.setup(run.settings.limit, run.shift.contrast, settings, model=run.model)
    setup = replace(setup, inputs=inputs_of(run.data, run.settings))
    files: dict[str, Any] = {
        "scores.csv": run.captured.to_frame(),
        "lens.csv": run.lens.to_frame(),
        "direction.safetensors": run.direction and run.direction.to_bytes(),
        "replies.csv": run.replies,
        "cue.csv": run.cue and run.cue.to_frame(),
        "wordings.csv": run.cue and run.cue.sentences(),
        "cue_lens.csv": run.cue_lens and run.cue_lens.to_frame(),
        "cue_direction.safetensors": run.cue_direction and run.cue_direction.to_bytes(),
        "null.csv": run.null.to_frame() if run.null and not run.null.confounded else None,
        "paraphrases.csv": run.paraphrases and run.paraphrases.to_frame(),
        "phrases.csv": run.probe and run.probe.to_frame(),
        "phrases_null.csv": run.probe and run.probe.null_frame(),
        "categories.csv": run.probe and run.probe.categories(),
    }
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
        yield from mass_caution(row["condition"], row["label_mass"], run.captured.preferred.get(row["condition"], ""))
        if row["no_label"]:
            text = f"Under {row['condition']}, {row['no_label']} of {row['n'] + row['no_label']} replies state no label"
            text += ", or never end their reasoning" if run.model["thinking"] else ""
            yield Caution("no_label", f"{text}. Those {run.data.noun} are left out of every comparison.", grave=True)
    for row in [] if run.replies is None else run.replies.query("opening == 'used'").to_dict("records"):
        if row["compared"] >= _COMPARED and row["agreeing"] < _AGREEING * row["compared"]:
            text = f"Under {row['condition']}, forced answers agree with only {row['agreeing']} of {row['compared']} "
            text += "free replies, so these scores do not describe what the model says. --generate reads its replies."
            yield Caution("disagrees", text, grave=True)
    others = [one.to_frame().iloc[1:] for one in (run.null, run.paraphrases) if one]
    others += [run.probe.to_frame(), run.probe.null_frame()] if run.probe else []
    others += [run.cue.sentences()] if run.cue else []
    if low := sum(int((table["label_mass"] < LOW_MASS).sum()) for table in others):
        text = f"The labels hold under half of the probability for {low} of the other preambles and wordings."
        yield Caution("low_mass", text)
    if run.lens.final.n < MIN_UNITS:
        text = f"There are {run.shift.log_odds['all'].n} {run.data.noun}, of which {run.lens.final.n} are fitted on. "
        yield Caution("few", f"{text}An estimate from fewer than {MIN_UNITS} has no interval, and supports no verdict.")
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
        "Answer": " ".join(_answer(run)),
        "Preambles": run.data.preamble(run.shift.contrast[1]) is not None and _preambles(run),
        "Shift": _shift(run),
        "Wordings": run.cue and _wordings(run.cue),
        "Specificity": run.cue and _specificity(run, run.cue),
        "Irrelevant preambles": run.null and not run.null.confounded and _irrelevant(run, run.null),
        "Replies": run.replies is not None and _replies(run, run.replies),
        "Ranking": _ranking(run),
        "Paraphrases": run.paraphrases and _paraphrases(run.paraphrases),
        "Layer": _layer(run),
        "Direction": run.direction and _direction(run.direction),
        "Cue direction": run.cue_lens and _cue_direction(run, run.cue_lens),
        "Phrases": run.probe and _phrases(run.probe),
        "Response curve": run.curve and run.probe and run.projection and _curve(run.curve, run.probe, run.projection),
    }
    return {topic: sentence for topic, sentence in found.items() if sentence}


def _answer(run: ScaffoldRun) -> Iterator[str]:
    """In plain words, with no brackets."""
    (baseline, treated), rows, units = run.captured.pair(None, fitting=False)
    means = expit(run.captured.log_odds[rows][:, units]).mean(axis=1)
    preamble, exact = run.data.preamble(treated), run.shift.log_odds["all"]
    is_sentence = preamble and not run.data.differs_beyond_preamble(run.shift.contrast)
    cause = f"The preamble “{preamble}”" if is_sentence else f"Against {baseline}, {treated}"
    effect = "makes no difference beyond rounding error" if _is_rounding(run) else _moves(run, exact)
    yield f"{cause} {effect}, and the mean probability goes from {means[0]:.0%} to {means[1]:.0%}."
    if run.cue is not None:
        yield from _cue_answer(run, run.cue)
    elif run.null is None:
        yield "A quick run does not test whether other sentences would do as much."
    elif run.null.confounded:
        yield "The conditions differ in more than a sentence, so no other sentence can serve as a control."
    else:
        if (excess := run.null.excess).excludes_zero is not None:
            stands = "stands out from" if excess.excludes_zero else "does not stand out from"
            side = "above" if excess.value > 0 else "below"
            yield f"That {stands} irrelevant sentences: it lies {abs(excess.value):.2f} {side} their mean."
        yield (
            "One wording cannot show that a cue matters however it is worded, or more than similar things do. For "
            "that, list the cue's items under [cue] in the study file, or give an interp.Cue."
        )


def _cue_answer(run: ScaffoldRun, test: CueTest) -> Iterator[str]:
    first, means = test.sentences().groupby("kind", sort=False).first(), test.to_frame().set_index("measure")["shift"]
    if math.isnan(test.worded.value):
        yield "No reply states a label when the cue is worded in other ways."
        return
    count = test.sentences().query("n > 0")["kind"].eq(CUE).sum()
    yield f"Over {count} other wordings, such as “{first['text'][CUE]}”, the cue {_moves(run, test.worded)}."
    controls = " and ".join(f"those like “{first['item'][kind]}” by {means[kind]:+.2f}" for kind in CONTROLS)
    found = f"Of the controls in the same sentences, {controls.replace('” by', '” shift it by', 1)}"
    if not test.specific:
        yield found + (", so the effect is not shown to be specific to the cue." if test.specific is False else ".")
        return
    gap = min((one.value for one in test.against.values()), key=abs)
    yield f"{found}, so the cue is specific: it stands at least {abs(gap):.2f} {'above' if gap > 0 else 'below'} them."
    if gap * test.exact.value < 0:
        yield "That is the other way from this prompt's own shift, which the cue therefore does not explain."


def _moves(run: ScaffoldRun, shift: Estimate) -> str:
    if shift.excludes_zero is None:
        return f"shifts the log-odds by {shift.value:+.2f}, on too few {run.data.resampled} for a verdict"
    if not shift.excludes_zero:
        return f"makes no clear difference, at {shift.value:+.2f} in log-odds"
    side = "towards" if shift.value > 0 else "away from"
    return f"moves the model {side} “{_positive(run)}” by {abs(shift.value):.2f} in log-odds"


def _positive(run: ScaffoldRun) -> str:
    name, *others = {one.names[0] for one in run.data.answer_sets()}
    return "positive" if others else name


def _is_rounding(run: ScaffoldRun) -> bool:
    shift = run.shift.log_odds["all"]
    return bool(shift.excludes_zero and run.rounding and shift.low <= run.rounding <= shift.high)


def _preambles(run: ScaffoldRun) -> str:
    return " ".join(f'{name}: "{run.data.preamble(name)}"' for name in run.shift.contrast)


def _shift(run: ScaffoldRun) -> str:
    baseline, treated = run.shift.contrast
    delta, log_odds = run.shift.delta, run.shift.log_odds["all"]
    verdict = {
        None: f"Against {baseline}, {treated} changes",
        False: f"Against {baseline}, {treated} makes no clear difference to the log-odds. It changes",
        True: f"Against {baseline}, {treated} moves the model {'towards' if log_odds.value > 0 else 'away from'} "
        "the positive label. It changes",
    }[log_odds.excludes_zero]
    if _is_rounding(run):
        verdict = f"Against {baseline}, {treated} makes no difference beyond rounding error. It changes"
    classes = " and ".join(f"{one:+.3f} in the {name} class" for name, one in delta.items() if name != "all")
    return (
        f"{verdict} P({_positive(run)}) by {delta['all']:+.3f}, or {log_odds:+.2f} in "
        f"log-odds, over {log_odds.n} {run.data.noun}{': ' * bool(classes)}{classes}."
    )


def _wordings(test: CueTest) -> str:
    own, delta = test.sentences().set_index("kind")["shift"][CUE], Estimate.from_row(test.to_frame().iloc[1], "delta")
    return (
        f"Over {own.count()} frames, the cue shifts the log-odds by {test.worded:+.2f}, and the probability by "
        f"{delta:+.3f}. Single sentences run from {own.min():+.2f} to {own.max():+.2f}."
    )


def _specificity(run: ScaffoldRun, test: CueTest) -> str:
    verdict = {
        None: f"There are too few {run.data.resampled}, frames with an answer or controls for a verdict",
        False: "The cue is not shown to be specific",
        True: "The cue is specific",
    }[test.specific]
    gaps, wider = (
        " and ".join(f"{one:+.2f} from the {x}" for x, one in its.items()) for its in (test.against, test.beyond)
    )
    allowing = (
        f" A control has an offset of its own, with an SD of {test.items.variance**0.5:.2f}. Allowing for one such, "
        f"which the verdict does, it is {wider}."
    )
    return f"{verdict}: in log-odds it is {gaps}.{allowing * (test.specific is not None)}"


def _irrelevant(run: ScaffoldRun, null: NullTest) -> str:
    if math.isnan(null.excess.value):
        return "Too few held-out replies state a label to compare the shift with irrelevant preambles."
    return (
        f"On {len(null.effects.baseline)} held-out {run.data.noun}, the shifts of {len(null.null_shifts)} run from "
        f"{null.null_shifts.min():+.2f} to {null.null_shifts.max():+.2f} in log-odds. This prompt lies "
        f"{null.excess:+.2f} from their mean (p = {null.p_value:.2g}), with an interval over sentences."
    )


def _replies(run: ScaffoldRun, replies: pd.DataFrame) -> str:
    rows, others = (replies[replies["opening"] == name] for name in ("used", "default"))
    agreeing, compared, before, among = (one[name].sum() for one in (rows, others) for name in ("agreeing", "compared"))
    own = run.captured.origin.opening
    chosen = f"The scores follow the model's own opening, {own[0]!r}. " if own else ""
    if not compared:
        return f"{chosen}No free reply states a label, so nothing shows that the forced scores describe what it says."
    default = f" With the default opening, {before} of {among} would." * bool(among)
    if rows["stating_positive"].sum() in (0, compared):
        default += " They all state the same label, which makes agreeing easy."
    default += " These are the replies that chose the opening." * bool(rows["chose_opening"].any())
    return f"{chosen}Of {compared} free replies that state a label, {agreeing} agree with the forced answer.{default}"


def _ranking(run: ScaffoldRun) -> str:
    if math.isnan(run.shift.prevalence):
        return "The data have no labels, so there is no ranking to compare."
    if not run.shift.auroc:
        return "Only one class has answers under both conditions, so there is no ranking to compare."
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
    cohort = "."
    if weighted := _cohort_f1(run):
        cohort = " in the sample. At the {:.1%} of all the data, it goes from {:.2f} to {:.2f}, a change of {:+.2f}."
        cohort = cohort.format(_prevalence(run), *weighted)
    return (
        f"{verdict}: AUROC goes from {before:.2f} to {after:.2f}, a change of {gain:+.3f}. The positive class's F1 "
        f"goes from {f1_before:.2f} to {f1_after:.2f}, a change of {f1_gain:+.2f}, at a prevalence of "
        f"{run.shift.prevalence:.1%}{cohort}"
    )


def _prevalence(run: ScaffoldRun) -> float:
    return run.data.cohort.prevalence if isinstance(run.data, Study) else float(run.data.units()["label"].mean())


def _cohort_f1(run: ScaffoldRun) -> list[Estimate]:
    """Empty unless the sample has another prevalence than all the data."""
    whole = _prevalence(run)
    return f1_at(run.captured, whole) if run.shift.f1 and not math.isclose(whole, run.shift.prevalence) else []


def _paraphrases(result: Paraphrases) -> str:
    own, *others = result.shifts
    fixed = "" if result.rewords_preamble else " They leave the preambles as they are."
    return (
        f"With the whole prompt reworded, the shift is {', '.join(f'{one:+.2f}' for one in others)} in log-odds, "
        f"beside {own:+.2f} for the study's own wording.{fixed} With no controls, that is no test of the cue."
    )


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


def _direction(direction: Direction) -> str:
    label = (
        ""
        if math.isnan(direction.cos_label.value)
        else f" Its cosine to the label contrast vector is {direction.cos_label:+.2f}."
    )
    return (
        f"At layer {direction.layer}, d has norm {direction.norm:.3g} and split-half reliability "
        f"{direction.reliability:.2f}, over the units of this one wording.{label}"
    )


def _cue_direction(run: ScaffoldRun, lens: Lens) -> str:
    found = f"The cue less its controls is {lens.final:+.2f} over frames, so its lens finds no l*."
    if lens.layer is not None:
        wins = (
            ""
            if math.isnan(share := lens.table["wins"][lens.layer])
            else f", in {share:.0%} of resamples of the frames"
        )
        found = f"For the cue less its controls, the lens gives l* = {lens.layer}{wins}."
    if (direction := run.cue_direction) is None:
        return found
    return (
        f"{found} At layer {direction.layer}, the cue direction has norm {direction.norm.value:.3g}, a reliability of "
        f"{direction.reliability:.2f} between halves of the frames, and a cosine of "
        f"{lens.table['cos_d'][direction.layer]:+.2f} to d."
    )


def _phrases(probe: Probe) -> str:
    table, categories = probe.to_frame(), probe.categories()
    top = table.nlargest(1, "cos").iloc[0]
    name = f"“{top['phrase']}”" if top["phrase"] else "the empty preamble"
    closer = categories.query("cos_p_holm <= 0.05 and cos > 0")
    named = ", ".join(f"{row['category']} (by {Estimate.from_row(row, 'cos'):.2f})" for _, row in closer.iterrows())
    return (
        f"By category, {len(closer)} of {len(categories)} kinds of phrase lie closer to d than irrelevant texts in the "
        f"same place{': ' * bool(named)}{named}. The closest of {len(table)} phrases is {name}, with cosine "
        f"{top['cos']:+.2f} and a shift of {top['shift']:+.2f} in log-odds, or {top['delta']:+.3f} in probability."
    )


def _curve(curve: ResponseCurve, probe: Probe, projection: ProjectionFit) -> str:
    found = f"The curve is no fit to these phrases: R² is {curve.r2:.2f}, so a and b are not given."
    if curve.is_fit:
        found = (
            f"The fit gives {curve.headline()}, with intervals over phrases. It implies a baseline probability of "
            f"{curve.estimates['implied_baseline']:.2f}, where {probe.baseline.value:.2f} was measured."
        )
    return (
        f"{found} For a phrase that is left out, its mean squared error is {curve.loo_mse:.2g}. A straight line has "
        f"{curve.left_out['line']:.2g}, the phrases' mean {curve.left_out['mean']:.2g}, and a line on the projection "
        f"{projection.loo_mse:.2g} (slope {projection.slope:.3g})."
    )


def _results(run: ScaffoldRun) -> dict[str, Any]:
    metrics, test, curve = ("baseline", "treated", "gain"), run.cue, run.curve
    layers = {"lens_layer": run.cue_lens and run.cue_lens.layer, "layer": run.cue_direction and run.cue_direction.layer}
    errors = curve and {"mse": curve.mse, "loo_mse": curve.loo_mse, "left_out": curve.left_out}
    return {
        "layer": run.direction and run.direction.layer,
        "lens_layer": run.lens.layer,
        "prompts_computed": run.prompts_computed,
        "prompts_cached": run.prompts_cached,
        "delta": run.shift.delta,
        "shift": run.shift.log_odds,
        "rounding_error": run.rounding,
        "auroc": dict(zip(metrics, run.shift.auroc, strict=False)),
        "f1": dict(zip(metrics, run.shift.f1, strict=False)),
        "f1_cohort": dict(zip(metrics, _cohort_f1(run), strict=False)),
        "specific": test and test.specific,
        "cue": test and {"shift": test.worded, "against": test.against, "beyond": test.beyond, **layers},
        "null_p_value": run.null and run.null.p_value,
        "curve": curve and {**curve.estimates, **(errors or {}), "is_fit": curve.is_fit, "resampled": "phrases"},
        "projection": run.projection,
    }
