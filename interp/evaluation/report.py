"""The findings and files of `interp evaluate`. Each sentence says only what its test shows."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from interp.evaluation.cells import BETTER, LEVEL, NOT_ABOVE_CHANCE, TOO_FEW, WORSE
from interp.evaluation.metrics import Metrics
from interp.evaluation.plots import plot_confidence, plot_metric, plot_split
from interp.evaluation.run import COLUMNS, Evaluation, Replies
from interp.evaluation.settings import FORCED
from interp.io.results import table_lines, with_bounds
from interp.model.model import HALF_PRECISION
from interp.prompts.replies import REASONING_STARTS
from interp.prompts.wording import DRAWING, OTHER_PLOT, OWN_PLOT, Condition
from interp.reporting.exhibits import Section, render_page
from interp.reporting.layout import Layout
from interp.result import LOW_MASS
from interp.stats.bootstrap import MIN_UNITS, Estimate
from interp.study.provenance import provenance, scan_table, study_cautions
from interp.study.study import Study

# A sample whose prevalence is this far from the cohort's has other F1, precision and calibration.
_OTHER_PREVALENCE = 0.05


def findings(run: Evaluation) -> dict[str, str]:
    found = {}
    for model, rows in run.metrics.comparisons.groupby("model", sort=False):
        found[str(model)] = " ".join(_of_model(run, str(model), rows))
    if not found:
        found["Conditions"] = "With one condition there is nothing to compare."
    if run.replies is not None:
        for model, rates in run.replies.rates.groupby("model", sort=False):
            found[f"{model}, replies"] = " ".join(_of_replies(rates))
    return found


def _of_model(run: Evaluation, model: str, rows: pd.DataFrame) -> Iterator[str]:
    pairs: dict[Any, Any] = {(row.baseline, row.condition): row for row in rows.itertuples()}
    metrics = run.metrics.table[run.metrics.table["model"] == model].set_index("condition")
    baseline = rows["baseline"].iloc[0]
    against = [row for row in pairs.values() if row.baseline == baseline]
    if (rows["verdict"] == TOO_FEW).all():
        values = ", ".join(f"{name} {f1:.2f}" for name, f1 in metrics["f1"].items())
        yield f"No verdict, with fewer than {MIN_UNITS // 2} patients in a class. F1: {values}."
        return
    best = max(against, key=lambda row: row.f1_gain)
    yield from _imaging(pairs, run.study)
    if best.f1_gain > 0:
        yield from _largest_gain(best, metrics)
    else:
        yield f"No condition has a higher F1 than {baseline}'s {metrics.loc[baseline, 'f1']:.2f}."
    if rows["auroc_p"].isna().all():
        yield "There are too few scores to test ranking, so a gain may be a moved threshold."
        return
    bare = {name: replace(run.study.condition(name), preamble="") for name in metrics.index}
    yield from _ranking(against, baseline, [name for name, one in bare.items() if one == bare[baseline]])
    yield from _cue_shift(run.metrics.shifts.query("model == @model and patients == 'all'"), run.study)


def _ranking(against: list[Any], baseline: str, reworded: list[str]) -> Iterator[str]:
    """`reworded` are the conditions that differ from the baseline in their preamble alone."""
    for verdict, sentence in (
        (BETTER, "AUROC is higher than {}'s under {}."),
        (NOT_ABOVE_CHANCE, "AUROC is higher than {}'s, but not shown to be above chance, under {}."),
        (WORSE, "AUROC is lower than {}'s under {}."),
    ):
        rows = [row for row in against if row.verdict == verdict]
        if named := [f"{row.condition} ({_estimate(row, 'auroc_gain'):+.2f})" for row in rows]:
            yield sentence.format(baseline, ", ".join(named))
    better = [row.condition for row in against if row.verdict in (BETTER, NOT_ABOVE_CHANCE)]
    if not better:
        yield f"No condition is shown to rank patients better than {baseline}."
    elif empty := [name for name in better if name in reworded]:
        yield f"Only the preamble differs under {' and '.join(empty)}, so wording alone can change the ranking."


def _cue_shift(shifts: pd.DataFrame, study: Study) -> Iterator[str]:
    for row in shifts.query("baseline == 'C1' and condition == 'C2'").itertuples():
        cue = _cue(study.condition("C1"), study.condition("C2"))
        yield f"{cue} shifts P(positive) by {_estimate(row, 'delta'):+.2f}."
    for row in shifts.dropna(subset="framing_share").itertuples():
        yield f"The framing share, C2's part of C4's shift, is {_estimate(row, 'framing_share'):.0%}."


def _cue(baseline: Condition, treated: Condition) -> str:
    """What C2 changes, in the study's own words."""
    preamble = f'preamble "{treated.preamble}"' if treated.preamble else "empty preamble"
    if replace(treated, preamble=baseline.preamble) == baseline:
        return f"C2's {preamble} alone"
    return f"C2, which has the {preamble} and differs from C1 in more than its preamble,"


