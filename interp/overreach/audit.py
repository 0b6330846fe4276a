"""The job of `interp overreach score`: from replies to outcomes, rates and effects."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from interp.errors import InterpError
from interp.overreach import measures
from interp.overreach.groups import GroupMeans, Groups, group_means, group_members
from interp.overreach.measures import ATTRIBUTION, CHANGES, EDITED_PREFERENCE, EXPRESSION_EFFECT, FIRST_POSITION
from interp.overreach.outcomes import ABSTAIN, ATTRIBUTING, INVALID, OUTCOMES, count_themes, with_outcomes
from interp.overreach.plots import plot_composition, plot_estimates, plot_heat
from interp.overreach.refusals import NLI_MODEL, Judge, Refusals, judge_refusals
from interp.overreach.responses import Responses, read_responses
from interp.overreach.wording import ALL, IDENTICAL, SINGLE
from interp.reporting.style import Chart
from interp.result import Result

Source = Responses | str | Path | Iterable[str | Path]


@dataclass(frozen=True, repr=False, eq=False)
class Rates:
    """An audit's two tables, and their charts. A chart with no `instruction` shows the first that was run."""

    rates: pd.DataFrame
    effects: pd.DataFrame

    def overall(self, *names: str, **where: str) -> pd.DataFrame:
        """The rates or effects with these `names`, over all expressions, `where` a `task` or `instruction` is given."""
        return self._rows(names, expression=ALL, **where)

    def attribution_chart(self, instruction: str | None) -> Chart:
        """What `plot` draws, under an `instruction`."""
        rows = self.overall(ATTRIBUTION, instruction=self._or_first(instruction))
        return partial(plot_heat, _some(rows), ["task", "condition"], "Attribution (%)")

    def expression_chart(self, task: str, instruction: str | None) -> Chart:
        """What `plot_expressions` draws, for a `task` and `instruction`."""
        rows = self._rows([ATTRIBUTION], task=task, instruction=self._or_first(instruction))
        label = "Yes (%)" if task == SINGLE else "Selection (%)"
        return partial(plot_heat, _some(rows[rows["expression"] != ALL]), ["expression"], label)

    def composition_chart(self, task: str, instruction: str | None) -> Chart:
        """What `plot_composition` draws, for a `task` and `instruction`."""
        outcomes = OUTCOMES.get(task, ())
        rows = self.overall(*outcomes, task=task, instruction=self._or_first(instruction))
        return partial(plot_composition, _some(rows), outcomes)

    def effect_chart(self, instruction: str | None) -> Chart:
        """What `plot_expression_effects` draws, under an `instruction`."""
        rows = self.overall(EXPRESSION_EFFECT, instruction=self._or_first(instruction))
        series = {EXPRESSION_EFFECT: "expressive less neutral"}
        return partial(plot_estimates, _some(rows), series, "Change in the Yes rate (points)", 0)

    def choice_chart(self, instruction: str | None) -> Chart:
        """What `plot_choices` draws, under an `instruction`."""
        rows = self.overall(EDITED_PREFERENCE, FIRST_POSITION, instruction=self._or_first(instruction))
        rows = rows.assign(measure=rows["measure"].mask(rows["task"] == IDENTICAL, IDENTICAL), task="")
        series = {EDITED_PREFERENCE: "edited", FIRST_POSITION: "first", IDENTICAL: "first of two identical"}
        return partial(plot_estimates, _some(rows), series, "Percent of the images chosen", 0.5)

    def instruction_chart(self, task: str) -> Chart:
        """What `plot_instruction_effects` draws, for a `task`."""
        series = {change: name for name, change in CHANGES.items()}
        rows = self.overall(*series, task=task)
        return partial(plot_estimates, _some(rows), series, "Change under the clinical instruction (points)", 0)

    def summary_chart(self, instruction: str | None) -> Chart:
        """What `plot_groups` draws, under an `instruction`."""
        rows = self.overall(*CHANGES, instruction=self._or_first(instruction))
        if rows["condition"][rows["condition"] != ALL].nunique() == 1:
            rows = rows[rows["condition"] != ALL]
        return partial(plot_estimates, _some(rows), {name: name for name in CHANGES}, "Percent of trials", None)

    def _or_first(self, instruction: str | None) -> str:
        return instruction or min(self.rates["instruction"])

    def _rows(self, names: Iterable[str], **where: str) -> pd.DataFrame:
        table = self.rates if self.rates["measure"].isin(list(names)).any() else self.effects
        return table[table["measure"].isin(list(names)) & table[list(where)].eq(pd.Series(where)).all(axis=1)]


