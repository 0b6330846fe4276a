"""A cell is one model's predictions under one condition: its metrics, and what changes from one cell to another."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import logit

from interp.prompts.wording import OWN
from interp.stats.bootstrap import MIN_UNITS, NEGLIGIBLE, Estimate, Grouped, Resamples
from interp.stats.classification import (
    auroc,
    balanced_units,
    best_threshold,
    calibration_error,
    chance_levels,
    deal_folds,
    decision_metrics,
    matched_f1,
    negative_weight,
    tuned_f1,
)
from interp.stats.significance import accuracy_test, auroc_test, f1_test, holm

# Fixed, so that a predictions file gives the same intervals wherever it is read.
SEED = 0
LEVEL = 0.05
METRICS = ("f1", "precision", "recall", "accuracy", "auroc", "ece", "f1_macro", "f1_weighted", "f1_tuned")
# These change with the share of positives, so each also comes weighted back to the cohort's.
IN_COHORT = tuple(f"{name}_cohort" for name in ("f1", "precision", "accuracy", "ece", "f1_tuned"))
# Optional columns of predictions.
GROUP, PREVALENCE = "group", "cohort_prevalence"
_TESTED = ("f1", "accuracy", "auroc")
# What the mention and evidence add to the record, what evidence adds to the mention, and the own plot to another image.
_PAIRS = (("C1", "C2"), ("C1", "C3"), ("C1", "C4"), ("C2", "C3"), ("C2", "C4"), ("C5", "C4"), ("C2", OWN))
# An answer that is given under this share of the times that it is true is hardly given.
_HARDLY = 0.25
TOO_FEW, NO_CHANGE = "too few patients", "no change shown"
BETTER, WORSE, NOT_ABOVE_CHANCE = "better ranking", "worse ranking", "better ranking, but not above chance"


@dataclass(frozen=True, repr=False, eq=False)
class Cell:
    """`rows` has `label`, `prediction`, `p_positive`, `log_odds` and perhaps `group`, with a sorted index of patients.

    Cells on the same patients get the same resamples, so the difference of their draws is paired. `prevalence` is the
    cohort's, if these are a sample with another.
    """

    rows: pd.DataFrame
    prevalence: float | None = None

    @classmethod
    def of(cls, rows: pd.DataFrame) -> Self:
        """In an order that does not depend on the file's."""
        values = rows[["label", "prediction", "p_positive", "log_odds", *[GROUP] * (GROUP in rows)]]
        if "subject" in rows:
            values = values.set_axis(rows["subject"].str.casefold()).sort_index()
        else:
            values = values.sort_values(list(values.columns)).reset_index(drop=True)
        if GROUP in rows:
            values[GROUP] = pd.factorize(values[GROUP])[0]
        prevalence = float(rows[PREVALENCE].iloc[0]) if PREVALENCE in rows else math.nan
        return cls(values.astype(float), None if math.isnan(prevalence) else prevalence)

    def column(self, name: str) -> np.ndarray:
        return self.rows[name].to_numpy(dtype=float)

    def groups(self, members: Any = ...) -> np.ndarray | None:
        """The group of each of these patients, or None if they all stand alone."""
        return self.column(GROUP)[members] if GROUP in self.rows else None

    def units(self, members: Any = ...) -> int:
        """How many of them count for a test, or for a metric's interval."""
        return balanced_units(self.labels[members], self.groups(members))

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
        return self.units(self.scored) >= MIN_UNITS

    @property
    def classes(self) -> dict[str, np.ndarray]:
        groups = {"all": True, "positive": self.labels == 1, "negative": self.labels == 0}
        return {name: self.scored & members for name, members in groups.items() if (self.scored & members).any()}

    @property
    def folds(self) -> np.ndarray:
        return deal_folds(self.labels, SEED, self.groups())

    @property
    def resamples(self) -> Resamples:
        groups = self.groups()
        return _resamples(self.labels.tobytes(), None if groups is None else groups.tobytes())

    @property
    def weights(self) -> dict[str, float]:
        """A negative patient's weight in the sample and in the cohort, by the ending of a metric's name."""
        return {"": 1} | ({} if self.prevalence is None else {"_cohort": negative_weight(self.labels, self.prevalence)})

    @cached_property
    def draws(self) -> dict[str, np.ndarray]:
        labels, predictions, scored = self.labels, self.column("prediction"), self.scored
        known, scores, p_positive = labels[scored], self.scores[scored], self.column("p_positive")[scored]
        folds, all_scores, is_ranked, weights = self.folds, self.scores, self.is_ranked, self.weights

        def statistics(counts: np.ndarray) -> dict[str, np.ndarray]:
            found = dict.fromkeys((*METRICS, *IN_COHORT), np.full(len(counts), np.nan))
            for ending, weight in weights.items():
                weighed = counts if weight == 1 else counts * np.where(labels == 1, 1, weight)
                found |= {name + ending: one for name, one in decision_metrics(labels, predictions, weighed).items()}
                if scored.any():
                    found[f"ece{ending}"] = calibration_error(known, p_positive, weighed[:, scored])
            if scored.any():
                found["auroc"] = auroc(known, scores, counts[:, scored])
            if is_ranked:
                tuned = tuned_f1(labels, all_scores, folds, counts, list(weights.values()))
                found |= {f"f1_tuned{ending}": one for ending, one in zip(weights, tuned, strict=True)}
            return found

        return self.resamples.of(statistics)

    def mean_draws(self, members: np.ndarray, **values: np.ndarray) -> dict[str, np.ndarray]:
        """The mean of each of `values` over some of the patients."""

        def means(counts: np.ndarray) -> dict[str, np.ndarray]:
            return {name: (counts @ np.where(members, one, 0)) / (counts @ members) for name, one in values.items()}

        return self.resamples.of(means)

    def estimate(self, name: str, draws: np.ndarray | None = None) -> Estimate:
        """Of a metric's own draws, or of others that rest on the same patients."""
        draws = self.draws[name] if draws is None else draws
        units = self.units(self.scored if name.startswith(("auroc", "ece")) else ...)
        return Estimate.from_draws(draws[0], draws[1:], units)

    def mean_estimate(self, members: np.ndarray, draws: np.ndarray) -> Estimate:
        """Of draws that rest on these patients, whatever their classes."""
        groups = self.groups(members)
        return Estimate.from_draws(draws[0], draws[1:], int(members.sum()) if groups is None else len(set(groups)))

    def metrics(self) -> dict[str, Any]:
        """A row of the table of metrics, which has the bounds last."""
        labels, predictions = self.labels, self.column("prediction")
        estimates = {name: self.estimate(name) for name in (*METRICS, *IN_COHORT * (self.prevalence is not None))}
        log_odds = self.rows["log_odds"].fillna(logit(self.rows["p_positive"])).to_numpy()
        ranked, cohort = (labels[self.scored], log_odds[self.scored]), {}
        thresholds = {
            f"threshold{ending}": best_threshold(*ranked, weight) if self.is_ranked else math.nan
            for ending, weight in self.weights.items()
        }
        if self.prevalence is not None:
            cohort = {f"{name}_cohort": chance_levels(self.prevalence)[name] for name in ("f1_chance", "f1_always")}
        return {
            **{name: estimate.value for name, estimate in estimates.items()},
            **thresholds,
            **chance_levels(float(labels.mean())),
            **cohort,
            "n": len(labels),
            "positives": int(labels.sum()),
            "predicted_positive": int((predictions == 1).sum()),
            "invalid": int(np.isnan(predictions).sum()),
            "scored": int(self.scored.sum()),
        } | {name: value for key, estimate in estimates.items() for name, value in bounded(key, estimate).items()}

    def confidence(self) -> Iterator[dict[str, Any]]:
        """Figure 3: the mean P(positive), for all patients and for each class."""
        p_positive = self.column("p_positive")
        for group, members in self.classes.items():
            draws, n = self.mean_draws(members, mean=p_positive)["mean"], int(members.sum())
            mean = bounded("p_positive", self.mean_estimate(members, draws))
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
    return [
        cell if part.equals(cell.rows) else Cell(part, cell.prevalence) for cell, part in zip(cells, parts, strict=True)
    ]


