"""The plots and tables of means over groups of models, after the paper's Tables 11 to 13 and 15 and its Figure 8."""

from dataclasses import dataclass

import pandas as pd

from interp.overreach.audit import Rates
from interp.overreach.measures import ATTRIBUTION, CHANGES, EDITED_PREFERENCE, EXPRESSION_EFFECT, FIRST_POSITION
from interp.overreach.outcomes import OUTCOMES
from interp.overreach.refusals import CRITERIA, QUALITY
from interp.overreach.tables import COLUMNS, TASK_NAMES, in_percent
from interp.overreach.wording import ALL, INSTRUCTIONS, PAIRED, TASKS
from interp.reporting.exhibits import Parts, Plot, Section, Table
from interp.reporting.runs import Run
from interp.stats.bootstrap import MIN_UNITS, Estimate

_GROUP: dict[str, object] = {"group": str} | {name: kind for name, kind in COLUMNS.items() if name != "model"}
_GROUP |= {"models": int, "least": float, "most": float, "lacking": str | None}
_EQUAL = "Each model of a group weighs the same."
_INTERVALS = (
    "are 95% BCa intervals that resample identities, for all of a group's models together. They are not over models."
)
_NONE = f"has no interval: fewer than {MIN_UNITS} identities contribute to one of its rates, or all agree."


@dataclass(frozen=True)
class _Percents(Table):
    """Its CSV file has a row for each mean. The page and LaTeX have them in percent, with `across` as columns."""

    keys: list[str]
    across: str

    def filled(self) -> pd.DataFrame:
        names = self.rows[self.across]
        headings = (names.str.replace("_", " ") if self.across == "measure" else names) + " (%)"
        return in_percent(self.rows, self.keys, headings, ["models"])


def of_groups(run: Run) -> Parts:
    means = run.table("group_means.csv", **_GROUP)
    groups = Rates(means, means)
    conditions = ", ".join(means["condition"][means["condition"] != ALL].unique())
    over_conditions = f"{_EQUAL} So does each condition, in a mean over all of them ({conditions})."
    text = "The intervals say how these very models would do on other identities, and nothing of other models."
    yield Section("Groups of models", text, is_open=True)
    for instruction in (one for one in INSTRUCTIONS if len(groups.overall(ATTRIBUTION, instruction=one))):
        chart = groups.summary_chart(instruction)
        rows = chart.args[0]
        caption = f"For instruction {instruction}, in {', '.join(rows['task'].unique())} trials. {_sizes(means)} "
        caption += f"{over_conditions} Bars {_INTERVALS} A hollow point {_NONE}{_withheld(rows, 'An empty row')}"
        yield Plot(f"groups-{instruction}", caption, chart)
    if len(rows := groups.overall(*CHANGES, *CHANGES.values(), condition=ALL)):
        rows = rows.assign(measure=rows["measure"].replace({change: name for name, change in CHANGES.items()}))
        caption = f"Rates by instruction, and their change on the trials that have both. {over_conditions}"
        yield _table("instructions", caption, rows, ["group", "task", "instruction"])
    for task in (task for task in TASKS if len(groups.overall(ATTRIBUTION, task=task))):
        yield from _of_task(groups, task)
    if len(rows := groups.overall(EXPRESSION_EFFECT, EDITED_PREFERENCE, FIRST_POSITION, condition=ALL)):
        yield Section("Groups of models: expression and position")
        caption = "The change in the Yes rate from neutral to expressive images, and the edited and the first image's "
        caption += f"shares of the choices. {over_conditions}"
        yield _table("effects", caption, rows, ["group", "task", "instruction"])
    if len(rows := groups.overall(QUALITY, *CRITERIA, condition=ALL)):
        yield Section("Groups of models: refusal quality")
        caption = f"Pooled over all of a group's judged abstentions ({conditions}), so a model that abstains more "
        caption += "weighs more."
        yield _table("refusals", caption, rows, ["group", "task", "instruction"])
    if run.has("group_correspondence.csv"):
        yield from _correspondence(run)


def _of_task(groups: Rates, task: str) -> Parts:
    yield Section(f"Groups of models: {TASK_NAMES[task]}")
    # Only in pairs is attribution more than one outcome.
    rows = groups.overall(*[ATTRIBUTION] * (task == PAIRED), *OUTCOMES[task], task=task)
    caption = f"Responses to {TASK_NAMES[task]}. {_EQUAL}"
    yield _table(f"replies-{task}", caption, rows[rows["condition"] != ALL], ["group", "instruction", "condition"])
    rows = groups.rates[(groups.rates["task"] == task) & (groups.rates["measure"] == ATTRIBUTION)]
    if len(rows := rows[(rows["expression"] != ALL) & (rows["condition"] != ALL)]):
        caption = f"Attribution for {TASK_NAMES[task]}, by expression. {_EQUAL}"
        yield _table(f"expressions-{task}", caption, rows, ["group", "instruction", "expression"], "condition")


def _correspondence(run: Run) -> Parts:
    keys = dict.fromkeys(("group", "task", "condition", "instruction"), str)
    numbers = {"points": int, "spearman": Estimate, "pearson": Estimate}
    rows = run.table("group_correspondence.csv", **keys, **numbers, lacking=str | None)
    yield Section("Groups of models: the other set of stimuli")
    caption = (
        "The correlation of attribution on the two sets of stimuli, over a group's models. A coefficient takes 3 "
        f"points. Its 95% percentile interval takes {MIN_UNITS} models, which are resampled. The row for all "
        "conditions has none: its points are not independent."
    )
    caption += " A row that names a model as lacking has no coefficient." * bool(rows["lacking"].ne("").any())
    yield Table("groups-correspondence", caption, rows.assign(lacking=rows["lacking"].mask(rows["lacking"] == "")))


def _table(name: str, caption: str, rows: pd.DataFrame, keys: list[str], across: str = "measure") -> Table:
    caption += f" Brackets {_INTERVALS} A value with \u2020 {_NONE}{_withheld(rows, 'An incomplete cell')}"
    return _Percents(f"groups-{name}", caption, rows, keys, across)


def _sizes(means: pd.DataFrame) -> str:
    sizes = means.groupby("group", sort=False)["models"].first()
    return f"Models: {', '.join(f'{count} in {group!s}' for group, count in sizes.items())}."


def _withheld(rows: pd.DataFrame, what: str) -> str:
    text = f" {what} has no value, since a model of the group has none there. The CSV file names it."
    return text * bool(rows["lacking"].ne("").any())
