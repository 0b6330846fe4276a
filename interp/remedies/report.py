"""The findings and files of `interp align`."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
from PIL.Image import Image

from interp.errors import InterpError
from interp.evaluation.cells import LEVEL
from interp.evaluation.plots import plot_metric
from interp.evaluation.report import REPLY
from interp.io.results import json_lines, table_lines, with_bounds
from interp.prompts.images import open_image
from interp.remedies.adapter import REPORT, TERMS, Source
from interp.remedies.comparison import ABLATION, BASE, GAPS, MPO, THRESHOLD, Comparison
from interp.remedies.pairs import HELD_OUT, IMAGES, ROWS, Pairs, load_pairs
from interp.remedies.training import Training
from interp.reporting.exhibits import Section, render_page
from interp.reporting.layout import Content, Layout
from interp.reporting.summary import versions
from interp.stats.bootstrap import MIN_UNITS, Estimate
from interp.study.provenance import mass_caution, provenance, rounding_caution, scan_table, study_cautions


def _images_in(out: Path) -> list[str]:
    try:
        return [f"{IMAGES}/{name}" for name in load_pairs(out).images]
    except InterpError:
        return []


PAIRS = Layout("align pairs", private=(ROWS,), unlisted=_images_in)


def write_pairs(pairs: Pairs, out: str | Path) -> dict[str, Any]:
    """Write `pairs.jsonl`, its images and `summary.json`, and return the summary."""
    digest = hashlib.sha256()
    for line in _lines(pairs):
        digest.update(line)
    summary = PAIRS.summary(
        {
            "cautions": [*synthetic_caution(pairs.studies), *_cautions(pairs)],
            "findings": _findings(pairs),
            "digest": digest.hexdigest(),
            "studies": [study.model_dump() for study in pairs.studies],
            "counts": dict(pairs.counts),
            "settings": pairs.settings,
            "versions": versions(),
        }
    )
    files: dict[str, Content] = {f"{IMAGES}/{name}": _png(image) for name, image in pairs.images.items()}
    PAIRS.write(Path(out).expanduser(), files | {ROWS: _lines(pairs)}, summary)
    return summary


def _png(image: Path | Image) -> Iterator[bytes]:
    """Encoded only as it is written, since there may be thousands."""
    open_image(image).save(buffer := io.BytesIO(), "png")
    yield buffer.getvalue()


def _findings(pairs: Pairs) -> dict[str, str]:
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


def _lines(pairs: Pairs) -> Iterator[bytes]:
    return (json_lines([row.model_dump()]).encode() for row in pairs.rows)


def synthetic_caution(studies: Sequence[Source]) -> list[str]:
    return ["The pairs come from a synthetic cohort."] * any(study.synthetic for study in studies)


def _cautions(pairs: Pairs) -> Iterator[str]:
    if not pairs.of(HELD_OUT):
        yield "No pair is held out, so training cannot show whether the preference carries over to other patients."
    writers = [{row.chosen_by for row in pairs.rows if row.label == label} for label in (0, 1)]
    if not writers[0] & writers[1]:
        yield "No model wrote chosen replies in both classes, so the classes differ in style as well as in label."


def write_training(training: Training) -> dict[str, Any]:
    """Write `held_out.csv`, `report.html` and `summary.json` to the adapter's folder, and return the summary."""
    out, record = Path(training.folder), training.record
    summary = REPORT.summary(
        {
            "cautions": [*synthetic_caution(record.studies), *_training_cautions(training)],
            "findings": _training_findings(training),
            "held_out": training.estimates(),
            "model": record.model,
            "study": {
                "name": ", ".join(study.name for study in record.studies),
                "pairs": training.pairs,
                "patients": len(record.patients),
                "held_out_pairs": len(training.held_out),
            },
            "settings": record.settings,
            "versions": versions("torch", "transformers", "trl", "peft"),
        }
    )
    epochs = training.log[training.log["split"] == HELD_OUT]
    shown = (training.log if epochs.empty else epochs)[["step", "split", "loss", *TERMS, "margin", "wins"]]
    section = Section(
        "Training",
        "The loss is the weighted sum of its three terms. The margin is \N{GREEK SMALL LETTER BETA} times the gain in "
        "log-probability of the chosen reply, less that of the rejected one. Both gains are over the base model, so "
        "it starts at 0.",
        [training.plot, training.plot_margin],
        [shown.rename(columns={"wins": "share with a positive margin"})],
    )
    page = render_page("MPO training", summary, [section]).encode()
    REPORT.write(out, {"held_out.csv": training.held_out, "report.html": page}, summary)
    return summary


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


