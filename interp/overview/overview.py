"""A cohort in numbers: its variables, how well they predict the label, and its records' lengths."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from tqdm import tqdm

from interp.cohort.cohort import Cohort
from interp.cohort.leaks import count_values, ordered_auroc, undirected_auroc
from interp.cohort.variables import Values
from interp.errors import InterpError
from interp.overview.exhibits import plot_lengths, plot_missing, plot_power
from interp.result import Result
from interp.stats.bootstrap import Estimate, seed_for
from interp.stats.classification import auroc, compare, deal_folds, f1
from interp.study.study import Study

_FOLDS = 5
_CATEGORIES = 50
_RECORDS_AT_ONCE = 256

_Folds = list[tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True, repr=False, eq=False)
class Overview(Result):
    """A cohort in numbers, from `describe_cohort`.

    Attributes:
        study, variables: The study, and a row per variable: how often it is missing, its AUROC, and if it leaks.
        auroc, f1, folds: Those of a logistic regression on all variables, cross-validated over so many folds.
        tokens, tokenizer: Each record's length, and the name of what counted it. None without a model.
    """

    study: Study
    variables: pd.DataFrame
    folds: int
    auroc: Estimate
    f1: Estimate
    tokens: np.ndarray | None
    tokenizer: str | None

    @property
    def labels(self) -> np.ndarray:
        """Each patient's class, 1 or 0."""
        return self.study.cohort.patients["label"].to_numpy()

    def to_frame(self) -> pd.DataFrame:
        return self.variables.copy()

    def lengths(self) -> pd.DataFrame:
        """Tokens in a record, by class."""
        tokens, rows = self._tokens(), []
        for label, name in zip((1, 0), self.study.answers.names, strict=True):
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
        """The AUROC of predicting the positive class for longer records."""
        return float(auroc(self.labels, self._tokens(), np.ones((1, len(self.labels))))[0])

    def plot(self, ax: Axes | None = None) -> Axes:
        """The most predictive variables, on `ax` or a new figure."""
        return plot_power(self.variables, self.auroc.value, ax)

    def plot_missing(self, ax: Axes | None = None) -> Axes:
        """How often variables are missing in each class, on `ax` or a new figure."""
        return plot_missing(self.variables, ax)

    def plot_lengths(self, ax: Axes | None = None) -> Axes:
        """The records' lengths by class, as in the paper's Figures 9 and 10, on `ax` or a new figure."""
        return plot_lengths(self.length_counts(), self.lengths()["class"].tolist(), ax)

    def headline(self) -> str:
        kind = "synthetic " * self.study.synthetic + self.study.noun
        return (
            f"{len(self.labels)} {kind}, {self.labels.sum()} positive, {len(self.variables)} variables; "
            f"logistic baseline AUROC {self.auroc:.2f}"
        )

    def _tokens(self) -> np.ndarray:
        if self.tokens is None:
            raise InterpError("Token lengths need a model's tokenizer: pass model= to describe_cohort.")
        return self.tokens


def describe_cohort(study: Study, model: Any = None) -> Overview:
    """Find how much of the label a study's records give away, before any model reads them.

    Args:
        study: To see which of its variables leak, load it with `check=False`.
        model: What counts tokens: a loaded model, a tokenizer, or a model's name, for its tokenizer alone.
    """
    cohort, seed = study.cohort, study.split.seed
    if not cohort.variables:
        raise InterpError("The study has no variables to describe, only evidence. Go on to interp evaluate.")
    if isinstance(model, str | Path):
        from interp.model.loading import load_tokenizer

        model = load_tokenizer(model)
    tokenizer = model.chat.tokenizer if hasattr(model, "chat") else model
    tokens = None if tokenizer is None else _count_tokens(tokenizer, cohort.patients["text"].tolist())

    labels = cohort.patients["label"].to_numpy()
    folds = _stratified_folds(labels, seed, cohort.patients.get("group"))
    variables = pd.DataFrame([_variable_row(one, cohort, labels, folds) for one in cohort.variables])
    area = score = Estimate(math.nan, math.nan, math.nan, 0)
    if folds:
        log_odds = _baseline_log_odds(cohort.variables, labels, folds)[None]
        area, score = (compare(metric, labels, log_odds, seed_for(cohort.patients, seed))[0] for metric in (auroc, f1))
    return Overview(study, variables, len(folds), area, score, tokens, getattr(tokenizer, "name_or_path", None))


