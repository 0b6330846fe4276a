"""What a run says about its study: the cohort, the wording and the scans."""

import hashlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pandas as pd

from interp.errors import some
from interp.mri.pipeline import LIBRARIES, METHOD
from interp.prompts.paired import group_cautions
from interp.reporting.summary import Caution, versions
from interp.stats.bootstrap import MIN_UNITS

if TYPE_CHECKING:
    from interp.study.study import Study

_YEAR = 365


def prompt_facts(study: "Study", conditions: Iterable[str]) -> dict[str, Any]:
    last = "evidence_heading" if study.cohort.evidence else "parcellation_heading"
    parts = ("system", "instruction", "heading", last)
    return {
        **{name: getattr(study.wording, name) for name in parts},
        **asdict(study.answers),
        "conditions": {name: study.condition(name) for name in conditions},
        "processor": study.image_options,
        "image_position": study.image_position,
        "opening_from": study.opening_from,
    }


def study_facts(study: "Study") -> dict[str, Any]:
    cohort = study.cohort
    return {
        "name": study.name,
        "synthetic": study.synthetic,
        study.noun: len(cohort),
        "prevalence": cohort.prevalence,
        "dropped": cohort.dropped,
        "variables": len(cohort.variables),
        "format": cohort.format,
        "kept": list(cohort.kept),
        "absent": cohort.absent,
        "digest": _digest(study),
    }


def study_cautions(study: "Study", limit: int | None) -> Iterator[Caution]:
    if study.synthetic:
        yield Caution(
            "synthetic", f"The cohort is synthetic: these numbers describe no real {study.cohort.words[0]}.", grave=True
        )
    if kept := list(study.cohort.kept):
        text = f"The records give the label or the id away, as the study keeps {some(kept)}."
        yield Caution("leak", text, grave=True)
    if study.cohort.evidence and (texts := study.patients(limit)["text"]).nunique() < min(MIN_UNITS, len(texts) / 2):
        text = (
            f"The {len(texts):,} questions have only {texts.nunique()} wording{'s' * (texts.nunique() > 1)}. Without "
            "evidence, that many prompts are repeated: their intervals, reliabilities and held-out tests mean little."
        )
        yield Caution("few_prompts", text, grave=True)
    if "group" in study.cohort.patients:
        yield from group_cautions(study.patients(limit), study.noun)
    yield from scan_cautions(study, limit)


def scan_cautions(study: "Study", limit: int | None) -> Iterator[Caution]:
    if study.imaging is None or not (facts := scan_facts(study, limit).get("scans")):
        return
    if study.imaging.source is None:
        text = "The scans are synthetic: warps of a template, which have nothing to do with the label."
        yield Caution("synthetic_scans", text, grave=True)
    if facts["left_out"]:
        counts = ", ".join(f"{count:,} with {reason}" for reason, count in facts["left_out"].items())
        text = f"Every condition ran on the same {facts['used']:,} patients, who have a usable scan."
        yield Caution("left_out", f"{text} Left out: {counts}.")
    if count := facts["in_mni_space"]:
        text = f"{count:,} of the scans were already in MNI space, so their volumes are not the patients' native ones."
        yield Caution("mni_space", text)
    if count := (facts["days_from_visit"] or {}).get("over_a_year"):
        text = f"{count:,} of the scans are over a year from the visit. within_days, under [mri], sets a limit."
        yield Caution("distant_scans", text)
    if study.imaging.source is not None:
        text = "A scan with a lesion or an artefact can pass quality control. Look at interp mri's contact sheet."
        yield Caution("scan_quality", text)


def scan_facts(study: "Study", limit: int | None) -> dict[str, Any]:
    """Empty unless the run was narrowed to patients with scans."""
    if (scanned := study.scanned(limit)) is None or study.imaging is None:
        return {}
    gaps = pd.Series([study.imaging.links[subject].days for subject in scanned.scans]).dropna()
    facts = {
        "used": len(scanned.scans),
        "left_out": scanned.left_out["reason"].value_counts().sort_index().to_dict(),
        "in_mni_space": sum(scan.measurement.space == "MNI" for scan in scanned.scans.values()),
        "days_from_visit": {"median": gaps.median(), "over_a_year": (gaps > _YEAR).sum()} if len(gaps) else None,
        "atlas": study.imaging.pipeline.atlas.name,
        "method": METHOD,
        "versions": versions(*LIBRARIES),
    }
    return {"scans": facts}


def scan_table(study: "Study", limit: int | None) -> dict[str, pd.DataFrame]:
    """`scans_used.csv`: whose scan was used, and why anyone was left out."""
    if (scanned := study.scanned(limit)) is None:
        return {}
    used = pd.DataFrame({"subject": list(scanned.scans), "file": [one.file for one in scanned.scans.values()]})
    return {"scans_used.csv": pd.concat([used, scanned.left_out]).sort_values("subject")}


def _digest(study: "Study") -> str:
    """Of every patient's id, label and record together, since a study's name says nothing of its data."""
    digest = hashlib.sha256()
    for row in study.cohort.patients[["subject", "label", "text"]].itertuples(index=False):
        digest.update(json.dumps(row).encode())
    if evidence := study.cohort.evidence:
        digest.update(json.dumps([[one.size() for one in evidence.images.values()], evidence.texts]).encode())
    return digest.hexdigest()[:32]
