"""One model's predictions under one condition, and their metrics in every resample."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import pandas as pd

from interp.stats.bootstrap import MIN_UNITS, Estimate, Resamples
from interp.stats.classification import auroc, balanced_units
from interp.stats.decisions import calibration_error, decision_metrics
from interp.stats.thresholds import deal_folds, tuned_f1

# Fixed, so that a predictions file gives the same intervals wherever it is read.
SEED = 0


@dataclass(frozen=True, repr=False, eq=False)
class Cell:
    """`rows` has `label`, `prediction`, `p_positive` and `log_odds`, with a sorted index of patients.

    Cells on the same patients get the same resamples, so the difference of their draws is paired.
    """

    rows: pd.DataFrame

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


def cell_of(rows: pd.DataFrame) -> Cell:
    """In an order that does not depend on the file's."""
    values = rows[["label", "prediction", "p_positive", "log_odds"]].astype(float)
    if "subject" in rows:
        return Cell(values.set_axis(rows["subject"].str.casefold()).sort_index())
    return Cell(values.sort_values(list(values.columns)).reset_index(drop=True))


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


@lru_cache(maxsize=1)
def _resamples(labels: bytes) -> Resamples:
    return Resamples(np.frombuffer(labels), SEED)
