"""Is the direction sufficient for the effect, is it necessary, and would another direction do as well?"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from interp.model.model import Model
from interp.prompts.paired import PairedPrompts, prepared, sample_units
from interp.prompts.phrases import null_preambles
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.capture import Captured, capture
from interp.scaffold.direction import Direction, as_direction
from interp.scaffold.effects import answering, held_out, read_variants
from interp.stats.bootstrap import MIN_UNITS, Estimate, columns, mean_estimates, share_estimates
from interp.stats.vectors import AXES, along, cosine
from interp.steering.plots import plot_controls
from interp.steering.strengths import adopt
from interp.steering.sweep import Swept, refuse_open_edits, sweep_units

OWN, RANDOM, IRRELEVANT, LABEL, WITHOUT_LABEL, ESTIMATOR = (
    "direction",
    "random",
    "irrelevant",
    "label contrast",
    "without label contrast",
    "estimator",
)
ADD, SUBTRACT, CLAMP = "add", "subtract", "clamp"
_RANDOM = 24
# What is left of a vector below this share of its norm is rounding error, and has no direction.
_NOTHING = 1e-5


@dataclass(frozen=True, repr=False, eq=False)
class Control:
    kind: str
    name: str
    vector: np.ndarray
    # What the sentence behind an irrelevant direction itself does to the log-odds.
    own_shift: float = np.nan


@dataclass(frozen=True, repr=False, eq=False)
class CausalTest(Result):
    """What adding and removing d do, beside other directions. `sufficiency` and `necessity` are the answer.

    Attributes:
        direction: d.
        baseline: The baseline condition, with d and each control added.
        treated: The treated one, with each subtracted, and with each clamped.
        target: The baseline's mean coordinate along d, over the fitting units.
        cos_label: d's cosine to the label contrast vector. NaN if the units' answers differ.
    """

    direction: Direction
    baseline: Swept
    treated: Swept
    target: float
    cos_label: float

    @cached_property
    def effect(self) -> Estimate:
        """The unedited shift in log-odds, of which everything else is a share."""
        return mean_estimates(self._effects[None], self.baseline.seed)[0]

    @property
    def has_effect(self) -> bool:
        """Whether the effect is clear enough of zero to have shares."""
        return not np.isnan(self.sufficiency.value)

    @property
    def sufficiency(self) -> Estimate:
        """The share of the effect that adding d to the baseline reproduces."""
        return self.estimate(ADD)

    @property
    def necessity(self) -> Estimate:
        """The share that clamping the treated condition's coordinate along d removes."""
        return self.estimate(CLAMP)

    @property
    def contrary(self) -> tuple[int, int]:
        """How many irrelevant preambles' directions, of how many, steer against what their own sentence does."""
        added = self.rows(ADD, IRRELEVANT)
        return int((added["shift"] * added["own_shift"] < 0).sum()), len(added)

    def rows(self, edit: str, kind: str = OWN) -> pd.DataFrame:
        """The table's rows for an `edit` ("add", "subtract" or "clamp") and a `kind` of direction."""
        return self._table[(self._table["edit"] == edit) & (self._table["control"] == kind)]

    def estimate(self, edit: str, measure: str = "share", kind: str = OWN) -> Estimate:
        """A `measure`, which is a column of the table, of an `edit` along the first direction of a `kind`."""
        row = self.rows(edit, kind).iloc[0]
        return Estimate.from_row(row, measure)

    def to_frame(self) -> pd.DataFrame:
        """Per direction and edit. `share` is of the effect: reproduced by `add`, removed by `subtract` and `clamp`."""
        return self._table.copy()

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_controls(self._table, ax)

    def headline(self) -> str:
        if not self.has_effect:
            return f"no clear effect to explain: the shift is {self.effect:+.2f} in log-odds"
        return f"adding d reproduces {self.sufficiency:.0%} of the effect, and clamping it removes {self.necessity:.0%}"

    @property
    def _effects(self) -> np.ndarray:
        return self.treated.log_odds[0] - self.baseline.log_odds[0]

    @cached_property
    def _table(self) -> pd.DataFrame:
        table = pd.concat([self.baseline.means(), self.treated.means()], ignore_index=True)
        moved = np.concatenate([self.baseline.shift, -self.treated.shift])
        shares = columns("share", share_estimates(moved, self._effects, self.baseline.seed))
        first = [*self.baseline.edits, *shares]
        return table.assign(**shares)[first + [name for name in table if name not in first]]


