"""What other preambles do to held-out patients (Eq. 5 to 7). The probe and the null both stand on this."""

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
from interp.prompts.wording import Condition
from interp.runner.runner import Runner
from interp.runner.tasks import Readings
from interp.scaffold.direction import Direction
from interp.stats.bootstrap import columns, mean_estimates, plain_means
from interp.stats.vectors import cosine
from interp.study.study import Study

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False, eq=False)
class Effects:
    """Changes from the baseline, each `preamble patient`; `baseline` is the log-odds of each `patient`.

    `cos` and `projection` are of the change in the residual stream on the direction, and NaN without one.
    """

    baseline: np.ndarray
    shift: np.ndarray
    cos: np.ndarray
    projection: np.ndarray
    label_mass: np.ndarray
    seed: int

    @property
    def delta(self) -> np.ndarray:
        return expit(self.baseline + self.shift) - expit(self.baseline)

    def __getitem__(self, rows: slice) -> "Effects":
        arrays = (self.shift, self.cos, self.projection, self.label_mass)
        shift, cos, projection, mass = (array[rows] for array in arrays)
        return Effects(self.baseline, shift, cos, projection, mass, self.seed)

    def means(self) -> pd.DataFrame:
        table: dict[str, object] = {}
        for name in ("cos", "delta", "shift", "projection"):
            table |= columns(name, mean_estimates(getattr(self, name), self.seed))
        table |= {"label_mass": plain_means(self.label_mass), "n": np.isfinite(self.shift).sum(axis=1)}
        return pd.DataFrame(table)


def held_out(study: Study, limit: int | None, *directions: Direction | None) -> pd.DataFrame:
    """The study's held-out patients, less any that a direction was fitted on under another split."""
    patients = study.patients(limit)
    patients = patients[~patients["fitting"]]
    for direction in filter(None, directions):
        known = direction.for_cohort(study.cohort)
        patients = patients.loc[[not known.was_fitted_on(subject) for subject in patients["subject"]]]
    if patients.empty:
        raise InterpError("No patient is held out. Use more patients: at least two of a class.")
    return patients


def answering(runner: Runner, study: Study, patients: pd.DataFrame, conditions: Iterable[str]) -> pd.DataFrame:
    """Those for whom the model's reasoning, if it has any, ends under every one of the conditions."""
    asked = len(patients)
    with runner.unchanging():
        for name in conditions:
            patients = patients[runner.has_answers(study.prompts(patients, study.condition(name)), study.answers)]
    if patients.empty:
        raise InterpError("The model's reasoning does not end for any patient. Switch it off with --no-thinking.")
    if len(patients) < asked:
        log.warning("%d of %d patients are left out: the model's reasoning does not end.", asked - len(patients), asked)
    return patients


def read_conditions(
    runner: Runner, study: Study, patients: pd.DataFrame, conditions: Sequence[Condition], **options: Any
) -> Readings:
    """`Runner.read`, with `condition patient` in place of `prompt`."""
    prompts = chain.from_iterable(study.prompts(patients, condition) for condition in conditions)
    read = runner.read(prompts, len(conditions) * len(patients), study.answers, **options)
    pattern = "(condition patient) ... -> condition patient ..."
    return Readings(**{name: rearrange(array, pattern, patient=len(patients)) for name, array in vars(read).items()})


def measure_effects(
    runner: Runner,
    study: Study,
    patients: pd.DataFrame,
    conditions: Sequence[Condition],
    direction: Direction | None,
    generate: int | None,
) -> Effects:
    """Compare each of `conditions` after the first with the first."""
    with runner.job(len(conditions) * len(patients)):
        if direction is not None:
            direction.check_model(runner.identify(), advice="")
        layers = [] if direction is None else [direction.layer]
        read = read_conditions(runner, study, patients, conditions, layers=layers, generate=generate)
    hidden, log_odds, mass = read.hidden, read.log_odds, read.label_mass
    shift = log_odds[1:] - log_odds[0]
    cos, projection = np.full_like(shift, np.nan), np.full_like(shift, np.nan)
    if direction is not None:
        for row, states in enumerate(hidden[1:, :, 0]):
            cos[row], projection[row] = _along(states, hidden[0, :, 0], direction)
    return Effects(log_odds[0], shift, cos, projection, mass[1:], study.split.seed)


def effects_by_layer(
    runner: Runner,
    study: Study,
    patients: pd.DataFrame,
    conditions: Sequence[Condition],
    directions: Sequence[Direction],
) -> dict[int, Effects]:
    """The same for forced answers, along each of one model's directions. Two conditions' states are held at a time."""
    layers, shape = [one.layer for one in directions], (len(conditions) - 1, len(patients))
    shift, mass, along = np.empty(shape), np.empty(shape), np.empty((len(layers), 2, *shape))
    with runner.job(len(conditions) * len(patients), "Phrases"):
        directions[0].check_model(runner.identify(), advice="")
        reads = (
            runner.read(study.prompts(patients, one), len(patients), study.answers, layers=layers) for one in conditions
        )
        base = next(reads)
        for row, read in enumerate(reads):
            shift[row], mass[row] = read.log_odds - base.log_odds, read.label_mass
            for index, direction in enumerate(directions):
                along[index, :, row] = _along(read.hidden[:, index], base.hidden[:, index], direction)
    return {
        layer: Effects(base.log_odds, shift, cos, projection, mass, study.split.seed)
        for layer, (cos, projection) in zip(layers, along, strict=True)
    }


def _along(states: np.ndarray, baseline: np.ndarray, direction: Direction) -> tuple[np.ndarray, np.ndarray]:
    """Each patient's change as its cosine to the direction, and as its projection on it."""
    change = states.astype(np.float64) - baseline
    return cosine(change, direction.unit), change @ direction.unit
