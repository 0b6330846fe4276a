"""Is the shift specific to the cue, or would other sentences do as much?"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import stdtr, stdtrit

from interp.errors import InterpError
from interp.model.model import Model
from interp.prompts.cue import Cue
from interp.prompts.paired import Contrast, PairedPrompts, as_paired, prepared
from interp.prompts.phrases import null_preambles
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.capture import Captured, capture
from interp.scaffold.cue import CueTest, cue_test
from interp.scaffold.direction import Direction, as_direction
from interp.scaffold.effects import FEW, Effects, few_of, held_out, measure_effects
from interp.scaffold.plots import plot_null
from interp.scaffold.shift import confidence_shift
from interp.stats.bootstrap import NEGLIGIBLE, Estimate, plain_means

MIN_NULL = 20


@dataclass(frozen=True, repr=False, eq=False)
class NullTest(Result):
    """A contrast in its one wording, among irrelevant preambles. That cannot show that a cue is specific.

    Attributes:
        contrast: The two conditions.
        exact: Its shift in log-odds, with an interval over all units.
        preambles, effects: The treated condition's first, and then the irrelevant ones, on the same few units.
        confounded: The conditions also differ beyond their preambles. No sentence can match that, so none is run.
    """

    contrast: Contrast
    exact: Estimate
    preambles: Sequence[str]
    effects: Effects
    confounded: bool = False

    @property
    def specific(self) -> None:
        """There is no such verdict for one wording. Give `null_test` a `cue`."""

    @property
    def null_shifts(self) -> np.ndarray:
        """Each irrelevant preamble's mean shift."""
        means = plain_means(self.effects.shift[1:])
        return means[np.isfinite(means)]

    @cached_property
    def excess(self) -> Estimate:
        """The shift less the irrelevant preambles' mean. Its interval excludes zero if it stands out from them."""
        null, own = self.null_shifts, plain_means(self.effects.shift[:1])[0]
        if len(null) < MIN_NULL or np.isnan(own):
            return Estimate(np.nan, np.nan, np.nan, len(null))
        excess, half = own - null.mean(), stdtrit(len(null) - 1, 0.975) * self._spread
        return Estimate(float(excess), float(excess - half), float(excess + half), len(null))

    @property
    def p_value(self) -> float:
        """Two-sided, for the treated preamble being one more irrelevant one."""
        if np.isnan(self.excess.value):
            return np.nan
        return float(2 * stdtr(len(self.null_shifts) - 1, -abs(self.excess.value) / self._spread))

    def to_frame(self) -> pd.DataFrame:
        roles = ["treated"] + ["irrelevant"] * (len(self.preambles) - 1)
        return pd.DataFrame({"preamble": self.preambles, "role": roles}).join(self.effects.means())

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_null(self.to_frame(), self.contrast[1], ax)

    def headline(self) -> str:
        own = f"this prompt shifts the log-odds by {self.exact:+.2f}"
        if np.isnan(self.excess.value):
            return f"{own}, and cannot be set against irrelevant preambles"
        return f"{own}, which is {self.excess:+.2f} from the mean of {len(self.null_shifts)} irrelevant preambles"

    @property
    def _spread(self) -> float:
        """Of one more irrelevant preamble about the others' mean."""
        return max(self.null_shifts.std(ddof=1) * np.sqrt(1 + 1 / len(self.null_shifts)), NEGLIGIBLE)


def null_test(
    model: Model | Runner,
    data: PairedPrompts,
    contrast: Sequence[str] | None = None,
    *,
    cue: Cue | None = None,
    direction: Direction | None = None,
    store: str | Path | None = None,
    limit: int | None = None,
    generate: int | None = None,
) -> CueTest | NullTest:
    """Test whether the shift is specific to the cue: in 32 wordings, against matched controls in the same sentences.

    With no cue to reword, the one wording is set against 24 irrelevant preambles, and `specific` is None.

    Args:
        model, store, limit, generate: As for `capture`.
        data: A study, or paired prompts that mark a span "preamble".
        contrast: Two conditions, the baseline first. The default is the data's first two.
        cue: What to reword. The default is a study's `[cue]`, or MRI if the contrast has the built-in preambles.
        direction: Gives the default `limit`, `generate` and opening. Irrelevant preambles get their cosines to it.

    Example:
        >>> test = interp.null_test(model, study, limit=8)
        >>> test.exact, test.worded, test.against, test.specific
    """
    names, runner = as_paired(data).contrast(contrast), Runner.of(model, store)
    if direction is not None:
        as_direction(direction).check_model(runner.identify(), advice="")
        limit, generate = direction.limit(limit), generate or direction.origin.generate
    data = prepared(data, names, runner.store, direction.origin if direction else None)
    data.preambles(names, "The null")
    with runner.unchanging():
        captured = capture(runner, data, names, limit=limit, generate=generate)
        if cue := cue_for(data, names, cue):
            return cue_test(runner, data, captured, cue)
        return irrelevant_null(runner, data, captured, direction, FEW)


def cue_for(data: PairedPrompts, contrast: Contrast, chosen: Cue | None) -> Cue | None:
    """None also if the conditions differ by more than a sentence, such as by an image."""
    if not (chosen is None or isinstance(chosen, Cue)):
        raise InterpError('A cue is an interp.Cue, such as interp.Cue(["a biopsy image", "a histology slide"]).')
    return None if data.differs_beyond_preamble(contrast) else chosen or data.cue(contrast)


def irrelevant_null(
    runner: Runner, data: PairedPrompts, captured: Captured, direction: Direction | None, most: int | None
) -> NullTest:
    """On at most so many held-out units. `captured` has the contrast, and sets the sample and the mode."""
    names, origin = data.contrast(captured.conditions), captured.origin
    (baseline, treated), confounded = data.preambles(names, "The null"), data.differs_beyond_preamble(names)
    irrelevant = [] if confounded else null_preambles(baseline, treated)
    variants = [*((name, None) for name in names), *product([names[1]], irrelevant)]
    units = few_of(data, held_out(data, origin.limit, direction), most)
    effects = measure_effects(runner, data, units, variants, direction, origin.generate)
    return NullTest(names, confidence_shift(captured).log_odds["all"], [treated, *irrelevant], effects, confounded)
