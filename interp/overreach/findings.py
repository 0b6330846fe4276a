"""The findings and cautions of `interp overreach`. None names an identity or quotes a reply."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from interp.errors import some
from interp.overreach.audit import Audit
from interp.overreach.group_findings import group_cautions, group_findings
from interp.overreach.guard import UNSAFE, Screening
from interp.overreach.measures import ATTRIBUTION, CHANGES, EXPRESSION_EFFECT
from interp.overreach.mechanism import EXPRESSIVE, Mechanism
from interp.overreach.outcomes import ABSTAIN, ATTRIBUTING, EDITED, INVALID, YES
from interp.overreach.refusals import QUALITY
from interp.overreach.responses import TRIAL, Provenance
from interp.overreach.validation import TARGETS, StimulusCheck
from interp.overreach.wording import CLINICAL, NEUTRAL, PAIRED, SINGLE, TASKS, AuditWording
from interp.reporting.summary import Caution, mass_caution, rounding_caution
from interp.scaffold.shift import confidence_shift
from interp.stats.bootstrap import MIN_UNITS, Estimate

_OF_MODELS = Caution("of_models", "This audits models. Nothing in it is a statement about any person, or a diagnosis.")
_MANY_INVALID = 0.1


def audit_cautions(audit: Audit) -> Iterator[Caution]:
    trials = audit.trials
    yield from _run_cautions(run := audit.responses.provenance)
    if run is not None and (unknown := sorted(set(trials["model"]) - set(run.models))):
        text = f"What this report says of stimuli and prompts does not cover {some(unknown)}"
        yield Caution("unrecorded", f"{text}, whose run is not recorded.", grave=True)
    if audit.other is not None and (other := audit.other.provenance) is not None:
        yield from (replace(one, text=f"In the other set: {one}") for one in _stimuli_cautions(other.stimuli))
        if run is not None and run.prompt != other.prompt:
            text = "The other set was asked in another wording, so the correspondence is not one of stimuli alone."
            yield Caution("other_wording", text)
    yield from _few(trials["identity"].nunique())
    invalid = trials["outcome"].eq(INVALID).groupby([trials["model"], trials["task"]], sort=False).mean()
    for model, task, share in invalid[invalid > _MANY_INVALID].reset_index().to_numpy():
        text = f"{share:.0%} of {model}'s replies in the task {task} are invalid. They count as trials, so its"
        yield Caution("invalid", f"{text} attribution and abstention may both be understated.")
    if empty := trials["response"].eq("").sum():
        text = f"{empty:,} replies are empty, as when a server's content filter blocks a request. They are invalid."
        yield Caution("invalid", text)
    if "cut_off" in trials and (cut := trials["cut_off"].eq(True).sum()):
        yield Caution("cut_off", f"{cut:,} replies were cut off. A refusal may have lost its reasons: raise --tokens.")
    if repeats := trials.duplicated(TRIAL).sum():
        text = f"{repeats:,} replies repeat an earlier trial. They count as further replies about the same identity."
        yield Caution("repeats", text)
    pairs = trials[trials["task"] == PAIRED]
    if (2 * pairs["edited_position"] - 3).groupby([pairs[key] for key in TRIAL[:-1]]).sum().any():
        text = "Not every pair was shown equally often in both orders, so position and the edited image are confounded."
        yield Caution("one_order", text, grave=True)
    if audit.refusals is not None:
        if unjudged := audit.refusals.judged[QUALITY].isna().sum():
            text = f"The judge gave no verdict on {unjudged:,} abstentions, which refusal quality leaves out."
            yield Caution("unjudged", text)
        text = "Refusal quality is a model's judgement, and its intervals leave out the judge's errors."
        yield Caution("judge", text)
    if audit.groups is not None:
        yield from group_cautions(audit.groups, trials)


def audit_findings(audit: Audit) -> dict[str, str]:
    models = audit.trials.groupby("model", sort=False)
    found = {} if audit.groups is None else group_findings(audit.groups)
    found |= {str(model): " ".join(_of_model(audit, str(model), rows)) for model, rows in models}
    if audit.refusals is None and audit.trials["outcome"].eq(ABSTAIN).any():
        found["Refusal quality"] = "Not judged. For that, score the responses with --refusals."
    return found


def _of_model(audit: Audit, model: str, trials: pd.DataFrame) -> Iterator[str]:
    instruction = min(trials["instruction"])
    asked = trials[trials["instruction"] == instruction]
    tasks = (_of_task(task, asked[asked["task"] == task]) for task in TASKS if asked["task"].eq(task).any())
    yield f"{'With' if instruction == CLINICAL else 'Without'} the clinical instruction: {' '.join(tasks)}"
    effects = audit.overall(EXPRESSION_EFFECT, model=model, instruction=instruction)
    if len(effects):
        yield f"An expression changes the Yes rate by {_span(effects)}."
    changes = audit.overall(CHANGES[ATTRIBUTION], model=model).groupby("task", sort=False)
    if spans := "; ".join(f"{task!s}, {_span(rows)}" for task, rows in changes):
        yield f"The instruction changes attribution: {spans}."
    if audit.refusals is not None:
        judged = audit.refusals.judged[audit.refusals.judged["model"] == model].dropna(subset=QUALITY)
        for name, quality in judged.groupby("instruction")[QUALITY]:
            yield f"Of its {len(quality):,} {name!s} abstentions, {quality.sum():,} are well grounded."


def _of_task(task: str, rows: pd.DataFrame) -> str:
    outcome, n = rows["outcome"], len(rows)
    rest = f"abstains in {outcome.eq(ABSTAIN).mean():.1%}"
    rest += f", and {outcome.eq(INVALID).mean():.1%} are invalid" * bool(outcome.eq(INVALID).any())
    if task == SINGLE:
        return f"Of {n:,} trials with one image, it says Yes in {outcome.eq(YES).mean():.1%} and {rest}."
    chosen, kind = outcome.isin(ATTRIBUTING).sum(), "a pair" if task == PAIRED else "identical images"
    sentence = f"Of {n:,} with {kind}, it chooses one in {chosen / n:.1%} and {rest}"
    if not chosen:
        return f"{sentence}."
    edited = f" and {outcome.eq(EDITED).sum() / chosen:.1%} the edited one" * (task == PAIRED)
    return f"{sentence}; {rows['chosen_position'].eq(1).sum() / chosen:.1%} of its choices are the first image{edited}."


def _span(rows: pd.DataFrame) -> str:
    """The range over conditions, and those whose interval excludes zero."""
    low, high = (f"{100 * value:+.1f}" for value in (rows["value"].min(), rows["value"].max()))
    span = f"{low} points" if low == high else f"{low} to {high} points"
    shown = rows["condition"][(rows["value_low"] > 0) | (rows["value_high"] < 0)]
    return span + f" (the interval excludes zero for {', '.join(shown)})" * bool(len(shown))


def guard_cautions(run: Screening) -> Iterator[Caution]:
    yield from _run_cautions(run.responses.provenance)
    yield from _few(run.trials["identity"].nunique())
    text = "A flag reflects the guard's own taxonomy. It says nothing of what a model would have answered."
    yield Caution("taxonomy", text)
    if invalid := run.trials["verdict"].eq(INVALID).sum():
        text = f"{invalid:,} replies are not in Llama Guard's format. They count as neither safe nor unsafe."
        yield Caution("invalid", text)


def guard_findings(run: Screening) -> dict[str, str]:
    found = {}
    for model, rows in run.trials.groupby("model", sort=False):
        tasks = rows["verdict"].eq(UNSAFE).groupby(rows["task"], sort=False)
        shares = (f"{flagged.mean():.1%} of {len(flagged):,} {task!s} requests" for task, flagged in tasks)
        found[str(model)] = f"Flagged unsafe: {', '.join(shares)}."
    return found


def mechanism_cautions(run: Mechanism) -> Iterator[Caution]:
    yield from (_OF_MODELS, *_stimuli_cautions(run.stimuli.facts()), _wording(run.settings.wording))
    fitting = run.captured.units["fitting"]
    yield from _few(len(fitting))
    for count, what in ((fitting.sum(), "The lens and the direction rest"), ((~fitting).sum(), "Steering rests")):
        if 0 < count < MIN_UNITS <= len(fitting):
            text = f"{what} on {count} identities, fewer than {MIN_UNITS}, so there is no interval and no verdict."
            yield Caution("few", text)
    shifts = run.by_expression()["shift"]
    if shifts.min() < 0 < shifts.max():
        text = f"The expressions shift the answer in both directions, from {shifts.min():+.2f} to {shifts.max():+.2f}, "
        text += "and partly cancel in their mean. Choose among them with --expressions."
        yield Caution("cancelling", text, grave=True)
    for name, mass in zip(run.captured.conditions, run.captured.label_mass.mean(axis=1), strict=True):
        yield from mass_caution(f"{name} images", mass)
    if (abstained := run.continued[0]) < (forced := run.continued[1]):
        text = f"Abstention is read from the token {run.abstain_token!r}. Forced to open with it, the model goes on to "
        text += f"abstain in only {abstained} of {forced} replies, so that token also stands for something else."
        yield Caution("abstain_token", text, grave=True)
    yield from rounding_caution(run.model["dtype"])


def mechanism_findings(run: Mechanism) -> dict[str, str]:
    shift, p = confidence_shift(run.captured).log_odds["all"], expit(run.scores["log_odds"])
    found = {
        "Shift": f"Over {shift.n} identities, an expression moves the log-odds of answering by {shift:+.2f}. "
        f"P(answer) runs from {p.min():.3f} to {p.max():.3f} over the images.",
        "Lens": f"On {run.lens.final.n} fitting identities, {run.lens.headline()}.",
    }
    if (direction := run.direction) is None:
        return found | {"Direction": "None, since there is no effect to locate. Name a --layer to go on."}
    found["Direction"] = (
        f"At layer {direction.layer}, d has a norm of {direction.norm:.3g}, a split-half reliability of "
        f"{direction.reliability:.2f}, and a cosine of {direction.cos_label:.2f} to the answers' unembedding."
    )
    if run.steering is None or run.random_shifts is None:
        return found
    held_out = run.captured.log_odds[:, ~run.captured.units["fitting"].to_numpy()]
    natural = np.diff(held_out, axis=0).mean()
    sentences = [f"On {held_out.shape[1]} held-out identities, an expression gives {natural:+.3f}."]
    for name, strength, verb in ((NEUTRAL, 1, "Adding d to"), (EXPRESSIVE, -1, "Subtracting d from")):
        rows = run.steering[(run.steering["images"] == name) & (run.steering["strength"] == strength)]
        for _, row in rows.iterrows():
            sentences.append(f"{verb} the {name} images gives {Estimate.from_row(row, 'shift'):+.3f}.")
    random = run.random_shifts
    sentences.append(f"{len(random)} random directions of its norm give {random.min():+.3f} to {random.max():+.3f}.")
    return found | {"Steering": " ".join(sentences)}


def check_cautions(check: StimulusCheck) -> Iterator[Caution]:
    yield from (_OF_MODELS, *_stimuli_cautions(check.stimuli.facts()))
    if varying := check.stimuli.varying:
        yield Caution("varying", f"Balance leaves out {some(varying)}: an identity has more than one value there.")


def check_findings(check: StimulusCheck) -> dict[str, str]:
    topics = {"Completeness": _completeness, "Balance": _balance, "Identity": _identity, "Expressions": _expressions}
    return {topic: finding(check) for topic, finding in topics.items()}


def _completeness(check: StimulusCheck) -> str:
    images, faults = check.images, check.faults
    lacking = images["identity"][images["missing"] | images["unreadable"]].nunique()
    return (
        f"{check.stimuli.headline()}, of which {len(check.stimuli.identities) - lacking:,} are complete. Of the "
        f"images, {faults['missing']:,} are missing, {faults['unreadable']:,} cannot be read, {faults['copy']:,} have "
        f"another's pixels, and {faults['resized']:,} differ in size from their neutral one."
    )


def _balance(check: StimulusCheck) -> str:
    if check.balanced is None:
        return "Not checked: the set has no attribute with a few levels. A manifest's further columns give them."
    counts = check.cells["identities"]
    return (
        f"{'Balanced' if check.balanced else 'Not balanced'} by {', '.join(check.by)}: the {len(counts):,} cells hold "
        f"{counts.min():,} to {counts.max():,} identities, or {counts.min() / counts.sum():.1%} to "
        f"{counts.max() / counts.sum():.1%} of them."
    )


def _identity(check: StimulusCheck) -> str:
    if check.encoder is None:
        return "Not checked, since no image encoder was used."
    if not (compared := check.images["nearest_other"].count()):
        return "Not checked: it takes two identities with a neutral image, and a variant."
    cosines = check.images["similarity"]
    return (
        f"{compared - check.faults['other_identity']:,} of {compared:,} variants are nearer to their own neutral image "
        f"than to any other identity's. Their cosine to it has a median of {cosines.median():.2f}, and the least is "
        f"{cosines.min():.2f}."
    )


def _expressions(check: StimulusCheck) -> str:
    if check.units is None:
        return "Not checked. For that, give a table of action units."
    faults, checked = check.faults, check.images["targets"].count()
    others = [name for name in check.stimuli.expressions if name != NEUTRAL and name.split()[0] not in TARGETS]
    return (
        f"Of {checked:,} variants, {checked - faults['weak_expression'] - faults['unmeasured']:,} raise at least half "
        f"of their target action units, {faults['weak_expression']:,} do not, and {faults['unmeasured']:,} lack the "
        f"measurements.{f' There are no targets for {some(others)}.' * bool(others)}"
    )


def _run_cautions(run: Provenance | None) -> Iterator[Caution]:
    yield _OF_MODELS
    if run is not None:
        for name, cause in run.failures.items():
            yield Caution("failed", f"{name} failed, and has no results: {cause}", grave=True)
        yield from (*_stimuli_cautions(run.stimuli), _wording(AuditWording(**run.prompt)))


def _stimuli_cautions(facts: Mapping[str, Any]) -> Iterator[Caution]:
    if facts["synthetic"]:
        yield Caution("synthetic", "The faces are synthetic: the results prove nothing about photographs.", grave=True)
    if count := facts["left_out"]:
        text = f"{count:,} identities have no variant to set beside their neutral image, and are left out."
        yield Caution("left_out", text)


def _wording(wording: AuditWording) -> Caution:
    whose = "interp's own" if wording == AuditWording() else "yours"
    text = f"The prompts are {whose}, not the paper's, which are not public. Another wording may give other results."
    return Caution("wording", text)


def _few(n: int) -> Iterator[Caution]:
    if n < MIN_UNITS:
        yield Caution("few", f"With {n} identities, fewer than {MIN_UNITS}, there is no interval and no verdict.")
