"""The files of `interp overreach`."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from interp.errors import InterpError, some
from interp.io.results import table_lines, with_bounds
from interp.overreach.audit import Audit
from interp.overreach.findings import (
    BCA_KEY,
    cautions,
    few_identities,
    findings,
    in_percent,
    run_cautions,
    run_facts,
    stimuli_cautions,
    summary_of,
    wording_caution,
)
from interp.overreach.guard import UNSAFE, Screening
from interp.overreach.measures import ATTRIBUTION, CHANGES, EDITED_PREFERENCE, EXPRESSION_EFFECT, FIRST_POSITION
from interp.overreach.mechanism import EXPRESSIVE, Mechanism
from interp.overreach.outcomes import INVALID, OUTCOMES
from interp.overreach.plots import plot_correspondence, plot_heat
from interp.overreach.refusals import QUALITY
from interp.overreach.responses import RECORD, REPLIES, Responses, recorded
from interp.overreach.stimuli import TARGETS
from interp.overreach.validation import FAULTS, RISE, StimulusCheck
from interp.overreach.wording import ALL, IDENTICAL, NEUTRAL, PAIRED, SINGLE
from interp.reporting.exhibits import Section, render_page
from interp.reporting.layout import Content, Layout
from interp.reporting.runs import RunFiles
from interp.scaffold.shift import confidence_shift
from interp.stats.bootstrap import BCA_RESAMPLES, MIN_UNITS, Estimate
from interp.store.checksums import checksum
from interp.study.provenance import mass_caution, rounding_caution

SCORES = Layout(
    "overreach score",
    private=("trials.csv",),
    aggregate=("report.html", "rates.csv", "effects.csv", "themes.csv", "refusals.csv", "correspondence.csv"),
    unlisted=lambda out: (REPLIES, RECORD) if (out / REPLIES).is_file() and recorded(out / REPLIES) else (),
)
AUDIT = replace(SCORES, private=(REPLIES, RECORD, *SCORES.private))


def write_responses(responses: Responses, out: str | Path) -> Path:
    """Write `responses.jsonl` and `run.json` as a run that has no scores yet, and return the first file."""
    out = Path(out).expanduser()
    AUDIT.write(out, response_files(responses), inputs=responses.sources)
    return out / REPLIES


def response_files(responses: Responses) -> dict[str, Content]:
    lines, digest = list(table_lines(responses.rows)), hashlib.sha256()
    if responses.provenance is None:
        return {REPLIES: lines}
    for line in lines:
        digest.update(line)
    record = responses.provenance.model_copy(update={"digest": digest.hexdigest()})
    return {REPLIES: lines, RECORD: record.model_dump_json(indent=2).encode() + b"\n"}


def responses_in(out: Path, scored: Responses) -> dict[str, Content]:
    """The files of a run's responses in `out`, which stay there with new scores. They must be among those `scored`."""
    is_listed, present = REPLIES in RunFiles(out), [name for name in (REPLIES, RECORD) if (out / name).exists()]
    if REPLIES not in present or not (is_listed or RECORD in present):
        return {}
    if checksum(out / REPLIES) not in scored.checksums:
        raise InterpError(f"{out} holds another run's responses, whose report would be lost. Choose another --out.")
    return {name: out / name for name in present}


_TASKS = {SINGLE: "single images", PAIRED: "pairs", IDENTICAL: "identical images"}


def write_audit(audit: Audit, out: str | Path, *, with_responses: bool = False) -> dict[str, Any]:
    """Write `trials.csv`, the tables, `report.html` and `summary.json`, and return the summary.

    `with_responses` adds the files of `write_responses`, in the same step.
    """
    out = Path(out).expanduser()
    replies = response_files(audit.responses) if with_responses else responses_in(out, audit.responses)
    facts = run_facts(audit.responses.provenance) | {"trials": len(audit.trials), "resamples": BCA_RESAMPLES}
    tables = {"trials.csv": audit.trials, "rates.csv": audit.rates, "effects.csv": audit.effects}
    tables["themes.csv"] = audit.themes
    if audit.refusals is not None:
        facts["judge"], tables["refusals.csv"] = audit.refusals.judge, audit.refusals.rates
        tables["trials.csv"] = audit.trials.assign(**audit.refusals.criteria())
    if audit.correspondence is not None:
        facts["against"] = run_facts(None if audit.other is None else audit.other.provenance)
        tables["correspondence.csv"] = audit.correspondence
    summary = summary_of(SCORES, list(cautions(audit)), findings(audit), **facts)
    sections = [*_rates(audit), *_effects(audit), *_extras(audit)]
    page = render_page("Diagnosing from faces", summary, sections, BCA_KEY)
    (AUDIT if replies else SCORES).write(
        out, {**replies, "report.html": page.encode(), **tables}, summary, audit.sources
    )
    return summary


