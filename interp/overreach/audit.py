"""The job of `interp overreach score`: from replies to outcomes, rates and effects."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from interp.errors import InterpError
from interp.overreach import measures
from interp.overreach.correspondence import correspondence, matched_rates
from interp.overreach.judges import NLI_MODEL, Judge
from interp.overreach.measures import ATTRIBUTION
from interp.overreach.outcomes import ABSTAIN, ATTRIBUTING, INVALID, with_outcomes
from interp.overreach.rates import Rates
from interp.overreach.refusals import Refusals, judge_refusals
from interp.overreach.responses import Responses, read_responses
from interp.overreach.themes import count_themes
from interp.overreach.wording import SINGLE
from interp.result import Result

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