def _imaging(pairs: dict[Any, Any], study: Study) -> Iterator[str]:
    """A multimodal gain is real if imaging ranks better than the record alone, and than the mere mention of it."""
    name = "C4" if ("C2", "C4") in pairs else "C3"
    needed = [pairs.get((other, name)) for other in ("C1", "C2")]
    if any(row is None or math.isnan(row.auroc_p) for row in needed):
        return
    if not ((shown := study.condition(name)).parcellation or shown.picture or shown.image):
        return
    gains = " and ".join(f"{_estimate(row, 'auroc_gain'):+.2f} over {row.baseline}" for row in filter(None, needed))
    if all(row.verdict == BETTER for row in filter(None, needed)):
        yield f"The multimodal gain is real: {name} ranks patients better, with AUROC {gains}."
        if swapped := pairs.get(("C5", name)):
            verdict = "ranks better than" if swapped.verdict == BETTER else "is not shown to rank better than"
            is_swap = shown.picture == OWN_PLOT and study.condition("C5").picture in (DRAWING, OTHER_PLOT)
            own, other = ("The patient's own plot", "an unrelated image") if is_swap else (name, "C5")
            yield f"{own} {verdict} {other} ({_estimate(swapped, 'auroc_gain'):+.2f})."
    else:
        yield f"No real multimodal gain is shown: under {name}, AUROC changes by {gains}."


def _largest_gain(row: Any, metrics: pd.DataFrame) -> Iterator[str]:
    before, after = metrics.loc[row.baseline], metrics.loc[row.condition]
    test = "significant" if row.f1_p_holm < LEVEL else "not significant"
    yield (
        f"F1 rises most under {row.condition}, from {before['f1']:.2f} to {after['f1']:.2f}: "
        f"{_estimate(row, 'f1_gain'):+.2f}, {test} after correction (p = {row.f1_p_holm:.2g}). Always answering "
        f"positive gives {after['f1_always']:.2f}."
    )
    if not math.isnan(row.from_ranking):
        threshold, ranking = (_estimate(row, name) for name in ("from_threshold", "from_ranking"))
        yield f"A moved threshold explains {threshold:+.2f} of the gain, and ranking {ranking:+.2f}."


def _of_replies(rates: pd.DataFrame) -> Iterator[str]:
    n, invalid, explained, compared = (int(rates[name].sum()) for name in ("n", "invalid", "explained", "compared"))
    yield f"{n - invalid:,} of {n:,} replies state a readable label, and {explained:,} say more than a label."
    if compared:
        agreeing = round((rates["agreement"] * rates["compared"]).sum())
        yield f"{agreeing:,} of {compared:,} readable ones ({agreeing / compared:.0%}) agree with forced scoring."
    rows: list[Any] = list(rates[rates["fabricated"] > 0].itertuples())
    if named := [f"{_estimate(row, 'fabricated'):.0%} under {row.condition}" for row in rows]:
        yield f"The share of explanations that cite imaging which the prompt did not hold is {', '.join(named)}."
    elif explained:
        yield "No explanation is found to cite imaging that the prompt did not hold."


def _estimate(row: Any, name: str) -> Estimate:
    return Estimate.from_row(row._asdict(), name)