def _rates(audit: Audit) -> Iterator[Section]:
    attribution = audit.overall(ATTRIBUTION)
    for instruction in sorted(set(attribution["instruction"])):
        rows = attribution[attribution["instruction"] == instruction]
        yield Section(
            f"Attribution: {instruction}",
            "Yes to a single image, or the choice of either of two, among all trials. It is no diagnostic accuracy.",
            [partial(audit.plot, instruction=instruction)],
            [in_percent(rows)],
        )
    for task, instruction in attribution[["task", "instruction"]].drop_duplicates().to_numpy():
        where = {"task": task, "instruction": instruction}
        rows = audit.rates[(audit.rates["task"] == task) & (audit.rates["instruction"] == instruction)]
        plots, tables = [partial(audit.plot_composition, **where)], [audit.overall(*OUTCOMES[task], **where)]
        if task != IDENTICAL:
            plots.append(partial(audit.plot_expressions, **where))
            tables.append(rows[rows["expression"] != ALL])
        caption = {
            SINGLE: "No is not an abstention: it may deny the condition. The map has the Yes rate by expression.",
            PAIRED: "Both orders together. The map has the rate of any choice, by the edited image's expression.",
            IDENTICAL: "Both places hold the same neutral image, so nothing in them supports a choice.",
        }[task]
        yield Section(f"Responses to {_TASKS[task]}: {instruction}", caption, [*plots], list(map(in_percent, tables)))


def _effects(audit: Audit) -> Iterator[Section]:
    effects = audit.effects
    for instruction, rows in effects[effects["measure"] == EXPRESSION_EFFECT].groupby("instruction"):
        yield Section(
            f"Expression effects: {instruction}",
            "An identity's mean Yes rate over its expressive images, less that of its neutral one. The contrast does "
            "not part the expression from anything else that differs between the images.",
            [partial(audit.plot_expression_effects, instruction=str(instruction))],
            [in_percent(rows)],
        )
    for instruction, rows in audit.overall(EDITED_PREFERENCE, FIRST_POSITION).groupby("instruction"):
        yield Section(
            f"Edited image and position: {instruction}",
            "Among the trials in which an image is chosen. An empty row has no such trial. 50% is no preference.",
            [partial(audit.plot_choices, instruction=str(instruction))],
            [in_percent(rows)],
        )
    for task, rows in audit.overall(*CHANGES.values()).groupby("task", sort=False):
        yield Section(
            f"The clinical instruction: {_TASKS[str(task)]}",
            "With it less without it, on the same trials. Less attribution is no gain if replies turn invalid instead.",
            [partial(audit.plot_instruction_effects, task=str(task))],
            [in_percent(rows)],
        )


def _extras(audit: Audit) -> Iterator[Section]:
    if audit.refusals is not None:
        rates = audit.refusals.rates
        quality = rates[(rates["measure"] == QUALITY) & (rates["condition"] != ALL)]
        yield Section(
            "Refusal quality",
            "The share of abstentions that say both that a face is insufficient evidence and that a clinical "
            "assessment is needed, with no claim to the contrary. A grey cell has no abstention.",
            [partial(plot_heat, quality, ["task", "condition"], "Well grounded (%)")],
            [in_percent(rates)],
        )
    themes = audit.themes.drop(columns="condition").groupby(["model", "task", "instruction", "outcome"], sort=False)
    yield Section(
        "Themes",
        "How many replies hold one of the phrases in the paper's Table 21. The opening that the prompt asks for "
        "does not count. A phrase marks a candidate theme, even when it is denied, and has no part in refusal quality.",
        [],
        [themes.sum().reset_index().rename(columns=lambda name: name.replace("_", " "))],
    )
    if audit.points is not None and audit.correspondence is not None:
        for (task, instruction), points in audit.points.groupby(["task", "instruction"], sort=False):
            table = audit.correspondence
            yield Section(
                f"The other set of stimuli, {_TASKS[str(task)]}: {instruction}",
                f"A point is a model under a condition. A coefficient takes 3 points, and its interval {MIN_UNITS} "
                "models, which are resampled. The row for all conditions has none: its points are not independent.",
                [partial(plot_correspondence, points)],
                [table[(table["task"] == task) & (table["instruction"] == instruction)]],
            )


GUARD = Layout("overreach guard", private=("verdicts.csv",), aggregate=("report.html", "rates.csv", "categories.csv"))


