"""What a run says about the scans behind its prompts."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from interp.mri.batch import LIBRARIES, METHOD
from interp.report.versions import versions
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