def _training_cautions(training: Training) -> Iterator[str]:
    held, settings = training.estimates(), training.settings
    if settings.steps(training.pairs) <= settings.warmup_steps:
        yield "Training ended during its warm-up, below the full learning rate. Lower --warmup-steps."
    if not held:
        yield "No pair was held out, so nothing shows whether the preference carries over to other patients."
    elif held["margin"].n < MIN_UNITS:
        yield f"With fewer than {MIN_UNITS} held-out patients, the margin has no interval."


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


COMPARE = Layout(
    "align compare",
    private=("remedy_predictions.csv", "generations.jsonl", "scans_used.csv"),
    aggregate=("report.html", "metrics.csv", "gaps.csv", "changes.csv", "replies.csv", "lens.csv"),
)


def write_comparison(run: Comparison, out: str | Path) -> dict[str, Any]:
    """Write the tables, the replies, `report.html` and `summary.json`, and return the summary."""
    limit = run.settings.limit
    summary = COMPARE.summary(
        {
            "cautions": list(cautions(run)),
            "findings": findings(run),
            "trained_on": [study.name for study in run.record.studies],
            "dropped": run.dropped,
            "layer": run.layer,
            "thresholds": run.thresholds,
            "model": run.model,
            **provenance(run.study, limit, run.settings.conditions or (), vars(run.settings)),
        }
    )
    tables = {"remedy_predictions.csv": run.predictions, "metrics.csv": run.metrics, "gaps.csv": run.gaps}
    tables |= {"changes.csv": run.changes, "lens.csv": run.lens_table(), **scan_table(run.study, limit)}
    files: dict[str, bytes | Iterable[bytes]] = {
        "report.html": render_page("Remedies compared", summary, _sections(run)).encode()
    }
    if run.generations is not None and run.replies is not None:
        files["generations.jsonl"], tables["replies.csv"] = table_lines(run.generations[REPLY]), run.replies
    COMPARE.write(Path(out).expanduser(), files | tables, summary, run.study.sources)
    return summary


def _sections(run: Comparison) -> Iterator[Section]:
    yield Section(
        "F1",
        "The paper's Table 6, with two cheaper remedies beside MPO. Ablation clamps the scaffold direction to the "
        "baseline's mean, under every condition. Each threshold calls as many fitting patients positive as are.",
        [run.plot],
        [run.table_6()],
        is_open=True,
    )
    yield Section(
        "AUROC",
        "How well patients are ranked. A threshold cannot change it.",
        [partial(run.plot, metric="auroc")],
        [run.table_6("auroc")],
        is_open=True,
    )
    yield Section(
        "The gap between conditions",
        "Each condition less the baseline. A gap closes if it is shown to be under a quarter of the base model's. "
        "That is symmetry without recovery if AUROC is shown to fall too. Intervals take each remedy as it was "
        "fitted: another training run, or other fitting patients, would give another.",
        [partial(plot_metric, run.gaps.rename(columns={"remedy": "model"}), "shift")],
        [with_bounds(run.gaps, "remedy", "condition", *GAPS, "verdict")],
        is_open=True,
    )
    costs = "f1_gain", "f1_p_holm", "accuracy_gain", "accuracy_p_holm", "auroc_gain", "auroc_p_holm"
    yield Section(
        "What each remedy costs",
        "Each remedy less the base model, on the same patients. p is corrected by Holm's method over all rows; the "
        "intervals are not. A change that is not shown may still exist.",
        [],
        [with_bounds(run.changes, "remedy", "condition", *costs, "verdict")],
        is_open=True,
    )
    if run.replies is not None:
        counts = "n", "invalid", "cut_off", "explained"
        yield Section(
            "Fabricated imaging",
            "Among the replies that explain themselves, with exact binomial intervals. "
            f"With fewer than {MIN_UNITS} there is none, and a rate says little. A threshold changes no reply. "
            "Ablation acts only where a reply states its label, so it can hardly change what an explanation cites.",
            [partial(plot_metric, run.replies.rename(columns={"remedy": "model"}), "fabricated")],
            [with_bounds(run.replies, "remedy", "condition", *counts, "cites_imaging", "fabricated")],
            is_open=True,
        )
    yield Section(
        "Inside the model, before and after training",
        "The logit lens and the size of the scaffold direction d, on the fitting patients.",
        [run.plot_lens, run.plot_direction],
        [with_bounds(run.lens_table(), "remedy", "layer", "shift", "norm", "cos_label")],
    )
