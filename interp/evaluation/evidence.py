"""Is the evidence used? One prompt with a unit's own evidence and with another's, and what a gain is made of."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from interp.evaluation.cells import LEVEL, Cell, aligned, bounded, ranking_p, share_of
from interp.prompts.wording import AGAIN, OTHER, OWN, PAPER, SWAPPED, Condition
from interp.stats.classification import auroc
from interp.stats.significance import holm

MENTION, PRESENCE, CONTENT, WHOLE = "mention", "presence", "content", "whole"
# With one other unit for each, the verdict depends much on which.
DONORS = 4
MEASURES = ("auroc", "delta", "shift")
BY_ANSWERS = "Without scores, the answers are ranked, and an invalid one counts as half positive."


@dataclass(frozen=True)
class Ladder:
    """Conditions that lead from the `baseline` to a unit's `own` evidence. A run may lack the first two."""

    own: str
    other: str
    baseline: str | None = None
    mention: str | None = None

    def swaps(self, names: Iterable[str]) -> list[str]:
        """Those of the `names` that show another unit's evidence: `other`, and `other#2` and on."""
        return [name for name in names if re.fullmatch(rf"{re.escape(self.other)}({AGAIN}\d+)?", name)]

    def steps(self) -> dict[str, tuple[str, str]]:
        """The parts of the gain, each from one condition to the next, and then the whole."""
        rungs = {"": self.baseline, MENTION: self.mention, PRESENCE: self.other, CONTENT: self.own}
        if self.baseline is None:
            return {}
        if self.mention is None:
            rungs = {"": self.baseline, f"{MENTION} and {PRESENCE}": self.other, CONTENT: self.own}
        parts = {part: (str(rungs[last]), str(rungs[part])) for last, part in pairwise(rungs)}
        return {part: pair for part, pair in parts.items() if pair[0] != pair[1]} | {WHOLE: (self.baseline, self.own)}


def with_most_evidence(conditions: Mapping[str, Condition]) -> str | None:
    """The condition that is tested by default: `own` or C4, or else the first that shows a unit's own evidence."""
    having = [name for name, one in conditions.items() if one.has_evidence and one.whose == OWN]
    return min(having, key=lambda name: name not in (OWN, "C4"), default=None)


def ladders_of(conditions: Mapping[str, Condition]) -> list[Ladder]:
    """From what the conditions show. The first is the baseline, unless it shows evidence itself."""
    names, first = {conditions[name]: name for name in reversed(list(conditions))}, next(iter(conditions))
    baseline = first if conditions[first] == conditions[first].bare() else None
    return [
        Ladder(names[own], other, baseline, names.get(own.bare()))
        for other, shown in conditions.items()
        if shown.whose == OTHER and names[shown] == other and (own := shown.of(OWN)) in names
    ]


def ladders_named(names: Sequence[str], baseline: str) -> list[Ladder]:
    """From the names alone: `own` and `other`, or any name with and without `+other`."""
    start = baseline if baseline in {"C1", "C2"} & set(names) else None
    return [
        Ladder(own, other, start, "C2" if own in (OWN, *PAPER) and "C2" in names else None)
        for own, other in [(OWN, OTHER), *((name, name + SWAPPED) for name in names)]
        if own in names and other in names
    ]


def swap_row(cells: Mapping[str, Cell], ladder: Ladder) -> dict[str, Any]:
    """The test of one model. Without scores, its answers are ranked."""
    *others, own = aligned(*(_ranked(cells[name]) for name in (*ladder.swaps(cells), ladder.own)))
    each = np.array([_auroc_draws(one) for one in others])
    draws = {"auroc_own": _auroc_draws(own), "auroc_other": each.mean(axis=0)}
    draws["auroc_gain"] = draws["auroc_own"] - draws["auroc_other"]
    row = {"condition": ladder.own, "against": ladder.other, "n": int(own.scored.sum())}
    row["ranked_by"] = "scores" if cells[ladder.own].scored.any() else "answers"
    for name, one in draws.items():
        row |= bounded(name, own.estimate("auroc", one))
    row |= {"donors": len(each), "auroc_other_least": each[:, 0].min(), "auroc_other_most": each[:, 0].max()}
    return row | {"auroc_p": ranking_p(*others, own)}


def with_use(table: pd.DataFrame) -> pd.DataFrame:
    """Add `used`, after correcting for all rows. It is None with too few units."""
    corrected = holm(table["auroc_p"].to_numpy(float))
    pairs = zip(corrected, table["auroc_gain"], strict=True)
    used = [None if math.isnan(p) else bool(p < LEVEL and gain > 0) for p, gain in pairs]
    return table.assign(auroc_p_holm=corrected, used=pd.Series(used, table.index, dtype=object))


def part_rows(cells: Mapping[str, Cell], ladder: Ladder) -> Iterator[dict[str, Any]]:
    """Each part's gain in AUROC, in mean P(positive) and in mean log-odds, and its share of the whole."""
    if not (steps := ladder.steps()):
        return
    swaps = ladder.swaps(cells)
    names = list(dict.fromkeys(name for pair in (*steps.values(), swaps) for name in pair))
    alike = aligned(*(_ranked(cells[name]) for name in names))
    first, draws = alike[0], {name: _draws(cell) for name, cell in zip(names, alike, strict=True)}
    draws[ladder.other] = {one: np.mean([draws[name][one] for name in swaps], axis=0) for one in MEASURES}
    gains = {part: {one: draws[to][one] - draws[of][one] for one in MEASURES} for part, (of, to) in steps.items()}
    for part, (of, to) in steps.items():
        row = {"condition": ladder.own, "part": part, "from": of, "to": to, "n": int(first.scored.sum())}
        for name, gain in gains[part].items():
            estimate = first.estimate(name, gain) if name == "auroc" else first.mean_estimate(first.scored, gain)
            share = share_of(first, first.scored, gain, gains[WHOLE][name])
            is_undefined = part == WHOLE or math.isnan(estimate.low)
            share = replace(share, value=math.nan, low=math.nan, high=math.nan) if is_undefined else share
            row |= bounded(name, estimate) | bounded(f"{name}_share", share)
        yield row


def _ranked(cell: Cell) -> Cell:
    """An invalid answer ranks between the classes. Left out, a refusal of the wrong image would hide its use."""
    return cell if cell.scored.any() else Cell(cell.rows.assign(p_positive=cell.rows["prediction"].fillna(0.5)))


def _auroc_draws(cell: Cell) -> np.ndarray:
    """A cell's own `draws` have every metric, and take many times as long."""
    scored = cell.scored
    labels, scores = cell.labels[scored], cell.scores[scored]
    return cell.resamples.of(lambda counts: {"": auroc(labels, scores, counts[:, scored])})[""]


def _draws(cell: Cell) -> dict[str, np.ndarray]:
    means = cell.mean_draws(cell.scored, delta=cell.column("p_positive"), shift=cell.column("log_odds"))
    return {"auroc": _auroc_draws(cell), **means}
