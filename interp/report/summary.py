"""A run's headline numbers and provenance, as they go into `summary.json`."""

import math
import platform
from dataclasses import asdict, is_dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from interp.report.findings import cautions, findings
from interp.scaffold.run import ScaffoldRun
from interp.stats.bootstrap import RESAMPLES

FORMAT_VERSION = 1
_PACKAGES = ("interp", "torch", "transformers", "numpy", "scipy")


def summarise(run: ScaffoldRun) -> dict[str, Any]:
    """Aggregates only. What is undefined is null."""
    study, located, units = run.study, run.located, run.captured.units
    metrics = ("baseline", "treated", "gain")
    summary = {
        "format_version": FORMAT_VERSION,
        "layer": located.direction.layer if located else None,
        "lens_layer": run.lens.layer,
        "prompts_computed": run.prompts_computed,
        "prompts_cached": run.prompts_cached,
        "cautions": cautions(run),
        "findings": findings(run),
        "delta": run.shift.delta,
        "shift": run.shift.log_odds,
        "rounding_error": run.rounding,
        "auroc": dict(zip(metrics, run.shift.auroc, strict=False)),
        "f1": dict(zip(metrics, run.shift.f1, strict=False)),
        "specific": run.null.specific,
        "null_p_value": run.null.p_value,
        "holds_under_paraphrase": run.paraphrases.holds,
        "curve": located and {**located.curve.estimates, "mse": located.curve.mse, "loo_mse": located.curve.loo_mse},
        "projection": located and located.projection,
        "model": run.model,
        "study": {
            "name": study.name,
            "synthetic": study.synthetic,
            "patients": len(study.cohort),
            "prevalence": study.cohort.prevalence,
            "dropped": study.cohort.dropped,
            "sampled": len(units),
            "sample_prevalence": units["label"].mean(),
            "fitting": units["fitting"].sum(),
        },
        "prompt": {
            "system": study.wording.system,
            "instruction": study.wording.instruction,
            "heading": study.wording.heading,
            **asdict(study.answers),
            "conditions": {name: study.condition(name) for name in run.shift.contrast},
            "processor": study.image_options,
        },
        "settings": {
            **vars(run.settings),
            "phrases": "built-in" if run.settings.phrases is None else "custom",
            "seed": study.split.seed,
            "fit": study.split.fit,
            "resamples": RESAMPLES,
        },
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}},
    }
    return _plain(summary)


def _plain(value: Any) -> Any:
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {name: _plain(one) for name, one in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(one) for one in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
