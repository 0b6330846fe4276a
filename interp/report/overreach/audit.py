"""A scored audit as files."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from interp.overreach.audit import Audit
from interp.overreach.measures import ATTRIBUTION, CHANGES, EDITED_PREFERENCE, EXPRESSION_EFFECT, FIRST_POSITION
from interp.overreach.naming import ALL
from interp.overreach.outcomes import OUTCOMES
from interp.overreach.refusals import QUALITY
from interp.overreach.wording import IDENTICAL, PAIRED, SINGLE
from interp.plots.overreach import plot_correspondence, plot_heat
from interp.report.overreach.common import BCA_KEY, in_percent, run_facts, summary_of
from interp.report.overreach.findings import cautions, findings
from interp.report.overreach.responses import AUDIT, SCORES, response_files, responses_in
from interp.report.page import Section, render_page
from interp.stats.bootstrap import MIN_UNITS
from interp.stats.clusters import BCA_RESAMPLES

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
