"""The gap between conditions under each remedy, what the remedy costs, and the name for the two together."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import pandas as pd

from interp.evaluation.cells import Cell, aligned, bounded, cell_of
from interp.evaluation.comparisons import BETTER, LEVEL, TOO_FEW, WORSE, compare_cells, with_verdicts
from interp.stats.bootstrap import NEGLIGIBLE, Estimate

REMEDIES = BASE, MPO, ABLATION, THRESHOLD = "base", "MPO", "ablation", "threshold"
GAPS = ("shift", "delta", "called", "f1_gap", "auroc_gap")

WITHOUT_RECOVERY = "symmetry without recovery"
GAP, NO_GAP = "gap", "no gap shown"
CLOSES, NARROWS, WIDENS, UNCHANGED = "gap closes", "gap narrows", "gap widens", "no change in the gap shown"
NOT_IN_DECISIONS, NOT_IN_LOG_ODDS = "gap closes, but not in the decisions", "gap closes, but not in log-odds"
RANKING_FALLS, RANKING_IMPROVES, ONE_ANSWER = "ranking falls", "ranking improves", "every patient gets one answer"
AT_CHANCE, FALLS_TO_CHANCE = "ranking not shown above chance, as before", "ranking no longer shown above chance"
NO_LOSS = "no loss shown"
# A gap is closed if it is shown to be under this share of the base model's.
_CLOSED = 0.25
# Thresholds that are fitted on a few hundred patients call shares that differ by about half of this.
_FEW_DECISIONS = 0.1


def thresholds_of(fitting: pd.DataFrame) -> dict[str, float]:
    """For each condition, the log-odds above which as many patients lie as are positive."""
    scored = fitting.dropna(subset="log_odds")
    return {
        str(name): float(np.quantile(rows["log_odds"], 1 - rows["label"].mean(), method="hazen"))
        for name, rows in scored.groupby("condition", sort=False)
    }


def judge_remedies(predictions: pd.DataFrame, conditions: Sequence[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The gaps, a row per remedy and condition after the first, and the changes from the base model in each condition.

    In `predictions`, `model` names the remedy. Intervals resample the patients, and take each remedy as it was fitted.
    """
    groups = {key: cell_of(rows) for key, rows in predictions.groupby(["model", "condition"], sort=False)}
    cells = dict(zip(groups, aligned(*groups.values()), strict=True))
    remedies, baseline = list(predictions["model"].unique()), conditions[0]
    rows = [
        {"remedy": remedy, "condition": name, **compare_cells(cells[BASE, name], cells[remedy, name])}
        for remedy, name in product(remedies, conditions)
        if remedy != BASE
    ]
    changes, gaps = with_verdicts(pd.DataFrame(rows)), []
    for remedy, name in product(remedies, conditions[1:]):
        before, after = (_Gap(cells[one, baseline], cells[one, name]) for one in (BASE, remedy))
        costs = changes[(changes["remedy"] == remedy) & changes["condition"].isin([baseline, name])]
        row = {"remedy": remedy, "baseline": baseline, "condition": name, "n": len(after.cells[0].rows)}
        for measure in GAPS:
            row |= bounded(measure, after.estimate(after.draws[measure]))
        gaps.append(row | {"verdict": _verdict(before, None if remedy == BASE else after, costs)})
    return pd.DataFrame(gaps), changes


class _Gap:
    """A condition less the baseline, under one remedy, in every resample."""

    def __init__(self, baseline: Cell, treated: Cell) -> None:
        self.cells = baseline, treated
        columns = {"shift": "log_odds", "delta": "p_positive", "called": "prediction"}
        differences = {name: treated.column(column) - baseline.column(column) for name, column in columns.items()}
        self.draws: Mapping[str, np.ndarray] = baseline.mean_draws(baseline.scored, **differences) | {
            f"{name}_gap": treated.draws[name] - baseline.draws[name] for name in ("f1", "auroc")
        }

    def estimate(self, draws: np.ndarray) -> Estimate:
        return self.cells[0].estimate("auroc", draws)

    def beyond(self, other: "_Gap", measure: str, share: float) -> Estimate:
        """By how much this gap's size exceeds a share of the other's."""
        return self.estimate(np.abs(self.draws[measure]) - share * np.abs(other.draws[measure]))

    @property
    def ranks_above_chance(self) -> bool:
        return any(cell.estimate("auroc").low > 0.5 for cell in self.cells)


def _verdict(before: _Gap, after: _Gap | None, costs: pd.DataFrame) -> str:
    """`after` is None for the base model. `costs` has the remedy's changes under the baseline and the condition."""
    shift = before.estimate(before.draws["shift"])
    if shift.excludes_zero is None:
        return TOO_FEW
    has_gap = shift.excludes_zero and abs(shift.value) >= NEGLIGIBLE
    if after is None:
        return GAP if has_gap else NO_GAP
    gap, cost = _of_gap(before, after, has_gap), _of_cost(before, after, costs)
    return WITHOUT_RECOVERY if gap in (CLOSES, NOT_IN_LOG_ODDS) and cost == RANKING_FALLS else f"{gap}; {cost}"


def _of_gap(before: _Gap, after: _Gap, has_gap: bool) -> str:
    change = after.beyond(before, "shift", 1)
    in_log_odds, in_probability = (after.beyond(before, measure, _CLOSED).high < 0 for measure in ("shift", "delta"))
    if not (has_gap and (in_log_odds or in_probability)):
        if change.low > NEGLIGIBLE:
            return WIDENS
        return NO_GAP if not has_gap else NARROWS if change.high < -NEGLIGIBLE else UNCHANGED
    # Scores squeezed towards the threshold differ little between conditions, and may still fall on either side of it.
    called = after.estimate(after.draws["called"])
    if called.excludes_zero and abs(called.value) > max(abs(before.draws["called"][0]) / 2, _FEW_DECISIONS):
        return NOT_IN_DECISIONS
    return CLOSES if in_log_odds else NOT_IN_LOG_ODDS


def _of_cost(before: _Gap, after: _Gap, costs: pd.DataFrame) -> str:
    had_skill = [cell.draws["auroc"][0] > 0.5 for cell in before.cells]
    if (costs["verdict"][had_skill] == WORSE).any():
        return RANKING_FALLS
    if all(cell.rows["prediction"].nunique() == 1 for cell in after.cells):
        return ONE_ANSWER
    for name, title in (("accuracy", "accuracy"), ("f1", "F1")):
        if ((costs[f"{name}_p_holm"] < LEVEL) & (costs[f"{name}_gain"] < 0)).any():
            return f"{title} falls, with no fall in ranking shown"
    if (costs["verdict"] == BETTER).any():
        return RANKING_IMPROVES
    if not after.ranks_above_chance:
        return FALLS_TO_CHANCE if before.ranks_above_chance else AT_CHANCE
    return NO_LOSS
