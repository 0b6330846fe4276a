"""The findings and files of `interp evaluate`. Each sentence says only what its test shows."""

import math
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from interp.evaluation.cells import BETTER, LEVEL, NOT_ABOVE_CHANCE, TOO_FEW, WORSE
from interp.evaluation.exhibits import of_evaluation
from interp.evaluation.metrics import Metrics
from interp.evaluation.run import COLUMNS, Evaluation, Replies
from interp.evaluation.settings import FORCED
from interp.io.results import table_lines
from interp.model.model import HALF_PRECISION
from interp.prompts.replies import REASONING_STARTS
from interp.prompts.wording import DRAWING, OTHER_PLOT, OWN_PLOT, Condition
from interp.reporting.layout import Content, Layout
from interp.reporting.summary import Caution
from interp.result import LOW_MASS
from interp.stats.bootstrap import MIN_UNITS, Estimate
from interp.study.study import Study

REPLY = [*COLUMNS[:5], "reply", "explanation", "cut_off", "cites_imaging", "fabricated"]
EVALUATE = Layout(
    "evaluate",
    private=("predictions.csv", "generated_predictions.csv", "generations.jsonl", "inputs.jsonl", "scans_used.csv"),
    aggregate=(
        *("report.html", "metrics.csv", "comparisons.csv", "shifts.csv", "confidence.csv"),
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
    files: dict[str, Content] = {"predictions.csv": run.predictions, **_tables(run.metrics)}
    if (replies := run.replies) is not None:
        files |= {"generations.jsonl": table_lines(replies.rows[REPLY]), "inputs.jsonl": table_lines(replies.inputs)}
        files["replies.csv"] = replies.rates
        if replies.metrics is not run.metrics:
            files |= {"generated_predictions.csv": replies.rows[COLUMNS], **_tables(replies.metrics, "generated_")}
    return EVALUATE.write_run(out, of_evaluation, setup, findings(run), _cautions(run), results, files)


def _tables(metrics: Metrics, prefix: str = "") -> dict[str, pd.DataFrame]:
    return {f"{prefix}{name}.csv": table for name, table in metrics.tables().items() if not table.empty}


def findings(run: Evaluation) -> dict[str, str]:
    models = run.metrics.comparisons.groupby("model", sort=False)
    found = {str(model): " ".join(_of_model(run, str(model), rows)) for model, rows in models}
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
        cue, log_odds = _cue(study.condition("C1"), study.condition("C2")), _estimate(row, "shift")
        yield f"{cue} shifts P(positive) by {_estimate(row, 'delta'):+.2f}, and the log-odds by {log_odds:+.2f}."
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


def _cautions(run: Evaluation) -> Iterator[Caution]:
    for model, cause in run.failures.items():
        yield Caution("failed", f"{model} failed, and is left out: {cause}", grave=True)
    yield from run.study.cautions(run.settings.limit)
    cohort, tables = run.study.cohort.prevalence, [run.predictions, *([run.replies.rows] if run.replies else [])]
    samples = pd.concat(tables).groupby("mode")["label"].mean()
    for sample in samples[(samples - cohort).abs() > _OTHER_PREVALENCE].unique():
        modes = " or ".join(samples.index[samples == sample])
        text = f"The patients with {modes} answers are {sample:.0%} positive, and the cohort {cohort:.1%}. F1, "
        text += "precision, accuracy and calibration are the sample's, and would differ in the cohort."
        yield Caution("prevalence", text)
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
        yield Caution("invalid", f"{invalid:,} of {len(own):,} replies state no readable label. They count as wrong.")
    if cut := int(own["cut_off"].sum()):
        limit = about.get("tokens_allowed") or about["tokens"]
        yield Caution("cut_off", f"{cut:,} replies were cut off at {limit} tokens, so fabrication may be understated.")
    if "dtype" in about and not about["thinks"] and own["reply"].str.lstrip().str.startswith(REASONING_STARTS).any():
        text = "some replies reason first, and forced scores do not. Pass --thinking to score after the reasoning."
        yield Caution("reasons_first", text, grave=True)