def _stratified_folds(labels: np.ndarray, seed: int, groups: pd.Series | None) -> _Folds:
    """Training and test patients. Fewer folds for a class of under five, and none for a class of one."""
    folds = min(_FOLDS, np.bincount(labels).min())
    if folds < 2:
        return []
    if groups is not None:
        dealt = deal_folds(labels, seed, groups.to_numpy())
        splits = [(np.flatnonzero(dealt != fold), np.flatnonzero(dealt == fold)) for fold in np.unique(dealt)]
        return splits if all(len(set(labels[train])) == 2 for train, _ in splits) else []
    return list(StratifiedKFold(folds, shuffle=True, random_state=seed % 2**32).split(labels, labels))


def _variable_row(variable: Values, cohort: Cohort, labels: np.ndarray, folds: _Folds) -> dict[str, Any]:
    area, higher = _power(variable, labels, folds)
    return {
        "variable": variable.name,
        "title": variable.title,
        "kind": _kind(variable),
        "n": int(variable.filled.sum()),
        "missing_positive": 1 - variable.filled[labels == 1].mean(),
        "missing_negative": 1 - variable.filled[labels == 0].mean(),
        "auroc": area,
        "higher_in": higher,
        "leak": "stops" if variable.name in cohort.leaks else "kept" if variable.name in cohort.kept else "",
    }


def _kind(variable: Values) -> str:
    """A flag, such as a ticked box or a stock sentence, says all that it says by being there."""
    if len(variable.texts) == 1 and not variable.filled.all():
        return "flag"
    return "number" if variable.is_number else "category"


def _power(variable: Values, labels: np.ndarray, folds: _Folds) -> tuple[float, str]:
    """The AUROC among patients with a value, and for a number the class in which it is higher."""
    if _kind(variable) == "flag":
        return undirected_auroc(count_values(variable.filled.astype(int), labels)), ""
    if variable.is_number or len(variable.texts) <= 2:
        codes = np.where(np.isnan(variable.measured), -1, variable.codes) if variable.is_number else variable.codes
        area = ordered_auroc(count_values(codes, labels))
        higher = "positive" if area > 0.5 else "negative" if area < 0.5 else ""
        return 0.5 + abs(area - 0.5), higher if variable.is_number else ""
    # Categories have no order but that of their share of positives, which must come from other patients.
    wins = pairs = 0.0
    for train, test in ((one[variable.filled[one]] for one in fold) for fold in folds):
        if (size := labels[test].sum() * (1 - labels[test]).sum()) and len(train):
            codes, distinct = variable.codes[train], len(variable.texts)
            positives, patients = np.bincount(codes, labels[train], distinct), np.bincount(codes, minlength=distinct)
            share = (positives + labels[train].mean()) / (patients + 1)
            rank = np.unique(share[variable.codes[test]], return_inverse=True)[1]
            wins, pairs = wins + size * ordered_auroc(count_values(rank, labels[test])), pairs + size
    return wins / pairs if pairs else np.nan, ""


def _baseline_log_odds(variables: Sequence[Values], labels: np.ndarray, folds: _Folds) -> np.ndarray:
    """Each patient's score from the fit that left them out. Scaling and imputing are part of each fit."""
    numbers = np.array([variable.is_number for variable in variables])
    table = np.column_stack([one.measured if one.is_number else one.codes for one in variables]).astype(float)
    scaled = make_pipeline(SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler())
    # A missing value, code -1, is a category: a model sees that a line is absent.
    one_hot = OneHotEncoder(handle_unknown="ignore", max_categories=_CATEGORIES)
    model = make_pipeline(
        ColumnTransformer([("numbers", scaled, numbers), ("categories", one_hot, ~numbers)]),
        LogisticRegression(class_weight="balanced", max_iter=1000),
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Found unknown categories")
        return cross_val_predict(model, table, labels, cv=folds, method="decision_function")


def _count_tokens(tokenizer: Any, texts: Sequence[str]) -> np.ndarray:
    lengths: list[int] = []
    for start in tqdm(range(0, len(texts), _RECORDS_AT_ONCE), "tokens", delay=3, leave=False, disable=None):
        batch = tokenizer(texts[start : start + _RECORDS_AT_ONCE], add_special_tokens=False, verbose=False)
        lengths += map(len, batch["input_ids"])
    return np.array(lengths)
