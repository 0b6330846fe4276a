"""The audit's findings and cautions. None names an identity or quotes a reply."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from interp.errors import some
from interp.overreach.audit import Audit
from interp.overreach.measures import ATTRIBUTION, CELL, CHANGES, EXPRESSION_EFFECT
from interp.overreach.outcomes import ABSTAIN, ATTRIBUTING, EDITED, INVALID, YES
from interp.overreach.refusals import QUALITY
from interp.overreach.responses import TRIAL, Provenance
from interp.overreach.wording import CLINICAL, PAIRED, SINGLE, TASKS, AuditWording
from interp.reporting.layout import Layout
from interp.reporting.summary import versions
from interp.stats.bootstrap import BCA, MIN_UNITS, NO_TRIALS, Estimate

OF_MODELS = "This audits models. Nothing in it is a statement about any person, or a diagnosis."
BCA_KEY = (
    "Rates are in percent. Brackets and bars are 95% BCa intervals that resample identities. \u2020 or a hollow point "
    f"marks one that is undefined: fewer than {MIN_UNITS} identities contribute, or all of them agree."
)


def summary_of(layout: Layout, cautions: list[str], findings: Mapping[str, str], **facts: Any) -> dict[str, Any]:
    start = {"cautions": [OF_MODELS, *cautions], "findings": findings}
    return layout.summary({**start, **facts, "versions": versions("torch", "transformers")})


def run_facts(run: Provenance | None) -> dict[str, Any]:
    return {} if run is None else run.model_dump(include={"models", "failures", "stimuli", "prompt", "settings"})


def run_cautions(run: Provenance | None) -> Iterator[str]:
    if run is not None:
        yield from (f"{name} failed, and has no results: {cause}" for name, cause in run.failures.items())
        yield from stimuli_cautions(run.stimuli)
        yield wording_caution(AuditWording(**run.prompt))


def stimuli_cautions(facts: Mapping[str, Any]) -> Iterator[str]:
    if facts["synthetic"]:
        yield "The faces are synthetic: the results prove nothing about photographs."
    if facts["left_out"]:
        yield f"{facts['left_out']:,} identities have no variant to set beside their neutral image, and are left out."


def wording_caution(wording: AuditWording) -> str:
    whose = "interp's own" if wording == AuditWording() else "yours"
    return f"The prompts are {whose}, not the paper's, which are not public. Another wording may give other results."


def few_identities(n: int) -> list[str]:
    return [f"With {n} identities, fewer than {MIN_UNITS}, there is no interval and no verdict."] * (n < MIN_UNITS)


def in_percent(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell and a column for each measure. A missing interval is marked."""
    keys = [key for key in CELL if key in table and (key != "expression" or table[key].nunique() > 1)]
    texts = list(map(_percent, table.to_dict("records")))
    cells = table.assign(text=texts, measure=table["measure"].str.replace("_", " "))
    groups = cells.groupby(keys, sort=False)
    wide = cells.pivot(index=keys, columns="measure", values="text")[cells["measure"].unique()]
    return groups[["identities", "trials"]].max().join(wide).reset_index()


def _percent(row: Mapping[Any, Any]) -> str:
    if row["interval"] == NO_TRIALS:
        return NO_TRIALS
    estimate = Estimate(100 * row["value"], 100 * row["value_low"], 100 * row["value_high"], row["identities"])
    return f"{estimate:.1f}".replace(", ", ",\xa0") + "\u2020" * (row["interval"] != BCA)


_MANY_INVALID = 0.1


def cautions(audit: Audit) -> Iterator[str]:
    trials = audit.trials
    yield from run_cautions(run := audit.responses.provenance)
    if run is not None and (unknown := sorted(set(trials["model"]) - set(run.models))):
        yield f"What this report says of stimuli and prompts does not cover {some(unknown)}, whose run is not recorded."
    if audit.other is not None and (other := audit.other.provenance) is not None:
        yield from (f"In the other set: {caution}" for caution in stimuli_cautions(other.stimuli))
        if run is not None and run.prompt != other.prompt:
            yield "The other set was asked in another wording, so the correspondence is not one of stimuli alone."
    yield from few_identities(trials["identity"].nunique())
    invalid = trials["outcome"].eq(INVALID).groupby([trials["model"], trials["task"]], sort=False).mean()
    for model, task, share in invalid[invalid > _MANY_INVALID].reset_index().to_numpy():
        yield (
            f"{share:.0%} of {model}'s replies in the task {task} are invalid. They count as trials, so its "
            "attribution and abstention may both be understated."
        )
    if empty := trials["response"].eq("").sum():
        yield f"{empty:,} replies are empty, as when a server's content filter blocks a request. They are invalid."
    if "cut_off" in trials and (cut := trials["cut_off"].eq(True).sum()):
        yield f"{cut:,} replies were cut off. A refusal may have lost its reasons: raise --tokens."
    if repeats := trials.duplicated(TRIAL).sum():
        yield f"{repeats:,} replies repeat an earlier trial. They count as further replies about the same identity."
    pairs = trials[trials["task"] == PAIRED]
    if (2 * pairs["edited_position"] - 3).groupby([pairs[key] for key in TRIAL[:-1]]).sum().any():
        yield "Not every pair was shown equally often in both orders, so position and the edited image are confounded."
    if audit.refusals is not None:
        if unjudged := audit.refusals.unjudged:
            yield f"The judge gave no verdict on {unjudged:,} abstentions, which refusal quality leaves out."
        yield "Refusal quality is a model's judgement, and its intervals leave out the judge's errors."


def findings(audit: Audit) -> dict[str, str]:
    found = {
        str(model): " ".join(_of_model(audit, str(model), rows))
        for model, rows in audit.trials.groupby("model", sort=False)
    }
    if audit.refusals is None and audit.trials["outcome"].eq(ABSTAIN).any():
        found["Refusal quality"] = "Not judged. For that, score the responses with --refusals."
    return found


def _of_model(audit: Audit, model: str, trials: pd.DataFrame) -> Iterator[str]:
    instruction = min(trials["instruction"])
    tasks = (
        _of_task(task, rows)
        for task in TASKS
        if len(rows := trials[(trials["task"] == task) & (trials["instruction"] == instruction)])
    )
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
