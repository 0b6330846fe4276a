"""The summary, cautions and files of `interp evaluate`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from interp.evaluation.cells import TOO_FEW
from interp.evaluation.exhibits import of_evaluation
from interp.evaluation.findings import findings, untested
from interp.evaluation.metrics import Metrics
from interp.evaluation.run import COLUMNS, Evaluation, Replies, as_predictions
from interp.evaluation.settings import FORCED
from interp.io.results import table_lines
from interp.model.model import HALF_PRECISION
from interp.prompts.replies import REASONING_STARTS
from interp.reporting.layout import Content, Layout
from interp.reporting.summary import Caution
from interp.result import LOW_MASS
from interp.stats.bootstrap import Estimate

REPLY = [*COLUMNS[:5], "reply", "explanation", "cut_off", "cites_imaging", "fabricated"]
EVALUATE = Layout(
    "evaluate",
    private=("predictions.csv", "generated_predictions.csv", "generations.jsonl", "inputs.jsonl", "scans_used.csv"),
    aggregate=(
        *("report.html", "metrics.csv", "comparisons.csv", "shifts.csv", "confidence.csv"),
        *("evidence.csv", "parts.csv", "wordings.csv"),
        *("replies.csv", "generated_metrics.csv", "generated_comparisons.csv"),
    ),
)
# A sample whose prevalence is this far from the cohort's has other F1, precision and calibration.
_OTHER_PREVALENCE = 0.05


def write_evaluation(run: Evaluation, out: str | Path) -> dict[str, Any]:
    """Write an evaluation's tables, replies, `report.html` and `summary.json`, and return the summary.

    Args:
        run: What `run_evaluation` returned.
        out: The folder, as for `write_run`.
    """
    settings = run.settings
    setup = run.study.setup(settings.limit, settings.conditions_of(run.study), vars(settings), models=run.models)
    results = {name: getattr(run, name) for name in ("prompts_computed", "prompts_cached", "failures")}
    results["evidence"] = list(_evidence(run))
    files: dict[str, Content | None] = {"predictions.csv": run.predictions, "wordings.csv": run.wordings}
    files |= _tables(run.metrics, run.study.noun)
    if (replies := run.replies) is not None:
        files |= {"generations.jsonl": table_lines(replies.rows[REPLY]), "inputs.jsonl": table_lines(replies.inputs)}
        files["replies.csv"] = replies.rates
        if replies.metrics is not run.metrics:
            files["generated_predictions.csv"] = as_predictions(replies.rows)
            own = _tables(replies.metrics, run.study.noun)
            files |= {f"generated_{name}": own.get(name) for name in ("metrics.csv", "comparisons.csv")}
    return EVALUATE.write_run(out, of_evaluation, setup, findings(run), _cautions(run), results, files)


def _tables(metrics: Metrics, noun: str) -> dict[str, pd.DataFrame]:
    tables = metrics.tables() | {"comparisons": metrics.comparisons.replace({"verdict": {TOO_FEW: f"too few {noun}"}})}
    return {f"{name}.csv": table for name, table in tables.items() if not table.empty}


def _evidence(run: Evaluation) -> Iterator[dict[str, Any]]:
    if name := untested(run):
        unknown = dict.fromkeys(("against", "used", "auroc_gain", "sees"))
        yield from ({"model": model, "condition": name, **unknown} for model in run.models)
    for row in run.metrics.evidence.to_dict("records"):
        sight = run.sight.get(row["model"])
        facts = {"auroc_gain": Estimate.from_row(row, "auroc_gain"), "sees": sight and sight.sees}
        yield {name: row[name] for name in ("model", "condition", "against", "used")} | facts


def _cautions(run: Evaluation) -> Iterator[Caution]:
    for model, cause in run.failures.items():
        yield Caution("failed", f"{model} failed, and is left out: {cause}", grave=True)
    yield from run.study.cautions(run.settings.limit)
    cohort, tables = run.study.cohort.prevalence, [run.predictions, *([run.replies.rows] if run.replies else [])]
    samples = pd.concat(tables).groupby("mode")["label"].mean()
    for sample in samples[(samples - cohort).abs() > _OTHER_PREVALENCE].unique():
        modes = " or ".join(samples.index[samples == sample])
        text = f"The {run.study.noun} with {modes} answers are {sample:.0%} positive, and the cohort {cohort:.1%}. F1, "
        text += "precision, accuracy and calibration are the sample's, unless they are marked as the cohort's."
        yield Caution("prevalence", text)
    for model in (name for name, sight in run.sight.items() if sight is not None and not sight.sees):
        text = (
            f"{model} fails the control for seeing images in this layout, so results with images may not be its best."
        )
        yield Caution("cannot_see", text, grave=True)
    for model, about in run.models.items():
        rows = run.predictions[run.predictions["model"] == model]
        yield from (replace(one, text=f"{model}: {one}") for one in _model_cautions(model, about, rows, run.replies))


def _model_cautions(model: str, about: Any, rows: pd.DataFrame, replies: Replies | None) -> Iterator[Caution]:
    if about.get("dtype") in HALF_PRECISION:
        text = f"{about['dtype']} can bias shifts, and so F1, beyond their intervals. Publish numbers from float32."
        yield Caution("rounding", text, grave=True)
    if about.get("sampled"):
        yield Caution("sampled", "its replies are sampled, not greedy, so another run would give others.")
    if about.get("edits"):
        yield Caution("edited", f"it ran with edits: {'; '.join(about['edits'])}.", grave=True)
    mass = rows.groupby("condition", sort=False)["label_mass"].mean()
    if low := [f"{value:.2g} under {name}" for name, value in mass[mass < LOW_MASS].items()]:
        text = f"it is not answering the question. The two labels' share of its probability is {', '.join(low)}."
        yield Caution("not_answering", text, grave=True)
    if unscored := int(rows.loc[rows["mode"] == FORCED, "prediction"].isna().sum()):
        text = f"its reasoning did not end for {unscored:,} prompts, which count as invalid. Raise --tokens."
        yield Caution("invalid", text)
    if replies is None or (own := replies.rows[replies.rows["model"] == model]).empty:
        return
    if invalid := int(own["prediction"].isna().sum()):
        yield Caution(
            "invalid",
            f"{invalid:,} of {len(own):,} replies state no readable label. They count as wrong in F1 and accuracy.",
        )
    if cut := int(own["cut_off"].sum()):
        limit = about.get("tokens_allowed") or about["tokens"]
        yield Caution("cut_off", f"{cut:,} replies were cut off at {limit} tokens, so fabrication may be understated.")
    if "dtype" in about and not about["thinks"] and own["reply"].str.lstrip().str.startswith(REASONING_STARTS).any():
        text = "some replies reason first, and forced scores do not. Pass --thinking to score after the reasoning."
        yield Caution("reasons_first", text, grave=True)
