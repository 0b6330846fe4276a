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

GAP, NO_GAP = "gap", "no gap shown"
NARROWS, WIDENS, UNCHANGED = "gap narrows", "gap widens", "no change in the gap shown"
IN_DECISIONS, IN_LOG_ODDS = "gap remains in the decisions", "gap closes in probability, and remains in log-odds"
WITHOUT_RECOVERY, WITH_RECOVERY = "symmetry without recovery", "gap closes, and ranking improves"
AT_CHANCE = "gap closes, with ranking not shown above chance before or after"
FALLS_TO_CHANCE = "gap closes, and ranking is no longer shown above chance"
F1_FALLS, NO_LOSS = "gap closes, and F1 falls with no loss of ranking shown", "gap closes, with no loss shown"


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
    """`costs` has the remedy's changes under the baseline and the condition. A gap closes if it is shown to halve."""
    shift = before.estimate(before.draws["shift"])
    if shift.excludes_zero is None:
        return TOO_FEW
    if not shift.excludes_zero or abs(shift.value) < NEGLIGIBLE:
        has_gap = after is not None and after.beyond(before, "shift", 1).low > NEGLIGIBLE
        return WIDENS if has_gap else NO_GAP
    if after is None:
        return GAP
    in_log_odds, in_probability = (after.beyond(before, measure, 0.5).high < 0 for measure in ("shift", "delta"))
    if not (in_log_odds or in_probability):
        change = after.beyond(before, "shift", 1)
        return NARROWS if change.high < -NEGLIGIBLE else WIDENS if change.low > NEGLIGIBLE else UNCHANGED
    # Scores squeezed towards the threshold differ little between conditions, and may still fall on either side of it.
    if after.estimate(after.draws["called"]).excludes_zero and after.beyond(before, "called", 0.5).value > 0:
        return IN_DECISIONS
    if any(
        cost == WORSE and cell.draws["auroc"][0] > 0.5
        for cost, cell in zip(costs["verdict"], before.cells, strict=True)
    ):
        return WITHOUT_RECOVERY
    if not in_log_odds:
        return IN_LOG_ODDS
    if (costs["verdict"] == BETTER).any():
        return WITH_RECOVERY
    if not after.ranks_above_chance:
        return FALLS_TO_CHANCE if before.ranks_above_chance else AT_CHANCE
    return F1_FALLS if ((costs["f1_p_holm"] < LEVEL) & (costs["f1_gain"] < 0)).any() else NO_LOSS
