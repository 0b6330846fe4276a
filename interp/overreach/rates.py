"""An audit's aggregate tables, and the rows of them that each chart shows."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import pandas as pd

from interp.errors import InterpError
from interp.overreach.measures import ATTRIBUTION, CHANGES, EDITED_PREFERENCE, EXPRESSION_EFFECT, FIRST_POSITION
from interp.overreach.naming import ALL
from interp.overreach.outcomes import OUTCOMES
from interp.overreach.wording import IDENTICAL, SINGLE
from interp.plots.overreach import plot_composition, plot_estimates, plot_heat
from interp.plots.style import Chart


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
