"""What a remedy does to the gap between two conditions, in each class and in AUROC, and what that costs."""

from collections.abc import Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from scipy import stats

from interp.evaluation.cells import BETTER, LEVEL, TOO_FEW, WORSE, Cell, aligned, bounded, compare_cells, with_verdicts
from interp.stats.bootstrap import NEGLIGIBLE, Estimate

BASE = "base"
GAPS = ("shift", "shift_positive", "shift_negative", "delta", "called", "f1_gap", "auroc_gap")
LOSSES = ("max_auroc_loss", "max_accuracy_loss", "max_f1_loss")
BOUNDS = ("max_shift", "max_auroc_gap", "max_shift_change", "max_auroc_gain", *LOSSES)

WITHOUT_RECOVERY = "symmetry without recovery"
GAP, NO_GAP = "gap", "no gap shown"
CLOSES, NARROWS, WIDENS, UNCHANGED = "gap closes", "gap narrows", "gap widens", "no change in the gap shown"
NOT_IN_DECISIONS, NOT_IN_LOG_ODDS = "gap closes, but not in the decisions", "gap closes, but not in log-odds"
LEFT_IN_AUROC, LEFT_IN_CLASS = "gap remains in AUROC", "gap remains within a class"
NARROWS_NOT_IN_AUROC, MOVES = "gap narrows, but not in AUROC", "gap narrows in one class and widens in the other"
RANKING_FALLS, RANKING_IMPROVES, ONE_ANSWER = "ranking falls", "ranking improves", "every patient gets one answer"
RANKING_TRADED = "ranking improves under one condition and falls under the other"
AT_CHANCE, FALLS_TO_CHANCE = "ranking not shown above chance, as before", "ranking no longer shown above chance"
NO_LOSS = "no loss shown"

_CLASSES = {"_positive": 1, "_negative": 0}
_CLASS_SHIFTS = ("shift_positive", "shift_negative")
_SHIFTS = ("shift", *_CLASS_SHIFTS)
# Any one of these is a gap, so they share the level.
_LOOKS = (*_SHIFTS, "auroc_gap")
# A gap is closed if it is shown to be under this share of the base model's.
_CLOSED = 0.25
# Thresholds that are fitted on a few hundred patients call shares that differ by about half of this.
_FEW_DECISIONS = 0.1
# Enough patients show any difference in ranking. A smaller one than this does not keep a gap open.
_LITTLE_AUROC = 0.02


