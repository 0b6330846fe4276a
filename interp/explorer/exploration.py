"""The numbers behind the explorer. Only `add_phrase` and a layer's first `steering` run prompts."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from interp.errors import InterpError, check_layer
from interp.model.model import Model
from interp.prompts.paired import PairedPrompts, as_paired
from interp.prompts.phrases import Phrase
from interp.runner.runner import Runner
from interp.scaffold.capture import capture
from interp.scaffold.curve import MIN_PHRASES, ResponseCurve
from interp.scaffold.direction import Direction, scaffold_direction
from interp.scaffold.effects import Effects, answering, effects_by_layer, held_out
from interp.scaffold.lens import logit_lens, top_tokens
from interp.scaffold.probe import PhraseSource, Probe, ProbePlan
from interp.stats.sigmoid_fit import fit_one, is_fit, left_out_errors, sigmoid_shift
from interp.steering.sweep import Swept, refuse_open_edits, sweep_units

STRENGTHS = np.linspace(-2, 2, 17)
_TOKENS = 8


class Exploration:
    """Each layer has its own direction, from the fitting units. Phrases and steering use the held-out ones."""

    def __init__(
        self,
        runner: Runner,
        data: PairedPrompts,
        contrast: Sequence[str] | None,
        limit: int | None,
        phrases: PhraseSource,
    ) -> None:
        _refuse_altered(runner.model)
        self.runner, self.contrast, self._plan = runner, as_paired(data).contrast(contrast), ProbePlan.of(phrases, data)
        self.data = data.for_conditions(self.contrast, runner.store)
        held_out(self.data, limit)
        with runner.unchanging():
            self.captured = capture(runner, self.data, self.contrast, limit=limit)
            self.lens = logit_lens(self.captured)
            differing = self.lens.table["layer"][self.lens.table["norm"] > 0]
            self.directions = {layer: scaffold_direction(self.captured, layer) for layer in differing}
            if not self.directions:
                raise InterpError(f"{self.contrast[0]} and {self.contrast[1]} do not differ at any layer.")
            self.units = held_out(self.data, limit, next(iter(self.directions.values())))
            self.has_preamble = self.data.preamble(self.contrast[0]) is not None
            self._effects = self._measure(self._plan) if self.has_preamble else {}
            # Read now, so that moving through the layers needs no model, whatever becomes of it.
            self.tokens = [
                top_tokens(runner, self.captured, layer, count=_TOKENS) for layer in self.lens.table["layer"]
            ]
        self._typed: dict[str, dict[int, Effects]] = {}
        self.curves: dict[int, ResponseCurve] = {}
        self.sweeps: dict[int, Swept] = {}

    def direction(self, layer: int) -> Direction:
        check_layer(layer, self.captured.n_layers)
        if layer not in self.directions:
            raise InterpError(f"The two conditions do not differ at layer {layer}, so it has no direction.")
        return self.directions[layer]

    def probe(self, layer: int) -> Probe:
        self.data.preambles(self.contrast[:1], "The phrase probe")
        return self._plan.probe(layer, self._effects[self.direction(layer).layer])

    def response(self, layer: int) -> Callable[[np.ndarray], np.ndarray] | None:
        """The curve as a function of the cosine, without the slow intervals. None if it is no fit."""
        probe = self.probe(layer)
        if len(np.unique(probe.cos[known := np.isfinite(probe.cos)])) < MIN_PHRASES:
            return None
        a, b = fit_one(probe.cos[known], probe.delta[known])
        fits = is_fit(a, b, left_out_errors(probe.cos[known], probe.delta[known]))
        return partial(sigmoid_shift, a=a, b=b) if fits else None

    def curve(self, layer: int) -> ResponseCurve:
        """Typed phrases have no part in it."""
        if layer not in self.curves:
            self.curves[layer] = self.probe(layer).fit_curve()
        return self.curves[layer]

    def add_phrase(self, text: str) -> None:
        if not (text := text.strip()):
            raise InterpError("Type a phrase first.")
        effects = self._measure(ProbePlan([Phrase(text)], ()))
        self._typed = {other: one for other, one in self._typed.items() if other != text} | {text: effects}

    def typed(self, layer: int) -> pd.DataFrame:
        """As the probe's table, with the shift that the curve `predicted` from each cosine."""
        probe, response = self.probe(layer), self.response(layer)
        rows = [
            replace(probe, phrases=[Phrase(text)], effects=one[layer]).to_frame() for text, one in self._typed.items()
        ]
        table = pd.concat(rows, ignore_index=True) if rows else probe.to_frame()[:0]
        return table.assign(predicted=np.nan if response is None else response(table["cos"].to_numpy()))

    def steering(self, layer: int) -> Swept:
        """The treated condition at every one of `STRENGTHS`, which share a pass over each prompt."""
        if layer not in self.sweeps:
            direction, model = self.direction(layer), self.runner.model
            _refuse_altered(model)
            edits = [model.steer(direction, strength) for strength in STRENGTHS]
            names = pd.DataFrame({"strength": STRENGTHS})
            units = answering(self.runner, self.data, self.units, self.contrast[1:])
            self.sweeps[layer] = sweep_units(self.runner, self.data, units, self.contrast[1], edits, names)
        return self.sweeps[layer]

    def unsteered(self) -> np.ndarray:
        """The held-out units' log-odds, as `condition unit`."""
        return self.captured.log_odds[:, self.captured.units["subject"].isin(self.units["subject"]).to_numpy()]

    def _measure(self, plan: ProbePlan) -> dict[int, Effects]:
        _refuse_altered(self.runner.model)
        variants = plan.variants(self.data, self.contrast[0])
        return effects_by_layer(self.runner, self.data, self.units, variants, list(self.directions.values()))


def _refuse_altered(model: Model) -> None:
    """What is measured later is set beside what was captured at the start, so the model must be the same."""
    refuse_open_edits(model)
    if model.is_hooked():
        raise InterpError("The model has hooks of yours, which would change the explorer's numbers. Remove them.")
