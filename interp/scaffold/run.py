"""The job of `interp scaffold`: every analysis, from capture to curve."""

import logging
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from tqdm import tqdm

from interp.errors import InterpError, check_layer, first_line
from interp.model.model import HALF_PRECISION, Model
from interp.prompts.cue import Cue
from interp.prompts.paired import Contrast, PairedPrompts, as_paired
from interp.runner.runner import Runner
from interp.scaffold.capture import Captured, capture
from interp.scaffold.cue import CueTest, cue_test
from interp.scaffold.curve import MIN_PHRASES, ProjectionFit, ResponseCurve, check_phrase_count
from interp.scaffold.direction import Direction, check_method, scaffold_direction
from interp.scaffold.effects import FEW, held_out, read_variants
from interp.scaffold.lens import Lens, check_rule, logit_lens
from interp.scaffold.null import NullTest, cue_for, irrelevant_null
from interp.scaffold.opening import compare_replies, own_opening
from interp.scaffold.paraphrases import Paraphrases, paraphrase_shifts
from interp.scaffold.probe import PhraseSource, Probe, probe_phrases, probed, resolve_phrases
from interp.scaffold.shift import Shift, confidence_shift
from interp.stats.bootstrap import MIN_UNITS

# All units share a condition's opening tokens, and so the rounding errors made on them. A few show their size.
_ROUNDING_UNITS = 8

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Settings:
    """The options of `run_scaffold` and `interp scaffold`.

    Args:
        contrast: Two conditions, the baseline first. The default is the data's first two: in a study, C1 and C2.
        limit, generate: As for `capture`.
        layer: Take the direction here, and not at l*.
        rule, threshold: As for `logit_lens`.
        phrases, append, positive_only: As for `probe_phrases`.
        method: As for `scaffold_direction`.
        cue: As for `null_test`.
        quick: Stop after the contrast itself, with its lens and direction.
        full: Run the paper's probe, the irrelevant preambles and the paraphrases on every held-out unit.
    """

    contrast: Contrast | None = None
    limit: int | None = None
    generate: int | None = None
    layer: int | None = None
    rule: str = "step"
    threshold: float = 0.1
    phrases: PhraseSource = None
    append: bool = False
    positive_only: bool = False
    method: str = "mean"
    cue: Cue | None = None
    quick: bool = False
    full: bool = False

    def check(self, data: PairedPrompts, store: str | Path | None = None) -> None:
        """Raise now what can be known of the `data` without a model. Scans that it fits are kept in `store`."""
        data = data.for_conditions(contrast := data.contrast(self.contrast), store)
        check_rule(self.rule, self.threshold)
        check_method(self.method)
        check_phrase_count(len(resolve_phrases(self.phrases, data)))
        if self.quick and self.full:
            raise InterpError("A run is quick or full, not both.")
        if not self.quick:
            data.preambles(contrast, "A scaffold run that is not quick")
            probed(held_out(data, self.limit), self.positive_only)
        data.check_prompts(contrast, self.limit)
        if not data.units(self.limit)["fitting"].any():
            raise InterpError(
                f"All {data.noun} are held out. Use more, or another seed or fit: in a study, under [split]."
            )


@dataclass(frozen=True, repr=False, eq=False)
class ScaffoldRun:
    """All that `run_scaffold` found. `write_run` makes a report of it. A part that was not run is None.

    Attributes:
        data, settings, model: What was run. `data` has the opening that was used, and `model` is a description.
        captured, shift, lens: Of the contrast itself.
        direction: Its d. There is none if there was no effect to locate, and no layer was named.
        replies: How often forced answers agree with free replies.
        cue, cue_lens, cue_direction: The cue against its controls, and the lens and direction of their difference.
        null: The contrast among irrelevant preambles, which is run if there is no cue to reword, or in a full run.
        paraphrases, probe, curve, projection: The results of those names. The last three need the direction.
        rounding: The error that half precision adds to the shift in log-odds: 0 in float32, None if unmeasured.
        prompts_computed, prompts_cached: How many ran, and how many came from the store.
    """

    data: PairedPrompts
    settings: Settings
    model: dict[str, Any]
    captured: Captured
    shift: Shift
    lens: Lens
    direction: Direction | None
    rounding: float | None
    prompts_computed: int
    prompts_cached: int
    replies: pd.DataFrame | None = None
    cue: CueTest | None = None
    cue_lens: Lens | None = None
    cue_direction: Direction | None = None
    null: NullTest | None = None
    paraphrases: Paraphrases | None = None
    probe: Probe | None = None
    curve: ResponseCurve | None = None
    projection: ProjectionFit | None = None


