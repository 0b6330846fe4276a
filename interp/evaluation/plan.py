"""The dry run: how many prompts and tokens an evaluation has, and about how long it takes from an empty store."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.errors import describe
from interp.evaluation.settings import FORCED, GENERATED, EvalSettings, Models, as_specs, by_patient
from interp.model.cost import Cost
from interp.model.encoded import Encoded
from interp.model.fast.prefix import shared_length
from interp.model.spec import ModelSpec
from interp.prompts.wording import UNRELATED
from interp.runner.batching import replies_at_once
from interp.runner.reasoning import may_reason
from interp.study.study import Study

# Tokens are counted on this many patients. With scans it is fewer, since theirs have to be fitted.
_SAMPLE, _SCANNED_SAMPLE = 32, 2
_CHARACTERS_PER_TOKEN = 4
_COUNTS = ("prompts", "prompt_tokens", "reply_tokens_at_most", "seconds", "seconds_at_most")


def plan_evaluation(
    models: Models, study: Study, settings: EvalSettings | None = None, *, store: str | Path | None = None
) -> pd.DataFrame:
    """Count an evaluation's prompts and tokens, and estimate its time. No weights are loaded and no server is asked.

    Args:
        models, study, settings, store: As for `run_evaluation`.

    Returns:
        A row for each `model` and `mode`, with its `prompts`, `prompt_tokens` and `reply_tokens_at_most`. From an
        empty store on this machine, the prompts alone take about `seconds`, and `seconds_at_most` if every reply runs
        to its limit. Where there is no estimate, `note` says why.

    Example:
        >>> interp.plan_evaluation("HuggingFaceTB/SmolVLM-500M-Instruct", study, interp.EvalSettings(mode="both"))
    """
    settings, specs = settings or EvalSettings(), as_specs(models)
    conditions, swaps = settings.conditions_of(study), settings.swaps_of(study)
    study = study.for_conditions(conditions, store)
    most = _SCANNED_SAMPLE if study.scanned_only else _SAMPLE
    sample = study.patients(most if settings.limit is None else min(settings.limit, most))
    able = int((study.imaging.linked == "").sum()) if study.scanned_only and study.imaging else len(study.cohort)
    rows = []
    for spec, _ in specs:
        sizes = {mode: min(able, settings.limit_of(mode) or able) for mode in settings.modes_of(spec)}
        own = study if spec.processor is None else replace(study, image_options=spec.processor)
        estimate, first = _of_endpoint if spec.endpoint else _of_model, next(iter(sizes))
        try:
            found = dict(estimate(spec, own, settings, sample, sizes))
            if swaps:
                more = dict(estimate(spec, own, settings.only(swaps, first), sample, {first: sizes[first]}))[first]
                found[first] |= {name: found[first][name] + more[name] for name in _COUNTS if name in more}
        except Exception as error:
            found = {mode: {"note": describe(error)} for mode in sizes}
        for mode, n in sizes.items():
            prompts = n * (len(conditions) + len(swaps) * (mode == first))
            rows.append({"model": spec.title, "mode": mode, "prompts": prompts, "note": ""} | found[mode])
    table = pd.DataFrame(rows).reindex(columns=["model", "mode", *_COUNTS, "note"])
    return table.assign(**{name: np.ceil(table[name].astype(float)).astype("Int64") for name in _COUNTS})


def in_words(plan: pd.DataFrame) -> str:
    total, unknown = plan.sum(numeric_only=True), int(plan["seconds"].isna().sum())
    low, high = (f"{total[name] / 60:,.0f}" for name in ("seconds", "seconds_at_most"))
    return (
        f"{total['prompts']:,} prompts with about {total['prompt_tokens']:,} tokens. From an empty store on this "
        f"machine, roughly {low if low == high else f'{low} to {high}'} minutes, and the time to load models, fit "
        f"scans and run controls.{f' That leaves out {unknown} rows with no estimate.' * bool(unknown)}"
    )


def _of_endpoint(
    spec: ModelSpec, study: Study, settings: EvalSettings, sample: pd.DataFrame, sizes: dict[str, int]
) -> Iterator[tuple[str, dict[str, Any]]]:
    conditions, n = settings.conditions_of(study), sizes[GENERATED]
    characters = sum(len(prompt.system + prompt.user) for prompt in by_patient(study, sample, conditions))
    row = {
        "prompt_tokens": characters / len(sample) * n / _CHARACTERS_PER_TOKEN,
        "reply_tokens_at_most": n * len(conditions) * settings.tokens_of(spec, bool(spec.thinking)),
        "note": f"A token is taken as {_CHARACTERS_PER_TOKEN} characters, without images. A server's speed is unknown.",
    }
    yield GENERATED, row


def _of_model(
    spec: ModelSpec, study: Study, settings: EvalSettings, sample: pd.DataFrame, sizes: dict[str, int]
) -> Iterator[tuple[str, dict[str, Any]]]:
    cost, conditions = Cost(spec), settings.conditions_of(study)
    # Without weights, only the template and the name show that a model thinks.
    hinted = bool(cost.chat.template.opened) or "thinking" in cost.outline.net.config.name_or_path.lower()
    thinks = hinted if spec.thinking is None else spec.thinking
    tokens, prompts = settings.tokens_of(spec, thinks), list(by_patient(study, sample, conditions))
    reasons_first = thinks and FORCED in sizes and may_reason(study.answers)
    for mode, n in sizes.items():
        writes = mode == GENERATED or reasons_first
        encoded = [
            cost.chat.encode_open(one, tokens) if writes else cost.chat.encode(one, study.answers) for one in prompts
        ]
        count, length = n * len(conditions), float(np.mean([len(one) for one in encoded]))
        seconds = _reading(cost, encoded) * n / len(sample)
        if mode == next(iter(sizes)):
            seconds += _seeing(cost, encoded, conditions, study) * n / len(sample)
        batch = min(replies_at_once(cost.outline, cost.device, math.ceil(length) + tokens), count)
        extra = count * cost.writing(length, tokens, batch) * writes
        if mode == FORCED and reasons_first:
            extra += count * cost.reading(math.ceil(length) + tokens, math.ceil(length) + tokens)
        row = {
            "prompt_tokens": round(length * count),
            "reply_tokens_at_most": count * tokens * writes,
            "seconds": seconds,
            "seconds_at_most": seconds + extra,
        }
        # The replies that scoring needs serve for both modes.
        yield mode, row | ({"seconds": 0, "seconds_at_most": 0} if mode == GENERATED and reasons_first else {})


def _reading(cost: Cost, prompts: list[Encoded]) -> float:
    """In sorted order, each prompt computes what the one before it lacks."""
    seconds, path = 0.0, np.empty(0)
    for prompt in sorted(prompts, key=lambda one: one.trail.tobytes()):
        seconds += cost.reading(len(prompt), len(prompt) - shared_length(path, prompt))
        path = prompt.trail
    return seconds


def _seeing(cost: Cost, prompts: list[Encoded], conditions: list[str], study: Study) -> float:
    """Each distinct image of a patient is encoded once. One that all patients share costs next to nothing."""
    shown = [study.condition(name) for name in conditions]
    own = {
        (one.picture, one.image, one.whose): row
        for row, one in enumerate(shown)
        if "plot" in (one.picture or "")
        or "{subject}" in (one.image or "")
        or (one.evidence and one.whose != UNRELATED)
    }
    return sum(cost.seeing(prompt) for row in own.values() for prompt in prompts[row :: len(conditions)])
