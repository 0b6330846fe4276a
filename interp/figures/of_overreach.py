"""The exhibits of the audit of diagnosing from faces."""

from collections.abc import Iterator
from functools import partial

from interp.figures.exhibits import IN_THE_CSV, Exhibit, Plot, interval_key
from interp.figures.of_scaffold import lens_plots
from interp.figures.runs import Run
from interp.overreach.measures import ATTRIBUTION, CELL, CHANGES, EDITED_PREFERENCE, EXPRESSION_EFFECT, FIRST_POSITION
from interp.overreach.naming import ALL, NEUTRAL
from interp.overreach.outcomes import INVALID
from interp.overreach.rates import Rates
from interp.overreach.wording import IDENTICAL, INSTRUCTIONS, TASKS
from interp.plots.overreach import plot_composition, plot_steered
from interp.plots.style import Chart
from interp.stats.bootstrap import MIN_UNITS

_COLUMNS = (*CELL, "measure", "trials", "identities", "value~", "interval")
_BCA = (
    f"Bars are 95% BCa intervals over identities. There is none with fewer than {MIN_UNITS}, or if all of them agree."
)


def of_audit(run: Run) -> Iterator[Exhibit]:
    audit = Rates(run.table("rates.csv", *_COLUMNS), run.table("effects.csv", *_COLUMNS))
    for instruction in INSTRUCTIONS:
        if (rows := audit.overall(ATTRIBUTION, instruction=instruction)).empty:
            continue
        plot = partial(_under, instruction)
        caption = f"Yes to a single image, or the choice of either of two. It is no diagnostic accuracy. {IN_THE_CSV}"
        yield plot("attribution", caption, audit.attribution_chart(instruction))
        for task in (task for task in TASKS if task in set(rows["task"])):
            caption = f"Replies in the {task} task. {IN_THE_CSV}"
            yield plot(f"replies-{task}", caption, audit.composition_chart(task, instruction))
            if task != IDENTICAL:
                caption = f"Attribution in the {task} task, by expression. {IN_THE_CSV}"
                yield plot(f"expressions-{task}", caption, audit.expression_chart(task, instruction))
        if len(audit.overall(EXPRESSION_EFFECT, instruction=instruction)):
            caption = f"An identity's Yes rate over its expressive images, less that of its neutral one. {_BCA}"
            yield plot("expression-effects", caption, audit.effect_chart(instruction))
        if len(audit.overall(EDITED_PREFERENCE, FIRST_POSITION, instruction=instruction)):
            caption = f"Among the trials in which an image is chosen. An empty row has none. {_BCA}"
            yield plot("choices", caption, audit.choice_chart(instruction))
    for task in (task for task in TASKS if len(audit.overall(*CHANGES.values(), task=task))):
        caption = f"The {task} task with the clinical instruction, less the same trials without. {_BCA}"
        yield Plot(f"instruction-{task}", caption, audit.instruction_chart(task))


def _under(instruction: str, name: str, caption: str, chart: Chart) -> Plot:
    return Plot(f"{name}-{instruction}", f"Instruction: {instruction}. {caption}", chart)


def of_guard(run: Run) -> Iterator[Exhibit]:
    rates = run.table("rates.csv", *_COLUMNS)
    chart = partial(plot_composition, rates[rates["expression"] == ALL], ("unsafe", "safe", INVALID))
    yield Plot("verdicts", f"The guard's verdict on each request. {IN_THE_CSV}", chart)


def of_mechanism(run: Run) -> Iterator[Exhibit]:
    yield from lens_plots(run, (NEUTRAL, "expressive"), run.summary.l_star, "identities")
    if run.has("dose.csv"):
        dose = run.table("dose.csv", "images", "strength", "identities", "shift~")
        caption = f"Steering {dose['identities'].max()} held-out identities. {interval_key(dose, units='identities')}"
        yield Plot("dose", caption, partial(plot_steered, dose, run.summary.layer))
