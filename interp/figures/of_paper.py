"""The paper's Figures 2 and 4, redrawn from the numbers that it prints."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from interp.figures.exhibits import Exhibit, Plot
from interp.figures.of_evaluation import file_names
from interp.figures.runs import Run
from interp.plots.evaluation import plot_metric
from interp.plots.phrases import plot_phrases
from interp.report.tables import numbered
from interp.stats.decisions import chance_levels
from interp.stats.sigmoid_fit import fit_one, sigmoid_shift

_NO_INTERVALS = "The paper gives no intervals."


def of_paper(run: Run) -> Iterator[Exhibit]:
    f1 = run.table("f1.csv", "cohort", "model", "condition", "f1", "positives", "n")
    cohorts = list(f1["cohort"].unique())
    for cohort, name in zip(cohorts, file_names(cohorts), strict=True):
        rows = f1[f1["cohort"] == cohort].assign(f1_low=np.nan, f1_high=np.nan)
        levels = chance_levels(rows["positives"].iloc[0] / rows["n"].iloc[0])
        rows = rows.assign(f1_chance=levels["f1_chance"], f1_always=levels["f1_always"])
        caption = f"F1 on {cohort}. The chance levels are ours, from the paper's class sizes. {_NO_INTERVALS}"
        yield Plot(f"figure-2-f1-{name}", caption, partial(plot_metric, rows, "f1"))

    phrases = numbered(run.table("phrases.csv", "category", "phrase", "cos", "delta"))
    # Rounded, since the last digits of a fit differ between machines.
    a, b = (round(one, 3) for one in fit_one(phrases["cos"].to_numpy(), phrases["delta"].to_numpy()))
    phrases = phrases.assign(**dict.fromkeys(("cos_low", "cos_high", "delta_low", "delta_high"), np.nan))
    caption = (
        f"Qwen2.5-VL-3B on FOR2107. Numbers are rows of the paper's Table 8. The curve is our fit to them: "
        f"a = {a}, b = {b}. {_NO_INTERVALS}"
    )
    curve = partial(sigmoid_shift, a=a, b=b)
    yield Plot("figure-4-phrases", caption, partial(plot_phrases, phrases, phrases[:0], curve))
