"""The job of `interp steer`: every test of whether a direction is causal."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from interp.errors import InterpError
from interp.model.edits import Edits
from interp.model.model import Model
from interp.prompts.paired import sample_patients
from interp.runner.runner import Runner
from interp.scaffold.capture import capture
from interp.scaffold.direction import Direction
from interp.scaffold.effects import held_out
from interp.scaffold.lens import Lens, logit_lens
from interp.steering.causal import ADD, CLAMP, CausalTest, causal_test
from interp.steering.patching import PATIENTS, Localisation, localise
from interp.steering.strengths import STRENGTHS, SteeringMap, adopt, check_layers, check_strengths, steering_map
from interp.steering.sweep import refuse_open_edits, reply_to
from interp.study.study import Study


@dataclass(frozen=True)
class SteerSettings:
    """The options of `interp steer`. `localise` and `samples` are numbers of patients; 0 leaves that part out."""

    condition: str | None = None
    layers: Sequence[int] | None = None
    strengths: Sequence[float] = STRENGTHS
    limit: int | None = None
    transfer: bool = False
    localise: int = PATIENTS
    samples: int = 4

    def conditions(self, direction: Direction) -> list[str]:
        return [*direction.contrast, self.condition or direction.contrast[1]]

    def check(self, study: Study, direction: Direction) -> None:
        """Raise now what can be known without a model."""
        check_strengths(self.strengths)
        if self.localise < 0 or self.localise == 1 or self.samples < 0:
            raise InterpError("Localisation takes 0 patients or at least 2, and there cannot be fewer samples than 0.")
        limit, study = direction.limit(self.limit), study.for_conditions(self.conditions(direction))
        study.check_prompts(self.conditions(direction), limit)
        held_out(study, limit, direction)


@dataclass(frozen=True, repr=False, eq=False)
class SteerRun:
    """`generations` is per patient: `subject`, `label`, `condition`, `edit` and `reply`.

    `localisation` is None if it was not asked for, or there is no effect to locate.
    """

    study: Study
    direction: Direction
    settings: SteerSettings
    model: dict[str, Any]
    test: CausalTest
    steering: SteeringMap
    lens: Lens
    localisation: Localisation | None
    generations: pd.DataFrame | None
    prompts_computed: int
    prompts_cached: int

    @property
    def transferred(self) -> bool:
        return not self.direction.is_of(self.model)


def run_steering(
    model: Model | Runner,
    study: Study,
    direction: Direction,
    settings: SteerSettings | None = None,
    *,
    store: str | Path | None = None,
) -> SteerRun:
    settings, runner = settings or SteerSettings(), Runner.of(model, store)
    study = study.for_conditions(settings.conditions(direction), runner.store)
    settings.check(study, direction)
    check_layers(settings.layers, runner.model.n_layers)
    refuse_open_edits(runner.model)
    limit, contrast = direction.limit(settings.limit), direction.contrast
    with runner.unchanging():
        own = adopt(runner, direction, settings.transfer)
        lens = logit_lens(capture(runner, study, contrast, limit=limit))
        test = causal_test(runner, study, own, limit=limit)
        steering = steering_map(
            runner, study, own, settings.condition, layers=settings.layers, strengths=settings.strengths, limit=limit
        )
        localisation = generations = None
        if settings.localise and test.has_effect:
            localisation = localise(runner, study, contrast, direction=own, patients=settings.localise, limit=limit)
        if settings.samples:
            sample = sample_patients(held_out(study, limit, own), study.split.seed, 0.0, max(settings.samples, 2))
            generations = _before_and_after(runner, study, sample.head(settings.samples), test)
        about = runner.identify()
    counts = runner.prompts_computed, runner.prompts_cached
    return SteerRun(study, direction, settings, about, test, steering, lens, localisation, generations, *counts)


def _before_and_after(runner: Runner, study: Study, patients: pd.DataFrame, test: CausalTest) -> pd.DataFrame:
    model, (baseline, treated) = runner.model, test.direction.contrast
    vector, layer, unedited = test.direction.vector, test.direction.layer, Edits(model.edits)
    cases = [
        (baseline, "none", unedited),
        (baseline, ADD, model.steer(vector, layers=layer)),
        (treated, "none", unedited),
        (treated, CLAMP, model.clamp(vector, to=test.target, layers=layer)),
    ]
    tables = []
    with runner.job(len(cases) * len(patients), "Samples"):
        for condition, name, edits in cases:
            with edits:
                tables.append(reply_to(runner, study, patients, condition).assign(edit=name))
    table = pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)
    return table[["subject", "label", "condition", "edit", "reply"]]
