"""The job of `interp scaffold`: every analysis, from capture to curve."""

import logging
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from interp.errors import InterpError, check_layer, first_line
from interp.model.model import HALF_PRECISION, Model
from interp.prompts.paired import Contrast, PairedPrompts, as_paired
from interp.prompts.phrases import irrelevant_texts
from interp.runner.runner import Runner
from interp.scaffold.capture import Captured, capture
from interp.scaffold.curve import ProjectionFit, ResponseCurve, check_phrase_count
from interp.scaffold.direction import Direction, check_method, scaffold_direction
from interp.scaffold.effects import held_out, read_variants
from interp.scaffold.lens import Lens, check_rule, logit_lens
from interp.scaffold.null import NullTest, null_test
from interp.scaffold.paraphrases import Paraphrases, paraphrase_shifts
from interp.scaffold.probe import PhraseSource, Probe, ProbePlan, probe_phrases, probed, resolve_phrases
from interp.scaffold.shift import Shift, confidence_shift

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

    def check(self, data: PairedPrompts, store: str | Path | None = None) -> None:
        """Raise now what can be known of the `data` without a model. Scans that it fits are kept in `store`."""
        data = data.for_conditions(contrast := data.contrast(self.contrast), store)
        check_rule(self.rule, self.threshold)
        check_method(self.method)
        check_phrase_count(len(resolve_phrases(self.phrases)))
        data.preambles(contrast, "A scaffold run")
        data.check_prompts(contrast, self.limit)
        probed(held_out(data, self.limit), self.positive_only)
        if not data.units(self.limit)["fitting"].any():
            raise InterpError(
                f"All {data.noun} are held out. Use more, or another seed or fit: in a study, under [split]."
            )


@dataclass(frozen=True, repr=False, eq=False)
class Located:
    """What exists only once there is a layer to look at."""

    direction: Direction
    probe: Probe
    curve: ResponseCurve
    projection: ProjectionFit


@dataclass(frozen=True, repr=False, eq=False)
class ScaffoldRun:
    """All that `run_scaffold` found. `write_run` makes a report of it.

    Attributes:
        data, settings, model: What was run. `model` is a description.
        captured, shift, lens, null, paraphrases: The results of the analyses of those names.
        located: Has the `direction`, `probe`, `curve` and `projection`. None if there was no effect to locate, and no
            layer was named.
        rounding: The error that half precision adds to the shift in log-odds: 0 in float32, None if unmeasured.
        prompts_computed, prompts_cached: How many ran, and how many came from the store.
    """

    data: PairedPrompts
    settings: Settings
    model: dict[str, Any]
    captured: Captured
    shift: Shift
    lens: Lens
    null: NullTest
    paraphrases: Paraphrases
    located: Located | None
    rounding: float | None
    prompts_computed: int
    prompts_cached: int


def run_scaffold(
    model: Model | Runner, data: PairedPrompts, settings: Settings | None = None, *, store: str | Path | None = None
) -> ScaffoldRun:
    """Measure the effect, test it against irrelevant preambles and paraphrases, find its direction, and probe phrases.

    Args:
        model, store: As for `capture`.
        data: A study, or paired prompts that mark a span "preamble".
        settings: The contrast, the sample and the other options.

    Example:
        >>> run = interp.run_scaffold(model, study, interp.Settings(limit=8))
        >>> interp.write_run(run, "runs/demo")["findings"]
    """
    settings, runner = settings or Settings(), Runner.of(model, store)
    contrast, limit, generate = as_paired(data).contrast(settings.contrast), settings.limit, settings.generate
    data = data.on(runner.cluster).for_conditions(contrast, runner.store)
    settings.check(data)
    if settings.layer is not None:
        check_layer(settings.layer, runner.describe()["layers"])
    phrases, held = resolve_phrases(settings.phrases), held_out(data, limit)
    variants = ProbePlan.of(phrases, settings.append).variants(data, contrast[0])
    probe_prompts = len(probed(held, settings.positive_only)) * len(variants)
    other_prompts = len(held) * (2 + len(irrelevant_texts(0)) + 2 * len(data.paraphrased(contrast)))
    sampled, halved = len(data.units(limit)), runner.describe()["dtype"] in HALF_PRECISION
    other_prompts += 4 * min(sampled, _ROUNDING_UNITS) * halved

    with runner.job(2 * sampled + other_prompts + probe_prompts) as bar:
        captured = capture(runner, data, contrast, limit=limit, generate=generate)
        lens = logit_lens(captured, rule=settings.rule, threshold=settings.threshold)
        layer = lens.layer if settings.layer is None else settings.layer
        direction, located = None, None
        if layer is None:
            bar.total -= probe_prompts
        else:
            direction = scaffold_direction(captured, layer, method=settings.method)
            probe = probe_phrases(
                runner, data, direction, phrases, append=settings.append, positive_only=settings.positive_only
            )
            located = Located(direction, probe, probe.fit_curve(), probe.fit_projection())
        null = null_test(runner, data, contrast, direction=direction, limit=limit, generate=generate)
        paraphrases = paraphrase_shifts(runner, data, contrast, limit=limit, generate=generate)
        error = rounding_error(runner, data, contrast, limit) if halved else 0.0
        about = runner.identify()

    return ScaffoldRun(
        data=data,
        settings=replace(settings, contrast=contrast),
        model=about,
        captured=captured,
        shift=confidence_shift(captured),
        lens=lens,
        null=null,
        paraphrases=paraphrases,
        located=located,
        rounding=error,
        prompts_computed=runner.prompts_computed,
        prompts_cached=runner.prompts_cached,
    )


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