def bounded(name: str, estimate: Estimate) -> dict[str, float]:
    return {name: estimate.value, f"{name}_low": estimate.low, f"{name}_high": estimate.high}


def pairs_of(conditions: Sequence[str], baseline: str) -> list[tuple[str, str]]:
    """Every condition against the baseline, and then the pairs that isolate evidence."""
    wanted = [*((baseline, name) for name in conditions if name != baseline), *_PAIRS]
    pairs = {frozenset(pair): pair for pair in reversed(wanted) if set(pair) <= set(conditions)}
    return [pair for pair in dict.fromkeys(wanted) if pair in pairs.values()]


def compare_cells(first: Cell, second: Cell) -> dict[str, Any]:
    """The second's gains over the first. The two are aligned."""
    labels, groups = first.labels, first.groups()
    gains = {name: second.draws[name] - first.draws[name] for name in _TESTED}
    predictions = first.column("prediction"), second.column("prediction")
    p_values = dict.fromkeys(_TESTED, math.nan) | {"auroc": ranking_p(first, second)}
    if first.units() >= MIN_UNITS:
        tests = {"f1": f1_test, "accuracy": accuracy_test}
        p_values |= {name: test(labels, predictions[0], predictions[1], groups) for name, test in tests.items()}
    row: dict[str, Any] = {"n": len(labels), "above_chance": second.estimate("auroc").low > 0.5}
    for name in _TESTED:
        row |= bounded(f"{name}_gain", first.estimate(name, gains[name])) | {f"{name}_p": p_values[name]}
    row["auroc_bound"] = float(np.abs([row["auroc_gain_low"], row["auroc_gain_high"]]).max())
    if first.prevalence is not None:
        row |= bounded("f1_cohort_gain", first.estimate("f1", second.draws["f1_cohort"] - first.draws["f1_cohort"]))
    can_split = first.is_ranked and not _is_forced(second)
    ranking = _from_ranking(first, second) if can_split else np.full_like(gains["f1"], np.nan)
    row |= bounded("from_threshold", first.estimate("f1", gains["f1"] - ranking))
    return row | bounded("from_ranking", first.estimate("f1", ranking))


