"""Strength times d, added at the answer position of each layer in turn: the map and the dose-response curve."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from numbers import Real
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from interp.errors import InterpError, check_layer
from interp.model.model import Model
from interp.prompts.paired import PairedPrompts, prepared
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.curve import fit_projection
from interp.scaffold.direction import Direction, as_direction
from interp.scaffold.effects import FEW, answering, few_of, held_out, measure_effects
from interp.scaffold.probe import ProbePlan
from interp.stats.bootstrap import Estimate
from interp.steering.plots import plot_dose, plot_strengths
from interp.steering.sweep import Swept, sweep_units

STRENGTHS = (-2.0, -1.0, -0.5, 0.0, 0.5, 1.0, 2.0)
MAX_STRENGTHS = 101


@dataclass(frozen=True, repr=False, eq=False)
class SteeringMap(Result):
    """What strength times d does at each layer. `plot` draws the map, and `plot_dose` the direction's own layer.

    Attributes:
        direction, layers: What was added, and where.
        swept: Every unit's scores, at those layers and at the direction's.
        slope: The phrase probe's fit on the projection, which predicts the dose's effect. NaN with no preamble.
    """

    direction: Direction
    layers: tuple[int, ...]
    swept: Swept
    slope: Estimate

    def to_frame(self) -> pd.DataFrame:
        """Per unit, layer and strength."""
        return self._asked_for(self.swept.to_frame())

    def means(self) -> pd.DataFrame:
        """Per layer and strength: the shift, and the costs."""
        return self._asked_for(self.swept.means())

    def dose(self) -> pd.DataFrame:
        """The same at the direction's layer, with the shift that the probe's fit predicts."""
        table = self.swept.means()
        table = table[table["layer"] == self.direction.layer].sort_values("strength", ignore_index=True)
        projection = table["strength"].to_numpy() * np.linalg.norm(self.direction.vector)
        ends = projection * self.slope.low, projection * self.slope.high
        return table.assign(
            predicted=projection * self.slope.value, predicted_low=np.minimum(*ends), predicted_high=np.maximum(*ends)
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_strengths(self.means(), ax)

    def plot_dose(self, ax: Axes | None = None) -> Axes:
        """Draw `dose` on `ax`."""
        return plot_dose(self.dose(), self.direction.layer, ax)

    def headline(self) -> str:
        layers, strengths = len(self.layers), self.swept.edits["strength"].nunique()
        units = f"{len(self.swept.units)} held-out {self.swept.noun}"
        return f"{self.swept.condition} at {layers} layers and {strengths} strengths, on {units}"

    def _asked_for(self, table: pd.DataFrame) -> pd.DataFrame:
        return table[table["layer"].isin(self.layers)].reset_index(drop=True)

    def _shown(self) -> pd.DataFrame:
        return self.dose()


def check_strengths(strengths: Iterable[float]) -> tuple[float, ...]:
    listed = tuple(dict.fromkeys(strengths)) if isinstance(strengths, Iterable) else ()
    if not 0 < len(listed) <= MAX_STRENGTHS or not all(isinstance(s, Real) and math.isfinite(s) for s in listed):
        raise InterpError(f"Give a list of 1 to {MAX_STRENGTHS} strengths, each a finite number.")
    return tuple(map(float, listed))


def check_layers(layers: Iterable[int] | None, n_layers: int) -> tuple[int, ...]:
    """By default, all of them."""
    chosen = range(n_layers + 1) if layers is None else layers
    listed = tuple(dict.fromkeys(chosen)) if isinstance(chosen, Iterable) else ()
    if not listed:
        raise InterpError("Give a list of at least one layer.")
    for layer in listed:
        check_layer(layer, n_layers)
    return listed


def adopt(runner: Runner, direction: Direction, transfer: bool) -> Direction:
    """The direction as one for this model's forced answers, less what was measured in any other setting."""
    about = runner.identify()
    if transfer:
        # Another model has another opening of its own.
        direction = replace(direction, origin=replace(direction.origin, opening=None))
    else:
        direction.check_model(about)
    runner.model.steer(direction)  # refuses a width or a layer that no transfer can bridge
    if direction.is_of(about) and direction.origin.generate is None:
        return direction
    origin = replace(direction.origin, fingerprint=about["fingerprint"], thinking=about["thinking"], generate=None)
    return replace(direction, origin=origin, baseline=None)


def steering_map(
    model: Model | Runner,
    data: PairedPrompts,
    direction: Direction,
    condition: str | None = None,
    *,
    layers: Iterable[int] | None = None,
    strengths: Iterable[float] = STRENGTHS,
    transfer: bool = False,
    store: str | Path | None = None,
    limit: int | None = None,
) -> SteeringMap:
    """Add strength times d at the answer position of each layer in turn, for units that d was not fitted on.

    Args:
        model, data, store: As for `capture`.
        direction, transfer, limit: As for `causal_test`.
        condition: The one to steer. The default is the direction's treated one.
        layers: The default is all of them.
        strengths: Multiples of d, which is not normalised: -1 takes one mean difference away.
    """
    runner, direction = Runner.of(model, store), as_direction(direction)
    condition = condition or direction.contrast[1]
    asked, strengths = check_layers(layers, runner.model.n_layers), check_strengths(strengths)
    data = prepared(data, [*direction.contrast, condition], runner.store, None if transfer else direction.origin)
    units = held_out(data, direction.limit(limit), direction)
    grid = [(layer, strength) for layer in dict.fromkeys([*asked, direction.layer]) for strength in strengths]
    with runner.unchanging():
        direction = adopt(runner, direction, transfer)
        units = answering(runner, data, units, [condition])
        edits = [runner.model.steer(direction, strength, layers=layer) for layer, strength in grid]
        with runner.job(len(units), "Steering"):
            names = pd.DataFrame(grid, columns=["layer", "strength"])
            swept = sweep_units(runner, data, units, condition, edits, names)
        return SteeringMap(direction, asked, swept, _probe_slope(runner, data, few_of(data, units, FEW), direction))


def _probe_slope(runner: Runner, data: PairedPrompts, units: pd.DataFrame, direction: Direction) -> Estimate:
    """The default probe's fit, which needs none of its null. After a scaffold run, it is all in the store."""
    if data.preamble(direction.contrast[0]) is None:
        return Estimate(np.nan, np.nan, np.nan, 0)
    variants = replace(ProbePlan.of(None, data), null_texts=()).variants(data, direction.contrast[0])
    with runner.job(len(variants) * len(units), "Phrase probe"):
        return fit_projection(measure_effects(runner, data, units, variants, direction, None)).slope
