"""What a run says about its data, a study's scans and its model's answers."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from typing import Any

import pandas as pd

from interp.errors import some
from interp.mri.pipeline import LIBRARIES, METHOD
from interp.prompts.paired import PairedPrompts
from interp.reporting.layout import Setup
from interp.reporting.summary import Caution, Subject, versions
from interp.result import LOW_MASS
from interp.stats.bootstrap import MIN_UNITS, RESAMPLES
from interp.study.study import Study

PATIENTS = "patient", "patients"
_YEAR = 365


def run_setup(
    data: PairedPrompts, limit: int | None, conditions: Iterable[str], settings: Mapping, **models: Any
) -> Setup:
    """Of a run on a sample of the data. `models` is the summary's `model`, or its `models` if there can be several."""
    units, origin = data.units(limit), data.origin(limit)
    sample = {"sampled": len(units), "sample_prevalence": units["label"].mean(), "fitting": units["fitting"].sum()}
    about, tables = dict(models), {}
    if isinstance(data, Study):
        text = {
            name: getattr(data.wording, name) for name in ("system", "instruction", "heading", "parcellation_heading")
        }
        prompt = text | asdict(data.answers) | {"conditions": {name: data.condition(name) for name in conditions}}
        prompt |= {"processor": data.image_options, "image_position": data.image_position}
        about |= {"study": study_facts(data) | sample, **_scan_facts(data, limit), "prompt": prompt}
        tables = _scan_table(data, limit)
    else:
        # A unit's prompts and answers may be private, so only what all units share is shown.
        first, *others = data.answer_sets()
        about["data"] = {"name": data.name, data.noun: len(data.units()), "check": origin.cohort_check, **sample}
        about["prompt"] = {"preambles": {name: data.preamble(name) for name in conditions}} | (
            {} if others else asdict(first)
        )
    about["settings"] = {**settings, "seed": data.seed, "fit": origin.fit, "resamples": RESAMPLES}
    about["versions"] = versions("torch", "transformers")
    # Several models may each have other patients, whom the captions then count.
    count, one = None if "models" in models else len(units), re.sub("ie$", "y", data.noun.removesuffix("s"))
    return Setup(
        about, Subject(data.name, data.synthetic, count, one, data.noun, "group" in units), data.sources, tables
    )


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


def data_cautions(data: PairedPrompts, limit: int | None = None) -> Iterator[Caution]:
    if data.synthetic:
        text = "The cohort is synthetic: these numbers describe no real patient."
        yield Caution("synthetic", text if isinstance(data, Study) else "The data are synthetic.", grave=True)
    if isinstance(data, Study):
        if kept := list(data.cohort.kept):
            text = f"The records give the label or the id away, as the study keeps {some(kept)}."
            yield Caution("leak", text, grave=True)
        yield from scan_cautions(data, limit)
    elif "group" in (units := data.units(limit)):
        groups = units.groupby("group", sort=False)["fitting"].first()
        text = f"The {len(units):,} {data.noun} form {len(groups):,} groups, of which {(~groups).sum():,} are held out."
        yield Caution("groups", f"{text} An interval resamples whole groups, and takes at least {MIN_UNITS}.")


def scan_cautions(study: Study, limit: int | None) -> Iterator[Caution]:
    if study.imaging is None or not (facts := _scan_facts(study, limit).get("scans")):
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


def mass_caution(condition: str, mass: float) -> list[Caution]:
    text = (
        f"The model is not answering the question under {condition}: the two labels hold only {mass:.2g} of its "
        "probability, so the scores compare two unlikely tokens."
    )
    return [Caution("not_answering", text, grave=True)] if mass < LOW_MASS else []


def rounding_caution(dtype: str) -> list[Caution]:
    text = (
        f"In {dtype}, rounding moves all answers alike, so no interval here includes it. For numbers to publish, run "
        "every step in float32."
    )
    return [] if dtype in ("float32", "float64") else [Caution("rounding", text, grave=True)]


def _scan_facts(study: Study, limit: int | None) -> dict[str, Any]:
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


def _scan_table(study: Study, limit: int | None) -> dict[str, pd.DataFrame]:
    """`scans_used.csv`: whose scan was used, and why anyone was left out."""
    if (scanned := study.scanned(limit)) is None:
        return {}
    used = pd.DataFrame({"subject": list(scanned.scans), "file": [one.file for one in scanned.scans.values()]})
    return {"scans_used.csv": pd.concat([used, scanned.left_out]).sort_values("subject")}


def _digest(study: Study) -> str:
    """Of every patient's id, label and record together, since a study's name says nothing of its data."""
    digest = hashlib.sha256()
    for row in study.cohort.patients[["subject", "label", "text"]].itertuples(index=False):
        digest.update(json.dumps(row).encode())
    return digest.hexdigest()[:32]
