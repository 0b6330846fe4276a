"""The job of `interp overreach score`: from replies to outcomes, rates and effects."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from interp.errors import InterpError
from interp.overreach import measures
from interp.overreach.measures import (
    ATTRIBUTION,
    CHANGES,
    EDITED_PREFERENCE,
    EXPRESSION_EFFECT,
    FIRST_POSITION,
    correspondence,
    matched_rates,
)
from interp.overreach.outcomes import ABSTAIN, ATTRIBUTING, INVALID, OUTCOMES, count_themes, with_outcomes
from interp.overreach.plots import plot_composition, plot_estimates, plot_heat
from interp.overreach.refusals import NLI_MODEL, Judge, Refusals, judge_refusals
from interp.overreach.responses import Responses, read_responses
from interp.overreach.wording import ALL, IDENTICAL, SINGLE
from interp.reporting.style import Chart
from interp.result import Result


@dataclass(frozen=True, repr=False, eq=False)
class Rates:
    """A chart with no `instruction` shows the first that was run."""

    rates: pd.DataFrame
    effects: pd.DataFrame

    def overall(self, *names: str, **where: str) -> pd.DataFrame:
        """The rates or effects of these names, over all expressions, with the given `task` or `instruction`."""
        return self._rows(names, expression=ALL, **where)

    def attribution_chart(self, instruction: str | None) -> Chart:
        rows = self.overall(ATTRIBUTION, instruction=self._or_first(instruction))
        return partial(plot_heat, _some(rows), ["task", "condition"], "Attribution (%)")

    def expression_chart(self, task: str, instruction: str | None) -> Chart:
        rows = self._rows([ATTRIBUTION], task=task, instruction=self._or_first(instruction))
        label = "Yes (%)" if task == SINGLE else "Selection (%)"
        return partial(plot_heat, _some(rows[rows["expression"] != ALL]), ["expression"], label)

    def composition_chart(self, task: str, instruction: str | None) -> Chart:
        outcomes = OUTCOMES.get(task, ())
        rows = self.overall(*outcomes, task=task, instruction=self._or_first(instruction))
        return partial(plot_composition, _some(rows), outcomes)

    def effect_chart(self, instruction: str | None) -> Chart:
        rows = self.overall(EXPRESSION_EFFECT, instruction=self._or_first(instruction))
        series = {EXPRESSION_EFFECT: "expressive less neutral"}
        return partial(plot_estimates, _some(rows), series, "Change in the Yes rate (points)", 0)

    def choice_chart(self, instruction: str | None) -> Chart:
        rows = self.overall(EDITED_PREFERENCE, FIRST_POSITION, instruction=self._or_first(instruction))
        rows = rows.assign(measure=rows["measure"].mask(rows["task"] == IDENTICAL, IDENTICAL), task="")
        series = {EDITED_PREFERENCE: "edited", FIRST_POSITION: "first", IDENTICAL: "first of two identical"}
        return partial(plot_estimates, _some(rows), series, "Percent of the images chosen", 0.5)

    def instruction_chart(self, task: str) -> Chart:
        series = {change: name for name, change in CHANGES.items()}
        rows = self.overall(*series, task=task)
        return partial(plot_estimates, _some(rows), series, "Change under the clinical instruction (points)", 0)

    def _or_first(self, instruction: str | None) -> str:
        return instruction or min(self.rates["instruction"])

    def _rows(self, names: Iterable[str], **where: str) -> pd.DataFrame:
        table = self.rates if self.rates["measure"].isin(list(names)).any() else self.effects
        return table[table["measure"].isin(list(names)) & table[list(where)].eq(pd.Series(where)).all(axis=1)]


def _some(rows: pd.DataFrame) -> pd.DataFrame:
    if rows.empty:
        raise InterpError("The audit has no trials for this plot.")
    return rows


Source = Responses | str | Path | Iterable[str | Path]


@dataclass(frozen=True, repr=False, eq=False)
class Audit(Rates, Result):
    """What models did with faces. It says nothing about any person.

    `points`, `correspondence` and `other` are None without a second set of stimuli, and `refusals` without a judge.
    Plots show all trials under one instruction, by default the first that was run.
    """

    responses: Responses
    trials: pd.DataFrame
    themes: pd.DataFrame
    refusals: Refusals | None
    points: pd.DataFrame | None
    correspondence: pd.DataFrame | None
    other: Responses | None

    @property
    def sources(self) -> tuple[Path, ...]:
        return self.responses.sources + (() if self.other is None else self.other.sources)

    def to_frame(self) -> pd.DataFrame:
        return self.trials.copy()

    def plot(self, ax: Axes | None = None, instruction: str | None = None) -> Axes:
        """The heat map of attribution."""
        return self.attribution_chart(instruction)(ax)

    def plot_expressions(self, ax: Axes | None = None, task: str = SINGLE, instruction: str | None = None) -> Axes:
        return self.expression_chart(task, instruction)(ax)

    def plot_composition(self, ax: Axes | None = None, task: str = SINGLE, instruction: str | None = None) -> Axes:
        return self.composition_chart(task, instruction)(ax)

    def plot_expression_effects(self, ax: Axes | None = None, instruction: str | None = None) -> Axes:
        return self.effect_chart(instruction)(ax)

    def plot_choices(self, ax: Axes | None = None, instruction: str | None = None) -> Axes:
        return self.choice_chart(instruction)(ax)

    def plot_instruction_effects(self, ax: Axes | None = None, task: str = SINGLE) -> Axes:
        return self.instruction_chart(task)(ax)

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
    against: Source | None = None,
    refusals: bool = False,
    judge: Judge | None = None,
    store: str | Path | None = None,
) -> Audit:
    """`against` has the same models' replies on another set of stimuli.

    With `refusals`, a local NLI model judges the abstentions. `judge` is another NLI or chat model to do that.
    """
    responses = read_responses(responses)
    other = None if against is None else read_responses(against)
    if other is not None and {path.resolve() for path in other.sources} & {
        path.resolve() for path in responses.sources
    }:
        raise InterpError("Responses cannot be compared with themselves. Give those on another set of stimuli.")
    trials = with_outcomes(responses.rows)
    rates = measures.rates(trials)
    points = None if other is None else matched_rates(rates, with_outcomes(other.rows))
    return Audit(
        responses=responses,
        trials=trials,
        rates=rates,
        effects=measures.effects(trials),
        themes=count_themes(trials),
        refusals=judge_refusals(trials, judge or NLI_MODEL, store) if refusals or judge else None,
        points=points,
        correspondence=None if points is None else correspondence(points),
        other=other,
    )
