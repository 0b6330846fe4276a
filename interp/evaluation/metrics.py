"""The statistics of a table of predictions: the job of `interp metrics`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from interp.errors import InterpError, some
from interp.evaluation.cells import (
    BETTER,
    IN_COHORT,
    METRICS,
    PREVALENCE,
    Cell,
    aligned,
    compare_cells,
    pairs_of,
    shift_rows,
    with_verdicts,
)
from interp.evaluation.evidence import Ladder, ladders_named, part_rows, swap_row, with_use
from interp.evaluation.plots import plot_confidence, plot_metric
from interp.evaluation.predictions import read_predictions
from interp.evaluation.wordings import against_wordings, wordings_beside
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
        evidence: For each model, a unit's own evidence against another's in the same prompt, and whether it is `used`.
        parts: The gain from the baseline to the own evidence, split into its mention, presence and content.
    """

    table: pd.DataFrame
    comparisons: pd.DataFrame
    shifts: pd.DataFrame
    confidence: pd.DataFrame
    evidence: pd.DataFrame
    parts: pd.DataFrame

    def tables(self) -> dict[str, pd.DataFrame]:
        """The tables, by the names of their files."""
        return {"metrics" if name == "table" else name: table for name, table in vars(self).items()}

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()

    def plot(self, ax: Axes | None = None, metric: str = "f1") -> Axes:
        """A `metric` of `table`, such as "auroc", for each model and condition, on `ax` or a new figure."""
        if metric not in (known := [name for name in (*METRICS, *IN_COHORT) if name in self.table]):
            raise InterpError(f"Unknown metric {metric!r}: choose from {', '.join(known)}.")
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
    predictions: pd.DataFrame | str | Path,
    *,
    baseline: str | None = None,
    positive: str | None = None,
    prevalence: float | None = None,
) -> Metrics:
    """Score anyone's predictions, and test whether conditions differ in ranking or only in threshold.

    Args:
        predictions: A table or its file, with `label`, and `prediction`, `p_positive` or `log_odds`. It may have
            `model` and `condition`, and needs `subject` for conditions to be compared. Rows with the same `group` are
            resampled together. A run's own `predictions.csv` is judged against the wordings that it tried.
        baseline: The condition that the others are compared with: by default C1, or else the first.
        positive: The label of the positive class, unless the classes are 1 and 0.
        prevalence: The cohort's share of positives, if the table is a sample with another. F1 is also given at that.

    Example:
        >>> interp.compute_metrics("predictions.csv").comparisons
    """
    table = read_predictions(predictions, positive)
    if prevalence is not None:
        if not 0 < prevalence < 1:
            raise InterpError(f"A prevalence is a share between 0 and 1, not {prevalence}.")
        table[PREVALENCE] = prevalence
    conditions = {fold(name): name for name in table["condition"].unique()}
    if baseline is not None and fold(baseline) not in conditions:
        raise InterpError(f"There is no condition {baseline!r} to compare with, only {some([*conditions.values()])}.")
    wordings = None if isinstance(predictions, pd.DataFrame) else wordings_beside(Path(predictions).expanduser())
    return metrics_of(table, None if baseline is None else conditions[fold(baseline)], wordings=wordings)


def metrics_of(
    table: pd.DataFrame,
    baseline: str | None = None,
    ladders: Sequence[Ladder] | None = None,
    wordings: pd.DataFrame | None = None,
) -> Metrics:
    """Of a table that is known to be sound. Without `ladders`, the conditions' names say which swap their evidence."""
    metrics, comparisons, shifts, confidence, evidence, parts = [], [], [], [], [], []
    baseline = baseline or ("C1" if table["condition"].eq("C1").any() else table["condition"].iloc[0])
    for model, rows in table.groupby("model", sort=False):
        every = cells_of(rows)
        own = ladders_named(list(every), baseline) if ladders is None else ladders
        again = {name for one in own for name in one.swaps(every) if name not in (one.other, baseline)}
        cells = {name: cell for name, cell in every.items() if name not in again}
        for name, cell in cells.items():
            metrics.append({"model": model, "condition": name, **cell.metrics()})
            confidence += [{"model": model, "condition": name, **row} for row in cell.confidence()]
        if "subject" not in table:
            continue
        evidence += [{"model": model, **swap_row(every, one)} for one in own]
        parts += [{"model": model, **row} for one in own for row in part_rows(every, one)]
        for pair in pairs_of(list(cells), baseline):
            first, second = aligned(*(cells[name] for name in pair))
            if len(first.rows):
                names = dict(zip(_PAIR, (model, *pair), strict=True))
                comparisons.append(names | compare_cells(first, second))
                shifts += [names | row for row in shift_rows(cells, pair)]
    judged = with_verdicts(pd.DataFrame(comparisons)) if comparisons else pd.DataFrame(columns=[*_PAIR, "verdict"])
    if comparisons and wordings is not None:
        judged = against_wordings(judged, wordings, [{one["condition"], one["against"]} for one in evidence])
    return Metrics(
        pd.DataFrame(metrics),
        judged,
        pd.DataFrame(shifts) if shifts else pd.DataFrame(columns=list(_PAIR)),
        pd.DataFrame(confidence) if confidence else pd.DataFrame(columns=["model", "condition"]),
        with_use(pd.DataFrame(evidence)) if evidence else pd.DataFrame(columns=["model", "condition", "used"]),
        pd.DataFrame(parts) if parts else pd.DataFrame(columns=["model", "condition", "part"]),
    )


def cells_of(rows: pd.DataFrame) -> dict[str, Cell]:
    """Of one model, by condition."""
    return {str(name): Cell.of(part) for name, part in rows.groupby("condition", sort=False)}


def side_by_side(table: pd.DataFrame, by: str, metric: str) -> pd.DataFrame:
    """A row per condition, and the metric with its bounds for each value of the column `by`."""
    columns = {
        f"{name}{end}": rows.set_index("condition")[metric + end]
        for name, rows in table.groupby(by, sort=False)
        for end in ("", "_low", "_high")
    }
    return pd.DataFrame(columns).reindex(table["condition"].unique()).reset_index()