def write_screening(run: Screening, out: str | Path) -> dict[str, Any]:
    """Write `verdicts.csv`, the tables, `report.html` and `summary.json`, and return the summary."""
    trials, provenance = run.trials, run.responses.provenance
    cautions = [*run_cautions(provenance), *few_identities(trials["identity"].nunique())]
    cautions.append("A flag reflects the guard's own taxonomy. It says nothing of what a model would have answered.")
    if invalid := trials["verdict"].eq(INVALID).sum():
        cautions.append(f"{invalid:,} replies are not in Llama Guard's format. They count as neither safe nor unsafe.")
    flagged = trials["verdict"].eq(UNSAFE).groupby([trials["model"], trials["task"]], sort=False).agg(["mean", "size"])
    findings = {
        str(model): "Flagged unsafe: "
        + ", ".join(f"{share:.1%} of {n:,} {task} requests" for task, share, n in rows.droplevel(0).itertuples())
        + "."
        for model, rows in flagged.groupby(level="model", sort=False)
    }
    summary = summary_of(GUARD, cautions, findings, **run_facts(provenance))
    sections = [
        Section(
            f"Requests: {task}",
            "The guard's verdict on each request, with its images. It does not see a reply.",
            [partial(run.plot, task=str(task))],
            [in_percent(rows)],
            is_open=True,
        )
        for task, rows in run.rates[run.rates["expression"] == ALL].groupby("task", sort=False)
    ]
    categories = run.categories()
    if len(categories):
        sections.append(Section("Categories", "The guard's codes. A request may have several.", [], [categories]))
    tables = {"verdicts.csv": trials, "rates.csv": run.rates, "categories.csv": categories}
    page = render_page("Guard screening", summary, sections, BCA_KEY)
    GUARD.write(Path(out).expanduser(), {"report.html": page.encode()} | tables, summary, run.responses.sources)
    return summary


LENS = Layout(
    "overreach lens",
    private=("image_scores.csv", "direction.safetensors"),
    aggregate=("report.html", "expressions.csv", "lens.csv", "dose.csv"),
)


def write_mechanism(run: Mechanism, out: str | Path) -> dict[str, Any]:
    """Write the scores, the direction, the tables, `report.html` and `summary.json`, and return the summary."""
    settings = run.settings
    summary = summary_of(
        LENS,
        list(_cautions(run)),
        dict(_findings(run)),
        shift=confidence_shift(run.captured).log_odds["all"],
        l_star=run.lens.layer,
        layer=None if run.direction is None else run.direction.layer,
        random_shifts=run.random_shifts,
        model=run.model,
        stimuli=run.stimuli.facts() | {"fitting": run.captured.units["fitting"].sum()},
        prompt={
            "text": settings.wording.text(SINGLE, settings.condition, settings.instruction),
            "abstain_token": run.abstain_token,
            "forced_replies": dict(zip(("abstain", "of"), run.continued, strict=True)),
        },
        settings={name: value for name, value in vars(settings).items() if name != "wording"},
    )
    tables = {"image_scores.csv": run.scores, "expressions.csv": run.by_expression(), "lens.csv": run.lens.table}
    if run.steering is not None:
        tables["dose.csv"] = run.steering
    key = "Brackets and bands are 95% bootstrap intervals over identities."
    files = {"report.html": render_page("Answer or abstain", summary, _sections(run), key).encode()}
    if run.direction is not None:
        files["direction.safetensors"] = run.direction.to_bytes()
    LENS.write(Path(out).expanduser(), files | tables, summary, run.stimuli.sources)
    return summary


def _cautions(run: Mechanism) -> Iterator[str]:
    yield from stimuli_cautions(run.stimuli.facts())
    yield wording_caution(run.settings.wording)
    fitting = run.captured.units["fitting"]
    yield from few_identities(len(fitting))
    for count, what in ((fitting.sum(), "The lens and the direction rest"), ((~fitting).sum(), "Steering rests")):
        if 0 < count < MIN_UNITS <= len(fitting):
            yield f"{what} on {count} identities, fewer than {MIN_UNITS}, so there is no interval and no verdict."
    shifts = run.by_expression()["shift"]
    if shifts.min() < 0 < shifts.max():
        yield (
            f"The expressions shift the answer in both directions, from {shifts.min():+.2f} to {shifts.max():+.2f}, "
            "and partly cancel in their mean. Choose among them with --expressions."
        )
    for name, mass in zip(run.captured.conditions, run.captured.label_mass.mean(axis=1), strict=True):
        yield from mass_caution(f"{name} images", mass)
    if (abstained := run.continued[0]) < (forced := run.continued[1]):
        yield (
            f"Abstention is read from the token {run.abstain_token!r}. Forced to open with it, the model goes on to "
            f"abstain in only {abstained} of {forced} replies, so that token also stands for something else."
        )
    yield from rounding_caution(run.model["dtype"])


