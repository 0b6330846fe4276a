"""Where does the effect enter? Patch the treated condition into the baseline by layer, by part and by head."""

import logging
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
from interp.model.placing import Placement
from interp.prompts.paired import Contrast, PairedPrompts, as_paired, prepared, sample_units
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.direction import Direction
from interp.scaffold.effects import answering, held_out
from interp.stats.bootstrap import (
    Estimate,
    Seed,
    columns,
    mean_estimates,
    resample_counts,
    seed_for,
    share_estimates,
    weighted_means,
)
from interp.steering.plots import plot_heads, plot_parts, plot_patching
from interp.steering.sweep import refuse_open_edits

PATIENTS = 40

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False, eq=False)
class Localisation(Result):
    """How much of the effect each single patch restores. `layer` and `heads` are the short answer.

    Attributes:
        contrast: The baseline, which is patched, and the treated condition, which patches are taken from.
        patches: `at`, `part`, `layer` and `head` of each. A block's parts go by the layer that it writes, so block b,
            counted from 0, is layer b + 1.
        shift: `patch unit`: what each does to the log-odds.
        effects: `unit`: what the whole treated condition does.
        seed: What resamples the units.
    """

    contrast: Contrast
    patches: pd.DataFrame
    shift: np.ndarray
    effects: np.ndarray
    seed: Seed

    @cached_property
    def effect(self) -> Estimate:
        """The mean shift in log-odds, of which each patch restores a share."""
        return mean_estimates(self.effects[None], self.seed)[0]

    @property
    def layer(self) -> int | None:
        """The causal layer: the earliest that restores half the effect at the answer position. None with no effect."""
        restoring = self.rows().query("share >= 0.5")
        return int(restoring["layer"].iloc[0]) if len(restoring) else None

    @property
    def wins(self) -> float:
        """The share of resamples of the units that have the same causal layer."""
        if self.layer is None or self.effect.excludes_zero is None:
            return np.nan
        counts = resample_counts(len(self.effects), self.seed)
        shares = weighted_means(self.shift[self.rows().index], counts) / weighted_means(self.effects[None], counts)
        return float(((shares >= 0.5).argmax(axis=0) == self.layer).mean())

    @property
    def check(self) -> float:
        """The last layer's share. It is 1 by construction, so anything else is numerical error."""
        return float(self.rows()["share"].iloc[-1])

    @property
    def heads(self) -> pd.DataFrame:
        """Every head at the answer position, by `block` and `head` from 0, with those that restore the most first."""
        heads = self.rows("head").assign(block=lambda rows: rows["layer"] - 1).filter(regex="^(block|head|share|shift)")
        heads = heads.sort_values("shift", ascending=self.effect.value < 0, ignore_index=True)
        return heads[["block", *heads.columns[:-1]]]

    def rows(self, part: str = "residual", at: str = "answer") -> pd.DataFrame:
        """The table's rows for a `part` ("residual", "attention", "mlp" or "head"), `at` the answer or a span."""
        return self._table[(self._table["part"] == part) & (self._table["at"] == at)]

    def to_frame(self) -> pd.DataFrame:
        """Per patch. `role` tells the last layer's check from the findings."""
        return self._table.copy()

    def plot(self, ax: Axes | None = None, lens_layer: int | None = None) -> Axes:
        """Draw each layer's share on `ax`. A `lens_layer` is marked as l*."""
        return plot_patching(self._table[self._table["part"] == "residual"], lens_layer, self.layer, ax)

    def plot_parts(self, ax: Axes | None = None) -> Axes:
        """Draw the shares of each block's attention and MLP on `ax`."""
        return plot_parts(self._table, ax)

    def plot_heads(self, ax: Axes | None = None) -> Axes:
        """Draw the grid of heads on `ax`."""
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
    data: PairedPrompts,
    contrast: Sequence[str] | None = None,
    *,
    direction: Direction | None = None,
    patients: int = PATIENTS,
    spans: Sequence[str] | None = None,
    store: str | Path | None = None,
    limit: int | None = None,
) -> Localisation:
    """Find where the effect enters: put one activation at a time from the treated condition into the baseline.

    At the answer position it patches every layer, attention output, MLP and head. Over each span, every layer.

    Args:
        model, data, store, limit: As for `capture`.
        contrast: The baseline and the treated condition. The default is the direction's, or the data's first two.
        direction: Keeps out the units that it was fitted on, and gives the default `limit` and opening.
        patients: The most held-out units to patch. The sample is seeded, and balanced by label.
        spans: Names of spans, or "image". Each needs as many tokens under both conditions, and costs a forward pass
            for each layer. The default is a study's record, or all such that other prompts name, except "preamble".

    Example:
        >>> located = interp.localise(model, study, patients=4)
        >>> located.layer, located.heads.head(), located.plot()
    """
    if patients < 2:
        raise InterpError(f"Localisation takes at least 2 {as_paired(data).noun}, not {patients}.")
    baseline, treated = as_paired(data).contrast(direction.contrast if direction and contrast is None else contrast)
    runner, limit = Runner.of(model, store), direction.limit(limit) if direction else limit
    refuse_open_edits(model := runner.model)
    data = prepared(data, (baseline, treated), runner.store, direction.origin if direction else None)
    if spans is not None and (isinstance(spans, str) or "answer" in spans or len(set(spans)) < len(spans)):
        raise InterpError(f"Give a list of different spans, not {spans!r}. The answer position is always patched.")
    sample = sample_units(held_out(data, limit, direction), data.seed, 0.0, patients)
    if spans is None:
        spans = _even_spans(model, data, sample, (baseline, treated))

    def layers_with(part: str) -> list[int]:
        return [layer for layer in range(1, model.n_layers + 1) if Site(layer, part).module(model.anatomy) is not None]

    heads = [(layer, head) for layer, parts in enumerate(model.anatomy.parts, 1) for head in range(parts.n_heads)]
    places: list[tuple[str, str, int, int | None]] = [
        *(("answer", "residual", layer, None) for layer in range(model.n_layers + 1)),
        # Nothing reads a span's last layer.
        *((span, "residual", layer, None) for span in spans for layer in range(model.n_layers)),
        *(("answer", part, layer, None) for part in ("attention", "mlp") for layer in layers_with(part)),
        *(("answer", "head", layer, head) for layer, head in heads),
    ]
    edits = [
        model.patch(treated, layers=layer, at=at, part=part if head is None else "attention", head=head)
        for at, part, layer, head in places
    ]

    def sweep(condition: str, some: Sequence[Edits], name: str) -> np.ndarray:
        with runner.job(len(sample), name):
            return runner.sweep(data.prompts(sample, condition), len(sample), None, some, cost=False)["log_odds"]

    with runner.unchanging():
        sample = answering(runner, data, sample, (baseline, treated))
        goal, patched = sweep(treated, [], "Unedited"), sweep(baseline, edits, "Patching")
    table = pd.DataFrame(places, columns=["at", "part", "layer", "head"]).astype({"head": "Int64"})
    shift, effects = patched[1:] - patched[0], goal[0] - patched[0]
    return Localisation((baseline, treated), table, shift, effects, seed_for(sample, data.seed))


def _even_spans(model: Model, data: PairedPrompts, units: pd.DataFrame, contrast: Contrast) -> list[str]:
    names = data.spans(contrast)

    def sizes(condition: str) -> pd.DataFrame:
        placed = (Placement(model.chat, one, one.scored_on) for one in data.prompts(units, condition))
        return pd.DataFrame([{name: len(one.positions(name)) for name in names} for one in placed])

    baseline, treated = map(sizes, contrast)
    if uneven := [name for name in names if not baseline[name].equals(treated[name])]:
        log.warning("%s is not patched: its tokens are not as many under both conditions.", ", ".join(uneven))
    return [name for name in names if name not in uneven]
