"""The plots and tables of an evaluation."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from interp.evaluation.metrics import side_by_side
from interp.evaluation.plots import plot_confidence, plot_metric
from interp.reporting.exhibits import Exhibit, Plot, Table, file_names, how_many, interval_key
from interp.reporting.runs import Run

_PAPER = ["C1", "C2", "C3", "C4", "C5"]
_CELL = "model", "condition", "n", "invalid", "scored"
_CHANCE = ("f1_chance", "f1_always")
_F1 = "F1 is the positive class's."


def of_evaluation(run: Run) -> Iterator[Exhibit]:
    yield from _of_metrics(run, "metrics.csv", "")
    if run.has("generated_metrics.csv"):
        yield from _of_metrics(run, "generated_metrics.csv", "-replies")
    if run.has("confidence.csv"):
        confidence = run.table("confidence.csv", "model", "condition", "patients", "n", "p_positive~", "p_positive_sd")
        models = list(confidence["model"].unique())
        for model, name in zip(models, file_names(models), strict=True):
            rows = confidence[(confidence["model"] == model) & (confidence["patients"] != "all")]
            caption = f"Forced answers of {model}, for {how_many(rows['n'])} patients a class. "
            caption += interval_key(rows, "Lines", "patients in a class")
            yield Plot(f"figure-3-confidence-{name}", caption, partial(plot_confidence, rows))

    if run.has("shifts.csv"):
        pair = "model", "baseline", "condition", "patients", "n"
        shifts = run.table("shifts.csv", *pair, "delta~", "delta_sd", "framing_share~")
        caption = "The mean and SD of patients' shifts in P(positive) from the baseline, in forced answers."
        if shifts["framing_share"].notna().any():
            caption += " The framing share is C2's shift over C4's, both from C1."
        yield Table("table-3-shifts", f"{caption} {interval_key(shifts, 'Brackets')}", shifts)


def _of_metrics(run: Run, file: str, ending: str) -> Iterator[Exhibit]:
    f1 = run.table(file, *_CELL, "f1~", *_CHANCE)
    caption = f"{_answers(f1)} {_F1} {interval_key(f1)}"
    yield Plot(f"figure-2-f1{ending}", caption, partial(plot_metric, f1, "f1"))
    if len(auroc := run.table(file, *_CELL, "auroc~").query("scored > 0")):
        caption = f"Forced answers of {how_many(auroc['scored'])} patients. A moved threshold leaves AUROC as it is."
        yield Plot("auroc", f"{caption} {interval_key(auroc)}", partial(plot_metric, auroc, "auroc"))
    if not f1["condition"].isin(_PAPER).all():
        # With this ending, no model's name is taken for another's bound.
        columns = side_by_side(f1.assign(model=f1["model"] + " (F1)"), "model", "f1")
        yield Table(f"table-5-controls{ending}", f"{_answers(f1)} {_chance(f1)}", columns)
    table = run.table(file, *_CELL, "f1~", "precision~", "recall~", "accuracy~", "auroc~").drop(columns="scored")
    yield Table(f"table-9-metrics{ending}", f"{_answers(f1)} {_chance(f1)}", table)


def _answers(cells: pd.DataFrame) -> str:
    """How they were obtained. Only a forced answer has a score."""
    scored = cells.groupby("model", sort=False)["scored"].sum()
    free, patients = list(scored.index[scored == 0]), how_many(cells["n"])
    if len(free) == len(scored):
        mode = f"Answers are read from the free replies for {patients} patients."
    else:
        but = f", but those of {' and '.join(free)} are read from free replies" * bool(free)
        mode = f"Answers are forced for {patients} patients{but}."
    invalid = cells.groupby("model", sort=False)[["invalid", "n"]].sum().query("invalid > 0")
    counts = "; ".join(f"{count:,} of {total:,} for {model}" for model, count, total in invalid.itertuples())
    return mode + f" Invalid answers count as wrong: {counts}." * bool(counts)


def _chance(f1: pd.DataFrame) -> str:
    guess, always = (" or ".join(f1[name].map("{:.3f}".format).unique()) for name in _CHANCE)
    return f"{_F1} A guess has {guess}, and always answering positive {always}. {interval_key(f1, 'Brackets')}"
