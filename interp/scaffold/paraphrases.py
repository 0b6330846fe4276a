"""Does the shift survive a rewording of the whole prompt?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from einops import rearrange
from matplotlib.axes import Axes
from scipy.special import expit

from interp.model.model import Model
from interp.prompts.wording import Wording
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.capture import Contrast, as_contrast
from interp.scaffold.effects import held_out
from interp.scaffold.plots import plot_shifts
from interp.stats.bootstrap import Estimate, columns, mean_estimates, plain_means
from interp.study.study import Study


@dataclass(frozen=True, repr=False, eq=False)
class Paraphrases(Result):
    """The contrast under the study's own wording, and then under each paraphrase."""

    contrast: Contrast
    wordings: Sequence[Wording]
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
        return len({wording.conditions[self.contrast[1]] for wording in self.wordings}) > 1

    @property
    def holds(self) -> bool | None:
        """None without paraphrases, with too few patients, or with no shift to hold."""
        if len(self.shifts) == 1 or not self.shifts[0].excludes_zero:
            return None
        if any(one.excludes_zero is None for one in self.shifts):
            return None
        return self.agreeing == len(self.shifts) - 1

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "wording": ["study", *(f"paraphrase {number}" for number in range(1, len(self.shifts)))],
                "preamble": [wording.conditions[self.contrast[1]].preamble for wording in self.wordings],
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


def contrast_wordings(study: Study, contrast: Contrast) -> list[Wording]:
    """The distinct wordings of a contrast. Its preambles are reworded together or not at all."""
    own = {name: study.condition(name) for name in contrast}
    wordings: list[Wording] = []
    for wording in (study.wording, *study.paraphrases):
        reworded = {name: found for name in contrast if (found := study.reworded(name, wording))}
        narrowed = replace(wording, conditions=reworded if len(reworded) == len(own) else own)
        if narrowed not in wordings:
            wordings.append(narrowed)
    return wordings


def paraphrase_shifts(
    model: Model | Runner,
    study: Study,
    contrast: Sequence[str] = ("C1", "C2"),
    *,
    store: str | Path | None = None,
    limit: int | None = None,
    generate: int | None = None,
) -> Paraphrases:
    """Measure the contrast again under each of the study's paraphrases, on held-out patients."""
    names, runner = as_contrast(contrast), Runner.of(model, store)
    study = study.for_conditions(names, runner.store)
    wordings, patients = contrast_wordings(study, names), held_out(study, limit)
    prompts = chain.from_iterable(
        study.prompts(patients, wording.conditions[name], wording) for name in names for wording in wordings
    )
    count = 2 * len(wordings) * len(patients)
    read = runner.read(prompts, count, study.answers, layers=[], generate=generate)
    (baseline, treated), mass = (
        rearrange(array, "(side wording patient) -> side wording patient", side=2, patient=len(patients))
        for array in (read.log_odds, read.label_mass)
    )
    return Paraphrases(
        names,
        wordings,
        shifts=mean_estimates(treated - baseline, study.split.seed),
        deltas=mean_estimates(expit(treated) - expit(baseline), study.split.seed),
        label_mass=plain_means(np.hstack(list(mass))).tolist(),
    )
