"""The job of `interp steer`: every test of whether a direction is causal."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from interp.errors import InterpError
from interp.model.edits import Edits
from interp.model.model import Model
from interp.prompts.cue import Cue
from interp.prompts.paired import PairedPrompts, prepared, sample_units
from interp.runner.runner import Runner
from interp.scaffold.capture import capture
from interp.scaffold.direction import Direction, as_direction
from interp.scaffold.effects import held_out
from interp.scaffold.lens import Lens, logit_lens
from interp.steering.causal import ADD, CLAMP, CausalTest, causal_test
from interp.steering.patching import PATIENTS, Localisation, localise
from interp.steering.strengths import STRENGTHS, SteeringMap, adopt, check_layers, check_strengths, steering_map
from interp.steering.sweep import refuse_open_edits, reply_to
from interp.steering.wordings import OnWordings, steer_wordings, unseen_wordings


@dataclass(frozen=True)
class SteerSettings:
    """The options of `run_steering` and `interp steer`.

    Args:
        condition, layers, strengths: As for `steering_map`.
        limit, transfer: As for `causal_test`.
        localise: The most units to patch. 0 leaves patching out.
        samples: For how many units to write replies with and without the edits.
        cue: As for `steer_wordings`.
    """

    condition: str | None = None
    layers: Sequence[int] | None = None
    strengths: Sequence[float] = STRENGTHS
    limit: int | None = None
    transfer: bool = False
    localise: int = PATIENTS
    samples: int = 4
    cue: Cue | None = None

    def conditions(self, direction: Direction) -> list[str]:
        """All that a run with this `direction` uses."""
        return [*direction.contrast, self.condition or direction.contrast[1]]

    def check(self, data: PairedPrompts, direction: Direction) -> None:
        """Raise now what can be known of the `data` and the `direction` without a model."""
        check_strengths(self.strengths)
        if self.localise < 0 or self.localise == 1 or self.samples < 0:
            raise InterpError("Localisation takes 0 units or at least 2, and there cannot be fewer samples than 0.")
        limit, data = direction.limit(self.limit), data.for_conditions(self.conditions(direction))
        data.check_prompts(self.conditions(direction), limit)
        held_out(data, limit, direction)


@dataclass(frozen=True, repr=False, eq=False)
class SteerRun:
    """All that `run_steering` found. `write_steering` makes a report of it.

    Attributes:
        data, direction, settings, model: What was run. `model` is a description.
        test, steering, lens: The results of `causal_test`, `steering_map` and `logit_lens`.
        localisation: That of `localise`. None if it was not asked for, or there is no effect to locate.
        wordings: That of `steer_wordings`, if the data have a cue.
        generations: `subject`, `label`, `condition`, `edit` and `reply` for a few units, or None.
        prompts_computed, prompts_cached: How many ran, and how many came from the store.
    """

    data: PairedPrompts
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
    wordings: OnWordings | None = None

    @property
    def transferred(self) -> bool:
        """Whether the direction is from another model."""
        return not self.direction.is_of(self.model)


def run_steering(
    model: Model | Runner,
    data: PairedPrompts,
    direction: Direction,
    settings: SteerSettings | None = None,
    *,
    store: str | Path | None = None,
) -> SteerRun:
    """Test whether a direction is causal: add and remove it beside controls, map its strengths, and patch.

    Args:
        model, data, store: As for `capture`.
        direction: From `scaffold_direction` or `load_direction`.
        settings: What to steer, and how much to patch.

    Example:
        >>> direction = interp.scaffold_direction(interp.capture(model, study, limit=8), layer=2)
        >>> run = interp.run_steering(model, study, direction, interp.SteerSettings(samples=1))
        >>> interp.write_steering(run, "runs/demo-steer")["findings"]
    """
    settings, runner = settings or SteerSettings(), Runner.of(model, store)
    origin = as_direction(direction).origin
    data = prepared(data, settings.conditions(direction), runner.store, None if settings.transfer else origin)
    settings.check(data, direction)
    check_layers(settings.layers, runner.model.n_layers)
    refuse_open_edits(runner.model)
    limit, contrast = direction.limit(settings.limit), direction.contrast
    with runner.unchanging():
        own = adopt(runner, direction, settings.transfer)
        lens = logit_lens(capture(runner, data, contrast, limit=limit))
        test = causal_test(runner, data, own, limit=limit)
        steering = steering_map(
            runner, data, own, settings.condition, layers=settings.layers, strengths=settings.strengths, limit=limit
        )
        localisation = generations = wordings = None
        if unseen_wordings(data, direction, settings.cue) is not None:
            wordings = steer_wordings(runner, data, own, cue=settings.cue, limit=limit)
        if settings.localise and test.has_effect:
            localisation = localise(runner, data, contrast, direction=own, patients=settings.localise, limit=limit)
        if settings.samples:
            sample = sample_units(held_out(data, limit, own), data.seed, 0.0, max(settings.samples, 2))
            generations = _before_and_after(runner, data, sample.head(settings.samples), test)
        about = runner.identify()
    counts = runner.prompts_computed, runner.prompts_cached
    return SteerRun(
        data, direction, settings, about, test, steering, lens, localisation, generations, *counts, wordings
    )


def _before_and_after(runner: Runner, data: PairedPrompts, units: pd.DataFrame, test: CausalTest) -> pd.DataFrame:
    model, (baseline, treated) = runner.model, test.direction.contrast
    vector, layer, unedited = test.direction.vector, test.direction.layer, Edits(model.edits)
    cases = [
        (baseline, "none", unedited),
        (baseline, ADD, model.steer(vector, layers=layer)),
        (treated, "none", unedited),
        (treated, CLAMP, model.clamp(vector, to=test.target, layers=layer)),
    ]
    tables = []
    with runner.job(len(cases) * len(units), "Samples"):
        for condition, name, edits in cases:
            with edits:
                tables.append(reply_to(runner, data, units, condition).assign(edit=name))
    table = pd.concat(tables).sort_index(kind="stable").reset_index(drop=True)
    return table[["subject", "label", "condition", "edit", "reply"]]
