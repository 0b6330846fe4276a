"""The plots and tables of a scaffold run, and of the paper's own numbers."""

from functools import partial

import numpy as np
import pandas as pd
from pydantic import BaseModel

from interp.evaluation.plots import plot_metric
from interp.io.results import numbered
from interp.reporting.exhibits import Parts, Plot, Section, Table, file_names, how_many, interval_key, report
from interp.reporting.runs import Run
from interp.reporting.summary import StoredEstimate, Summary
from interp.result import LOW_MASS
from interp.scaffold.plots import (
    plot_conditions,
    plot_cue,
    plot_lens,
    plot_null,
    plot_phrases,
    plot_reliability,
    plot_shifts,
)
from interp.stats.bootstrap import Estimate
from interp.stats.classification import chance_levels
from interp.stats.sigmoid_fit import fit_one, is_fit, left_out_errors, sigmoid_shift

HEADINGS = {
    "p_baseline": "P, baseline",
    "p_treated": "P, treated",
    "cos": "cosine to d",
    "cos_label": "cosine to label contrast",
    "cos_vs_null": "cosine vs null",
    "norm": "norm of d",
    "wins": "share as l*",
    "kl": "KL",
    "log_odds": "log-odds",
    "cos_d": "cosine to d",
    "cos_p_holm": "p for the cosine",
    "shift_p_holm": "p for the shift",
}
# The columns that say how many units a row rests on, and whether the model was answering.
ANSWERED = {"label_mass": float, "n": int}
KEY = "Brackets and bands are 95% intervals: over {units} for one wording, and over wordings where there are many."
_NO_INTERVALS = "The paper gives no intervals."


class Fitted(BaseModel):
    """How a direction was fitted."""

    contrast: tuple[str, str] = ("C1", "C2")
    method: str = "mean"

    def sentence(self, layer: int | None) -> str:
        if self.method == "cue":
            return f"The direction d is the cue minus its controls, over many wordings, at layer {layer}."
        axis = "" if self.method == "mean" else f", along the axis of the method {self.method}"
        return f"The direction d is {self.contrast[1]} minus {self.contrast[0]} at layer {layer}{axis}."


class _Settings(Fitted):
    generate: int | None = None
    append: bool = False
    positive_only: bool = False


class _Curve(BaseModel):
    a: StoredEstimate
    b: StoredEstimate
    r2: StoredEstimate
    # A stored run may have intervals of another kind.
    resampled: str = "patients alone, which makes them too narrow"


class _Cue(BaseModel):
    lens_layer: int | None


class _Summary(Summary):
    settings: _Settings
    layer: int | None
    lens_layer: int | None
    null_p_value: float | None = None
    curve: _Curve | None = None
    cue: _Cue | None = None


@report("scaffold", "Scaffold effect", HEADINGS, KEY)
def of_scaffold(run: Run) -> Parts:
    summary, frames = run.summary_as(_Summary), run.frames
    settings = summary.settings
    mode = "Answers are read from free replies. " * bool(settings.generate)
    yield Section("The answer", leads=True)
    if run.has("cue.csv"):
        yield from _cue(run, mode)
    elif run.has("null.csv"):
        yield from _null(run, settings.contrast, mode)
    if frames:
        text = "Label mass is the probability that the model puts on the two labels together."
        yield Section("This exact prompt", f"Each point is one {run.unit}. {text}", is_open=True)
        means, scores = frames["means"], frames["scores.csv"]
        points, labels = (scores[name].to_numpy(float).reshape(len(means), -1) for name in ("p_positive", "label"))
        yield from (partial(plot_conditions, means, points, labels[0]), means, frames["shift"])
    if (replies := frames.get("replies.csv")) is not None:
        text = "Of the free replies that state a label, how many state the one that the forced score prefers."
        yield from (Section("Forced answers against free replies", text, is_open=True), replies)
    if run.has("cue.csv") and run.has("null.csv"):
        yield Section("Against irrelevant preambles")
        yield from _null(run, settings.contrast, mode)
    if (wordings := frames.get("paraphrases.csv")) is not None:
        yield Section("Paraphrases", f"The same contrast with the whole prompt reworded. Held-out {run.units}.")
        yield from (partial(plot_shifts, wordings, list(wordings["wording"])), wordings)
    text = "A direction close to the label contrast may be no more than the answer itself."
    yield Section("Lens sweep", f"l* is where the shift is about to set in. {text}")
    yield from lens_plots(run, settings.contrast, summary.lens_layer, mode)
    if frames:
        yield frames["lens.csv"]
    if summary.cue is not None and run.has("cue_lens.csv"):
        yield Section("The cue direction", "The mean state under the cue less that under its controls.")
        yield from lens_plots(run, ("controls", "cue"), summary.cue.lens_layer, mode, "cue")
        if frames:
            yield frames["cue_lens.csv"]
    if summary.curve is not None:
        yield from _phrases(run, summary, summary.curve, mode)