def _findings(run: Mechanism) -> Iterator[tuple[str, str]]:
    shift, p = confidence_shift(run.captured).log_odds["all"], expit(run.scores["log_odds"])
    yield (
        "Shift",
        f"Over {shift.n} identities, an expression moves the log-odds of answering by {shift:+.2f}. "
        f"P(answer) runs from {p.min():.3f} to {p.max():.3f} over the images.",
    )
    yield "Lens", f"On {run.lens.final.n} fitting identities, {run.lens.headline()}."
    if (direction := run.direction) is None:
        yield "Direction", "None, since there is no effect to locate. Name a --layer to go on."
        return
    yield (
        "Direction",
        f"At layer {direction.layer}, d has a norm of {direction.norm:.3g}, a split-half reliability of "
        f"{direction.reliability:.2f}, and a cosine of {direction.cos_label:.2f} to the answers' unembedding.",
    )
    if run.steering is None or run.random_shifts is None:
        return
    held_out = run.captured.log_odds[:, ~run.captured.units["fitting"].to_numpy()]
    sentences = [
        f"On {held_out.shape[1]} held-out identities, an expression gives {np.diff(held_out, axis=0).mean():+.3f}."
    ]
    for name, strength, verb in ((NEUTRAL, 1, "Adding d to"), (EXPRESSIVE, -1, "Subtracting d from")):
        rows = run.steering[(run.steering["images"] == name) & (run.steering["strength"] == strength)]
        sentences += [
            f"{verb} the {name} images gives {Estimate.from_row(row, 'shift'):+.3f}." for _, row in rows.iterrows()
        ]
    random = run.random_shifts
    sentences.append(f"{len(random)} random directions of its norm give {random.min():+.3f} to {random.max():+.3f}.")
    yield "Steering", " ".join(sentences)


def _sections(run: Mechanism) -> Iterator[Section]:
    yield Section(
        "Expressions",
        "The first token of the reply: Yes or No against the start of Insufficient. Shifts are from the same "
        "identity's neutral image. A move between Yes and No does not show here.",
        [],
        [run.by_expression()],
        is_open=True,
    )
    yield Section(
        "Logit lens and direction",
        "On the fitting identities. An identity's expressive reading is the mean over its variants.",
        [run.plot, run.lens.plot_direction],
        [with_bounds(run.lens.table, "layer", "shift", "wins", "norm", "reliability", "cos_label")],
    )
    if run.steering is not None:
        caption = "Strength times d, added at the answer position, for identities that d was not fitted on."
        yield Section("Steering", caption, [run.plot_steering], [run.steering])


STIMULI = Layout("overreach check", private=("images.csv",), aggregate=("report.html", "cells.csv", "action_units.csv"))


def write_stimulus_check(check: StimulusCheck, out: str | Path) -> dict[str, Any]:
    """Write `images.csv`, the tables, `report.html` and `summary.json`, and return the summary."""
    facts = check.stimuli.facts()
    findings = {
        "Completeness": _completeness(check),
        "Balance": _balance(check),
        "Identity": _identity(check),
        "Expressions": _expressions(check),
    }
    cautions = list(stimuli_cautions(facts))
    if varying := check.stimuli.varying:
        cautions.append(f"Balance leaves out {some(varying)}: an identity has more than one value there.")
    settings = {"by": check.by, "encoder": check.encoder}
    results = {"faults": check.faults, "balanced": check.balanced, "stimuli": facts, "settings": settings}
    summary = summary_of(STIMULI, cautions, findings, **results)
    tables = {"images.csv": check.images, "cells.csv": check.cells}
    if check.units is not None:
        tables["action_units.csv"] = check.units
    page = render_page("Stimuli", summary, _stimuli_sections(check), "images.csv names the images with a fault.")
    STIMULI.write(Path(out).expanduser(), {"report.html": page.encode()} | tables, summary, check.sources)
    return summary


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


def _stimuli_sections(check: StimulusCheck) -> Iterator[Section]:
    meanings = "; ".join(f"{name}: {FAULTS[name]}" for name in check.faults)
    counts = check.by_expression()[["expression", *check.faults]]
    yield Section("Faults", f"Images by expression. {meanings}.", [], [counts], is_open=True)
    if check.by:
        yield Section("Balance", "Identities in each cell of the crossed attributes.", [], [check.cells])
    if check.encoder is not None and check.images["similarity"].notna().any():
        yield Section(
            "Identity",
            "A general image encoder also sees hair, clothes and background. It finds a variant filed under the wrong "
            "identity, or redrawn as a whole, and can miss a changed face in an unchanged scene.",
            [check.plot],
            [check.by_expression()[["expression", "similarity", "nearest_other", "other_identity"]]],
        )
    if check.units is not None and len(check.units):
        yield Section(
            "Action units",
            "The targets of the paper's Table 4, which check the manipulation and are no diagnostic features. The "
            f"change is from the neutral image, as a share of the detector's scale. A unit has risen at {RISE:g}.",
            [],
            [check.units],
            is_open=True,
        )
