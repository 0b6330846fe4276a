"""Directions to set beside d, all of its norm and at its layer."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from interp.cohort.sampling import sample_patients
from interp.prompts.irrelevant import null_preambles
from interp.runner.runner import Runner
from interp.scaffold.captured import Captured
from interp.scaffold.direction import Direction
from interp.scaffold.effects import read_conditions
from interp.stats.axes import AXES, along
from interp.stats.bootstrap import MIN_UNITS
from interp.study.study import Study

OWN, RANDOM, IRRELEVANT, LABEL, WITHOUT_LABEL, ESTIMATOR = (
    "direction",
    "random",
    "irrelevant",
    "label contrast",
    "without label contrast",
    "estimator",
)
_RANDOM = 24
# What is left of a vector below this share of its norm is rounding error, and has no direction.
_NOTHING = 1e-5


@dataclass(frozen=True, repr=False, eq=False)
class Control:
    kind: str
    name: str
    vector: np.ndarray


def control_directions(runner: Runner, study: Study, direction: Direction, captured: Captured) -> list[Control]:
    """d itself, and then its controls. `captured` has the direction's contrast. A control that is zero is left out."""
    d, label = direction.vector.astype(np.float64), captured.label_contrast.astype(np.float64)
    _, rows, fitting = captured.pair(direction.contrast, fitting=True)
    baseline, treated = (captured.hidden[row, fitting, direction.layer].astype(np.float64) for row in rows)
    shift = (captured.log_odds[rows[1], fitting] - captured.log_odds[rows[0], fitting]).mean()
    estimates = {"mean": (treated - baseline).mean(axis=0)}
    estimates |= {name: along(axis, baseline, treated) for name, axis in AXES.items()}
    random = np.random.default_rng(study.split.seed).standard_normal((_RANDOM, len(d)))
    irrelevant = _irrelevant(runner, study, direction, study.patients(captured.origin.limit))

    norm = np.linalg.norm(d)
    found = [
        Control(OWN, "d", d),
        *(Control(ESTIMATOR, name, vector) for name, vector in estimates.items() if name != direction.method),
        # Turned to push the way that the effect does, which makes it the stronger rival.
        Control(LABEL, LABEL, label * norm * (-1 if shift < 0 else 1)),
        Control(WITHOUT_LABEL, f"d {WITHOUT_LABEL}", d - (d @ label) * label),
        *(Control(IRRELEVANT, text, vector) for text, vector in irrelevant.items()),
        *(Control(RANDOM, f"random {number}", norm * vector) for number, vector in enumerate(random, 1)),
    ]
    sized = ((one, np.linalg.norm(one.vector)) for one in found)
    return [replace(one, vector=one.vector * (norm / size)) for one, size in sized if size > _NOTHING * norm]


def _irrelevant(runner: Runner, study: Study, direction: Direction, sample: pd.DataFrame) -> dict[str, np.ndarray]:
    """The mean difference that each of the null's preambles makes, on up to 20 fitting patients."""
    patients = sample_patients(sample[sample["fitting"]], study.split.seed, 1.0, MIN_UNITS)
    baseline, treated = map(study.condition, direction.contrast)
    texts = null_preambles(baseline.preamble, treated.preamble)
    conditions = [baseline, *(replace(baseline, preamble=text) for text in texts)]
    with runner.job(len(conditions) * len(patients), "Control directions"):
        states = read_conditions(runner, study, patients, conditions, layers=[direction.layer]).hidden[:, :, 0]
    # Where the model's reasoning does not end, there is no state.
    return dict(zip(texts, np.nanmean(states[1:].astype(np.float64) - states[0], axis=1), strict=True))
