"""How well the label can be predicted: from each variable alone, and from all by logistic regression."""

import warnings
from collections.abc import Sequence

import numpy as np
import pandas as pd
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from interp.cohort.variables import Values
from interp.stats.separation import count_values, ordered_auroc, undirected_auroc

FOLDS = 5
_CATEGORIES = 50

Folds = list[tuple[np.ndarray, np.ndarray]]


def stratified_folds(labels: np.ndarray, seed: int) -> Folds:
    """Training and test patients. Fewer folds for a class of under five, and none for a class of one."""
    folds = min(FOLDS, np.bincount(labels).min())
    return (
        list(StratifiedKFold(folds, shuffle=True, random_state=seed % 2**32).split(labels, labels)) if folds > 1 else []
    )


def variable_table(variables: Sequence[Values], labels: np.ndarray, folds: Folds) -> pd.DataFrame:
    rows = []
    for variable in variables:
        area, higher = _power(variable, labels, folds)
        rows.append(
            {
                "variable": variable.name,
                "title": variable.title,
                "kind": _kind(variable),
                "n": int(variable.filled.sum()),
                "missing_positive": 1 - variable.filled[labels == 1].mean(),
                "missing_negative": 1 - variable.filled[labels == 0].mean(),
                "auroc": area,
                "higher_in": higher,
            }
        )
    return pd.DataFrame(rows)


def _kind(variable: Values) -> str:
    """A flag, such as a ticked box or a stock sentence, says all that it says by being there."""
    if len(variable.texts) == 1 and not variable.filled.all():
        return "flag"
    return "number" if variable.is_number else "category"


def _power(variable: Values, labels: np.ndarray, folds: Folds) -> tuple[float, str]:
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


def baseline_log_odds(variables: Sequence[Values], labels: np.ndarray, folds: Folds) -> np.ndarray:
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
