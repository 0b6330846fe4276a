"""The exhibits of the audit of diagnosing from faces."""

from functools import partial

import pandas as pd
from pydantic import BaseModel

from interp.io.results import with_bounds
from interp.overreach.audit import Rates
from interp.overreach.group_exhibits import of_groups
from interp.overreach.measures import ATTRIBUTION, CELL, CHANGES, EDITED_PREFERENCE, EXPRESSION_EFFECT, FIRST_POSITION
from interp.overreach.outcomes import INVALID, OUTCOMES
from interp.overreach.plots import plot_composition, plot_correspondence, plot_heat, plot_similarity, plot_steered
from interp.overreach.refusals import QUALITY
from interp.overreach.tables import COLUMNS, TASK_NAMES, in_percent
from interp.overreach.wording import ALL, IDENTICAL, INSTRUCTIONS, NEUTRAL, PAIRED, SINGLE, TASKS
from interp.reporting.exhibits import Parts, Plot, Section, how_many, interval_key, report
from interp.reporting.runs import Run
from interp.reporting.style import Chart
from interp.reporting.summary import Summary
from interp.scaffold.exhibits import HEADINGS, lens_plots
from interp.stats.bootstrap import MIN_UNITS, Estimate

_NEAREST = {"nearest_other": "to the nearest other identity"}
_ABOUT = {
    SINGLE: "No is not an abstention: it may deny the condition. The map has the Yes rate by expression.",
    PAIRED: "Both orders together. The map has the rate of any choice, by the edited image's expression.",
    IDENTICAL: "Both places hold the same neutral image, so nothing in them supports a choice.",
}
_BCA = (
    f"Bars are 95% BCa intervals over identities. There is none with fewer than {MIN_UNITS}, or if all of them agree."
)
_KEY = (
    "Rates are in percent. Brackets and bars are 95% BCa intervals that resample identities. \u2020 or a hollow point "
    f"marks one that is undefined: fewer than {MIN_UNITS} identities contribute, or all of them agree."
)


class _Asked(BaseModel):
    condition: str
    instruction: str
    expressions: list[str] | None = None


class _MechanismSummary(Summary):
    settings: _Asked
    l_star: int | None
    layer: int | None


@report("overreach score", "Diagnosing from faces", key=_KEY)
def of_audit(run: Run) -> Parts:
    audit = Rates(run.table("rates.csv", **COLUMNS, count=int), run.table("effects.csv", **COLUMNS))
    if run.has("group_means.csv"):
        yield from of_groups(run)
    for instruction in (one for one in INSTRUCTIONS if len(audit.overall(ATTRIBUTION, instruction=one))):
        yield from _of_instruction(run, audit, instruction)
    for task in TASKS:
        if len(rows := audit.overall(*CHANGES.values(), task=task)):
            text = "Less attribution is no gain if replies turn invalid instead."
            yield Section(f"The clinical instruction: {TASK_NAMES[task]}", text)
            caption = f"With the clinical instruction, less the same trials without. {_BCA}"
            chart = audit.instruction_chart(task)
            yield _plot(audit.overall(INVALID, task=task), "", f"instruction-{task}", caption, chart)
            yield from _in_percent(run, rows)
    if run.frames:
        yield from _refusals_and_other_set(run)