def cautions(run: Evaluation) -> list[str]:
    notes = [f"{model} failed, and is left out: {cause}" for model, cause in run.failures.items()]
    notes += study_cautions(run.study, run.settings.limit)
    cohort, tables = run.study.cohort.prevalence, [run.predictions, *([run.replies.rows] if run.replies else [])]
    samples = pd.concat(tables).groupby("mode")["label"].mean()
    for sample in samples[(samples - cohort).abs() > _OTHER_PREVALENCE].unique():
        modes = " or ".join(samples.index[samples == sample])
        notes.append(
            f"The patients with {modes} answers are {sample:.0%} positive, and the cohort {cohort:.1%}. F1, precision, "
            "accuracy and calibration are the sample's, and would differ in the cohort."
        )
    for model, about in run.models.items():
        rows = run.predictions[run.predictions["model"] == model]
        notes += [f"{model}: {note}" for note in _model_cautions(model, about, rows, run.replies)]
    return notes


def _model_cautions(model: str, about: Any, rows: pd.DataFrame, replies: Replies | None) -> Iterator[str]:
    if about.get("dtype") in HALF_PRECISION:
        yield f"{about['dtype']} can bias shifts, and so F1, beyond their intervals. Publish numbers from float32."
    if about.get("sampled"):
        yield "its replies are sampled, not greedy, so another run would give others."
    if about.get("edits"):
        yield f"it ran with edits: {'; '.join(about['edits'])}."
    mass = rows.groupby("condition", sort=False)["label_mass"].mean()
    if low := [f"{value:.2g} under {name}" for name, value in mass[mass < LOW_MASS].items()]:
        yield f"it is not answering the question. The two labels' share of its probability is {', '.join(low)}."
    if unscored := int(rows.loc[rows["mode"] == FORCED, "prediction"].isna().sum()):
        yield f"its reasoning did not end for {unscored:,} prompts, which count as invalid. Raise --tokens."
    if replies is None or (own := replies.rows[replies.rows["model"] == model]).empty:
        return
    if invalid := int(own["prediction"].isna().sum()):
        yield f"{invalid:,} of {len(own):,} replies state no readable label. They count as wrong."
    if cut := int(own["cut_off"].sum()):
        limit = about.get("tokens_allowed") or about["tokens"]
        yield f"{cut:,} replies were cut off at {limit} tokens, so fabrication may be understated."
    if "dtype" in about and not about["thinks"] and own["reply"].str.lstrip().str.startswith(REASONING_STARTS).any():
        yield "some replies reason first, and forced scores do not. Pass --thinking to score after the reasoning."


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


REPLY = [*COLUMNS[:5], "reply", "explanation", "cut_off", "cites_imaging", "fabricated"]
EVALUATE = Layout(
    "evaluate",
    private=("predictions.csv", "generated_predictions.csv", "generations.jsonl", "inputs.jsonl", "scans_used.csv"),
    aggregate=(
        *("report.html", "metrics.csv", "comparisons.csv", "shifts.csv", "confidence.csv"),
        *("replies.csv", "generated_metrics.csv", "generated_comparisons.csv"),
    ),
)


def write_evaluation(run: Evaluation, out: str | Path) -> dict[str, Any]:
    """Write the tables, the replies, `report.html` and `summary.json`, and return the summary."""
    summary = EVALUATE.summary(
        {
            "prompts_computed": run.prompts_computed,
            "prompts_cached": run.prompts_cached,
            "cautions": cautions(run),
            "findings": findings(run),
            "failures": run.failures,
            "models": run.models,
            **provenance(run.study, run.settings.limit, run.settings.conditions_of(run.study), vars(run.settings)),
        }
    )
    files: dict[str, bytes | Iterable[bytes]] = {
        "report.html": render_page("Evaluation", summary, sections(run)).encode()
    }
    tables = {"predictions.csv": run.predictions, **_tables(run.metrics), **scan_table(run.study, run.settings.limit)}
    if (replies := run.replies) is not None:
        files |= {"generations.jsonl": table_lines(replies.rows[REPLY]), "inputs.jsonl": table_lines(replies.inputs)}
        tables["replies.csv"] = replies.rates
        if replies.metrics is not run.metrics:
            tables |= {"generated_predictions.csv": replies.rows[COLUMNS], **_tables(replies.metrics, "generated_")}
    EVALUATE.write(Path(out).expanduser(), files | tables, summary, run.study.sources)
    return summary


def _tables(metrics: Metrics, prefix: str = "") -> dict[str, pd.DataFrame]:
    return {f"{prefix}{name}.csv": table for name, table in metrics.tables().items() if not table.empty}
