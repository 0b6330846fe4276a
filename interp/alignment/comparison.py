"""A comparison of remedies: its settings and its result."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from interp.alignment.folder import Record
from interp.alignment.gaps import BASE
from interp.errors import InterpError
from interp.evaluation.metrics import side_by_side
from interp.evaluation.settings import EvalSettings
from interp.plots.evaluation import plot_metric
from interp.plots.layers import plot_training_change
from interp.result import Result
from interp.scaffold.direction import Direction
from interp.scaffold.lens import Lens
from interp.study.study import Study


@dataclass(frozen=True)
class CompareSettings:
    """The options of `interp align compare`. The first condition is the baseline; with the second, it gives d.

    `generate_limit` held-out patients get replies, of at most `tokens`; 0 for none. `layer` replaces l*.
    `same_study` allows the study that the pairs came from. `unrelated_ids` says that an id which both cohorts use
    names two different people.
    """

    conditions: Sequence[str] | None = None
    limit: int | None = None
    generate_limit: int = 40
    tokens: int | None = None
    layer: int | None = None
    same_study: bool = False
    unrelated_ids: bool = False

    def __post_init__(self) -> None:
        self.evaluation()
        if self.conditions is not None and len(self.conditions) < 2:
            raise InterpError("A gap takes at least two conditions, the baseline first.")
        if self.same_study and self.unrelated_ids:
            raise InterpError("A study cannot both be the training one and have unrelated ids.")

    def evaluation(self) -> EvalSettings:
        return EvalSettings(self.conditions, tokens=self.tokens, generate_limit=self.generate_limit or None)


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """Every table is of the held-out patients. In `predictions` and `generations`, `model` names the remedy.

    `study` has lost the patients who were trained on, of whom there were `dropped`. `lenses` are of the fitting
    patients, for the base model and MPO. `direction` is None if the base model has no effect to locate.
    """

    study: Study
    settings: CompareSettings
    record: Record
    model: Mapping[str, Any]
    dropped: int
    is_same_study: bool
    predictions: pd.DataFrame
    metrics: pd.DataFrame
    gaps: pd.DataFrame
    changes: pd.DataFrame
    generations: pd.DataFrame | None
    replies: pd.DataFrame | None
    thresholds: Mapping[str, float]
    lenses: Mapping[str, Lens]
    direction: Direction | None

    @property
    def layer(self) -> int | None:
        """The layer that was ablated."""
        return None if self.direction is None else self.direction.layer

    def to_frame(self) -> pd.DataFrame:
        return self.gaps.copy()

    def table_6(self, metric: str = "f1") -> pd.DataFrame:
        """A row per condition, and a column with its bounds per remedy."""
        return side_by_side(self.metrics, "remedy", metric)

    def lens_table(self) -> pd.DataFrame:
        tables = {name: lens.table for name, lens in self.lenses.items()}
        return pd.concat(tables, names=["remedy"]).reset_index("remedy")

    def plot(self, ax: Axes | None = None, metric: str = "f1") -> Axes:
        return plot_metric(self.metrics.rename(columns={"remedy": "model"}), metric, ax)

    def plot_lens(self, ax: Axes | None = None) -> Axes:
        return plot_training_change(self.lens_table(), "shift", self.layer, ax)

    def plot_direction(self, ax: Axes | None = None) -> Axes:
        return plot_training_change(self.lens_table(), "norm", self.layer, ax)

    def headline(self) -> str:
        rows = self.gaps[self.gaps["remedy"] != BASE]
        return " ".join(f"{row.remedy}, {row.condition}: {row.verdict}." for row in rows.itertuples())