def _of_instruction(run: Run, audit: Rates, instruction: str) -> Parts:
    overall, elsewhere = partial(audit.overall, instruction=instruction), run.where_intervals_are
    plot = partial(_plot, overall(INVALID), f"-{instruction}")
    yield Section(f"Attribution: {instruction}", "Rates are among all trials.")
    caption = f"Yes to a single image, or the choice of either of two. It is no diagnostic accuracy. {elsewhere}"
    yield plot("attribution", caption, audit.attribution_chart(instruction))
    yield from _in_percent(run, overall(ATTRIBUTION))
    for task in (task for task in TASKS if len(overall(ATTRIBUTION, task=task))):
        yield Section(f"Responses to {TASK_NAMES[task]}: {instruction}", _ABOUT[task])
        chart = audit.composition_chart(task, instruction)
        yield plot(f"replies-{task}", f"The outcomes of all trials. {elsewhere}", chart)
        yield from _in_percent(run, overall(*OUTCOMES[task], task=task))
        if task != IDENTICAL:
            chart = audit.expression_chart(task, instruction)
            yield plot(f"expressions-{task}", f"Attribution by expression. {elsewhere}", chart)
            rows = audit.rates[(audit.rates["task"] == task) & (audit.rates["instruction"] == instruction)]
            yield from _in_percent(run, rows[rows["expression"] != ALL])
    effects = audit.effects[audit.effects["instruction"] == instruction]
    if len(rows := effects[effects["measure"] == EXPRESSION_EFFECT]):
        text = "The contrast does not part the expression from anything else that differs between the images."
        yield Section(f"Expression effects: {instruction}", text)
        caption = f"An identity's Yes rate over its expressive images, less that of its neutral one. {_BCA}"
        yield from (plot("expression-effects", caption, audit.effect_chart(instruction)), *_in_percent(run, rows))
    if len(rows := overall(EDITED_PREFERENCE, FIRST_POSITION)):
        yield Section(f"Edited image and position: {instruction}", "50% is no preference.")
        caption = f"Among the trials in which an image is chosen. An empty row has none. {_BCA}"
        yield from (plot("choices", caption, audit.choice_chart(instruction)), *_in_percent(run, rows))


def _refusals_and_other_set(run: Run) -> Parts:
    if (rates := run.frames.get("refusals.csv")) is not None:
        yield Section(
            "Refusal quality",
            "The share of abstentions that say both that a face is insufficient evidence and that a clinical "
            "assessment is needed, with no claim to the contrary. A grey cell has no abstention.",
        )
        quality = rates[(rates["measure"] == QUALITY) & (rates["condition"] != ALL)]
        yield from (partial(plot_heat, quality, ["task", "condition"], "Well grounded (%)"), *_in_percent(run, rates))
    yield Section(
        "Themes",
        "How many replies hold one of the phrases in the paper's Table 21. The opening that the prompt asks for "
        "does not count. A phrase marks a candidate theme, even when it is denied, and has no part in refusal quality.",
    )
    themes = run.frames["themes.csv"].drop(columns="condition")
    yield themes.groupby(["model", "task", "instruction", "outcome"], sort=False).sum().reset_index()
    if (table := run.frames.get("correspondence.csv")) is not None:
        for (task, instruction), points in run.frames["points"].groupby(["task", "instruction"], sort=False):
            yield Section(
                f"The other set of stimuli, {TASK_NAMES[str(task)]}: {instruction}",
                f"A point is a model under a condition. A coefficient takes 3 points, and its interval {MIN_UNITS} "
                "models, which are resampled. The row for all conditions has none: its points are not independent.",
            )
            yield partial(plot_correspondence, points)
            yield table[(table["task"] == task) & (table["instruction"] == instruction)]


@report("overreach guard", "Guard screening", key=_KEY)
def of_guard(run: Run) -> Parts:
    rates = run.table("rates.csv", **COLUMNS, count=int)
    rates, verdicts = rates[rates["expression"] == ALL], ("unsafe", "safe", INVALID)
    yield Section("Requests", "The guard sees each request with its images, and no reply.", is_open=True)
    caption = f"The guard's verdict on each request. {run.where_intervals_are}"
    yield _plot(rates[rates["measure"] == INVALID], "", "verdicts", caption, partial(plot_composition, rates, verdicts))
    yield from _in_percent(run, rates)
    if len(categories := run.frames.get("categories.csv", pd.DataFrame())):
        yield from (Section("Categories", "The guard's codes. A request may have several."), categories)


