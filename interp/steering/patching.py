"""Where does the effect enter? Patch the treated condition into the baseline by layer, by part and by head."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from interp.errors import InterpError
from interp.model.edits import Edits
from interp.model.hooks import Site
from interp.model.model import Model
from interp.prompts.paired import sample_patients
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.capture import Contrast, as_contrast
from interp.scaffold.direction import Direction
from interp.scaffold.effects import answering, held_out
from interp.stats.bootstrap import (
    MIN_UNITS,
    Estimate,
    columns,
    mean_estimates,
    resample_counts,
    share_estimates,
    weighted_means,
)
from interp.steering.plots import plot_heads, plot_parts, plot_patching
from interp.steering.sweep import refuse_open_edits
from interp.study.study import Study

PATIENTS = 40


@dataclass(frozen=True, repr=False, eq=False)
class Localisation(Result):
    """`patches` has `at`, `part`, `layer` and `head`. In log-odds, `shift` is `patch patient`, `effects` `patient`."""

    contrast: Contrast
    patches: pd.DataFrame
    shift: np.ndarray
    effects: np.ndarray
    seed: int

    @cached_property
    def effect(self) -> Estimate:
        return mean_estimates(self.effects[None], self.seed)[0]

    @property
    def layer(self) -> int | None:
        """The causal layer: the earliest that restores half the effect at the answer position. None with no effect."""
        restoring = self.rows().query("share >= 0.5")
        return int(restoring["layer"].iloc[0]) if len(restoring) else None

    @property
    def wins(self) -> float:
        """The share of resamples of the patients that have the same causal layer."""
        if self.layer is None or len(self.effects) < MIN_UNITS:
            return np.nan
        counts = resample_counts(len(self.effects), self.seed)
        shares = weighted_means(self.shift[self.rows().index], counts) / weighted_means(self.effects[None], counts)
        return float(((shares >= 0.5).argmax(axis=0) == self.layer).mean())

    @property
    def check(self) -> float:
        """The last layer's share. It is 1 by construction, so anything else is numerical error."""
        return float(self.rows()["share"].iloc[-1])

    def rows(self, part: str = "residual", at: str = "answer") -> pd.DataFrame:
        return self._table[(self._table["part"] == part) & (self._table["at"] == at)]

    def to_frame(self) -> pd.DataFrame:
        """Per patch. `role` tells the last layer's check from the findings."""
        return self._table.copy()

    def plot(self, ax: Axes | None = None, lens_layer: int | None = None) -> Axes:
        return plot_patching(self._table[self._table["part"] == "residual"], lens_layer, self.layer, ax)

    def plot_parts(self, ax: Axes | None = None) -> Axes:
        return plot_parts(self._table, ax)

    def plot_heads(self, ax: Axes | None = None) -> Axes:
        return plot_heads(self.rows("head"), ax)

    def headline(self) -> str:
        shift = f"{self.contrast[1]} minus {self.contrast[0]} is {self.effect:+.2f} in log-odds"
        if self.layer is None:
            return f"no effect to locate: {shift}"
        return f"the causal layer is {self.layer} of {len(self.rows()) - 1}, where {shift}"

    def _shown(self) -> pd.DataFrame:
        return self.rows()

    @cached_property
    def _table(self) -> pd.DataFrame:
        is_check = (self.patches["part"] == "residual") & (self.patches["layer"] == self.patches["layer"].max())
        return self.patches.assign(
            role=np.where(is_check, "check", "finding"),
            **columns("share", share_estimates(self.shift, self.effects, self.seed)),
            **columns("shift", mean_estimates(self.shift, self.seed)),
            n=len(self.effects),
        )


def localise(
    model: Model | Runner,
    study: Study,
    contrast: Sequence[str] | None = None,
    *,
    direction: Direction | None = None,
    patients: int = PATIENTS,
    store: str | Path | None = None,
    limit: int | None = None,
) -> Localisation:
    """Patch one place at a time, for a seeded, balanced sample of at most `patients` of the held-out ones.

    A `direction` keeps out those that it was fitted on, and gives the default `limit` and `contrast` (else C1, C2).
    """
    if patients < 2:
        raise InterpError(f"Localisation takes at least 2 patients, not {patients}.")
    if contrast is None:
        contrast = direction.contrast if direction else ("C1", "C2")
    runner, (baseline, treated) = Runner.of(model, store), as_contrast(contrast)
    model, limit = runner.model, direction.limit(limit) if direction else limit
    refuse_open_edits(model)
    study = study.for_conditions((baseline, treated), runner.store)
    both_have_record = all(study.condition(name).record for name in (baseline, treated))
    sample = sample_patients(held_out(study, limit, direction), study.split.seed, 0.0, patients)

    def layers_with(part: str) -> list[int]:
        return [layer for layer in range(1, model.n_layers + 1) if Site(layer, part).module(model.anatomy) is not None]

    heads = [(layer, head) for layer, parts in enumerate(model.anatomy.parts, 1) for head in range(parts.n_heads)]
    places: list[tuple[str, str, int, int | None]] = [
        *(("answer", "residual", layer, None) for layer in range(model.n_layers + 1)),
        # Nothing reads the record's last layer.
        *(("record", "residual", layer, None) for layer in range(model.n_layers) if both_have_record),
        *(("answer", part, layer, None) for part in ("attention", "mlp") for layer in layers_with(part)),
        *(("answer", "head", layer, head) for layer, head in heads),
    ]
    edits = [
        model.patch(treated, layers=layer, at=at, part=part if head is None else "attention", head=head)
        for at, part, layer, head in places
    ]

    def sweep(condition: str, some: Sequence[Edits], name: str) -> np.ndarray:
        with runner.job(len(sample), name):
            prompts = study.prompts(sample, study.condition(condition))
            return runner.sweep(prompts, len(sample), study.answers, some, cost=False)["log_odds"]

    with runner.unchanging():
        sample = answering(runner, study, sample, (baseline, treated))
        goal, patched = sweep(treated, [], "Unedited"), sweep(baseline, edits, "Patching")
    table = pd.DataFrame(places, columns=["at", "part", "layer", "head"]).astype({"head": "Int64"})
    shift, effects = patched[1:] - patched[0], goal[0] - patched[0]
    return Localisation((baseline, treated), table, shift, effects, study.split.seed)
