"""The job of `interp scaffold`: every analysis, from capture to curve.

All patients share a condition's opening tokens, and so the rounding errors made on them. That error does not
average out, and no interval over patients shows it. For the same reason a few patients show its rough size.
"""

import logging
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from interp.errors import InterpError, check_layer, first_line
from interp.model.model import HALF_PRECISION, Model
from interp.prompts.phrases import irrelevant_texts
from interp.runner.runner import Runner
from interp.scaffold.capture import Captured, Contrast, as_contrast, capture
from interp.scaffold.curve import ProjectionFit, ResponseCurve, check_phrase_count
from interp.scaffold.direction import Direction, check_method, scaffold_direction
from interp.scaffold.effects import held_out, read_conditions
from interp.scaffold.lens import Lens, check_rule, logit_lens
from interp.scaffold.null import NullTest, null_test
from interp.scaffold.paraphrases import Paraphrases, contrast_wordings, paraphrase_shifts
from interp.scaffold.probe import PhraseSource, Probe, ProbePlan, probe_phrases, resolve_phrases
from interp.scaffold.shift import Shift, confidence_shift
from interp.study.study import Study

PATIENTS = 8

log = logging.getLogger(__name__)


def rounding_error(runner: Runner, study: Study, contrast: Contrast, limit: int | None) -> float | None:
    """The mean forced shift in log-odds, minus the same in float32 arithmetic. None if that cannot be run."""
    patients = study.patients(min(limit or PATIENTS, PATIENTS))
    read = partial(read_conditions, runner, study, patients, list(map(study.condition, contrast)), layers=[])
    rounded = read().log_odds
    try:
        exact = read(float32=True).log_odds
    except (RuntimeError, InterpError) as error:  # quantised and fused layers; or no memory to spare
        log.warning("The model cannot be run in float32 arithmetic: %s", first_line(error))
        return None
    baseline, treated = rounded - exact
    return float((treated - baseline).mean())


@dataclass(frozen=True)
class Settings:
    """The options of `interp scaffold`. `layer` overrides l*."""

    contrast: Contrast = ("C1", "C2")
    limit: int | None = None
    generate: int | None = None
    layer: int | None = None
    rule: str = "step"
    threshold: float = 0.1
    phrases: PhraseSource = None
    append: bool = False
    positive_only: bool = False
    method: str = "mean"

    def check(self, study: Study) -> None:
        """Raise now what can be known without a model."""
        study = study.for_conditions(contrast := as_contrast(self.contrast))
        check_rule(self.rule, self.threshold)
        check_method(self.method)
        check_phrase_count(len(resolve_phrases(self.phrases)))
        study.check_prompts(contrast, self.limit)
        held_out(study, self.limit)
        if not study.patients(self.limit)["fitting"].any():
            raise InterpError("Every patient is held out. Use more patients, or another seed or fit under [split].")


@dataclass(frozen=True, repr=False, eq=False)
class Located:
    """What exists only once there is a layer to look at."""

    direction: Direction
    probe: Probe
    curve: ResponseCurve
    projection: ProjectionFit


@dataclass(frozen=True, repr=False, eq=False)
class ScaffoldRun:
    """`located` is None if there was no effect to locate and no layer was named.

    `rounding` is the error that half precision adds to the shift in log-odds: 0 in float32, None if unmeasured.
    """

    study: Study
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
    model: Model | Runner, study: Study, settings: Settings | None = None, *, store: str | Path | None = None
) -> ScaffoldRun:
    settings = settings or Settings()
    runner = Runner.of(model, store)
    study = study.on(runner.cluster).for_conditions(as_contrast(settings.contrast), runner.store)
    settings.check(study)
    if settings.layer is not None:
        check_layer(settings.layer, runner.describe()["layers"])
    contrast, limit, generate = as_contrast(settings.contrast), settings.limit, settings.generate
    phrases = resolve_phrases(settings.phrases)

    held, null_size = held_out(study, limit), len(irrelevant_texts(0))
    probed = int(held["label"].sum()) if settings.positive_only else len(held)
    probe_prompts = probed * len(ProbePlan.of(phrases, settings.append).conditions(study.condition(contrast[0])))
    other_prompts = len(held) * (2 + null_size + 2 * len(contrast_wordings(study, contrast)))
    sampled, halved = len(study.patients(limit)), runner.describe()["dtype"] in HALF_PRECISION
    other_prompts += 4 * min(sampled, PATIENTS) * halved

    with runner.job(2 * sampled + other_prompts + probe_prompts) as bar:
        captured = capture(runner, study, contrast, limit=limit, generate=generate)
        lens = logit_lens(captured, rule=settings.rule, threshold=settings.threshold)
        layer = lens.layer if settings.layer is None else settings.layer
        direction, located = None, None
        if layer is None:
            bar.total -= probe_prompts
        else:
            direction = scaffold_direction(captured, layer, method=settings.method)
            probe = probe_phrases(
                runner, study, direction, phrases, append=settings.append, positive_only=settings.positive_only
            )
            located = Located(direction, probe, probe.fit_curve(), probe.fit_projection())
        null = null_test(runner, study, contrast, direction=direction, limit=limit, generate=generate)
        paraphrases = paraphrase_shifts(runner, study, contrast, limit=limit, generate=generate)
        error = rounding_error(runner, study, contrast, limit) if halved else 0.0
        about = runner.identify()

    return ScaffoldRun(
        study=study,
        settings=settings,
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
