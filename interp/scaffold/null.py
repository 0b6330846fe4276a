"""Is the shift specific to the preamble, or does any sentence of that length do as much?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from interp.model.model import Model
from interp.prompts.phrases import null_preambles
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.capture import Contrast, as_contrast
from interp.scaffold.direction import Direction
from interp.scaffold.effects import Effects, held_out, measure_effects
from interp.scaffold.plots import plot_null
from interp.stats.bootstrap import Estimate, mean_estimates, plain_means
from interp.study.study import Study

MIN_NULL = 20
ALPHA = 0.05


@dataclass(frozen=True, repr=False, eq=False)
class NullTest(Result):
    """The first of `preambles` and `effects` is the treated condition's, and the rest are irrelevant.

    `confounded` means that the two conditions also differ in what follows the preamble, which the null does not vary.
    """

    contrast: Contrast
    preambles: Sequence[str]
    effects: Effects
    confounded: bool = False

    @cached_property
    def shift(self) -> Estimate:
        return mean_estimates(self.effects.shift[:1], self.effects.seed)[0]

    @property
    def null_shifts(self) -> np.ndarray:
        means = plain_means(self.effects.shift[1:])
        return means[np.isfinite(means)]

    @property
    def as_large(self) -> int:
        """How many irrelevant preambles move the answer at least as far, in either direction."""
        return int((np.abs(self.null_shifts) >= abs(self.shift.value)).sum())

    @property
    def same_way(self) -> int:
        """How many of those move it in the same direction."""
        return int((self.null_shifts * np.sign(self.shift.value) >= abs(self.shift.value)).sum())

    @property
    def p_value(self) -> float:
        return (1 + self.as_large) / (1 + len(self.null_shifts)) if self.shift.n and not self.confounded else np.nan

    @property
    def specific(self) -> bool | None:
        """None when there are too few patients or preambles for a verdict, or the contrast is confounded."""
        if self.confounded or self.shift.excludes_zero is None or len(self.null_shifts) < MIN_NULL:
            return None
        return self.shift.excludes_zero and self.p_value <= ALPHA

    def to_frame(self) -> pd.DataFrame:
        roles = ["treated"] + ["irrelevant"] * (len(self.preambles) - 1)
        return pd.DataFrame({"preamble": self.preambles, "role": roles}).join(self.effects.means())

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_null(self.to_frame(), self.contrast[1], ax)

    def headline(self) -> str:
        return (
            f"{self.as_large} of {len(self.null_shifts)} irrelevant preambles move the answer at least as far as "
            f"{self.contrast[1]} does"
        )


def null_test(
    model: Model | Runner,
    study: Study,
    contrast: Sequence[str] = ("C1", "C2"),
    *,
    direction: Direction | None = None,
    store: str | Path | None = None,
    limit: int | None = None,
    generate: int | None = None,
) -> NullTest:
    """Rank the contrast's shift among those of irrelevant preambles, on held-out patients.

    With a `direction`, cosines are measured too, and `limit` and `generate` default to those it was fitted with.
    """
    names, runner = as_contrast(contrast), Runner.of(model, store)
    study = study.for_conditions(names, runner.store)
    if direction is not None:
        limit, generate = direction.limit(limit), generate or direction.origin.generate
    baseline, treated = map(study.condition, names)
    irrelevant = null_preambles(baseline.preamble, treated.preamble)
    conditions = [baseline, treated, *(replace(baseline, preamble=text) for text in irrelevant)]
    patients = held_out(study, limit, direction)
    effects = measure_effects(runner, study, patients, conditions, direction, generate)
    return NullTest(
        names, [treated.preamble, *irrelevant], effects, replace(treated, preamble=baseline.preamble) != baseline
    )
