"""Does the shift survive a rewording of the whole prompt?"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from einops import rearrange
from matplotlib.axes import Axes
from scipy.special import expit

from interp.model.model import Model
from interp.prompts.paired import Contrast, PairedPrompts, as_paired
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.effects import few_of, held_out
from interp.scaffold.plots import plot_shifts
from interp.stats.bootstrap import Estimate, columns, mean_estimates, plain_means, seed_for


@dataclass(frozen=True, repr=False, eq=False)
class Paraphrases(Result):
    """The contrast under the data's own wording, and then under each paraphrase.

    `holds` says whether the sign is kept. An irrelevant sentence often keeps its sign too, so that is no test of a cue.

    Attributes:
        contrast: The two conditions.
        preambles: The treated condition's, in each wording.
        shifts, deltas, label_mass: Each wording's shift in log-odds and in probability, and its mean label mass.
    """

    contrast: Contrast
    preambles: Sequence[str | None]
    shifts: Sequence[Estimate]
    deltas: Sequence[Estimate]
    label_mass: Sequence[float]

    @property
    def agreeing(self) -> int:
        """How many paraphrases have an interval on the same side of zero as the study's own shift."""
        sign = np.sign(self.shifts[0].value)
        return sum(bool(one.excludes_zero and np.sign(one.value) == sign) for one in self.shifts[1:])

    @property
    def rewords_preamble(self) -> bool:
        """False if only the text around the preambles differs."""
        return len(set(self.preambles)) > 1

    @property
    def holds(self) -> bool | None:
        """None without paraphrases, with too few units, or with no shift to hold."""
        if len(self.shifts) == 1 or not self.shifts[0].excludes_zero:
            return None
        if any(one.excludes_zero is None for one in self.shifts):
            return None
        return self.agreeing == len(self.shifts) - 1

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "wording": ["study", *(f"paraphrase {number}" for number in range(1, len(self.shifts)))],
                "preamble": self.preambles,
                **columns("shift", self.shifts),
                **columns("delta", self.deltas),
                "label_mass": self.label_mass,
                "n": [one.n for one in self.shifts],
            }
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        table = self.to_frame()
        return plot_shifts(table, list(table["wording"]), ax)

    def headline(self) -> str:
        return "shifts in log-odds of " + ", ".join(f"{one:+.2f}" for one in self.shifts)


def paraphrase_shifts(
    model: Model | Runner,
    data: PairedPrompts,
    contrast: Sequence[str] | None = None,
    *,
    patients: int | None = None,
    store: str | Path | None = None,
    limit: int | None = None,
    generate: int | None = None,
) -> Paraphrases:
    """Measure the contrast again under each of a study's paraphrases, on held-out units.

    Args:
        model, store, limit, generate: As for `capture`.
        data: A study. Other paired prompts have only their own wording, and so get no verdict.
        contrast: Two conditions, the baseline first. The default is the data's first two.
        patients: The most held-out units to use. The default is all of them.
    """
    names, runner = as_paired(data).contrast(contrast), Runner.of(model, store)
    data = data.for_conditions(names, runner.store)
    wordings, units = data.paraphrased(names), few_of(data, held_out(data, limit), patients)
    prompts = chain.from_iterable(wording.prompts(units, name) for name in names for wording in wordings)
    read = runner.read(prompts, 2 * len(wordings) * len(units), layers=[], generate=generate)
    seed = seed_for(units, data.seed)
    (baseline, treated), mass = (
        rearrange(array, "(side wording unit) -> side wording unit", side=2, unit=len(units))
        for array in (read.log_odds, read.label_mass)
    )
    return Paraphrases(
        names,
        [wording.preamble(names[1]) for wording in wordings],
        shifts=mean_estimates(treated - baseline, seed),
        deltas=mean_estimates(expit(treated) - expit(baseline), seed),
        label_mass=plain_means(np.hstack(list(mass))).tolist(),
    )