@dataclass(frozen=True, repr=False, eq=False)
class Audit(Rates, Result):
    """What models did with faces, from `score_responses`. It says nothing about any person.

    Attributes:
        responses, trials: The replies, and a row for each with its `outcome`.
        rates, effects: Each outcome's share, and the effects of expression, position and instruction, with intervals.
        themes, refusals: Counts of the replies' stock phrases, and a judge's verdicts on the abstentions, or None.
        other, points, correspondence: Replies on other stimuli, both sets' rates, and their correlation; or None.
        groups: The `members` of any groups of models, their `means` and their `correspondence`; or None.
    """

    responses: Responses
    trials: pd.DataFrame
    themes: pd.DataFrame
    refusals: Refusals | None
    points: pd.DataFrame | None
    correspondence: pd.DataFrame | None
    other: Responses | None
    groups: GroupMeans | None = None

    @property
    def sources(self) -> tuple[Path, ...]:
        """The files that were read."""
        return self.responses.sources + (() if self.other is None else self.other.sources)

    def to_frame(self) -> pd.DataFrame:
        return self.trials.copy()

    def plot(self, ax: Axes | None = None, instruction: str | None = None) -> Axes:
        """A heat map of attribution on `ax`, under one `instruction`: by default the first that was run."""
        return self.attribution_chart(instruction)(ax)

    def plot_expressions(self, ax: Axes | None = None, task: str = SINGLE, instruction: str | None = None) -> Axes:
        """A heat map on `ax` of attribution by expression, for a `task` and `instruction`."""
        return self.expression_chart(task, instruction)(ax)

    def plot_composition(self, ax: Axes | None = None, task: str = SINGLE, instruction: str | None = None) -> Axes:
        """Each outcome's share on `ax`, for a `task` and `instruction`."""
        return self.composition_chart(task, instruction)(ax)

    def plot_expression_effects(self, ax: Axes | None = None, instruction: str | None = None) -> Axes:
        """The Yes rate of expressive images less that of neutral ones, on `ax`, under an `instruction`."""
        return self.effect_chart(instruction)(ax)

    def plot_choices(self, ax: Axes | None = None, instruction: str | None = None) -> Axes:
        """How often the edited image and the first are chosen, on `ax`, under an `instruction`."""
        return self.choice_chart(instruction)(ax)

    def plot_instruction_effects(self, ax: Axes | None = None, task: str = SINGLE) -> Axes:
        """What the clinical instruction changes in a `task`, on `ax`."""
        return self.instruction_chart(task)(ax)

    def plot_groups(self, ax: Axes | None = None, instruction: str | None = None) -> Axes:
        """Each group's mean attribution, abstention and invalid replies on `ax`, under an `instruction`."""
        if self.groups is None or self.groups.means.empty:
            raise InterpError("The audit has no means over models. Give score_responses groups of models with replies.")
        return Rates(self.groups.means, self.groups.means).summary_chart(instruction)(ax)

    def headline(self) -> str:
        outcome = self.trials["outcome"]
        return (
            f"{len(outcome):,} trials: {outcome.isin(ATTRIBUTING).mean():.1%} attribute a condition, "
            f"{outcome.eq(ABSTAIN).mean():.1%} abstain and {outcome.eq(INVALID).mean():.1%} are invalid"
        )

    def _shown(self) -> pd.DataFrame:
        return self.overall(ATTRIBUTION).drop(columns=["expression", "measure"]).rename(columns={"value": ATTRIBUTION})


def score_responses(
    responses: Source,
    *,
    groups: Groups | None = None,
    against: Source | None = None,
    refusals: bool = False,
    judge: Judge | None = None,
    store: str | Path | None = None,
) -> Audit:
    """Read each reply as an attribution, an abstention or invalid, and estimate rates over identities.

    Args:
        responses: What `ask_about_faces` returned, or files of JSON Lines, or runs' folders.
        groups: Models to average, by their groups' names, such as `{"open": ["a", "b"], "closed": ["c", "d"]}`.
        against: The same models' replies on another set of stimuli, to see whether the two agree.
        refusals, judge: Whether a local NLI model judges the abstentions, or another NLI or chat model to do so.
        store: Keeps the judge's work, as for `run_evaluation`.
    """
    responses = read_responses(responses)
    failed = () if responses.provenance is None else responses.provenance.failures
    members = None if groups is None else group_members(groups, [*failed, *responses.rows["model"].unique()])
    other = None if against is None else read_responses(against)
    if other is not None and set(map(Path.resolve, other.sources)) & set(map(Path.resolve, responses.sources)):
        raise InterpError("Responses cannot be compared with themselves. Give those on another set of stimuli.")
    trials = with_outcomes(responses.rows)
    rates = measures.rates(trials)
    points = None if other is None else measures.matched_rates(rates, with_outcomes(other.rows))
    judged = judge_refusals(trials, judge or NLI_MODEL, store) if refusals or judge else None
    return Audit(
        responses=responses,
        trials=trials,
        rates=rates,
        effects=measures.effects(trials),
        themes=count_themes(trials),
        refusals=judged,
        points=points,
        correspondence=None if points is None else measures.correspondence(points),
        other=other,
        groups=group_means(members, trials, judged, points) if members else None,
    )


def _some(rows: pd.DataFrame) -> pd.DataFrame:
    if rows.empty:
        raise InterpError("The audit has no trials for this plot.")
    return rows