def _cue(run: Run, mode: str) -> Parts:
    answers = run.table("cue.csv", measure=str, shift=Estimate, delta=Estimate, n=int)
    sentences = run.table("wordings.csv", kind=str, item=str, text=str, shift=float, **ANSWERED)
    key = f"That of this prompt is over {run.resampled}, and the others also over frames and controls."
    key *= bool(answers["shift_low"].notna().any())
    caption = f"{mode}Each point is one sentence after the baseline's preamble, on {how_many(sentences['n'])} "
    caption += f"{run.units}, and a diamond is a mean.{not_answering(sentences, 'sentences')} "
    caption += f"Bars are 95% intervals. {key}" if key else interval_key(answers, run.resampled)
    yield Plot("cue", caption, partial(plot_cue, answers, sentences))
    caption = f"{mode}Shifts from the baseline, in log-odds and in probability. "
    caption += f"Brackets are 95% intervals. {key}" if key else interval_key(answers, run.resampled)
    yield Table("cue-answers", caption, answers)
    if run.frames:
        yield run.frames["wordings.csv"]


def _null(run: Run, contrast: tuple[str, str], mode: str) -> Parts:
    null, (baseline, treated) = (
        run.table("null.csv", preamble=str | None, role=str, shift=Estimate, **ANSWERED),
        contrast,
    )
    below = (null["shift"][1:] < null["shift"][0]).sum()
    caption = f"{mode}The shift from {baseline} under {treated} and under irrelevant preambles, {held_out(run, null)}."
    if run.summary_as(_Summary).null_p_value is None:
        caption += " This is no test: the conditions differ in more than their preambles, or no reply states a label."
    else:
        caption += (
            f" It lies above {below} of {null['shift'][1:].count()}. One wording cannot show that a cue is specific."
        )
    caption += f"{not_answering(null, 'preambles')} {interval_key(null, run.resampled)}"
    yield Plot("null", caption, partial(plot_null, null, treated))
    if run.frames:
        yield run.frames["null.csv"].drop(columns="projection")


def _phrases(run: Run, summary: _Summary, curve: _Curve, mode: str) -> Parts:
    yield Section("Phrases and the response curve", is_open=True)
    phrases = run.table("phrases.csv", category=str, phrase=str | None, cos=Estimate, delta=Estimate, **ANSWERED)
    phrases, settings, a, b = numbered(phrases), summary.settings, curve.a.value, curve.b.value
    null = run.table("phrases_null.csv", preamble=str | None, cos=float, delta=float)
    null = null.rename(columns={"preamble": "phrase"}).assign(category="Irrelevant (null)")
    caption = (
        f"{mode}Each phrase {'after' if settings.append else 'in place of'} the preamble of {settings.contrast[0]}, "
        f"{held_out(run, phrases)}{' of the positive class' * settings.positive_only}. "
        f"{settings.sentence(summary.layer)}{not_answering(phrases, 'phrases')}"
    )
    known = phrases.dropna(subset=["cos", "delta"])
    fits = is_fit(a, b, left_out_errors(known["cos"].to_numpy(), known["delta"].to_numpy()))
    fit = f"The curve has a = {curve.a:.2f}, b = {curve.b:.2f} and R² = {curve.r2:.2f}, "
    fit += f"with intervals over {curve.resampled}."
    fit = fit if fits else f"No curve is drawn, since none fits: least squares gives R² = {curve.r2.value:.2f}."
    fit += " Numbers are rows of the table of phrases."
    chart = partial(plot_phrases, phrases, null, partial(sigmoid_shift, a=a, b=b) if fits else None)
    yield Plot("figure-4-phrases", f"{caption} {fit} {interval_key(phrases, run.resampled)}", chart)
    # The page has room for more columns than a paper.
    rows = numbered(run.frames["phrases.csv"]).drop(columns="projection") if run.frames else phrases
    yield Table(
        "table-8-phrases", f"{caption} {interval_key(phrases, run.resampled, 'Brackets')}", rows.drop(columns="n")
    )
    if run.has("categories.csv"):
        tests = {"cos": Estimate, "cos_p_holm": float, "shift": Estimate, "shift_p_holm": float}
        caption = "Each category's mean less that of the irrelevant texts. Brackets are 95% intervals over phrases, "
        caption += "and p is corrected for the number of categories by Holm's method."
        yield Table("phrase-categories", caption, run.table("categories.csv", category=str, phrases=int, **tests))


