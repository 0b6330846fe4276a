"""A cohort in numbers."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from tqdm import tqdm

from interp.errors import InterpError
from interp.overview.prediction import baseline_log_odds, stratified_folds, variable_table
from interp.plots.cohort import plot_lengths, plot_missing, plot_power
from interp.result import Result
from interp.stats.bootstrap import Estimate
from interp.stats.classification import auroc, compare, f1
from interp.study.study import Study

_RECORDS_AT_ONCE = 256


@dataclass(frozen=True, repr=False, eq=False)
class Overview(Result):
    """`auroc` and `f1` are the logistic baseline's. `tokens` has each record's length, if there was a tokenizer."""

    study: Study
    variables: pd.DataFrame
    folds: int
    auroc: Estimate
    f1: Estimate
    tokens: np.ndarray | None
    tokenizer: str | None

    @property
    def labels(self) -> np.ndarray:
        return self.study.cohort.patients["label"].to_numpy()

    def to_frame(self) -> pd.DataFrame:
        return self.variables.copy()

    def lengths(self) -> pd.DataFrame:
        """Tokens in a record, by class."""
        tokens, rows = self._tokens(), []
        for label, name in ((1, self.study.answers.positive[0]), (0, self.study.answers.negative[0])):
            own = tokens[self.labels == label]
            quantiles = zip(("min", "q1", "median", "q3", "max"), np.percentile(own, range(0, 101, 25)), strict=True)
            rows.append({"label": label, "class": name, "n": len(own), "mean": own.mean(), **dict(quantiles)})
        return pd.DataFrame(rows)

    def length_counts(self) -> pd.DataFrame:
        """`n` records by `label` and `tokens`."""
        records = pd.DataFrame({"label": self.labels, "tokens": self._tokens()})
        return records.value_counts().sort_index().rename("n").reset_index()

    @property
    def length_auroc(self) -> float:
        """Of predicting the positive class for longer records."""
        return float(auroc(self.labels, self._tokens(), np.ones((1, len(self.labels))))[0])

    def plot(self, ax: Axes | None = None) -> Axes:
        """The most predictive variables."""
        return plot_power(self.variables, self.auroc.value, ax)

    def plot_missing(self, ax: Axes | None = None) -> Axes:
        return plot_missing(self.variables, ax)

    def plot_lengths(self, ax: Axes | None = None) -> Axes:
        """The paper's Figures 9 and 10."""
        return plot_lengths(self.length_counts(), self.lengths()["class"].tolist(), ax)

    def headline(self) -> str:
        kind = "synthetic patients" if self.study.synthetic else "patients"
        return (
            f"{len(self.labels)} {kind}, {self.labels.sum()} positive, {len(self.variables)} variables; "
            f"logistic baseline AUROC {self.auroc:.2f}"
        )

    def _tokens(self) -> np.ndarray:
        if self.tokens is None:
            raise InterpError("Token lengths need a model's tokenizer: pass model= to describe_cohort.")
        return self.tokens


def describe_cohort(study: Study, model: Any = None) -> Overview:
    """`model` is a loaded model, a tokenizer, or a model's name, of which only the tokenizer is fetched."""
    cohort, seed = study.cohort, study.split.seed
    if isinstance(model, str | Path):
        from interp.model.loading import load_tokenizer

        model = load_tokenizer(model)
    tokenizer = model.chat.tokenizer if hasattr(model, "chat") else model
    tokens = None if tokenizer is None else _count_tokens(tokenizer, cohort.patients["text"].tolist())

    labels = cohort.patients["label"].to_numpy()
    folds = stratified_folds(labels, seed)
    variables = variable_table(cohort.variables, labels, folds)
    variables["leak"] = [
        "stops" if name in cohort.leaks else "kept" if name in cohort.kept else "" for name in variables["variable"]
    ]
    area = score = Estimate(math.nan, math.nan, math.nan, 0)
    if folds:
        log_odds = baseline_log_odds(cohort.variables, labels, folds)[None]
        area, score = (compare(metric, labels, log_odds, seed)[0] for metric in (auroc, f1))
    return Overview(study, variables, len(folds), area, score, tokens, getattr(tokenizer, "name_or_path", None))


def _count_tokens(tokenizer: Any, texts: Sequence[str]) -> np.ndarray:
    lengths: list[int] = []
    for start in tqdm(range(0, len(texts), _RECORDS_AT_ONCE), "tokens", delay=3, leave=False, disable=None):
        batch = tokenizer(texts[start : start + _RECORDS_AT_ONCE], add_special_tokens=False, verbose=False)
        lengths += map(len, batch["input_ids"])
    return np.array(lengths)
