"""Is the shift specific to the preamble, or does any sentence of that length do as much?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from interp.model.model import Model
from interp.prompts.paired import Contrast, PairedPrompts, as_paired
from interp.prompts.phrases import null_preambles
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.direction import Direction
from interp.scaffold.effects import Effects, held_out, measure_effects
from interp.scaffold.plots import plot_null
from interp.stats.bootstrap import Estimate, mean_estimates, plain_means

MIN_NULL = 20
ALPHA = 0.05


@dataclass(frozen=True, repr=False, eq=False)
class NullTest(Result):
    """The contrast's shift among those of irrelevant preambles. `specific` is the verdict.

    Attributes:
        contrast: The two conditions.
        preambles, effects: The treated condition's first, and then the irrelevant ones.
        confounded: The conditions also differ beyond their preambles, which the null does not vary.
    """

    contrast: Contrast
    preambles: Sequence[str]
    effects: Effects
    confounded: bool = False

    @cached_property
    def shift(self) -> Estimate:
        """The treated condition's, in log-odds."""
        return mean_estimates(self.effects.shift[:1], self.effects.seed)[0]

    @property
    def null_shifts(self) -> np.ndarray:
        """Each irrelevant preamble's mean shift."""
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
        """The rank of the shift's size among all, as a share."""
        return (1 + self.as_large) / (1 + len(self.null_shifts)) if self.shift.n and not self.confounded else np.nan

    @property
    def specific(self) -> bool | None:
        """None when there are too few units or preambles for a verdict, or the contrast is confounded."""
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
    data: PairedPrompts,
    contrast: Sequence[str] | None = None,
    *,
    direction: Direction | None = None,
    store: str | Path | None = None,
    limit: int | None = None,
    generate: int | None = None,
) -> NullTest:
    """Rank the contrast's shift among those of 24 irrelevant preambles of the same length, on held-out units.

    Args:
        model, store, limit, generate: As for `capture`.
        data: A study, or paired prompts that mark a span "preamble".
        contrast: Two conditions, the baseline first. The default is the data's first two.
        direction: Also measure cosines to this. `limit` and `generate` then default to those it was fitted with.

    Example:
        >>> interp.null_test(model, study, limit=8).specific
    """
    names, runner = as_paired(data).contrast(contrast), Runner.of(model, store)
    data = data.for_conditions(names, runner.store)
    if direction is not None:
        limit, generate = direction.limit(limit), generate or direction.origin.generate
    baseline, treated = data.preambles(names, "The null")
    irrelevant = null_preambles(baseline, treated)
    variants = [*((name, None) for name in names), *product([data.slot(names)], irrelevant)]
    effects = measure_effects(runner, data, held_out(data, limit, direction), variants, direction, generate)
    return NullTest(names, [treated, *irrelevant], effects, data.differs_beyond_preamble(names))
