"""The plots and tables of an evaluation's page."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from interp.evaluation.metrics import Metrics
from interp.evaluation.run import Evaluation
from interp.plots.evaluation import plot_confidence, plot_metric, plot_split
from interp.report.page import Section
from interp.report.tables import with_bounds

_CELL, _PAIR = ("model", "condition"), ("model", "condition", "baseline")


def sections(run: Evaluation) -> Iterator[Section]:
    metrics, replies = run.metrics, run.replies
    has_scores = metrics.table["auroc"].notna().any()
    yield Section(
        "F1 and ranking",
        "F1 is the positive class's. It moves when a condition makes the model answer positive more often. AUROC "
        "moves only when patients are ranked differently.",
        [metrics.plot, *[partial(metrics.plot, metric="auroc")] * int(has_scores)],
        [
            with_bounds(
                metrics.table, *_CELL, "n", "invalid", "predicted_positive", "f1", "f1_chance", "f1_always", "auroc"
            )
        ],
        is_open=True,
    )
    if not metrics.comparisons.empty:
        split = with_bounds(metrics.comparisons, *_PAIR, "f1_gain", "from_threshold", "from_ranking")
        has_split = "from_ranking" in split
        yield Section(
            "Is a gain real?",
            "Each condition against a baseline, on the same patients. p is corrected by Holm's method over all rows; "
            "the intervals are not. The part of a gain in F1 that is from ranking is what remains once the baseline's "
            "threshold is moved, by cross-validation, to call as many patients positive. "
            "A change that is not shown may still exist.",
            [partial(plot_split, metrics.comparisons)] * int(has_split),
            [_verdicts(metrics), *[split] * int(has_split)],
            is_open=True,
        )
    for model, rows in metrics.confidence.groupby("model", sort=False):
        yield Section(
            f"Confidence: {model}",
            "The mean P(positive) of each class. Bands are one standard deviation over patients.",
            [partial(plot_confidence, rows)],
            [rows.drop(columns="model")],
        )
    if not metrics.shifts.empty:
        yield Section(
            "Confidence shifts",
            "The change in P(positive) per patient. The framing share is C2's shift over C4's, both from C1, and is "
            "undefined unless C4's is shown to differ from zero.",
            [],
            [with_bounds(metrics.shifts, *_PAIR, "patients", "n", "delta", "delta_sd", "shift", "framing_share")],
        )
    yield Section(
        "Other metrics",
        "Each F1 stands beside that of a guess that follows the classes' shares. An invalid answer counts as wrong.",
        [],
        [
            with_bounds(metrics.table, *_CELL, "precision", "recall", "accuracy", "ece", "f1_tuned"),
            with_bounds(metrics.table, *_CELL, "f1_macro", "f1_macro_chance", "f1_weighted", "f1_weighted_chance"),
        ],
    )
    if replies is not None:
        yield Section(
            "Replies",
            "Agreement with forced scoring is among readable replies. Citations of imaging are among replies "
            "that explain themselves. They are found by rules, and "
            "are fabricated if the prompt held no imaging of that kind. Intervals are exact binomial ones.",
            [partial(plot_metric, replies.rates, "fabricated")],
            [replies.rates],
            is_open=True,
        )
    if replies is not None and replies.metrics is not metrics:
        own = replies.metrics
        yield Section(
            "F1 of the replies",
            "The classes that the replies state, in place of the forced ones.",
            [own.plot],
            [
                with_bounds(own.table, *_CELL, "n", "invalid", "predicted_positive", "f1", "f1_chance", "f1_always"),
                *([] if own.comparisons.empty else [_verdicts(own)]),
            ],
        )


def _verdicts(metrics: Metrics) -> pd.DataFrame:
    return with_bounds(metrics.comparisons, *_PAIR, "f1_gain", "f1_p_holm", "auroc_gain", "auroc_p_holm", "verdict")
