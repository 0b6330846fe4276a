"""A cell is one model's predictions under one condition: its metrics, and what changes from one cell to another."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd

from interp.stats.bootstrap import MIN_UNITS, NEGLIGIBLE, Estimate, Resamples
from interp.stats.classification import (
    auroc,
    balanced_units,
    calibration_error,
    chance_levels,
    deal_folds,
    decision_metrics,
    matched_f1,
    tuned_f1,
)
from interp.stats.significance import accuracy_test, auroc_test, f1_test, holm

# Fixed, so that a predictions file gives the same intervals wherever it is read.
SEED = 0
LEVEL = 0.05
METRICS = ("f1", "precision", "recall", "accuracy", "auroc", "ece", "f1_macro", "f1_weighted", "f1_tuned")
_TESTED = ("f1", "accuracy", "auroc")
# What the mention and imaging add to the record, what imaging adds to the mention, and the own plot to another image.
_IMAGING_PAIRS = (("C1", "C2"), ("C1", "C3"), ("C1", "C4"), ("C2", "C3"), ("C2", "C4"), ("C5", "C4"))
TOO_FEW, NO_CHANGE = "too few patients", "no change shown"
BETTER, WORSE, NOT_ABOVE_CHANCE = "better ranking", "worse ranking", "better ranking, but not above chance"


@dataclass(frozen=True, repr=False, eq=False)
class Cell:
    """`rows` has `label`, `prediction`, `p_positive` and `log_odds`, with a sorted index of patients.

    Cells on the same patients get the same resamples, so the difference of their draws is paired.
    """

    rows: pd.DataFrame

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        """In an order that does not depend on the file's."""
        values = rows[["label", "prediction", "p_positive", "log_odds"]].astype(float)
        if "subject" in rows:
            return cls(values.set_axis(rows["subject"].str.casefold()).sort_index())
        return cls(values.sort_values(list(values.columns)).reset_index(drop=True))

    def column(self, name: str) -> np.ndarray:
        return self.rows[name].to_numpy(dtype=float)

    @property
    def labels(self) -> np.ndarray:
        return self.column("label")

    @property
    def scored(self) -> np.ndarray:
        return ~np.isnan(self.column("p_positive"))

    @property
    def scores(self) -> np.ndarray:
        """Log-odds where there are any, since probabilities near 0 and 1 round to ties."""
        log_odds = self.column("log_odds")
        is_whole = not np.isnan(log_odds[self.scored]).any()
        return np.where(self.scored & is_whole, log_odds, self.column("p_positive"))

    @property
    def is_ranked(self) -> bool:
        """Whether enough patients have a score to test their order."""
        return balanced_units(self.labels[self.scored]) >= MIN_UNITS

    @property
    def groups(self) -> dict[str, np.ndarray]:
        groups = {"all": True, "positive": self.labels == 1, "negative": self.labels == 0}
        return {name: self.scored & members for name, members in groups.items() if (self.scored & members).any()}

    @property
    def folds(self) -> np.ndarray:
        return deal_folds(self.labels, SEED)

    @property
    def resamples(self) -> Resamples:
        return _resamples(self.labels.tobytes())

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        labels, predictions, scored = self.labels, self.column("prediction"), self.scored
        known, scores, p_positive = labels[scored], self.scores[scored], self.column("p_positive")[scored]
        folds, all_scores, is_ranked = self.folds, self.scores, self.is_ranked

        def statistics(counts: np.ndarray) -> dict[str, np.ndarray]:
            found = dict.fromkeys(("auroc", "ece", "f1_tuned"), np.full(len(counts), np.nan))
            if scored.any():
                found["auroc"] = auroc(known, scores, counts[:, scored])
                found["ece"] = calibration_error(known, p_positive, counts[:, scored])
            if is_ranked:
                found["f1_tuned"] = tuned_f1(labels, all_scores, folds, counts)
            return decision_metrics(labels, predictions, counts) | found

        return self.resamples.of(statistics)

    def mean_draws(self, members: np.ndarray, **values: np.ndarray) -> dict[str, np.ndarray]:
        """The mean of each of `values` over some of the patients."""

        def means(counts: np.ndarray) -> dict[str, np.ndarray]:
            return {name: (counts @ np.where(members, one, 0)) / (counts @ members) for name, one in values.items()}

        return self.resamples.of(means)

    def estimate(self, name: str, draws: np.ndarray | None = None) -> Estimate:
        """Of a metric's own draws, or of others that rest on the same patients."""
        draws = self.draws[name] if draws is None else draws
        units = balanced_units(self.labels[self.scored] if name in ("auroc", "ece") else self.labels)
        return Estimate.from_draws(draws[0], draws[1:], units)

    def metrics(self) -> dict[str, Any]:
        """A row of the table of metrics, which has the bounds last."""
        labels, predictions = self.labels, self.column("prediction")
        estimates = {name: self.estimate(name) for name in METRICS}
        return {
            **{name: estimate.value for name, estimate in estimates.items()},
            **chance_levels(float(labels.mean())),
            "n": len(labels),
            "positives": int(labels.sum()),
            "predicted_positive": int((predictions == 1).sum()),
            "invalid": int(np.isnan(predictions).sum()),
            "scored": int(self.scored.sum()),
        } | {name: value for key, estimate in estimates.items() for name, value in bounded(key, estimate).items()}

    def confidence(self) -> Iterator[dict[str, Any]]:
        """Figure 3: the mean P(positive), for all patients and for each class."""
        p_positive = self.column("p_positive")
        for group, members in self.groups.items():
            draws, n = self.mean_draws(members, mean=p_positive)["mean"], int(members.sum())
            mean = bounded("p_positive", Estimate.from_draws(draws[0], draws[1:], n))
            yield {"patients": group, "n": n, **mean, "p_positive_sd": pd.Series(p_positive[members]).std()}


