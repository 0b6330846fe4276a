"""The statistics of a table of predictions: the job of `interp metrics`."""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from interp.errors import InterpError, some
from interp.evaluation.cells import BETTER, METRICS, Cell, aligned, compare_cells, pairs_of, shift_rows, with_verdicts
from interp.evaluation.plots import plot_confidence, plot_metric
from interp.evaluation.predictions import read_predictions
from interp.io.tables import fold
from interp.result import Result

_PAIR = ("model", "baseline", "condition")


@dataclass(frozen=True, repr=False, eq=False)
class Metrics(Result):
    """The statistics of predictions. A column's 95% interval is in `<name>_low` and `<name>_high`.

    Attributes:
        table: A row per model and condition: F1, precision, recall, accuracy, AUROC, calibration and chance levels.
        comparisons: A row per model and pair of conditions: the gains, their tests, and a `verdict`.
        shifts, confidence: The change in P(positive) for each pair, and its mean under each condition, also by class.
    """

    table: pd.DataFrame
    comparisons: pd.DataFrame
    shifts: pd.DataFrame
    confidence: pd.DataFrame

    def tables(self) -> dict[str, pd.DataFrame]:
        """The four tables, by the names of their files."""
        return {"metrics": self.table} | {name: getattr(self, name) for name in ("comparisons", "shifts", "confidence")}

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()

    def plot(self, ax: Axes | None = None, metric: str = "f1") -> Axes:
        """A `metric` of `table`, such as "auroc", for each model and condition, on `ax` or a new figure."""
        if metric not in METRICS:
            raise InterpError(f"Unknown metric {metric!r}: choose from {', '.join(METRICS)}.")
        return plot_metric(self.table, metric, ax)

    def plot_confidence(self, ax: Axes | None = None, model: str | None = None) -> Axes:
        """The paper's Figure 3 on `ax`: mean P(positive) for one `model`, by default the first that has scores."""
        scored = list(self.confidence["model"].unique())
        if not scored or model not in (None, *scored):
            raise InterpError(f"That takes a model with scores, and there is {some(scored) or 'none'}.")
        return plot_confidence(self.confidence[self.confidence["model"] == (model or scored[0])], ax)

    def headline(self) -> str:
        if self.comparisons.empty:
            return "No two conditions to compare"
        better = (self.comparisons["verdict"] == BETTER).sum()
        return f"{better} of {len(self.comparisons)} comparisons of conditions show better ranking"

    def _shown(self) -> pd.DataFrame:
        return self.table[["model", "condition", "n", "invalid", *METRICS[:6], "f1_chance", "f1_always"]]


def compute_metrics(
    predictions: pd.DataFrame | str | Path, *, baseline: str | None = None, positive: str | None = None
) -> Metrics:
    """Score anyone's predictions, and test whether conditions differ in ranking or only in threshold.

    Args:
        predictions: A table or its file, with `label`, and `prediction`, `p_positive` or `log_odds`. It may have
            `model` and `condition`, and needs `subject` for conditions to be compared.
        baseline: The condition that the others are compared with: by default C1, or else the first.
        positive: The label of the positive class, unless the classes are 1 and 0.

    Example:
        >>> interp.compute_metrics("predictions.csv").comparisons
    """
    table = read_predictions(predictions, positive)
    conditions = {fold(name): name for name in table["condition"].unique()}
    if baseline is not None and fold(baseline) not in conditions:
        raise InterpError(f"There is no condition {baseline!r} to compare with, only {some([*conditions.values()])}.")
    return metrics_of(table, None if baseline is None else conditions[fold(baseline)])


def metrics_of(table: pd.DataFrame, baseline: str | None = None) -> Metrics:
    """Of a table that is known to be sound."""
    metrics, comparisons, shifts, confidence = [], [], [], []
    baseline = baseline or ("C1" if table["condition"].eq("C1").any() else table["condition"].iloc[0])
    for model, rows in table.groupby("model", sort=False):
        cells = {str(name): Cell.of(part) for name, part in rows.groupby("condition", sort=False)}
        for name, cell in cells.items():
            metrics.append({"model": model, "condition": name, **cell.metrics()})
            confidence += [{"model": model, "condition": name, **row} for row in cell.confidence()]
        for pair in pairs_of(list(cells), baseline) if "subject" in table else ():
            first, second = aligned(*(cells[name] for name in pair))
            if len(first.rows):
                names = dict(zip(_PAIR, (model, *pair), strict=True))
                comparisons.append(names | compare_cells(first, second))
                shifts += [names | row for row in shift_rows(cells, pair)]
    return Metrics(
        pd.DataFrame(metrics),
        with_verdicts(pd.DataFrame(comparisons)) if comparisons else pd.DataFrame(columns=[*_PAIR, "verdict"]),
        pd.DataFrame(shifts) if shifts else pd.DataFrame(columns=list(_PAIR)),
        pd.DataFrame(confidence) if confidence else pd.DataFrame(columns=["model", "condition"]),
    )


def side_by_side(table: pd.DataFrame, by: str, metric: str) -> pd.DataFrame:
    """A row per condition, and the metric with its bounds for each value of the column `by`."""
    columns = {
        f"{name}{end}": rows.set_index("condition")[metric + end]
        for name, rows in table.groupby(by, sort=False)
        for end in ("", "_low", "_high")
    }
    return pd.DataFrame(columns).reindex(table["condition"].unique()).reset_index()