def ranking_p(*cells: Cell) -> float:
    """Of the last one's change in AUROC from the mean of the others. They are aligned. NaN with too few patients."""
    last, scored = cells[-1], cells[-1].scored
    if not last.is_ranked:
        return math.nan
    scores = np.array([cell.scores[scored] for cell in cells])
    return auroc_test(last.labels[scored], scores[:-1], scores[-1], last.groups(scored))


def share_of(cell: Cell, members: np.ndarray, part: np.ndarray, whole: np.ndarray) -> Estimate:
    """From draws. Undefined where the whole may be zero, which too few patients cannot rule out."""
    total = cell.mean_estimate(members, whole)
    if not (total.excludes_zero and abs(total.value) >= NEGLIGIBLE):
        return Estimate(math.nan, math.nan, math.nan, total.n)
    with np.errstate(invalid="ignore", divide="ignore"):
        return cell.mean_estimate(members, part / whole)


def with_verdicts(table: pd.DataFrame) -> pd.DataFrame:
    """Correct each metric's tests over all rows, and name what they show."""
    for name in _TESTED:
        table.insert(list(table).index(f"{name}_p") + 1, f"{name}_p_holm", holm(table[f"{name}_p"].to_numpy(float)))
    return table.assign(verdict=[_verdict(row) for row in table.itertuples()]).drop(columns="above_chance")


def shift_rows(cells: Mapping[str, Cell], pair: tuple[str, str]) -> Iterator[dict[str, Any]]:
    """Table 3, for all patients and for each class. The framing share stands beside its numerator, C2 against C1."""
    first, second = aligned(*(cells[name] for name in pair))
    delta, shift = (second.column(name) - first.column(name) for name in ("p_positive", "log_odds"))
    full = cells.get("C4", cells.get(OWN))
    shares = _framing_shares(cells["C1"], cells["C2"], full) if set(pair) == {"C1", "C2"} and full else {}
    for group, members in first.classes.items():
        draws, n = first.mean_draws(members, delta=delta, shift=shift), int(members.sum())
        estimates = {name: first.mean_estimate(members, one) for name, one in draws.items()}
        yield {
            "patients": group,
            "n": n,
            **bounded("delta", estimates["delta"]),
            "delta_sd": pd.Series(delta[members]).std(),
            **bounded("shift", estimates["shift"]),
            **bounded("framing_share", shares.get(group, Estimate(math.nan, math.nan, math.nan, n))),
        }


@lru_cache(maxsize=1)
def _resamples(labels: bytes, groups: bytes | None) -> Resamples:
    return Resamples(np.frombuffer(labels), SEED if groups is None else Grouped(SEED, np.frombuffer(groups)))


def _is_forced(cell: Cell) -> bool:
    """Where nearly all get one answer, F1 is what it is however they are ranked, so no gain can be put down to that."""
    return any((cell.column("prediction") == one).sum() < _HARDLY * (cell.labels == one).sum() for one in (0, 1))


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


def _framing_shares(*cells: Cell) -> dict[str, Estimate]:
    base, mention, full = aligned(*cells)
    part, whole = (cell.column("p_positive") - base.column("p_positive") for cell in (mention, full))
    return {
        group: share_of(base, members, **base.mean_draws(members, part=part, whole=whole))
        for group, members in base.classes.items()
    }