@report("published", "Published numbers")
def of_paper(run: Run) -> Parts:
    f1 = run.table("f1.csv", cohort=str, model=str, condition=str, f1=float, positives=float, n=int)
    cohorts = list(f1["cohort"].unique())
    for cohort, name in zip(cohorts, file_names(cohorts), strict=True):
        rows = f1[f1["cohort"] == cohort].assign(f1_low=np.nan, f1_high=np.nan)
        levels = chance_levels(rows["positives"].iloc[0] / rows["n"].iloc[0])
        rows = rows.assign(f1_chance=levels["f1_chance"], f1_always=levels["f1_always"])
        caption = f"F1 on {cohort}. The chance levels are ours, from the paper's class sizes. {_NO_INTERVALS}"
        yield Plot(f"figure-2-f1-{name}", caption, partial(plot_metric, rows, "f1"))

    phrases = numbered(run.table("phrases.csv", category=str, phrase=str | None, cos=float, delta=float))
    # Rounded, since the last digits of a fit differ between machines.
    a, b = (round(one, 3) for one in fit_one(phrases["cos"].to_numpy(), phrases["delta"].to_numpy()))
    phrases = phrases.assign(**dict.fromkeys(("cos_low", "cos_high", "delta_low", "delta_high"), np.nan))
    caption = (
        f"Qwen2.5-VL-3B on FOR2107. Numbers are rows of the paper's Table 8. The curve is our fit to them: "
        f"a = {a}, b = {b}. {_NO_INTERVALS}"
    )
    curve = partial(sigmoid_shift, a=a, b=b)
    yield Plot("figure-4-phrases", caption, partial(plot_phrases, phrases, phrases[:0], curve))


def lens_plots(run: Run, contrast: tuple[str, str], layer: int | None, about: str, of: str = "") -> Parts:
    """`about` opens each caption. A lens `of` the cue has its own files, and frames for units."""
    file, prefix, over = (f"{of}_lens.csv", f"{of}-", "frames") if of else ("lens.csv", "", run.resampled)
    lens = run.table(file, layer=int, shift=Estimate)
    caption = f"{about}Each layer, read through the final norm and the head, for the fitting {run.units}."
    caption += f" {interval_key(lens, over, 'Bands')}"
    yield Plot(f"{prefix}lens", caption, partial(plot_lens, lens, contrast, layer))
    quality = run.table(file, layer=int, reliability=Estimate, cos_label=Estimate)
    caption = f"{about}d is {contrast[1]} minus {contrast[0]} at each layer, for the fitting {run.units}. "
    caption += interval_key(quality, over, "Bands")
    if quality["reliability_low"].notna().any():
        caption += " That of the reliability is over random splits."
    yield Plot(f"{prefix}direction", caption, partial(plot_reliability, quality, layer))


def held_out(run: Run, table: pd.DataFrame) -> str:
    """Replies with no label leave some rows with fewer."""
    return f"on {how_many(table['n'])} held-out {run.units}"


def not_answering(table: pd.DataFrame, what: str) -> str:
    low = (table["label_mass"] < LOW_MASS).sum()
    return f" For {low} of {len(table)} {what}, the labels hold under half of the probability." * bool(low)
