"""What every `summary.json` says about how a run was made, and the cautions that any run may need."""

import hashlib
import json
from collections.abc import Iterable, Mapping
from dataclasses import asdict
from typing import Any

from interp.errors import some
from interp.report.scans import scan_cautions, scan_facts
from interp.report.versions import versions
from interp.result import LOW_MASS
from interp.stats.bootstrap import RESAMPLES
from interp.study.study import Study


def provenance(study: Study, limit: int | None, conditions: Iterable[str], settings: Mapping) -> dict[str, Any]:
    units = study.patients(limit)
    return {
        "study": {
            **study_facts(study),
            "sampled": len(units),
            "sample_prevalence": units["label"].mean(),
            "fitting": units["fitting"].sum(),
        },
        **scan_facts(study, limit),
        "prompt": {
            "system": study.wording.system,
            "instruction": study.wording.instruction,
            "heading": study.wording.heading,
            "parcellation_heading": study.wording.parcellation_heading,
            **asdict(study.answers),
            "conditions": {name: study.condition(name) for name in conditions},
            "processor": study.image_options,
            "image_position": study.image_position,
        },
        "settings": {**settings, "seed": study.split.seed, "fit": study.split.fit, "resamples": RESAMPLES},
        "versions": versions("torch", "transformers"),
    }


def study_facts(study: Study) -> dict[str, Any]:
    cohort = study.cohort
    return {
        "name": study.name,
        "synthetic": study.synthetic,
        "patients": len(cohort),
        "prevalence": cohort.prevalence,
        "dropped": cohort.dropped,
        "variables": len(cohort.variables),
        "format": cohort.format,
        "kept": list(cohort.kept),
        "absent": cohort.absent,
        "digest": _digest(study),
    }


def _digest(study: Study) -> str:
    """Of every patient's id, label and record together, since a study's name says nothing of its data."""
    digest = hashlib.sha256()
    for row in study.cohort.patients[["subject", "label", "text"]].itertuples(index=False):
        digest.update(json.dumps(row).encode())
    return digest.hexdigest()[:32]


def study_cautions(study: Study, limit: int | None = None) -> list[str]:
    notes = ["The cohort is synthetic: these numbers describe no real patient."] if study.synthetic else []
    if kept := list(study.cohort.kept):
        notes.append(f"The records give the label or the id away, as the study keeps {some(kept)}.")
    return [*notes, *scan_cautions(study, limit)]


def mass_caution(condition: str, mass: float) -> list[str]:
    note = (
        f"The model is not answering the question under {condition}: the two labels hold only {mass:.2g} of its "
        "probability, so the scores compare two unlikely tokens."
    )
    return [note] if mass < LOW_MASS else []


def rounding_caution(dtype: str) -> list[str]:
    note = (
        f"In {dtype}, rounding moves all answers alike, so no interval here includes it. For numbers to publish, run "
        "every step in float32."
    )
    return [] if dtype in ("float32", "float64") else [note]