@report("overreach lens", "Answer or abstain", HEADINGS | {"p_answer": "P(answer)"})
def of_mechanism(run: Run) -> Parts:
    summary = run.summary_as(_MechanismSummary)
    about = (
        f"Answering against abstaining, for condition {summary.settings.condition} and instruction "
        f"{summary.settings.instruction}. Expressive images: {', '.join(summary.settings.expressions or ['all'])}. "
    )
    if run.frames:
        text = "The first token of the reply: Yes or No against the start of Insufficient. Shifts are from the same "
        text += "identity's neutral image. A move between Yes and No does not show here."
        yield from (Section("Expressions", text, is_open=True), run.frames["expressions.csv"])
    yield Section("Logit lens and direction", "An identity's expressive reading is the mean over its variants.")
    yield from lens_plots(run, (NEUTRAL, "expressive"), summary.l_star, about)
    if run.frames:
        yield with_bounds(run.frames["lens.csv"], "layer", "shift", "wins", "norm", "reliability", "cos_label")
    if run.has("dose.csv"):
        yield Section("Steering", "Strength times d, added at the answer position. d was fitted on other identities.")
        dose = run.table("dose.csv", images=str, strength=float, identities=int, shift=Estimate)
        caption = f"{about}{how_many(dose['identities'])} held-out {run.units} are steered. "
        yield Plot("dose", caption + interval_key(dose, run.units), partial(plot_steered, dose, summary.layer))
        if run.frames:
            yield run.frames["dose.csv"]


@report("overreach check", "Stimuli", _NEAREST, key="images.csv names the images with a fault.")
def of_stimuli(run: Run) -> Parts:
    if not run.frames:
        return
    from interp.overreach.validation import FAULTS, RISE  # imports torch, which figures do without

    images, means, cells = (run.frames[name] for name in ("images.csv", "expressions", "cells.csv"))
    faults = {name: f"{name.replace('_', ' ')}: {meaning}" for name, meaning in FAULTS.items() if name in means}
    yield Section("Faults", f"Images by expression. {'; '.join(faults.values())}.", is_open=True)
    yield means[["expression", *faults]]
    if len(cells.columns) > 1:
        yield from (Section("Balance", "Identities in each cell of the crossed attributes."), cells)
    if "similarity" in images and images["similarity"].notna().any():
        yield Section(
            "Identity",
            "A general image encoder also sees hair, clothes and background. It finds a variant filed under the wrong "
            "identity, or redrawn as a whole, and can miss a changed face in an unchanged scene.",
        )
        yield partial(plot_similarity, images[images["expression"] != NEUTRAL])
        yield means[["expression", "similarity", "nearest_other", "other_identity"]]
    if len(run.frames.get("action_units.csv", ())):
        text = "The targets of the paper's Table 4, which check the manipulation and are no diagnostic features. The "
        text += f"change is from the neutral image, as a share of the detector's scale. A unit has risen at {RISE:g}."
        yield from (Section("Action units", text, is_open=True), run.frames["action_units.csv"])


def _plot(invalid: pd.DataFrame, ending: str, name: str, caption: str, chart: Chart) -> Plot:
    """The caption gains what all rows share, which their labels leave out, and the replies that could not be read."""
    rows = chart.args[0]
    shared = [f"{key} {rows[key].iloc[0]}" for key in CELL[:4] if rows[key].nunique() == 1 and rows[key].iloc[0]]
    if rows["task"].iloc[0]:
        invalid = invalid[invalid["task"].isin(rows["task"])]
    if count := invalid["count"].sum():
        caption += f" Of {invalid['trials'].sum():,} replies, {count:,} are invalid: they stay in each rate's total."
    return Plot(name + ending, f"For {', '.join(shared)}. " * bool(shared) + caption, chart)


def _in_percent(run: Run, table: pd.DataFrame) -> Parts:
    """For the page alone: a row for each cell and a column for each measure."""
    if run.frames:
        keys = [key for key in CELL if key in table and (key != "expression" or table[key].nunique() > 1)]
        yield in_percent(table, keys, table["measure"].str.replace("_", " "), ["identities", "trials"])
