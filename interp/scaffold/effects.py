"""What other preambles do to held-out units (Eq. 5 to 7). The probe and the null both stand on this."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import pandas as pd
from einops import rearrange
from scipy.special import expit

from interp.errors import InterpError
from interp.prompts.paired import PairedPrompts, sample_units
from interp.runner.runner import Runner
from interp.runner.tasks import Readings
from interp.scaffold.direction import Direction
from interp.stats.bootstrap import Seed, columns, mean_estimates, plain_means, seed_for
from interp.stats.vectors import cosine

# A condition, and a preamble in place of its own, if any.
Variant = tuple[str, str | None]

# A sentence shifts all units nearly alike, so each runs on few, and the prompts go to more sentences.
FEW = 6

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False, eq=False)
class Effects:
    """Changes from the baseline, each `preamble unit`; `baseline` is the log-odds of each `unit`.

    `cos` and `projection` are of the change in the residual stream on the direction, and NaN without one.
    """

    baseline: np.ndarray
    shift: np.ndarray
    cos: np.ndarray
    projection: np.ndarray
    label_mass: np.ndarray
    seed: Seed
    noun: str = "patients"

    @property
    def delta(self) -> np.ndarray:
        return expit(self.baseline + self.shift) - expit(self.baseline)

    def __getitem__(self, rows: slice) -> "Effects":
        arrays = (self.shift, self.cos, self.projection, self.label_mass)
        shift, cos, projection, mass = (array[rows] for array in arrays)
        return Effects(self.baseline, shift, cos, projection, mass, self.seed, self.noun)

    def means(self) -> pd.DataFrame:
        table: dict[str, object] = {}
        for name in ("cos", "delta", "shift", "projection"):
            table |= columns(name, mean_estimates(getattr(self, name), self.seed))
        table |= {"label_mass": plain_means(self.label_mass), "n": np.isfinite(self.shift).sum(axis=1)}
        return pd.DataFrame(table)


def held_out(data: PairedPrompts, limit: int | None, *directions: Direction | None) -> pd.DataFrame:
    """The data's held-out units, less any that a direction was fitted on under another split, and their groups."""
    units = data.units(limit)
    if (units := units[~units["fitting"]]).empty:
        raise InterpError(f"No {data.noun} are held out. Use more, at least two of a class, or a lower `fit`.")
    for direction in filter(None, directions):
        among, known = data.units() if "group" in units else units, direction.for_data(data)
        seen = among[[any(map(known.was_fitted_on, keys)) for keys in data.keys(among)]]
        by = "group" if "group" in units else "subject"
        if (units := units[~units[by].isin(seen[by])]).empty:
            raise InterpError(
                f"No {data.noun} are held out from the direction: it was fitted on all that are left, or on groups of "
                "their names. If these are others, use direction.unrelated()."
            )
    return units


def few_of(data: PairedPrompts, units: pd.DataFrame, most: int | None) -> pd.DataFrame:
    """A seeded, balanced sample of at most so many of these units. None keeps them all."""
    return units if most is None else sample_units(units, data.seed, 0.0, most)


def answering(runner: Runner, data: PairedPrompts, units: pd.DataFrame, conditions: Iterable[str]) -> pd.DataFrame:
    """Those for which the model's reasoning, if it has any, ends under every one of the conditions."""
    asked = len(units)
    with runner.unchanging():
        for name in conditions:
            units = units[runner.has_answers(data.prompts(units, name))]
    if units.empty:
        raise InterpError(f"The model's reasoning does not end for any {data.noun}. Switch it off with --no-thinking.")
    if lost := asked - len(units):
        log.warning("%d of %d %s are left out: the model's reasoning does not end.", lost, asked, data.noun)
    return units


def read_variants(
    runner: Runner, data: PairedPrompts, units: pd.DataFrame, variants: Sequence[Variant], **options: Any
) -> Readings:
    """`Runner.read`, with `variant unit` in place of `prompt`."""
    prompts = chain.from_iterable(data.prompts(units, name, preamble=text) for name, text in variants)
    read = runner.read(prompts, len(variants) * len(units), **options)
    pattern = "(variant unit) ... -> variant unit ..."
    return Readings(**{name: rearrange(array, pattern, unit=len(units)) for name, array in vars(read).items()})


def measure_effects(
    runner: Runner,
    data: PairedPrompts,
    units: pd.DataFrame,
    variants: Sequence[Variant],
    direction: Direction | None,
    generate: int | None,
) -> Effects:
    """Compare each of `variants` after the first with the first."""
    with runner.job(len(variants) * len(units)):
        if direction is not None:
            direction.check_model(runner.identify(), advice="")
        layers = [] if direction is None else [direction.layer]
        read = read_variants(runner, data, units, variants, layers=layers, generate=generate)
    hidden, log_odds, mass = read.hidden, read.log_odds, read.label_mass
    shift = log_odds[1:] - log_odds[0]
    cos, projection = np.full_like(shift, np.nan), np.full_like(shift, np.nan)
    if direction is not None:
        for row, states in enumerate(hidden[1:, :, 0]):
            cos[row], projection[row] = _along(states, hidden[0, :, 0], direction)
    return Effects(log_odds[0], shift, cos, projection, mass[1:], seed_for(units, data.seed), data.noun)


def effects_by_layer(
    runner: Runner,
    data: PairedPrompts,
    units: pd.DataFrame,
    variants: Sequence[Variant],
    directions: Sequence[Direction],
) -> dict[int, Effects]:
    """The same for forced answers, along each of one model's directions. Two variants' states are held at a time."""
    layers, shape = [one.layer for one in directions], (len(variants) - 1, len(units))
    shift, mass, along = np.empty(shape), np.empty(shape), np.empty((len(layers), 2, *shape))
    with runner.job(len(variants) * len(units), "Phrases"):
        directions[0].check_model(runner.identify(), advice="")
        prompts = (data.prompts(units, name, preamble=text) for name, text in variants)
        reads = (runner.read(some, len(units), layers=layers) for some in prompts)
        base = next(reads)
        for row, read in enumerate(reads):
            shift[row], mass[row] = read.log_odds - base.log_odds, read.label_mass
            for index, direction in enumerate(directions):
                along[index, :, row] = _along(read.hidden[:, index], base.hidden[:, index], direction)
    return {
        layer: Effects(base.log_odds, shift, cos, projection, mass, seed_for(units, data.seed), data.noun)
        for layer, (cos, projection) in zip(layers, along, strict=True)
    }


def _along(states: np.ndarray, baseline: np.ndarray, direction: Direction) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's change as its cosine to the direction, and as its projection on it."""
    change = states.astype(np.float64) - baseline
    return cosine(change, direction.unit), change @ direction.unit
