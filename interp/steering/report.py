"""The findings and files of `interp steer`."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from interp.io.results import table_lines
from interp.reporting.layout import Content, Layout
from interp.reporting.summary import Caution, mass_caution, rounding_caution
from interp.result import LOW_MASS
from interp.scaffold.direction import BY_CUE
from interp.stats.bootstrap import MIN_UNITS, Estimate
from interp.steering.causal import ADD, CLAMP, IRRELEVANT, LABEL, RANDOM, SUBTRACT, WITHOUT_LABEL, CausalTest
from interp.steering.exhibits import of_steering
from interp.steering.patching import Localisation
from interp.steering.run import SteerRun
from interp.steering.wordings import OnWordings

STEER = Layout(
    "steer",
    private=("steering.csv", "generations.jsonl", "scans_used.csv"),
    aggregate=("report.html", "map.csv", "dose.csv", "controls.csv", "patching.csv", "wordings.csv"),
)
# How far the last layer's share may lie from 1 before the patches' numbers are in doubt.
_CHECK = 0.05


def write_steering(run: SteerRun, out: str | Path) -> dict[str, Any]:
    """Write a steering run's tables, sample replies, `report.html` and `summary.json`, and return the summary.

    Args:
        run: What `run_steering` returned.
        out: The folder, as for `write_run`.
    """
    direction, located, steering = run.direction, run.localisation, run.steering
    limit, condition, dose = direction.limit(run.settings.limit), steering.swept.condition, steering.dose()
    fitted = {name: getattr(direction, name) for name in ("contrast", "method", "norm", "origin")}
    settings = vars(run.settings) | {"condition": condition, "limit": limit, "direction": fitted}
    settings |= {"layers": steering.layers, "strengths": dose["strength"].tolist()}
    setup = run.data.setup(limit, [*direction.contrast, condition], settings, model=run.model)
    results = {
        "layer": direction.layer,
        "lens_layer": run.lens.layer,
        "causal_layer": located and located.layer,
        "prompts_computed": run.prompts_computed,
        "prompts_cached": run.prompts_cached,
        "effect": run.test.effect,
        "sufficiency": run.test.sufficiency,
        "necessity": run.test.necessity,
        "baseline_coordinate": run.test.target,
        "slope": steering.slope,
        "unseen_wordings": run.wordings and {"gap": run.wordings.gap, "left": run.wordings.left},
        "last_layer_check": located and located.check,
    }
    files: dict[str, Content] = {"steering.csv": steering.to_frame(), "map.csv": steering.means()}
    files |= {"dose.csv": dose, "controls.csv": run.test.to_frame()}
    if located is not None:
        files["patching.csv"] = located.to_frame()
    if run.wordings is not None:
        files["wordings.csv"] = run.wordings.to_frame()
    if run.generations is not None:
        files["generations.jsonl"] = table_lines(run.generations)
    return STEER.write_run(out, of_steering, setup, _findings(run), _cautions(run), results, files)


def _cautions(run: SteerRun) -> Iterator[Caution]:
    origin, test, located = run.direction.origin, run.test, run.localisation
    yield from run.data.cautions(run.direction.limit(run.settings.limit))
    for swept in {one.condition: one for one in (test.baseline, test.treated, run.steering.swept)}.values():
        yield from mass_caution(swept.condition, swept.label_mass[0].mean())
    for table, name in ((run.steering.means(), "cells of the map"), (test.to_frame(), "edits among the controls")):
        if low := int((table["label_mass"] < LOW_MASS).sum()):
            text = f"In {low} of {len(table)} {name} the labels hold under half of the probability"
            yield Caution("low_mass", f"{text}, so those shifts compare two unlikely tokens.")
    if run.transferred:
        text = f"The direction is transferred: it is from other weights, dtype or thinking ({origin.model})."
        yield Caution("transferred", text, grave=True)
    if run.direction.fitted == frozenset():
        text = f"The {run.data.noun} are declared to be others than the direction was fitted on."
        yield Caution("overlap_unchecked", text, grave=True)
    if origin.generate is not None:
        text = "The direction was fitted on free replies. Here the reply's opening is forced."
        yield Caution("fitted_on_replies", text, grave=True)
    if origin.opening != run.data.origin(None).opening:
        yield Caution(
            "other_opening", "The direction was fitted after another opening than is forced here.", grave=True
        )
    if origin.edits:
        text = f"The direction was fitted under edits that are not in force here: {origin.edits}."
        yield Caution("fitted_under_edits", text, grave=True)
    if (fewest := min(test.effect.n, located.effect.n if located else MIN_UNITS)) < MIN_UNITS:
        text = f"An estimate from fewer than {MIN_UNITS} {run.data.noun} has no interval, and supports no verdict."
        yield Caution("few", f"{text} Some here rest on {fewest}.")
    if located is not None and abs(located.check - 1) > _CHECK:
        text = f"Patching the last layer restores {located.check:.0%} of the effect, where it must restore all."
        yield Caution("patch_error", f"{text} The patches' shares carry numerical error of that size.", grave=True)
    yield from rounding_caution(run.model["dtype"])


def _findings(run: SteerRun) -> dict[str, str]:
    """Sentences by topic."""
    test, (baseline, treated) = run.test, run.direction.contrast
    effect = f"Against {baseline}, {treated} shifts the log-odds by {test.effect:+.2f} "
    effect += f"on {test.effect.n} held-out {run.data.noun}."
    effect += " Here d is the cue direction, which was not fitted on this wording." * (run.direction.method == BY_CUE)
    if not test.has_effect:
        found = {"Effect": f"{effect} That is no clear effect, so no share of it is given, and no layer."}
    else:
        irrelevant = _crowd(test, IRRELEVANT, "directions of irrelevant preambles")
        if None in map(run.data.preamble, run.direction.contrast):
            irrelevant = "The prompts mark no preamble, so d is not set against irrelevant ones."
        found = {
            "Effect": effect,
            "Sufficiency": f"Adding d to {baseline} at layer {run.direction.layer} reproduces "
            f"{test.sufficiency:.0%} of the effect.",
            "Necessity": f"Clamping {treated}'s coordinate along d to {baseline}'s mean removes {test.necessity:.0%} "
            f"of the effect. Subtracting d removes {test.estimate(SUBTRACT):.0%}.",
            "Controls": f"{_crowd(test, RANDOM, 'random directions')} {irrelevant}",
            "Label contrast": _label(test),
        }
    if test.contrary[1]:
        found["Irrelevant directions"] = (
            "Of {1} irrelevant sentences' directions, {0} steer against what that sentence itself does. A mean "
            "difference at one layer need not be how a sentence acts, and the same may hold for d."
        ).format(*test.contrary)
    if run.wordings is not None:
        found["Unseen wordings"] = _wordings(run.wordings)
    found |= {"Dose": _dose(run), "Cost": _cost(run)}
    if run.localisation is not None:
        found["Causal layer"] = _layer(run, run.localisation)
        if run.localisation.layer is not None and len(run.localisation.rows("head")):
            found["Parts"] = _parts(run.localisation)
    return found


def _crowd(test: CausalTest, kind: str, name: str) -> str:
    if test.rows(ADD, kind).empty:
        return f"There are no {name}: they change nothing at this layer."

    def reach(edit: str) -> str:
        shares = test.rows(edit, kind)["share"]
        as_large = int((shares.abs() >= abs(test.estimate(edit).value)).sum())
        return f"{shares.min():.0%} to {shares.max():.0%} ({as_large} as much as d, in either direction)"

    return (
        f"When added, {len(test.rows(ADD, kind))} {name} reproduce {reach(ADD)}. When subtracted they remove "
        f"{reach(SUBTRACT)}, and when clamped {reach(CLAMP)}."
    )


def _label(test: CausalTest) -> str:
    if math.isnan(test.cos_label):
        return "The answers differ from one prompt to another, so no one vector stands for them."
    label = (
        f"d's cosine to the label contrast vector is {test.cos_label:+.2f}. Turned the effect's way and given d's "
        f"norm, that vector reproduces {test.estimate(ADD, kind=LABEL):.0%} of the effect."
    )
    if test.rows(ADD, WITHOUT_LABEL).empty:
        return f"{label} Without it, nothing is left of d."
    return (
        f"{label} With that component removed and its norm restored, d reproduces "
        f"{test.estimate(ADD, kind=WITHOUT_LABEL):.0%}, and its clamp removes "
        f"{test.estimate(CLAMP, kind=WITHOUT_LABEL):.0%}."
    )


def _wordings(unseen: OnWordings) -> str:
    gap, closed = unseen.gap, unseen.closed
    verdict = "There are too few held-out units or frames for a verdict."
    if gap.excludes_zero is False:
        verdict = "There is no clear gap for the clamp to close."
    elif gap.excludes_zero and not closed.excludes_zero:
        verdict = "The clamp is not shown to change it."
    elif gap.excludes_zero:
        share = -closed.value / gap.value
        verdict = f"The clamp removes {share:.0%} of it." if share > 0 else f"The clamp widens it by {-share:.0%}."
    return (
        f"In {unseen.rows['frame'].nunique()} frames that the direction was not fitted on, the cue is {gap:+.2f} from "
        f"its controls in log-odds, and {unseen.left:+.2f} with both clamped. {verdict}"
    )


def _dose(run: SteerRun) -> str:
    dose = run.steering.dose().to_dict("records")
    ends = [dose[0], dose[-1]] if len(dose) > 1 else dose
    points = (
        f"strength {row['strength']:+g} shifts the log-odds by {Estimate.from_row(row, 'shift'):+.2f}"
        + ("" if math.isnan(row["predicted"]) else f", where the probe's fit predicts {row['predicted']:+.2f}")
        for row in ends
    )
    return f"Under {run.steering.swept.condition} at layer {run.direction.layer}, {'; '.join(points)}."


def _cost(run: SteerRun) -> str:
    test, ranking = run.test, run.test.estimate(CLAMP, "auroc_change")
    verdict = f"There are too few {run.data.resampled} for a verdict on ranking"
    changes = f"AUROC by {ranking:+.3f} and the label mass"
    if test.treated.units["label"].isna().all():
        verdict, changes = "With no labels there is no ranking for the clamp to change", "the label mass"
    elif test.effect.n >= MIN_UNITS and ranking.excludes_zero is not None:
        verdict = f"There is no evidence that the clamp changes the ranking of {run.data.noun}"
        if ranking.excludes_zero:
            verdict = f"The clamp makes the ranking of {run.data.noun} {'better' if ranking.value > 0 else 'worse'}"
    return (
        f"{verdict}: under {test.treated.condition} it changes {changes} by "
        f"{test.estimate(CLAMP, 'label_mass_change'):+.3f}. The next token's KL is {test.estimate(CLAMP, 'kl'):.3f} "
        "nats, which includes the intended change of answer."
    )


def _layer(run: SteerRun, located: Localisation) -> str:
    lens = "the lens finds no l*" if run.lens.layer is None else f"the lens gives l* = {run.lens.layer}"
    if located.layer is None:
        return f"There is no effect to locate: the shift is {located.effect:+.2f} on these {run.data.noun}, and {lens}."
    last, spans = run.model["layers"], located.to_frame().query("at != 'answer'").set_index("layer")
    if located.layer == last:
        found = f"No layer before the last, {last}, restores half of the effect at the answer position"
    else:
        share = located.rows().set_index("layer")["share"][located.layer]
        wins = "" if math.isnan(located.wins) else f", and is the earliest in {located.wins:.0%} of resamples"
        found = (
            f"Layer {located.layer} of {last} is the earliest that restores half of the effect at the answer position "
            f"(it restores {share:.0%}{wins})"
        )
    spread = "".join(
        f" Over the span {name!r}, the shares run from {shares.min():.0%} at layer {shares.idxmin()} to "
        f"{shares.max():.0%} at layer {shares.idxmax()}."
        for name, shares in spans.groupby("at", sort=False)["share"]
    )
    return f"{found}; {lens}.{spread} As a check, the last layer restores {located.check:.1%}."


def _parts(located: Localisation) -> str:
    def best(part: str, count: int) -> str:
        rows = located.rows(part).nlargest(count, "share").to_dict("records")
        heads = [f" head {row['head']}" if part == "head" else "" for row in rows]
        named = (f"layer {row['layer']}{head} ({row['share']:.0%})" for row, head in zip(rows, heads, strict=True))
        return ", ".join(named) or "none"

    return (
        f"At the answer position, the attention output that restores most is that of {best('attention', 1)}, and the "
        f"MLP output that of {best('mlp', 1)}. The leading heads are {best('head', 3)}."
    )