def run_scaffold(
    model: Model | Runner, data: PairedPrompts, settings: Settings | None = None, *, store: str | Path | None = None
) -> ScaffoldRun:
    """Measure the effect, test the cue over many wordings and against controls, find its direction, and probe phrases.

    Unless a study sets its own opening, the model's is used where that describes it better: see `own_opening`.

    Args:
        model, store: As for `capture`.
        data: A study, or paired prompts that mark a span "preamble". A quick run takes any.
        settings: The contrast, the sample and the other options.

    Example:
        >>> run = interp.run_scaffold(model, study, interp.Settings(limit=8))
        >>> interp.write_run(run, "runs/demo")["findings"]["Answer"]
    """
    settings, runner = settings or Settings(), Runner.of(model, store)
    contrast, limit, generate = as_paired(data).contrast(settings.contrast), settings.limit, settings.generate
    given = data.on(runner.cluster).for_conditions(contrast, runner.store)
    settings.check(given)
    if settings.layer is not None:
        check_layer(settings.layer, runner.describe()["layers"])

    with runner.unchanging():
        data = given if generate else own_opening(runner, given, contrast, limit=limit)
        captured = capture(runner, data, contrast, limit=limit, generate=generate)
        shift, lens = confidence_shift(captured), logit_lens(captured, rule=settings.rule, threshold=settings.threshold)
        if not runner.quiet:
            masses = " and ".join(f"{mass:.2f}" for mass in captured.means()["label_mass"])
            tqdm.write(f"{shift.headline()}. The labels hold {masses} of the probability.", sys.stderr)
        layer = lens.layer if settings.layer is None else settings.layer
        direction = None if layer is None else scaffold_direction(captured, layer, method=settings.method)
        parts: dict[str, Any] = {} if generate else {"replies": compare_replies(runner, given, data, contrast, limit)}
        if not settings.quick:
            parts |= _specificity(runner, data, settings, captured, direction)
            parts |= _other_prompts(runner, data, settings, contrast, direction)
        halved = runner.describe()["dtype"] in HALF_PRECISION
        error = rounding_error(runner, data, contrast, limit) if halved else 0.0
        about = runner.identify()
    counts = runner.prompts_computed, runner.prompts_cached
    settings = replace(settings, contrast=contrast)
    return ScaffoldRun(data, settings, about, captured, shift, lens, direction, error, *counts, **parts)


def _specificity(
    runner: Runner, data: PairedPrompts, settings: Settings, captured: Captured, direction: Direction | None
) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    if cue := cue_for(data, data.contrast(captured.conditions), settings.cue):
        parts["cue"] = test = cue_test(runner, data, captured, cue)
        # Replies that state no label may leave no frame to fit on.
        if test.frames.units["fitting"].any():
            parts["cue_lens"] = lens = test.lens(rule=settings.rule, threshold=settings.threshold)
            choices = settings.layer, lens.layer, direction.layer if direction else None
            layer = next((one for one in choices if one is not None), None)
            if layer is not None and lens.table["norm"][layer] > 0:
                parts["cue_direction"] = test.direction(layer)
    if settings.full or not cue:
        parts["null"] = irrelevant_null(runner, data, captured, direction, None if settings.full else FEW)
    return parts


def _other_prompts(
    runner: Runner, data: PairedPrompts, settings: Settings, contrast: Contrast, direction: Direction | None
) -> dict[str, Any]:
    parts: dict[str, Any] = {}
    if direction is not None:
        options: Any = {"append": settings.append, "positive_only": settings.positive_only}
        most = None if settings.full else FEW
        probe = probe_phrases(runner, data, direction, settings.phrases, patients=most, **options)
        # Free replies may state too few labels to go on with.
        if len(np.unique(probe.cos[np.isfinite(probe.cos)])) >= MIN_PHRASES:
            parts = {"probe": probe, "curve": probe.fit_curve(), "projection": probe.fit_projection()}
    if len(data.paraphrased(contrast)) > 1:
        sample: Any = {"limit": settings.limit, "patients": None if settings.full else MIN_UNITS}
        parts["paraphrases"] = paraphrase_shifts(runner, data, contrast, generate=settings.generate, **sample)
    return parts


def rounding_error(runner: Runner, data: PairedPrompts, contrast: Contrast, limit: int | None) -> float | None:
    """The mean forced shift in log-odds, minus the same in float32 arithmetic. None if that cannot be run."""
    units = data.units(min(limit or _ROUNDING_UNITS, _ROUNDING_UNITS))
    read = partial(read_variants, runner, data, units, [(name, None) for name in contrast], layers=[])
    rounded = read().log_odds
    try:
        exact = read(float32=True).log_odds
    except (RuntimeError, InterpError) as error:  # quantised and fused layers; or no memory to spare
        log.warning("The model cannot be run in float32 arithmetic: %s", first_line(error))
        return None
    baseline, treated = rounded - exact
    return float((treated - baseline).mean())
