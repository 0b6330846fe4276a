"""What every `summary.json` says about how a run was made, and the cautions that any run may need."""

import math
import platform
from collections.abc import Iterable, Mapping
from dataclasses import asdict, is_dataclass
from importlib.metadata import version
from typing import Any

import numpy as np

from interp.scaffold.capture import LOW_MASS
from interp.stats.bootstrap import RESAMPLES
from interp.study.study import Study

_PACKAGES = ("interp", "torch", "transformers", "numpy", "scipy")


def provenance(study: Study, limit: int | None, conditions: Iterable[str], settings: Mapping) -> dict[str, Any]:
    units = study.patients(limit)
    return {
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
            "conditions": {name: study.condition(name) for name in conditions},
            "processor": study.image_options,
        },
        "settings": {**settings, "seed": study.split.seed, "fit": study.split.fit, "resamples": RESAMPLES},
        "versions": {"python": platform.python_version(), **{name: version(name) for name in _PACKAGES}},
    }


def plain(value: Any) -> Any:
    """As JSON holds it. What is undefined is null."""
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {name: plain(one) for name, one in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        return [plain(one) for one in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def synthetic_caution(study: Study) -> list[str]:
    note = "The cohort is synthetic: these numbers describe the model, and no real patient."
    return [note] if study.synthetic else []


def mass_caution(condition: str, mass: float) -> list[str]:
    note = (
        f"The model is not answering the question under {condition}: the two labels hold only {mass:.2g} of its "
        "probability, so the scores compare two unlikely tokens."
    )
    return [note] if mass < LOW_MASS else []