def judge_remedies(predictions: pd.DataFrame, conditions: Sequence[str]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The gaps, a row per remedy and condition after the first, and the changes from the base model in each condition.

    In `predictions`, `model` names the remedy. Intervals resample the patients, and take each remedy as it was fitted.
    """
    groups = {key: Cell.of(rows) for key, rows in predictions.groupby(["model", "condition"], sort=False)}
    cells = dict(zip(groups, aligned(*groups.values()), strict=True))
    remedies, baseline = list(predictions["model"].unique()), conditions[0]
    rows = [
        {"remedy": remedy, "condition": name, **compare_cells(cells[BASE, name], cells[remedy, name])}
        for remedy, name in product(remedies, conditions)
        if remedy != BASE
    ]
    changes = pd.DataFrame(rows)
    for name in ("auroc", "accuracy", "f1"):
        changes[f"max_{name}_loss"] = changes[f"{name}_gain_low"].clip(upper=0).abs()
    changes = with_verdicts(changes.assign(max_auroc_gain=changes["auroc_gain_high"].clip(lower=0)))
    gaps = {key: _Gap(cells[key[0], baseline], cells[key]) for key in product(remedies, conditions[1:])}
    rows = []
    for (remedy, name), after in gaps.items():
        before = gaps[BASE, name]
        costs = changes[(changes["remedy"] == remedy) & changes["condition"].isin([baseline, name])]
        row = {"remedy": remedy, "baseline": baseline, "condition": name, "n": len(after.cells[0].rows)}
        for measure in GAPS:
            row |= bounded(measure, after.estimate(after.draws[measure]))
        rows.append(row | _bounds(before, after, costs) | {"verdict": _verdict(before, after, costs)})
    return pd.DataFrame(rows), changes


def verdict_in_words(gap: Any) -> str:
    """A row of the gaps as its verdict, and how much the intervals leave room for."""
    verdict = gap["verdict"]
    if verdict in (TOO_FEW, GAP):
        return f"{verdict}."
    allowed = [f"a shift of {gap['max_shift']:.3f} in log-odds within a class"]
    allowed += [f"a gap of {gap['max_auroc_gap']:.3f} in AUROC"]
    if verdict.startswith(UNCHANGED):
        allowed += [f"a change of {gap['max_shift_change']:.3f} in the size of a class's shift"]
    text = f"{verdict}. The intervals allow at most {', '.join(allowed[:-1])} and {allowed[-1]}."
    if gap["remedy"] == BASE:
        return text
    auroc, accuracy, f1 = (gap[name] for name in LOSSES)
    return (
        f"{text} Against the base model, they allow a loss of at most {auroc:.3f} in AUROC, {accuracy:.3f} in accuracy "
        f"and {f1:.3f} in F1, and a gain of at most {gap['max_auroc_gain']:.3f} in AUROC."
    )


class _Gap:
    """A condition less the baseline, under one remedy, in every resample."""

    def __init__(self, baseline: Cell, treated: Cell) -> None:
        self.cells = baseline, treated
        columns = {"shift": "log_odds", "delta": "p_positive", "called": "prediction"}
        differences = {name: treated.column(column) - baseline.column(column) for name, column in columns.items()}
        self.draws = {f"{name}_gap": treated.draws[name] - baseline.draws[name] for name in ("f1", "auroc")}
        self.draws |= baseline.mean_draws(baseline.scored, **differences)
        for ending, label in _CLASSES.items():
            means = baseline.mean_draws(baseline.scored & (baseline.labels == label), **differences)
            self.draws |= {name + ending: draws for name, draws in means.items()}

    def estimate(self, draws: np.ndarray) -> Estimate:
        return self.cells[0].estimate("auroc", draws)

    def size(self, *measures: str) -> np.ndarray:
        """Of the largest of these, whatever its sign."""
        return np.abs([self.draws[name] for name in measures]).max(axis=0)

    def sign(self, draws: np.ndarray) -> int:
        """1 or -1 if shown to be above or below zero, and otherwise 0.

        The interval is stretched to Bonferroni's level for all the looks, by Student's t for the smaller class.
        """
        found = self.estimate(draws)
        stretch = stats.t.isf(LEVEL / 2 / len(_LOOKS), found.n / 2 - 1) / stats.norm.isf(LEVEL / 2)
        low, high = (found.value + stretch * (bound - found.value) for bound in (found.low, found.high))
        return int(low > NEGLIGIBLE) - int(high < -NEGLIGIBLE)

    def shows(self, *measures: str, over: float = 0) -> bool:
        """Whether any of these is shown to differ from zero, with an estimate whose size is `over` this."""
        return any(self.sign(self.draws[name]) and self.size(name)[0] > over for name in measures)

    def growth(self, before: "_Gap", measure: str) -> np.ndarray:
        return self.size(measure) - before.size(measure)

    def closes(self, before: "_Gap", *measures: str) -> bool:
        return self.estimate(self.size(*measures) - _CLOSED * before.size(*measures)).high < 0

    @property
    def aurocs(self) -> np.ndarray:
        return np.array([cell.draws["auroc"][0] for cell in self.cells])

    @property
    def ranks_above_chance(self) -> bool:
        return any(cell.estimate("auroc").low > 0.5 for cell in self.cells)


def _bounds(before: _Gap, after: _Gap, costs: pd.DataFrame) -> dict[str, float]:
    """The far ends of 95% intervals. The base model has only those of its own gap."""

    def furthest(*draws: np.ndarray) -> float:
        return float(np.abs([(one.low, one.high) for one in map(after.estimate, draws)]).max())

    growths = (after.growth(before, name) for name in _CLASS_SHIFTS)
    return {
        "max_shift": furthest(*(after.draws[name] for name in _CLASS_SHIFTS)),
        "max_auroc_gap": furthest(after.draws["auroc_gap"]),
        "max_shift_change": np.nan if after is before else furthest(*growths),
        **{name: costs[name].max() for name in ("max_auroc_gain", *LOSSES)},
    }


def _verdict(before: _Gap, after: _Gap, costs: pd.DataFrame) -> str:
    """`costs` has the remedy's changes under the baseline and the condition."""
    if before.estimate(before.draws["shift"]).excludes_zero is None:
        return TOO_FEW
    if after is before:
        return GAP if before.shows(*_LOOKS) else NO_GAP
    gap, cost = _of_gap(before, after), _of_cost(before, after, costs)
    # A rise that is not shown may still be large. Rising to chance recovers nothing.
    rise, fall = (after.aurocs - before.aurocs.clip(min=0.5)).max(), (before.aurocs - after.aurocs).max()
    if gap in (CLOSES, NOT_IN_LOG_ODDS) and cost == RANKING_FALLS and rise < fall / 2:
        return WITHOUT_RECOVERY
    return f"{gap}; {cost}"


def _of_gap(before: _Gap, after: _Gap) -> str:
    moves = {name: after.sign(after.growth(before, name)) for name in _LOOKS}
    # The mean has the more power, but only the classes can tell a smaller gap from one that cancels.
    in_scores = {moves[name] for name in _CLASS_SHIFTS} - {0} or {moves["shift"]} - {0}
    in_auroc = moves["auroc_gap"]
    is_left_in_auroc = after.size("auroc_gap")[0] > max(_CLOSED * before.size("auroc_gap")[0], _LITTLE_AUROC) and (
        after.shows("auroc_gap") or (before.shows("auroc_gap") and in_auroc >= 0)
    )
    if before.shows(*_SHIFTS):
        in_log_odds = after.closes(before, *_CLASS_SHIFTS)
        is_closed = in_log_odds or after.closes(before, "delta_positive", "delta_negative")
    else:
        in_log_odds = is_closed = before.shows("auroc_gap") and after.closes(before, "auroc_gap") and 1 not in in_scores

    if is_closed:
        if is_left_in_auroc:
            return LEFT_IN_AUROC
        # Scores squeezed towards the threshold differ little between conditions, and may still fall on either side.
        calls = ("called", "called_positive", "called_negative")
        if any(after.shows(name, over=max(before.size(name)[0] / 2, _FEW_DECISIONS)) for name in calls):
            return NOT_IN_DECISIONS
        return CLOSES if in_log_odds else NOT_IN_LOG_ODDS
    if in_scores == {1}:
        return WIDENS
    if before.shows("shift") and after.closes(before, "shift"):
        if is_left_in_auroc:
            return LEFT_IN_AUROC
        if after.shows(*_CLASS_SHIFTS, over=_CLOSED * before.size(*_CLASS_SHIFTS)[0]):
            return LEFT_IN_CLASS
    if in_scores == {1, -1}:
        return MOVES
    if not in_scores and in_auroc > 0:
        return WIDENS
    if not (before.shows(*_LOOKS) or after.shows(*_LOOKS)):
        return NO_GAP
    if in_scores or in_auroc:
        return NARROWS_NOT_IN_AUROC if is_left_in_auroc and in_auroc >= 0 else NARROWS
    return UNCHANGED


def _of_cost(before: _Gap, after: _Gap, costs: pd.DataFrame) -> str:
    improves = (costs["verdict"] == BETTER).any()
    if (costs["verdict"][before.aurocs > 0.5] == WORSE).any():
        return RANKING_TRADED if improves else RANKING_FALLS
    if all(cell.rows["prediction"].nunique() == 1 for cell in after.cells):
        return ONE_ANSWER
    for name, title in (("accuracy", "accuracy"), ("f1", "F1")):
        if ((costs[f"{name}_p_holm"] < LEVEL) & (costs[f"{name}_gain"] < 0)).any():
            return f"{title} falls, with no fall in ranking shown"
    if improves:
        return RANKING_IMPROVES
    if not after.ranks_above_chance:
        return FALLS_TO_CHANCE if before.ranks_above_chance else AT_CHANCE
    return NO_LOSS