def aligned(*cells: Cell) -> list[Cell]:
    """The cells on the patients that they share, with a score only for those who have one in all."""
    shared = cells[0].rows.index
    for cell in cells[1:]:
        shared = shared.intersection(cell.rows.index, sort=True)
    parts = [cell.rows.loc[shared] for cell in cells]
    unscored = np.any([part["p_positive"].isna() for part in parts], axis=0)
    for part in parts:
        part.loc[unscored, ["p_positive", "log_odds"]] = np.nan
    return [cell if part.equals(cell.rows) else Cell(part) for cell, part in zip(cells, parts, strict=True)]


def bounded(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def pairs_of(conditions: Sequence[str], baseline: str) -> list[tuple[str, str]]:
    """Every condition against the baseline, and then the pairs that isolate imaging."""
    wanted = [*((baseline, name) for name in conditions if name != baseline), *_IMAGING_PAIRS]
    pairs = {frozenset(pair): pair for pair in reversed(wanted) if set(pair) <= set(conditions)}
    return [pair for pair in dict.fromkeys(wanted) if pair in pairs.values()]


def compare_cells(first: Cell, second: Cell) -> dict[str, Any]:
    """The second's gains over the first. The two are aligned."""
    labels, scored = first.labels, first.scored
    gains = {name: second.draws[name] - first.draws[name] for name in _TESTED}
    predictions = first.column("prediction"), second.column("prediction")
    p_values = dict.fromkeys(_TESTED, math.nan)
    if balanced_units(labels) >= MIN_UNITS:
        p_values |= {"f1": f1_test(labels, *predictions), "accuracy": accuracy_test(labels, *predictions)}
    if first.is_ranked:
        p_values["auroc"] = auroc_test(labels[scored], first.scores[scored], second.scores[scored])
    row: dict[str, Any] = {"n": len(labels), "above_chance": second.estimate("auroc").low > 0.5}
    for name in _TESTED:
        row |= bounded(f"{name}_gain", first.estimate(name, gains[name])) | {f"{name}_p": p_values[name]}
    ranking = _from_ranking(first, second) if first.is_ranked else np.full_like(gains["f1"], np.nan)
    row |= bounded("from_threshold", first.estimate("f1", gains["f1"] - ranking))
    return row | bounded("from_ranking", first.estimate("f1", ranking))


def with_verdicts(table: pd.DataFrame) -> pd.DataFrame:
    """Correct each metric's tests over all rows, and name what they show."""
    for name in _TESTED:
        table.insert(list(table).index(f"{name}_p") + 1, f"{name}_p_holm", holm(table[f"{name}_p"].to_numpy(float)))
    return table.assign(verdict=[_verdict(row) for row in table.itertuples()]).drop(columns="above_chance")


def shift_rows(cells: Mapping[str, Cell], pair: tuple[str, str]) -> Iterator[dict[str, Any]]:
    """Table 3, for all patients and for each class. The framing share stands beside its numerator, C2 against C1."""
    first, second = aligned(*(cells[name] for name in pair))
    delta, shift = (second.column(name) - first.column(name) for name in ("p_positive", "log_odds"))
    shares = _framing_shares(cells) if set(pair) == {"C1", "C2"} and "C4" in cells else {}
    for group, members in first.groups.items():
        draws, n = first.mean_draws(members, delta=delta, shift=shift), int(members.sum())
        estimates = {name: Estimate.from_draws(one[0], one[1:], n) for name, one in draws.items()}
        yield {
            "patients": group,
            "n": n,
            **bounded("delta", estimates["delta"]),
            "delta_sd": pd.Series(delta[members]).std(),
            **bounded("shift", estimates["shift"]),
            **bounded("framing_share", shares.get(group, Estimate(math.nan, math.nan, math.nan, n))),
        }


@lru_cache(maxsize=1)
def _resamples(labels: bytes) -> Resamples:
    return Resamples(np.frombuffer(labels), SEED)


def _from_ranking(first: Cell, second: Cell) -> np.ndarray:
    """The gain in F1 that is left once both call as many patients positive as the second does.

    Giving each its best threshold instead would hide a modest gain in ranking: with weak scores, the best threshold
    calls nearly everyone positive.
    """
    labels, like, folds, scores = first.labels, second.column("prediction"), first.folds, (first.scores, second.scores)

    def gain(counts: np.ndarray) -> dict[str, np.ndarray]:
        before, after = (matched_f1(labels, one, like, folds, counts) for one in scores)
        return {"gain": after - before}

    return first.resamples.of(gain)["gain"]


def _verdict(row: Any) -> str:
    if math.isnan(row.f1_p):
        return TOO_FEW
    if row.auroc_p_holm < LEVEL:
        return WORSE if row.auroc_gain < 0 else BETTER if row.above_chance else NOT_ABOVE_CHANCE
    if row.f1_p_holm < LEVEL:
        ranking = "ranking not tested" if math.isnan(row.auroc_p) else "no change in ranking shown"
        return f"F1 {'up' if row.f1_gain > 0 else 'down'}, {ranking}"
    return NO_CHANGE


def _framing_shares(cells: Mapping[str, Cell]) -> dict[str, Estimate]:
    """Absent where the whole shift may be zero. With too few patients for an interval, that cannot be ruled out."""
    base, mention, full = aligned(*(cells[name] for name in ("C1", "C2", "C4")))
    part, whole = (cell.column("p_positive") - base.column("p_positive") for cell in (mention, full))
    shares = {}
    for group, members in base.groups.items():
        draws, n = base.mean_draws(members, part=part, whole=whole), int(members.sum())
        total = Estimate.from_draws(draws["whole"][0], draws["whole"][1:], n)
        if total.excludes_zero and abs(total.value) >= NEGLIGIBLE:
            with np.errstate(invalid="ignore", divide="ignore"):
                ratios = draws["part"] / draws["whole"]
            shares[group] = Estimate.from_draws(ratios[0], ratios[1:], n)
    return shares
