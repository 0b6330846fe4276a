"""The plots and tables of an evaluation."""

from functools import partial

import pandas as pd

from interp.evaluation.evidence import BY_ANSWERS
from interp.evaluation.metrics import side_by_side
from interp.evaluation.plots import plot_confidence, plot_metric, plot_parts, plot_split
from interp.io.results import with_bounds
from interp.reporting.exhibits import Parts, Plot, Section, Table, file_names, how_many, interval_key, report
from interp.reporting.runs import Run
from interp.stats.bootstrap import Estimate

HOLM = "p is corrected by Holm's method over all rows, and the intervals are not. A change not shown may still exist."
F1_COLUMNS = {"f1": Estimate, "f1_chance": float, "f1_always": float}
_HEADINGS = {
    "f1_chance": "F1 of a guess",
    "f1_always": "F1 if always positive",
    "f1_macro": "macro F1",
    "f1_macro_chance": "macro F1 of a guess",
    "f1_weighted": "weighted F1",
    "f1_weighted_chance": "weighted F1 of a guess",
    "f1_tuned": "F1 at a tuned threshold",
    "ece": "calibration error",
    "from_threshold": "from the threshold",
    "delta_sd": "SD of the shift in P",
    "p_positive_sd": "SD of P",
    "patients": "class",
    "f1_cohort": "F1 in the cohort",
    "f1_always_cohort": "F1 in the cohort if always positive",
    "f1_tuned_cohort": "F1 in the cohort at a tuned threshold",
    "f1_cohort_gain": "F1 gain in the cohort",
    "precision_cohort": "precision in the cohort",
    "threshold": "best threshold in log-odds",
    "threshold_cohort": "best threshold in the cohort",
    "auroc_own": "AUROC with own",
    "auroc_other": "AUROC with another's",
    "auroc_bound": "largest AUROC change allowed",
    "auroc_p_wording": "p against wording",
    "delta_share": "share of the shift in P",
}
_PAPER = ["C1", "C2", "C3", "C4", "C5"]
_CELL, _PAIR = {"model": str, "condition": str}, {"model": str, "baseline": str, "condition": str}
_COUNTS = {**_CELL, "n": int, "invalid": int, "scored": int}
_VERDICTS = (*_PAIR, "f1_gain", "f1_p_holm", "auroc_gain", "auroc_p_holm", "auroc_bound", "verdict")
_F1 = "F1 is the positive class's."


