"""Wording alone moves AUROC. A change between two prompts counts only if it is larger than that."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import stats

from interp.evaluation.cells import BETTER, LEVEL, NOT_ABOVE_CHANCE, WORSE, Cell, aligned, ranking_p
from interp.prompts.phrases import irrelevant_texts
from interp.prompts.wording import Condition, appended
from interp.reporting.runs import RunFiles, StoredRun
from interp.stats.classification import auroc

WORDINGS, MIN_WORDINGS, MAX_WORDINGS = 8, 4, 24
AS_WORDING = "ranking changes, within what wording alone does"
_LENGTH = 60


def reworded(baseline: Condition, count: int) -> dict[str, Condition]:
    """The baseline with an irrelevant sentence after its preamble, by that preamble."""
    preambles = (appended(baseline.preamble, text) for text in irrelevant_texts(_LENGTH)[:count])
    return {text: replace(baseline, preamble=text) for text in preambles}


def needs_wordings(cells: Mapping[str, Cell], pairs: list[tuple[str, str]]) -> bool:
    """Whether any change in ranking could be shown. If not, there is nothing to judge, and no prompt is spent on it."""
    return any(ranking_p(*aligned(*(cells[name] for name in pair))) < LEVEL for pair in pairs)


def wording_gains(baseline: Cell, others: Mapping[str, Cell]) -> pd.DataFrame:
    """Each `preamble`'s `auroc_gain` over the baseline."""

    def area(cell: Cell) -> float:
        scored = cell.scored
        return float(auroc(cell.labels[scored], cell.scores[scored], np.ones((1, scored.sum())))[0])

    pairs = [aligned(baseline, cell) for cell in others.values()]
    gains = [area(second) - area(first) for first, second in pairs]
    return pd.DataFrame({"preamble": list(others), "n": [one.scored.sum() for one, _ in pairs], "auroc_gain": gains})


def wordings_beside(predictions: Path) -> pd.DataFrame | None:
    """The gains that were written with these predictions, if they are a run's."""
    files = RunFiles(predictions.parent)
    if not (predictions.name == "predictions.csv" and predictions.name in files and "wordings.csv" in files):
        return None
    return StoredRun(predictions.parent).table("wordings.csv", model=str, auroc_gain=float)


def against_wordings(comparisons: pd.DataFrame, gains: pd.DataFrame, swaps: Sequence[set[str]]) -> pd.DataFrame:
    """Add `wording_rms` and `auroc_p_wording`, and take back the verdicts on ranking that wording could explain.

    The variance adds the comparison's own, over units, to the mean square of the wordings' gains. Those have some of
    the units' variance too, so the test errs towards caution. The `swaps` of evidence keep their wording, and stand.
    """
    squares = (gains["auroc_gain"] ** 2).groupby(gains["model"])
    variance, count = (comparisons["model"].map(one).to_numpy(float) for one in (squares.mean(), squares.count()))
    with np.errstate(invalid="ignore", divide="ignore"):
        own = (comparisons["auroc_gain"] / stats.norm.isf(comparisons["auroc_p"] / 2)) ** 2
        p = 2 * stats.t.sf(comparisons["auroc_gain"].abs() / np.sqrt(variance + own.fillna(0)), count)
    p[[set(pair) in swaps for pair in comparisons[["baseline", "condition"]].to_numpy()]] = np.nan
    explained = comparisons["verdict"].isin([BETTER, WORSE, NOT_ABOVE_CHANCE]) & (p >= LEVEL)
    judged = comparisons.drop(columns="verdict").assign(wording_rms=np.sqrt(variance), auroc_p_wording=p)
    return judged.assign(verdict=comparisons["verdict"].mask(explained, AS_WORDING))
