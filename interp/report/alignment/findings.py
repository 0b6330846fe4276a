"""A comparison of remedies in sentences."""

from collections.abc import Iterator

import pandas as pd

from interp.alignment.comparison import Comparison
from interp.alignment.gaps import ABLATION, BASE, MPO, THRESHOLD
from interp.evaluation.comparisons import LEVEL
from interp.report.alignment.pairs import synthetic_caution
from interp.report.provenance import mass_caution, rounding_caution, study_cautions
from interp.stats.bootstrap import Estimate

_TITLES = {BASE: "Base model", MPO: "MPO", ABLATION: "Ablation", THRESHOLD: "Threshold"}


def findings(run: Comparison) -> dict[str, str]:
    cell, studies = run.metrics.iloc[0], ", ".join(study.name for study in run.record.studies)
    found = {
        "Patients": f"The adapter was trained on {studies}. {run.dropped:,} of this cohort's {len(run.study.cohort):,} "
        f"patients were trained on, and are dropped. {cell['n']:,} are scored, at a prevalence of "
        f"{cell['f1_chance']:.2f} against the cohort's {run.study.cohort.prevalence:.2f}. A guess has an F1 of "
        f"{cell['f1_chance']:.2f} on them, and always answering positive {cell['f1_always']:.2f}."
    }
    for remedy in run.gaps["remedy"].unique():
        found[_TITLES[remedy]] = " ".join(_of_remedy(run, remedy))
    if run.layer is not None:
        before, after = (Estimate.from_row(lens.table.iloc[run.layer], "norm") for lens in run.lenses.values())
        found["Direction"] = (
            f"At layer {run.layer}, d has a norm of {before:.2f} before training and {after:.2f} after."
        )
    return found


def _of_remedy(run: Comparison, remedy: str) -> Iterator[str]:
    for _, gap in _rows(run.gaps, remedy).iterrows():
        shift, f1_gap = (Estimate.from_row(gap, name) for name in ("shift", "f1_gap"))
        yield (
            f"{gap['condition']} against {gap['baseline']}: {gap['verdict']}. The shift is "
            f"{shift:+.2f} in log-odds, and the gap in F1 {f1_gap:+.2f}."
        )
    for _, cell in _rows(run.metrics, remedy).iterrows():
        auroc = Estimate.from_row(cell, "auroc")
        same = ", with one answer for every patient" * (cell["predicted_positive"] in (0, cell["n"]))
        yield f"Under {cell['condition']}, F1 is {cell['f1']:.2f} and AUROC {auroc:.2f}{same}."
    for _, change in _rows(run.changes, remedy).iterrows():
        if change["auroc_p_holm"] < LEVEL:
            gain = Estimate.from_row(change, "auroc_gain")
            yield f"Against the base model, AUROC changes by {gain:+.2f} under {change['condition']}."
    if run.replies is not None and remedy != THRESHOLD:
        rows = _rows(run.replies, remedy)
        fabricated = round((rows["fabricated"] * rows["explained"]).sum())
        yield (
            f"Of {rows['n'].sum():,} replies, {rows['explained'].sum():,} explain themselves, and {fabricated:,} of "
            "those fabricate imaging."
        )
    if run.generations is not None and remedy == ABLATION:
        before, after = (run.generations["reply"][run.generations["model"] == one].to_numpy() for one in (BASE, remedy))
        yield f"The clamp acts only where a reply states its label, and changed {(before != after).sum():,} replies."


def cautions(run: Comparison) -> Iterator[str]:
    yield from study_cautions(run.study, run.settings.limit)
    yield from synthetic_caution(run.record.studies)
    yield from rounding_caution(run.model["dtype"])
    if run.is_same_study:
        yield "The adapter was trained on this study's other patients, so a gain may be plain fine-tuning."
    if run.settings.unrelated_ids:
        yield "No patient was dropped, on your word that the two cohorts' ids are unrelated."
    trained = run.record.model
    # A fingerprint covers the dtype.
    marks = ("fingerprint",) if trained.get("dtype") == run.model["dtype"] else ("name", "revision")
    if any(trained.get(mark) != run.model[mark] for mark in marks):
        yield f"The base model may not be the one that was trained: they differ in {' or '.join(marks)}."
    if run.direction is None:
        yield "The lens found no effect to locate in the base model, so nothing was ablated. Name one with --layer."
    scored = run.predictions[run.predictions["model"] != THRESHOLD]
    for (remedy, condition), rows in scored.groupby(["model", "condition"], sort=False):
        yield from mass_caution(f"{condition} ({remedy})", rows["label_mass"].mean())
        if unscored := rows["log_odds"].isna().sum():
            yield f"Under {condition} ({remedy}), {unscored:,} replies never end their reasoning. Raise --tokens."


def _rows(table: pd.DataFrame, remedy: str) -> pd.DataFrame:
    return table[table["remedy"] == remedy]