def causal_test(
    model: Model | Runner,
    data: PairedPrompts,
    direction: Direction,
    *,
    transfer: bool = False,
    store: str | Path | None = None,
    limit: int | None = None,
) -> CausalTest:
    """Add d to the baseline and remove it from the treated condition, for held-out units, beside control directions.

    The controls are random directions, other estimates of d, and two kinds that the data may lack: irrelevant
    preambles' directions need a preamble, and the label contrast needs the same answers for all units.

    Args:
        model, data, store: As for `capture`. The controls and the clamp's target come from the fitting units.
        direction: From `scaffold_direction` or `load_direction`. It names the contrast and the layer.
        transfer: Allow a direction from other weights, another dtype or another mode of thinking.
        limit: The size of the sample. The default is that which the direction was fitted with.

    Example:
        >>> direction = interp.scaffold_direction(interp.capture(model, study, limit=8), layer=2)
        >>> test = interp.causal_test(model, study, direction)
        >>> test.sufficiency, test.necessity
    """
    runner, limit = Runner.of(model, store), as_direction(direction).limit(limit)
    data = prepared(data, direction.contrast, runner.store, None if transfer else direction.origin)
    model, layer, units = runner.model, direction.layer, held_out(data, limit, direction)
    refuse_open_edits(model)
    with runner.unchanging():
        direction = adopt(runner, direction, transfer)
        units = answering(runner, data, units, direction.contrast)
        captured = capture(runner, data, direction.contrast, limit=limit)
        controls = control_directions(runner, data, direction, captured)
        mean = captured.baseline_mean(layer)
        targets = [float(mean @ one.vector / np.linalg.norm(one.vector)) for one in controls]
        edits = {
            ADD: [model.steer(one.vector, 1.0, layers=layer) for one in controls],
            SUBTRACT: [model.steer(one.vector, -1.0, layers=layer) for one in controls],
            CLAMP: [model.clamp(one.vector, to=to, layers=layer) for one, to in zip(controls, targets, strict=True)],
        }

        def sweep(condition: str, *kinds: str) -> Swept:
            rows = [
                (one.kind, one.name, edit, condition, cosine(one.vector, controls[0].vector), one.own_shift)
                for edit in kinds
                for one in controls
            ]
            names = pd.DataFrame(rows, columns=["control", "name", "edit", "condition", "cos", "own_shift"])
            return sweep_units(runner, data, units, condition, [e for kind in kinds for e in edits[kind]], names)

        with runner.job(2 * len(units), "Controls"):
            baseline, treated = sweep(direction.contrast[0], ADD), sweep(direction.contrast[1], SUBTRACT, CLAMP)
    return CausalTest(
        direction, baseline, treated, targets[0], float(cosine(direction.vector, captured.label_contrast))
    )


def control_directions(runner: Runner, data: PairedPrompts, direction: Direction, captured: Captured) -> list[Control]:
    """d itself, and then its controls. `captured` has the direction's contrast. A zero or NaN one is left out."""
    d, label = direction.vector.astype(np.float64), captured.label_contrast.astype(np.float64)
    _, rows, fitting = captured.pair(direction.contrast, fitting=True)
    baseline, treated = (captured.hidden[row, fitting, direction.layer].astype(np.float64) for row in rows)
    shift = (captured.log_odds[rows[1], fitting] - captured.log_odds[rows[0], fitting]).mean()
    estimates = {"mean": (treated - baseline).mean(axis=0)}
    estimates |= {name: along(axis, baseline, treated) for name, axis in AXES.items()}
    random = np.random.default_rng(data.seed).standard_normal((_RANDOM, len(d)))
    irrelevant = _irrelevant(runner, data, direction, captured.origin.limit)

    norm = np.linalg.norm(d)
    found = [
        Control(OWN, "d", d),
        *(Control(ESTIMATOR, name, vector) for name, vector in estimates.items() if name != direction.method),
        # Turned to push the way that the effect does, which makes it the stronger rival.
        Control(LABEL, LABEL, label * norm * (-1 if shift < 0 else 1)),
        Control(WITHOUT_LABEL, f"d {WITHOUT_LABEL}", d - (d @ label) * label),
        *irrelevant,
        *(Control(RANDOM, f"random {number}", norm * vector) for number, vector in enumerate(random, 1)),
    ]
    sized = ((one, np.linalg.norm(one.vector)) for one in found)
    return [replace(one, vector=one.vector * (norm / size)) for one, size in sized if size > _NOTHING * norm]


def _irrelevant(runner: Runner, data: PairedPrompts, direction: Direction, limit: int | None) -> list[Control]:
    """The mean difference that each of the null's preambles makes, on up to 20 fitting units."""
    baseline, treated = map(data.preamble, direction.contrast)
    if baseline is None or treated is None:
        return []
    sample = data.units(limit)
    units = sample_units(sample[sample["fitting"]], data.seed, 1.0, MIN_UNITS)
    texts = null_preambles(baseline, treated)
    variants = [(direction.contrast[0], None), *product([data.slot(direction.contrast)], texts)]
    with runner.job(len(variants) * len(units), "Control directions"):
        read = read_variants(runner, data, units, variants, layers=[direction.layer])
    # Where the model's reasoning does not end, there is no state.
    vectors = np.nanmean(read.hidden[1:, :, 0].astype(np.float64) - read.hidden[0, :, 0], axis=1)
    shifts = np.nanmean(read.log_odds[1:] - read.log_odds[0], axis=1)
    return [Control(IRRELEVANT, *one) for one in zip(texts, vectors, shifts, strict=True)]
