"""The findings and files of `interp align`."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from PIL.Image import Image

from interp.cohort.cohort import PATIENTS
from interp.errors import InterpError
from interp.evaluation.cells import LEVEL
from interp.evaluation.report import REPLY
from interp.io.results import json_lines, table_lines
from interp.prompts.images import open_image
from interp.remedies.adapter import LOG, REPORT, Source
from interp.remedies.comparison import ABLATION, MPO, THRESHOLD, Comparison
from interp.remedies.exhibits import of_comparison, of_training
from interp.remedies.pairs import HELD_OUT, IMAGES, ROWS, Pairs, load_pairs
from interp.remedies.training import Training
from interp.remedies.verdicts import BASE, GAPS, verdict_in_words
from interp.reporting.layout import Content, Layout
from interp.reporting.summary import Caution, Setup, Subject, mass_caution, rounding_caution, versions
from interp.stats.bootstrap import MIN_UNITS, Estimate

PAIRS = Layout("align pairs", private=(ROWS,), unlisted=lambda out: _images_in(out))
COMPARE = Layout(
    "align compare",
    private=("remedy_predictions.csv", "generations.jsonl", "scans_used.csv"),
    aggregate=("report.html", "metrics.csv", "gaps.csv", "changes.csv", "replies.csv", "lens.csv"),
)
_TITLES = {BASE: "Base model", MPO: "MPO", ABLATION: "Ablation", THRESHOLD: "Threshold"}


def write_pairs(pairs: Pairs, out: str | Path) -> dict[str, Any]:
    """Write preference pairs as `pairs.jsonl`, with their images and `summary.json`, and return the summary.

    Args:
        pairs: What `build_pairs` or `pairs_from_rows` returned.
        out: The folder, as for `write_run`.
    """
    digest = hashlib.sha256()
    for line in _lines(pairs):
        digest.update(line)
    studies = [study.model_dump() for study in pairs.studies]
    results = {"digest": digest.hexdigest(), "studies": studies, "counts": dict(pairs.counts)}
    setup = Setup({"settings": pairs.settings, "versions": versions()})
    files = {f"{IMAGES}/{name}": _png(image) for name, image in pairs.images.items()} | {ROWS: _lines(pairs)}
    return PAIRS.write_run(out, None, setup, _pair_findings(pairs), _pair_cautions(pairs), results, files)


def write_training(training: Training) -> dict[str, Any]:
    """Write `held_out.csv`, `report.html` and `summary.json` to the adapter's folder, and return the summary.

    Args:
        training: What `train_adapter` returned.
    """
    record, name = training.record, ", ".join(study.name for study in training.record.studies)
    study = {"name": name, "pairs": training.pairs, "patients": len(record.patients)}
    about = {"model": record.model, "study": study | {"held_out_pairs": len(training.held_out)}}
    about |= {"settings": record.settings, "versions": versions("torch", "transformers", "trl", "peft")}
    setup = Setup(about, Subject(name, False, len(record.patients), *PATIENTS))
    said, results = (_training_findings(training), _training_cautions(training)), {"held_out": training.estimates()}
    files = {"held_out.csv": training.held_out}
    return REPORT.write_run(training.folder, of_training, setup, *said, results, files, {LOG: training.log})


def write_comparison(run: Comparison, out: str | Path) -> dict[str, Any]:
    """Write a comparison's tables, replies, `report.html` and `summary.json`, and return the summary.

    Args:
        run: What `compare_remedies` returned.
        out: The folder, as for `write_run`.
    """
    settings, trained_on = run.settings, [study.name for study in run.record.studies]
    setup = run.study.setup(settings.limit, settings.conditions or (), vars(settings), model=run.model)
    results = {"trained_on": trained_on, "dropped": run.dropped, "layer": run.layer}
    results |= {"thresholds": run.thresholds, "cohort_thresholds": run.cohort_thresholds}
    files: dict[str, Content] = {"remedy_predictions.csv": run.predictions, "metrics.csv": run.metrics}
    files |= {"gaps.csv": run.gaps, "changes.csv": run.changes, "lens.csv": run.lens_table()}
    if run.generations is not None and run.replies is not None:
        files |= {"generations.jsonl": table_lines(run.generations[REPLY]), "replies.csv": run.replies}
    return COMPARE.write_run(out, of_comparison, setup, _comparison_findings(run), cautions(run), results, files)


def _images_in(out: Path) -> list[str]:
    try:
        return [f"{IMAGES}/{name}" for name in load_pairs(out).images]
    except InterpError:
        return []


def _lines(pairs: Pairs) -> Iterator[bytes]:
    return (json_lines([row.model_dump()]).encode() for row in pairs.rows)


def _png(image: Path | Image) -> Iterator[bytes]:
    """Encoded only as it is written, since there may be thousands."""
    open_image(image).save(buffer := io.BytesIO(), "png")
    yield buffer.getvalue()


def _pair_findings(pairs: Pairs) -> dict[str, str]:
    found = {"Pairs": f"{pairs.headline()}. {sum(row.image is not None for row in pairs.rows):,} have an image."}
    if counts := pairs.counts:
        found["Replies"] = (
            f"Of {counts['replies']:,}, {counts['chosen']:,} can be chosen and {counts['rejected']:,} rejected. Of the "
            f"correct C1 replies, {counts['correct_citing']:,} cite imaging and {counts['correct_cut_off']:,} others "
            "are cut off."
        )
        found["Left out"] = (
            f"{counts['duplicates']:,} duplicates, {counts['without_record']:,} replies to prompts with no record, "
            f"{counts['over_per_patient']:,} pairs over the limit per patient, and {counts['to_balance']:,} pairs to "
            "balance the classes."
        )
    return found


def _synthetic(studies: Sequence[Source]) -> Iterator[Caution]:
    if any(study.synthetic for study in studies):
        yield Caution("synthetic_pairs", "The pairs come from a synthetic cohort.", grave=True)


def _pair_cautions(pairs: Pairs) -> Iterator[Caution]:
    yield from _synthetic(pairs.studies)
    if not pairs.of(HELD_OUT):
        text = "No pair is held out, so training cannot show whether the preference carries over to other patients."
        yield Caution("none_held_out", text)
    writers = [{row.chosen_by for row in pairs.rows if row.label == label} for label in (0, 1)]
    if not writers[0] & writers[1]:
        text = "No model wrote chosen replies in both classes, so the classes differ in style as well as in label."
        yield Caution("style", text)


def _training_findings(training: Training) -> dict[str, str]:
    steps = training.log["step"].max()
    found = {"Training": f"{steps:,} steps on {training.pairs:,} pairs of {len(training.record.patients):,} patients."}
    if held := training.estimates():
        margins = training.held_out["margin"]
        found["Held out"] = (
            f"Over {held['margin'].n:,} patients, the margin went from 0 to {held['margin']:+.2f}. It is positive in "
            f"{(margins > 0).sum():,} of {len(margins):,} pairs. The log-probability of the chosen reply changed by "
            f"{held['chosen']:+.1f}, and that of the rejected one by {held['rejected']:+.1f}."
        )
    return found | {"Next": "A margin says nothing about diagnosis. For that, run interp align compare."}


def _training_cautions(training: Training) -> Iterator[Caution]:
    held, settings = training.estimates(), training.settings
    yield from _synthetic(training.record.studies)
    if settings.steps(training.pairs) <= settings.warmup_steps:
        text = "Training ended during its warm-up, below the full learning rate. Lower --warmup-steps."
        yield Caution("warm_up", text)
    if not held:
        text = "No pair was held out, so nothing shows whether the preference carries over to other patients."
        yield Caution("none_held_out", text)
    elif held["margin"].n < MIN_UNITS:
        yield Caution("few", f"With fewer than {MIN_UNITS} held-out patients, the margin has no interval.")


def _comparison_findings(run: Comparison) -> dict[str, str]:
    cell, studies = run.metrics.iloc[0], ", ".join(study.name for study in run.record.studies)
    found = {
        "Patients": f"The adapter was trained on {studies}. {run.dropped:,} of this cohort's {len(run.study.cohort):,} "
        f"patients were trained on, and are dropped. {cell['n']:,} are scored, at a prevalence of "
        f"{cell['f1_chance']:.2f} against the cohort's {run.study.cohort.prevalence:.2f}. A guess has an F1 of "
        f"{cell['f1_chance']:.2f} on them, and always answering positive {cell['f1_always']:.2f}."
    }
    for remedy in run.gaps["remedy"].unique():
        found[_TITLES[remedy]] = " ".join(_of_remedy(run, remedy))
    sample, cohort = (
        ", ".join(f"{cut:+.2f} under {name}" for name, cut in cuts.items())
        for cuts in (run.thresholds, run.cohort_thresholds)
    )
    found["Cuts"] = (
        f"The threshold remedy is scored with cuts in log-odds at the fitting sample's prevalence: {sample}. With the "
        f"classes weighted back to the cohort's prevalence of {run.study.cohort.prevalence:.3f}, they are {cohort}."
    )
    if run.layer is not None:
        before, after = (Estimate.from_row(lens.table.iloc[run.layer], "norm") for lens in run.lenses.values())
        found["Direction"] = (
            f"At layer {run.layer}, d has a norm of {before:.2f} before training and {after:.2f} after."
        )
    return found


def _of_remedy(run: Comparison, remedy: str) -> Iterator[str]:
    for _, gap in _rows(run.gaps, remedy).iterrows():
        of = {name: Estimate.from_row(gap, name) for name in GAPS}
        yield (
            f"{gap['condition']} against {gap['baseline']}: {verdict_in_words(gap)} The shift is {of['shift']:+.2f} in "
            f"log-odds: {of['shift_positive']:+.2f} in the positive class and {of['shift_negative']:+.2f} in the "
            f"negative. The gap in AUROC is {of['auroc_gap']:+.2f}, and in F1 {of['f1_gap']:+.2f}."
        )
    for _, cell in _rows(run.metrics, remedy).iterrows():
        auroc = Estimate.from_row(cell, "auroc")
        same = ", with one answer for every patient" * (cell["predicted_positive"] in (0, cell["n"]))
        cohort = f" ({cell['f1_cohort']:.2f} in the cohort)" if "f1_cohort" in cell else ""
        yield f"Under {cell['condition']}, F1 is {cell['f1']:.2f}{cohort} and AUROC {auroc:.2f}{same}."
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


def cautions(run: Comparison) -> Iterator[Caution]:
    yield from run.study.cautions(run.settings.limit)
    yield from _synthetic(run.record.studies)
    yield from rounding_caution(run.model["dtype"])
    if run.is_same_study:
        text = "The adapter was trained on this study's other patients, so a gain may be plain fine-tuning."
        yield Caution("same_study", text, grave=True)
    if run.settings.unrelated_ids:
        text = "No patient was dropped, on your word that the two cohorts' ids are unrelated."
        yield Caution("overlap_unchecked", text, grave=True)
    trained = run.record.model
    # A fingerprint covers the dtype.
    marks = ("fingerprint",) if trained.get("dtype") == run.model["dtype"] else ("name", "revision")
    if any(trained.get(mark) != run.model[mark] for mark in marks):
        text = f"The base model may not be the one that was trained: they differ in {' or '.join(marks)}."
        yield Caution("other_base", text, grave=True)
    if run.direction is None:
        text = "The lens found no effect to locate in the base model, so nothing was ablated. Name one with --layer."
        yield Caution("no_ablation", text)
    scored = run.predictions[run.predictions["model"] != THRESHOLD]
    for (remedy, condition), rows in scored.groupby(["model", "condition"], sort=False):
        yield from mass_caution(f"{condition} ({remedy})", rows["label_mass"].mean())
        if unscored := rows["log_odds"].isna().sum():
            text = f"Under {condition} ({remedy}), {unscored:,} replies never end their reasoning. Raise --tokens."
            yield Caution("no_label", text, grave=True)


def _rows(table: pd.DataFrame, remedy: str) -> pd.DataFrame:
    return table[table["remedy"] == remedy]
