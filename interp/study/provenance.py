"""What a run says about its study, and about the scans behind its prompts."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

from interp.errors import some
from interp.mri.pipeline import LIBRARIES, METHOD
from interp.reporting.summary import versions
from interp.result import LOW_MASS
from interp.stats.bootstrap import RESAMPLES
from interp.study.imaging import Scanned
from interp.study.study import Study

_YEAR = 365


def scan_facts(study: Study, limit: int | None) -> dict[str, Any]:
    """Empty unless the run was narrowed to patients with scans."""
    if (scanned := study.scanned(limit)) is None or study.imaging is None:
        return {}
    gaps = pd.Series([study.imaging.links[subject].days for subject in scanned.scans]).dropna()
    facts = {
        "used": len(scanned.scans),
        "left_out": scanned.left_out["reason"].value_counts().sort_index().to_dict(),
        "in_mni_space": _in_mni_space(scanned),
        "days_from_visit": {"median": gaps.median(), "over_a_year": (gaps > _YEAR).sum()} if len(gaps) else None,
        "atlas": study.imaging.pipeline.atlas.name,
        "method": METHOD,
        "versions": versions(*LIBRARIES),
    }
    return {"scans": facts}


def scan_cautions(study: Study, limit: int | None) -> Iterator[str]:
    if not (facts := scan_facts(study, limit).get("scans")):
        return
    if study.imaging is not None and study.imaging.source is None:
        yield "The scans are synthetic: warps of a template, which have nothing to do with the label."
    if facts["left_out"]:
        counts = ", ".join(f"{count:,} with {reason}" for reason, count in facts["left_out"].items())
        yield f"Every condition ran on the same {facts['used']:,} patients, who have a usable scan. Left out: {counts}."
    if count := facts["in_mni_space"]:
        yield f"{count:,} of the scans were already in MNI space, so their volumes are not the patients' native ones."
    if count := (facts["days_from_visit"] or {}).get("over_a_year"):
        yield f"{count:,} of the scans are over a year from the visit. within_days, under [mri], sets a limit."
    if study.imaging is not None and study.imaging.source is not None:
        yield "A scan with a lesion or an artefact can pass quality control. Look at interp mri's contact sheet."


def scan_table(study: Study, limit: int | None) -> dict[str, pd.DataFrame]:
    """`scans_used.csv`: whose scan was used, and why anyone was left out."""
    if (scanned := study.scanned(limit)) is None:
        return {}
    used = pd.DataFrame({"subject": list(scanned.scans), "file": [one.file for one in scanned.scans.values()]})
    return {"scans_used.csv": pd.concat([used, scanned.left_out]).sort_values("subject")}


def _in_mni_space(scanned: Scanned) -> int:
    return sum(scan.measurement.space == "MNI" for scan in scanned.scans.values())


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
