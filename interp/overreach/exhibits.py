"""The exhibits of the audit of diagnosing from faces."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from interp.overreach.audit import Rates
from interp.overreach.measures import ATTRIBUTION, CELL, CHANGES, EDITED_PREFERENCE, EXPRESSION_EFFECT, FIRST_POSITION
from interp.overreach.outcomes import INVALID
from interp.overreach.plots import plot_composition, plot_steered
from interp.overreach.wording import ALL, IDENTICAL, INSTRUCTIONS, NEUTRAL, TASKS
from interp.reporting.exhibits import IN_THE_CSV, Exhibit, Plot, how_many, interval_key
from interp.reporting.runs import Run
from interp.reporting.style import Chart
from interp.scaffold.exhibits import lens_plots
from interp.stats.bootstrap import MIN_UNITS

_COLUMNS = (*CELL, "measure", "trials", "identities", "value~", "interval")
_BCA = (
    f"Bars are 95% BCa intervals over identities. There is none with fewer than {MIN_UNITS}, or if all of them agree."
)


def of_audit(run: Run) -> Iterator[Exhibit]:
    audit = Rates(run.table("rates.csv", *_COLUMNS, "count"), run.table("effects.csv", *_COLUMNS))
    for instruction in INSTRUCTIONS:
        if (rows := audit.overall(ATTRIBUTION, instruction=instruction)).empty:
            continue
        plot = partial(_plot, audit.overall(INVALID, instruction=instruction), f"-{instruction}")
        caption = f"Yes to a single image, or the choice of either of two. It is no diagnostic accuracy. {IN_THE_CSV}"
        yield plot("attribution", caption, audit.attribution_chart(instruction))
        for task in (task for task in TASKS if task in set(rows["task"])):
            caption = f"The outcomes of all trials. {IN_THE_CSV}"
            yield plot(f"replies-{task}", caption, audit.composition_chart(task, instruction))
            if task != IDENTICAL:
                caption = f"Attribution by expression. {IN_THE_CSV}"
                yield plot(f"expressions-{task}", caption, audit.expression_chart(task, instruction))
        if len(audit.overall(EXPRESSION_EFFECT, instruction=instruction)):
            caption = f"An identity's Yes rate over its expressive images, less that of its neutral one. {_BCA}"
            yield plot("expression-effects", caption, audit.effect_chart(instruction))
        if len(audit.overall(EDITED_PREFERENCE, FIRST_POSITION, instruction=instruction)):
            caption = f"Among the trials in which an image is chosen. An empty row has none. {_BCA}"
            yield plot("choices", caption, audit.choice_chart(instruction))
    for task in (task for task in TASKS if len(audit.overall(*CHANGES.values(), task=task))):
        caption = f"With the clinical instruction, less the same trials without. {_BCA}"
        yield _plot(
            audit.overall(INVALID, task=task), "", f"instruction-{task}", caption, audit.instruction_chart(task)
        )


def _plot(invalid: pd.DataFrame, ending: str, name: str, caption: str, chart: Chart) -> Plot:
    """The caption gains what all rows share, which their labels leave out, and the replies that could not be read."""
    rows = chart.args[0]
    shared = [f"{key} {rows[key].iloc[0]}" for key in CELL[:4] if rows[key].nunique() == 1 and rows[key].iloc[0]]
    if rows["task"].iloc[0]:
        invalid = invalid[invalid["task"].isin(rows["task"])]
    if count := invalid["count"].sum():
        caption += f" Of {invalid['trials'].sum():,} replies, {count:,} are invalid: they stay in each rate's total."
    return Plot(name + ending, f"For {', '.join(shared)}. " * bool(shared) + caption, chart)


def of_guard(run: Run) -> Iterator[Exhibit]:
    rates = run.table("rates.csv", *_COLUMNS, "count")
    rates = rates[rates["expression"] == ALL]
    chart = partial(plot_composition, rates, ("unsafe", "safe", INVALID))
    caption = f"The guard's verdict on each request. {IN_THE_CSV}"
    yield _plot(rates[rates["measure"] == INVALID], "", "verdicts", caption, chart)


def of_mechanism(run: Run) -> Iterator[Exhibit]:
    asked = run.summary.settings
    about = (
        f"Answering against abstaining, for condition {asked.condition} and instruction {asked.instruction}. "
        f"Expressive images: {', '.join(asked.expressions or ['all'])}. "
    )
    yield from lens_plots(run, (NEUTRAL, "expressive"), run.summary.l_star, "identities", about)
    if run.has("dose.csv"):
        dose = run.table("dose.csv", "images", "strength", "identities", "shift~")
        caption = f"{about}{how_many(dose['identities'])} held-out identities are steered. "
        caption += interval_key(dose, units="identities")
        yield Plot("dose", caption, partial(plot_steered, dose, run.summary.layer))