@report("evaluate", "Evaluation", _HEADINGS)
def of_evaluation(run: Run) -> Parts:
    frames = run.frames
    if run.has("evidence.csv"):
        yield from _evidence(run)
    text = f"F1 moves when a condition makes the model answer positive more often. AUROC moves only when {run.units}"
    yield Section("F1 and ranking", f"{text} are ranked differently.", is_open=True)
    yield from _of_metrics(run, "metrics.csv", "")
    if (comparisons := frames.get("comparisons.csv")) is not None:
        yield Section(
            "Is a gain real?",
            f"Each condition against a baseline, on the same {run.units}. The part of a gain in F1 that is from "
            "ranking is what remains once the baseline's threshold is moved, by cross-validation, to call as many "
            f"{run.units} positive. It is left out where nearly all get one answer. {HOLM}",
            is_open=True,
        )
        yield with_bounds(comparisons, *_VERDICTS)
        if "from_ranking" in (split := with_bounds(comparisons, *_PAIR, "f1_gain", "from_threshold", "from_ranking")):
            yield from (partial(plot_split, comparisons), split)
    if (wordings := frames.get("wordings.csv")) is not None:
        yield Section(
            "What wording alone does",
            "The change in AUROC when an irrelevant sentence follows the baseline's preamble. A verdict on ranking "
            "stands only if its change is larger than these could explain.",
        )
        yield from (wordings, with_bounds(frames["comparisons.csv"], *_PAIR, "auroc_gain", "auroc_p_wording"))
    if run.has("confidence.csv"):
        yield from _confidence(run)
    if run.has("shifts.csv"):
        yield Section(
            "Confidence shifts", "The framing share is undefined unless the whole shift is shown not to be zero."
        )
        measures = {"delta": Estimate, "delta_sd": float, "shift": Estimate}
        shifts = run.table("shifts.csv", **_PAIR, patients=str, n=int, **measures, framing_share=Estimate)
        caption = f"The mean and SD of {run.units}' shifts in P(positive) from the baseline, in forced answers."
        caption += " Near 0 or 1 a probability hides a shift that the log-odds show."
        if shifts["framing_share"].notna().any():
            caption += f" The framing share is C2's shift over {_full(shifts)}, both from C1."
        yield Table("table-3-shifts", f"{caption} {interval_key(shifts, run.resampled, 'Brackets')}", shifts)
    if (metrics := frames.get("metrics.csv")) is not None:
        text = "Each F1 stands beside that of a guess that follows the classes' shares."
        yield Section("Other metrics", f"{text} An invalid answer counts as wrong.")
        yield with_bounds(metrics, *_CELL, "ece", "f1_tuned", "threshold")
        yield with_bounds(metrics, *_CELL, "f1_macro", "f1_macro_chance", "f1_weighted", "f1_weighted_chance")
    if (rates := frames.get("replies.csv")) is not None:
        yield Section(
            "Replies",
            "Agreement with forced scoring is among readable replies. Citations of imaging are among replies that "
            "explain themselves. They are found by rules, and are fabricated if the prompt held no imaging of that "
            "kind. Intervals are exact binomial ones.",
            is_open=True,
        )
        yield from (partial(plot_metric, rates, "fabricated"), rates)
    if run.has("generated_metrics.csv"):
        yield Section("F1 of the replies", "The classes that the replies state, in place of the forced ones.")
        yield from _of_metrics(run, "generated_metrics.csv", "-replies")
        if "generated_comparisons.csv" in frames:
            yield with_bounds(frames["generated_comparisons.csv"], *_VERDICTS)


def f1_key(run: Run, f1: pd.DataFrame) -> str:
    """What a table of the `F1_COLUMNS` means."""
    guess, always = (" or ".join(f1[name].map("{:.3f}".format).unique()) for name in ("f1_chance", "f1_always"))
    key = interval_key(f1, run.resampled, "Brackets")
    return f"{_F1} A guess has {guess}, and always answering positive {always}. {key}"


def _of_metrics(run: Run, file: str, ending: str) -> Parts:
    f1 = run.table(file, **_COUNTS, **F1_COLUMNS)
    answers = _answers(f1, run.units)
    yield Plot(
        f"figure-2-f1{ending}", f"{answers} {_F1} {interval_key(f1, run.resampled)}", partial(plot_metric, f1, "f1")
    )
    if len(auroc := run.table(file, **_COUNTS, auroc=Estimate).query("scored > 0")):
        caption = f"Forced answers of {how_many(auroc['scored'])} {run.units}. A moved threshold leaves AUROC as it is."
        yield Plot("auroc", f"{caption} {interval_key(auroc, run.resampled)}", partial(plot_metric, auroc, "auroc"))
    table = run.table(file, **_COUNTS, **dict.fromkeys(("f1", "precision", "recall", "accuracy", "auroc"), Estimate))
    yield Table(f"table-9-metrics{ending}", f"{answers} {f1_key(run, f1)}", table.drop(columns="scored"))
    if not f1["condition"].isin(_PAPER).all():
        # With this ending, no model's name is taken for another's bound.
        columns = side_by_side(f1.assign(model=f1["model"] + " (F1)"), "model", "f1")
        yield Table(f"table-5-controls{ending}", f"{answers} {f1_key(run, f1)}", columns)
    if run.frames:
        yield with_bounds(run.frames[file], *_CELL, "predicted_positive", *F1_COLUMNS)
    if run.has(file, "f1_cohort"):
        sample, cohort = {"f1": Estimate, "threshold": float}, {"f1_cohort": Estimate, "f1_always_cohort": float}
        cohort |= {"f1_tuned_cohort": Estimate, "threshold_cohort": float}
        rows = run.table(file, **_CELL, f1_chance_cohort=float, **sample, **cohort)
        caption = f"{answers} {_F1} For the cohort, the classes are weighted back to its prevalence of "
        caption += f"{rows.pop('f1_chance_cohort').max():.1%}. {interval_key(rows, run.resampled, 'Brackets')}"
        yield Table(f"f1-in-the-cohort{ending}", caption, rows)


