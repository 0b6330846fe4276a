"""What an evaluation found, in sentences. Each says only what its test shows."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import pandas as pd

from interp.evaluation.cells import BETTER, LEVEL, NOT_ABOVE_CHANCE, WORSE
from interp.evaluation.evidence import BY_ANSWERS, WHOLE, with_most_evidence
from interp.evaluation.run import Evaluation
from interp.evaluation.sight import Sight
from interp.evaluation.wordings import AS_WORDING
from interp.prompts.wording import OTHER, OWN, OWN_PLOT, SWAPPED, Condition
from interp.stats.bootstrap import MIN_UNITS, Estimate
from interp.study.study import Study


def findings(run: Evaluation) -> dict[str, str]:
    found = {}
    for model in run.predictions["model"].unique():
        if sentences := " ".join(_of_evidence(run, model)):
            found[f"{model}, evidence"] = sentences
        if len(rows := _of(model, run.metrics.comparisons)):
            found[model] = " ".join(_of_conditions(run, model, rows))
    if run.metrics.comparisons.empty:
        found["Conditions"] = "With one condition there is nothing to compare."
    if run.replies is not None:
        for name, rates in run.replies.rates.groupby("model", sort=False):
            found[f"{name!s}, replies"] = " ".join(_of_replies(rates))
    return found


def untested(run: Evaluation) -> str | None:
    """The condition with evidence that a run could have tested, if it tests none."""
    shown = {name: run.study.condition(name) for name in run.predictions["condition"].unique()}
    return with_most_evidence(shown) if run.metrics.evidence.empty else None


def _of(model: str, table: pd.DataFrame) -> pd.DataFrame:
    return table[table["model"] == model]


def _too_few(study: Study) -> str:
    in_all = f", or {MIN_UNITS} in all" * (study.resampled != study.noun)
    return f"No verdict, with fewer than {MIN_UNITS // 2} {study.resampled} in a class{in_all}."


def _of_evidence(run: Evaluation, model: str) -> Iterator[str]:
    study, unit = run.study, run.study.cohort.words[0]
    if name := untested(run):
        swapped = OTHER if name == OWN and study.cohort.evidence else name + SWAPPED
        yield f"Whether the evidence is used was not tested. Add {swapped} to the conditions."
    rows: list[Any] = list(_of(model, run.metrics.evidence).itertuples())
    for row in rows:
        gain, sight = _estimate(row, "auroc_gain"), run.sight.get(model)
        yield from _use(row, gain, sight, study)
        yield (
            f"AUROC is {_estimate(row, 'auroc_own'):.2f} with a {unit}'s own evidence ({row.condition}), and "
            f"{_estimate(row, 'auroc_other'):.2f} with another's in the same prompt: a gain of {gain:+.3f}."
        )
        yield from _of_basis(row, study, _of(model, run.predictions)["subject"].nunique())
        if row.used is False and gain.excludes_zero and row.auroc_p_holm >= LEVEL:
            yield f"That is not significant after correction for all the run's tests (p = {row.auroc_p_holm:.2g})."
        if row.used is False and gain.high > 0:
            yield f"A gain of up to {gain.high:.2f} is not ruled out."
        if model in run.sight and (sight is None or sight.sees or row.used):
            yield _of_sight(sight)
        yield from _of_parts(_of(model, run.metrics.parts).query("condition == @row.condition"), row, study)


def _of_basis(row: Any, study: Study, count: int) -> Iterator[str]:
    if row.donors > 1:
        spread = f"{row.auroc_other_least:.2f} to {row.auroc_other_most:.2f}"
        yield f"The second is the mean over {row.donors} others for each, which give {spread}."
    if row.ranked_by != "scores":
        yield BY_ANSWERS
    if row.n < count:
        yield f"That leaves out {count - row.n:,} of {count:,} {study.noun}, which lack a score under one of the two."
    shown, evidence = study.condition(row.condition), study.cohort.evidence
    is_both = shown.evidence and evidence and evidence.images and evidence.texts
    if row.used and (is_both or (shown.parcellation and shown.picture == OWN_PLOT)):
        yield "Image and text were swapped together, so this does not say which of them is used."


def _use(row: Any, gain: Estimate, sight: Sight | None, study: Study) -> Iterator[str]:
    if row.used:
        yield "The evidence is used."
        if not row.auroc_own_low > 0.5:
            yield "Even with it, the ranking is not shown to be above chance."
    elif sight is not None and not sight.sees:
        yield f"The model cannot be shown to see images, in this layout and with these options. {_of_sight(sight)}"
        yield "So the test cannot show whether it would use them. Check image_position and the processor's options."
    elif row.used is None:
        yield _too_few(study)
    elif row.auroc_p_holm < LEVEL:
        yield "The evidence is read the wrong way round: it makes the ranking worse."
    else:
        yield "The evidence is not shown to be used."


def _of_sight(sight: Sight | None) -> str:
    if sight is None:
        return "Its answers on drawn squares could not be read, so nothing shows that it can see."
    return f"It tells the colours of {sight.right} of {sight.pairs} pairs of drawn squares apart."


def _of_parts(parts: pd.DataFrame, test: Any, study: Study) -> Iterator[str]:
    if len(parts) < 3 or parts["auroc"].isna().any():
        return
    rows: list[Any] = list(parts.itertuples())
    (whole,), start = [row for row in rows if row.part == WHOLE], parts["from"].iloc[0]
    if whole.n < test.n:
        yield f"The split is of the {whole.n:,} {study.noun} with a score under all its conditions."
    names = ("AUROC", "P(positive)" if test.ranked_by == "scores" else "the share called positive")
    for measure, name in zip(("auroc", "delta"), names, strict=True):
        split = ", ".join(f"{row.part} {_estimate(row, measure):+.2f}" for row in rows if row is not whole)
        yield f"From {start}, {name} changes by {_estimate(whole, measure):+.2f}: {split}."


def _of_conditions(run: Evaluation, model: str, rows: pd.DataFrame) -> Iterator[str]:
    metrics, baseline = _of(model, run.metrics.table).set_index("condition"), rows["baseline"].iloc[0]
    against: list[Any] = list(rows[rows["baseline"] == baseline].itertuples())
    if rows["f1_p"].isna().all():
        yield f"{_too_few(run.study)} F1: {_listed(metrics['f1'])}."
        return
    best = max(against, key=lambda row: row.f1_gain)
    if best.f1_gain > 0:
        yield from _largest_gain(best, metrics)
    else:
        yield f"No condition has a higher F1 than {baseline}'s {metrics.loc[baseline, 'f1']:.2f}."
    if "f1_cohort" in metrics and metrics["f1_cohort"].notna().all():
        yield (
            f"That is in the sample. At the cohort's prevalence of {run.study.cohort.prevalence:.1%}, F1 is "
            f"{_listed(metrics['f1_cohort'])}, and {metrics['f1_always_cohort'].iloc[0]:.2f} if always positive."
        )
    if rows["auroc_p"].isna().all():
        yield "There are too few scores to test ranking, so a gain may be a moved threshold."
        return
    yield from _ranking(against, baseline, run.study)
    yield from _cue_shift(_of(model, run.metrics.shifts).query("patients == 'all'"), run.study)


def _listed(values: pd.Series) -> str:
    return ", ".join(f"{name} {value:.2f}" for name, value in values.items())


def _ranking(against: list[Any], baseline: str, study: Study) -> Iterator[str]:
    for verdict, sentence in (
        (BETTER, "AUROC is higher than {}'s under {}."),
        (NOT_ABOVE_CHANCE, "AUROC is higher than {}'s, but not shown to be above chance, under {}."),
        (WORSE, "AUROC is lower than {}'s under {}."),
        (AS_WORDING, "AUROC differs from {}'s under {}, but by no more than wording alone can explain."),
    ):
        rows = [row for row in against if row.verdict == verdict]
        if named := [f"{row.condition} ({_estimate(row, 'auroc_gain'):+.2f})" for row in rows]:
            yield sentence.format(baseline, ", ".join(named))
    if not math.isnan(noise := getattr(against[0], "wording_rms", math.nan)):
        yield f"Irrelevant sentences move AUROC by {noise:.3f}, as a root mean square."
    elif any(row.verdict in (BETTER, NOT_ABOVE_CHANCE, WORSE) for row in against):
        yield "That holds for these exact prompts: how much wording alone moves AUROC was not measured."
    better = [row.condition for row in against if row.verdict in (BETTER, NOT_ABOVE_CHANCE)]
    bare = replace(study.condition(baseline), preamble="")
    if empty := [name for name in better if replace(study.condition(name), preamble="") == bare]:
        yield f"Only the preamble differs under {' and '.join(empty)}, so that is no gain from evidence."
    elif not better:
        most = max(row.auroc_gain_high for row in against)
        yield (
            f"No condition is shown to rank {study.noun} better than {baseline}"
            f"{' beyond that' * (not math.isnan(noise))}. The intervals allow a gain of at most {max(most, 0):.2f}."
        )


def _cue_shift(shifts: pd.DataFrame, study: Study) -> Iterator[str]:
    for row in shifts.query("baseline == 'C1' and condition == 'C2'").itertuples():
        cue, log_odds = _cue(study.condition("C1"), study.condition("C2")), _estimate(row, "shift")
        also = f", and the log-odds by {log_odds:+.2f}" * (not math.isnan(log_odds.value))
        yield f"{cue} shifts P(positive) by {_estimate(row, 'delta'):+.2f}{also}."
    for row in shifts.dropna(subset="framing_share").itertuples():
        full = OWN if study.cohort.evidence else "C4"
        yield f"The framing share, C2's part of the shift under {full}, is {_estimate(row, 'framing_share'):.0%}."


def _cue(baseline: Condition, treated: Condition) -> str:
    """What C2 changes, in the study's own words."""
    preamble = f'preamble "{treated.preamble}"' if treated.preamble else "empty preamble"
    if replace(treated, preamble=baseline.preamble) == baseline:
        return f"C2's {preamble} alone"
    return f"C2, which has the {preamble} and differs from C1 in more than its preamble,"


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
    elif not math.isnan(row.auroc_p):
        yield (
            f"{after['predicted_positive']:,} of {after['n']:,} are called positive there, which leaves ranking no say "
            "in F1, so the gain is not split."
        )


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