def _full(shifts: pd.DataFrame) -> str:
    return "C4's" if "C4" in set(shifts["condition"]) else "that with the own evidence"


def _evidence(run: Run) -> Parts:
    text = f"One prompt is given each {run.unit}'s own evidence, and then that of another {run.unit}. The evidence is"
    yield Section("Is the evidence used?", f"{text} used if the own ranks better.", is_open=True)
    areas = dict.fromkeys(("auroc_own", "auroc_other", "auroc_gain"), Estimate)
    tests = run.table("evidence.csv", **_CELL, n=int, ranked_by=str, donors=int, **areas, auroc_p_holm=float)
    stated = f" {BY_ANSWERS}" * ("answers" in set(tests.pop("ranked_by")))
    caption = f"AUROC with a {run.unit}'s own evidence, and its mean with that of other {run.units} (donors), in the"
    caption += f" same prompt.{stated} p is corrected"
    yield Table("evidence", f"{caption} by Holm's method. {interval_key(tests, run.resampled, 'Brackets')}", tests)
    if run.has("parts.csv"):
        measures = dict.fromkeys(("auroc", "delta", "delta_share", "shift"), Estimate)
        parts = run.table("parts.csv", **_CELL, part=str, **{"from": str, "to": str}, **measures)
        caption = (
            f"The change from the baseline to a {run.unit}'s own evidence, split into mentioning evidence, the "
            f"presence of another's, and the content of the own. Only the last keeps the prompt's form.{stated}"
        )
        for measure, name in (("auroc", "auroc"), ("delta", "probability")):
            rows = parts[[*_CELL, "part", measure, f"{measure}_low", f"{measure}_high"]]
            yield Plot(
                f"parts-{name}", f"{caption} {interval_key(rows, run.resampled)}", partial(plot_parts, rows, measure)
            )
        caption += " A share is left out where the whole may be zero."
        yield Table("parts", f"{caption} {interval_key(parts, run.resampled, 'Brackets')}", parts)


def _confidence(run: Run) -> Parts:
    table = run.table("confidence.csv", **_CELL, patients=str, n=int, p_positive=Estimate, p_positive_sd=float)
    models = list(table["model"].unique())
    for model, name in zip(models, file_names(models), strict=True):
        text = f"The mean P(positive) of each class. Bands are one standard deviation over {run.units}."
        yield Section(f"Confidence: {model}", text)
        own = table[table["model"] == model]
        rows = own[own["patients"] != "all"]
        caption = f"Forced answers of {model}, for {how_many(rows['n'])} {run.units} a class. "
        caption += interval_key(rows, f"{run.resampled} in a class", "Lines")
        yield Plot(f"figure-3-confidence-{name}", caption, partial(plot_confidence, rows))
        if run.frames:
            yield own.drop(columns="model")


def _answers(cells: pd.DataFrame, units: str) -> str:
    """How they were obtained. Only a forced answer has a score."""
    scored = cells.groupby("model", sort=False)["scored"].sum()
    free, count = list(scored.index[scored == 0]), how_many(cells["n"])
    if len(free) == len(scored):
        mode = f"Answers are read from the free replies for {count} {units}."
    else:
        but = f", but those of {' and '.join(free)} are read from free replies" * bool(free)
        mode = f"Answers are forced for {count} {units}{but}."
    invalid = cells.groupby("model", sort=False)[["invalid", "n"]].sum().query("invalid > 0")
    counts = "; ".join(f"{some:,} of {total:,} for {model}" for model, some, total in invalid.itertuples())
    return mode + f" Invalid answers count as wrong: {counts}." * bool(counts)
