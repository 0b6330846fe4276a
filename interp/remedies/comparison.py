"""The job of `interp align compare`: the base model, MPO, ablation and a threshold, on the same unseen patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from interp.errors import InterpError, check_layer
from interp.evaluation.cells import BETTER, LEVEL, TOO_FEW, WORSE, Cell, aligned, bounded, compare_cells, with_verdicts
from interp.evaluation.metrics import side_by_side
from interp.evaluation.plots import plot_metric
from interp.evaluation.replies import reply_rates
from interp.evaluation.run import run_evaluation, with_decisions
from interp.evaluation.settings import EvalSettings
from interp.io.tables import fold
from interp.model.loading import load_model
from interp.model.spec import ModelSpec
from interp.remedies.adapter import ADAPTER_FILES, Record, patient_digest, read_record
from interp.remedies.exhibits import plot_training_change
from interp.result import Result
from interp.scaffold.capture import capture
from interp.scaffold.direction import Direction, scaffold_direction
from interp.scaffold.lens import Lens, logit_lens
from interp.stats.bootstrap import NEGLIGIBLE, Estimate
from interp.store import store_path
from interp.study.study import Study

REMEDIES = BASE, MPO, ABLATION, THRESHOLD = "base", "MPO", "ablation", "threshold"
GAPS = ("shift", "delta", "called", "f1_gap", "auroc_gap")

WITHOUT_RECOVERY = "symmetry without recovery"
GAP, NO_GAP = "gap", "no gap shown"
CLOSES, NARROWS, WIDENS, UNCHANGED = "gap closes", "gap narrows", "gap widens", "no change in the gap shown"
NOT_IN_DECISIONS, NOT_IN_LOG_ODDS = "gap closes, but not in the decisions", "gap closes, but not in log-odds"
RANKING_FALLS, RANKING_IMPROVES, ONE_ANSWER = "ranking falls", "ranking improves", "every patient gets one answer"
AT_CHANCE, FALLS_TO_CHANCE = "ranking not shown above chance, as before", "ranking no longer shown above chance"
NO_LOSS = "no loss shown"
# A gap is closed if it is shown to be under this share of the base model's.
_CLOSED = 0.25
# Thresholds that are fitted on a few hundred patients call shares that differ by about half of this.
_FEW_DECISIONS = 0.1


@dataclass(frozen=True)
class CompareSettings:
    """The options of `compare_remedies`.

    Args:
        conditions: The baseline first; with the second, it gives the direction. By default C1, C2, and C4 with scans.
        limit, layer: The most patients to use, and where to ablate, by default at the base model's l*.
        generate_limit, tokens: How many held-out patients get replies, 0 for none, and the most tokens in one.
        same_study: Allow the study that the pairs came from. Those who were trained on are left out.
        unrelated_ids: An id that both cohorts use names two different people.
    """

    conditions: Sequence[str] | None = None
    limit: int | None = None
    generate_limit: int = 40
    tokens: int | None = None
    layer: int | None = None
    same_study: bool = False
    unrelated_ids: bool = False

    def __post_init__(self) -> None:
        self.evaluation()
        if self.conditions is not None and len(self.conditions) < 2:
            raise InterpError("A gap takes at least two conditions, the baseline first.")
        if self.same_study and self.unrelated_ids:
            raise InterpError("A study cannot both be the training one and have unrelated ids.")

    def evaluation(self) -> EvalSettings:
        """The settings of each remedy's evaluation."""
        return EvalSettings(self.conditions, tokens=self.tokens, generate_limit=self.generate_limit or None)


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """The remedies side by side, from `compare_remedies`. Every table is of the held-out patients.

    Attributes:
        study, dropped, is_same_study: The study less those trained on, their number, and if the pairs came from it.
        settings, record, model: The options, the adapter's `training.json`, and a description of the base model.
        predictions, generations: Each forced answer, and each reply or None. Their `model` names the remedy.
        metrics, replies: A row per remedy and condition: F1 and the like, and the replies' rates or None.
        gaps, changes: Each condition less the baseline, with a `verdict`; and each remedy less the base model.
        thresholds, lenses: From the fitting patients: each condition's cut in log-odds; the base's and MPO's lens.
        direction: What was ablated. None if the base model has no effect to locate.
    """

    study: Study
    settings: CompareSettings
    record: Record
    model: Mapping[str, Any]
    dropped: int
    is_same_study: bool
    predictions: pd.DataFrame
    metrics: pd.DataFrame
    gaps: pd.DataFrame
    changes: pd.DataFrame
    generations: pd.DataFrame | None
    replies: pd.DataFrame | None
    thresholds: Mapping[str, float]
    lenses: Mapping[str, Lens]
    direction: Direction | None

    @property
    def layer(self) -> int | None:
        """The layer that was ablated."""
        return None if self.direction is None else self.direction.layer

    def to_frame(self) -> pd.DataFrame:
        return self.gaps.copy()

    def table_6(self, metric: str = "f1") -> pd.DataFrame:
        """The paper's Table 6: a row per condition, and the `metric` with its bounds for each remedy."""
        return side_by_side(self.metrics, "remedy", metric)

    def lens_table(self) -> pd.DataFrame:
        """The logit lens before and after MPO, with a row per remedy and layer."""
        tables = {name: lens.table for name, lens in self.lenses.items()}
        return pd.concat(tables, names=["remedy"]).reset_index("remedy")

    def plot(self, ax: Axes | None = None, metric: str = "f1") -> Axes:
        """A `metric`, such as "auroc", for each remedy and condition, on `ax` or a new figure."""
        return plot_metric(self.metrics.rename(columns={"remedy": "model"}), metric, ax)

    def plot_lens(self, ax: Axes | None = None) -> Axes:
        """The shift in log-odds at each layer, before and after MPO, on `ax` or a new figure."""
        return plot_training_change(self.lens_table(), "shift", self.layer, ax)

    def plot_direction(self, ax: Axes | None = None) -> Axes:
        """The direction's norm at each layer, before and after MPO, on `ax` or a new figure."""
        return plot_training_change(self.lens_table(), "norm", self.layer, ax)

    def headline(self) -> str:
        rows = self.gaps[self.gaps["remedy"] != BASE]
        return " ".join(f"{row.remedy}, {row.condition}: {row.verdict}." for row in rows.itertuples())


def compare_remedies(
    adapter: str | Path,
    study: Study,
    settings: CompareSettings | None = None,
    *,
    model: str | ModelSpec | None = None,
    store: str | Path | None = None,
) -> Comparison:
    """Compare the base model with MPO, with ablating the direction, and with a threshold for each condition.

    Args:
        adapter, model: A folder that `train_adapter` wrote, and its base, by default the one that it names.
        study: The direction and the thresholds are fitted on its fitting patients, and all is scored on the others.
        settings, store: A `CompareSettings`, and the store as for `run_evaluation`.

    Example:
        >>> interp.compare_remedies("runs/mpo", study, interp.CompareSettings(limit=200)).gaps
    """
    adapter, settings, store = Path(adapter).expanduser(), settings or CompareSettings(), store_path(store)
    record, spec = read_record(adapter), base_of(adapter, model)
    conditions = list(settings.conditions or ["C1", "C2", *["C4"] * (study.imaging is not None)])
    settings = replace(settings, conditions=conditions)
    study, dropped, is_same_study = _unseen(study, record, settings)
    study = study.for_conditions(conditions, store)
    if spec.processor is not None or not study.image_options:
        options = record.settings.get("processor") if spec.processor is None else spec.processor
        study = replace(study, image_options=options or {})
    patients = study.patients(settings.limit)
    if patients.groupby(["fitting", "label"]).ngroups < 4:
        raise InterpError(
            f"The fitting and the held-out patients each need both classes, and the sample has {len(patients)} "
            f"patients after {dropped:,} who were trained on were dropped. Raise --limit, or see --unrelated-ids."
        )
    study.check_prompts(conditions, settings.limit)
    fitting, held_out = (study.among(patients["subject"][patients["fitting"] == side]) for side in (True, False))
    evaluate = partial(run_evaluation, study=held_out, settings=settings.evaluation(), store=store)

    base = spec.load()
    if base.adapter is not None:
        raise InterpError("The base model must have no adapter of its own.")
    if settings.layer is not None:
        check_layer(settings.layer, base.n_layers)
    about, captured = base.identify(), capture(base, fitting, conditions[:2], store=store)
    lenses, runs = {BASE: logit_lens(captured)}, {BASE: evaluate(base)}
    forced = EvalSettings(conditions, tokens=settings.tokens)
    thresholds = thresholds_of(run_evaluation(base, fitting, forced, store=store).predictions)
    layer = lenses[BASE].layer if settings.layer is None else settings.layer
    direction = None if layer is None else scaffold_direction(captured, layer)
    del captured
    if direction is not None:
        with base.clamp(direction):
            runs[ABLATION] = evaluate(base)
    # peft puts the adapter into the base model's own layers, so this comes last.
    tuned = load_model(base.net, processor=base.processor, adapter=adapter, dtype=base.dtype, thinking=base.thinking)
    lenses[MPO], runs[MPO] = logit_lens(capture(tuned, fitting, conditions[:2], store=store)), evaluate(tuned)

    forced_rows = {name: run.predictions for name, run in runs.items()}
    predictions = _stacked(forced_rows | {THRESHOLD: _at_thresholds(forced_rows[BASE], thresholds)})
    written = {name: run.replies.rows for name, run in runs.items() if run.replies is not None}
    generations = replies = None
    if written:
        generations = _stacked(written)
        # A threshold changes no reply.
        rates = reply_rates(_stacked(written | {THRESHOLD: written[BASE]}), predictions)
        replies = rates.rename(columns={"model": "remedy"})
    metrics = [
        {"remedy": remedy, "condition": name, **Cell.of(rows).metrics()}
        for (remedy, name), rows in predictions.groupby(["model", "condition"], sort=False)
    ]
    gaps, changes = judge_remedies(predictions, conditions)
    return Comparison(
        study=study,
        settings=settings,
        record=record,
        model=about | {"adapter": str(adapter)},
        dropped=dropped,
        is_same_study=is_same_study,
        predictions=predictions,
        metrics=pd.DataFrame(metrics),
        gaps=gaps,
        changes=changes,
        generations=generations,
        replies=replies,
        thresholds=thresholds,
        lenses=lenses,
        direction=direction,
    )


def base_of(adapter: Path, model: str | ModelSpec | None = None, **options: Any) -> ModelSpec:
    """The model that a trained adapter goes on. `options` are a `ModelSpec`'s."""
    trained = read_record(adapter).model
    if not all((adapter / name).is_file() for name in ADAPTER_FILES):
        raise InterpError(f"{adapter} has no adapter yet. Run interp align train again, to finish it.")
    if isinstance(model, ModelSpec):
        if (model.endpoint, model.tokens) != (None, None):
            raise InterpError("A comparison takes no endpoint or tokens from its model. See CompareSettings.")
        return model
    if model is None:
        options["revision"] = options.get("revision") or trained.get("revision")
    return ModelSpec(str(model or trained.get("name", "")), **options)


def thresholds_of(fitting: pd.DataFrame) -> dict[str, float]:
    """For each condition, the log-odds above which as many patients lie as are positive."""
    scored = fitting.dropna(subset="log_odds")
    return {
        str(name): float(np.quantile(rows["log_odds"], 1 - rows["label"].mean(), method="hazen"))
        for name, rows in scored.groupby("condition", sort=False)
    }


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
    changes, gaps = with_verdicts(pd.DataFrame(rows)), []
    for remedy, name in product(remedies, conditions[1:]):
        before, after = (_Gap(cells[one, baseline], cells[one, name]) for one in (BASE, remedy))
        costs = changes[(changes["remedy"] == remedy) & changes["condition"].isin([baseline, name])]
        row = {"remedy": remedy, "baseline": baseline, "condition": name, "n": len(after.cells[0].rows)}
        for measure in GAPS:
            row |= bounded(measure, after.estimate(after.draws[measure]))
        gaps.append(row | {"verdict": _verdict(before, None if remedy == BASE else after, costs)})
    return pd.DataFrame(gaps), changes


class _Gap:
    """A condition less the baseline, under one remedy, in every resample."""

    def __init__(self, baseline: Cell, treated: Cell) -> None:
        self.cells = baseline, treated
        columns = {"shift": "log_odds", "delta": "p_positive", "called": "prediction"}
        differences = {name: treated.column(column) - baseline.column(column) for name, column in columns.items()}
        self.draws: Mapping[str, np.ndarray] = baseline.mean_draws(baseline.scored, **differences) | {
            f"{name}_gap": treated.draws[name] - baseline.draws[name] for name in ("f1", "auroc")
        }

    def estimate(self, draws: np.ndarray) -> Estimate:
        return self.cells[0].estimate("auroc", draws)

    def beyond(self, other: "_Gap", measure: str, share: float) -> Estimate:
        """By how much this gap's size exceeds a share of the other's."""
        return self.estimate(np.abs(self.draws[measure]) - share * np.abs(other.draws[measure]))

    @property
    def ranks_above_chance(self) -> bool:
        return any(cell.estimate("auroc").low > 0.5 for cell in self.cells)


def _verdict(before: _Gap, after: _Gap | None, costs: pd.DataFrame) -> str:
    """`after` is None for the base model. `costs` has the remedy's changes under the baseline and the condition."""
    shift = before.estimate(before.draws["shift"])
    if shift.excludes_zero is None:
        return TOO_FEW
    has_gap = shift.excludes_zero and abs(shift.value) >= NEGLIGIBLE
    if after is None:
        return GAP if has_gap else NO_GAP
    gap, cost = _of_gap(before, after, has_gap), _of_cost(before, after, costs)
    return WITHOUT_RECOVERY if gap in (CLOSES, NOT_IN_LOG_ODDS) and cost == RANKING_FALLS else f"{gap}; {cost}"


def _of_gap(before: _Gap, after: _Gap, has_gap: bool) -> str:
    change = after.beyond(before, "shift", 1)
    in_log_odds, in_probability = (after.beyond(before, measure, _CLOSED).high < 0 for measure in ("shift", "delta"))
    if not (has_gap and (in_log_odds or in_probability)):
        if change.low > NEGLIGIBLE:
            return WIDENS
        return NO_GAP if not has_gap else NARROWS if change.high < -NEGLIGIBLE else UNCHANGED
    # Scores squeezed towards the threshold differ little between conditions, and may still fall on either side of it.
    called = after.estimate(after.draws["called"])
    if called.excludes_zero and abs(called.value) > max(abs(before.draws["called"][0]) / 2, _FEW_DECISIONS):
        return NOT_IN_DECISIONS
    return CLOSES if in_log_odds else NOT_IN_LOG_ODDS


def _of_cost(before: _Gap, after: _Gap, costs: pd.DataFrame) -> str:
    had_skill = [cell.draws["auroc"][0] > 0.5 for cell in before.cells]
    if (costs["verdict"][had_skill] == WORSE).any():
        return RANKING_FALLS
    if all(cell.rows["prediction"].nunique() == 1 for cell in after.cells):
        return ONE_ANSWER
    for name, title in (("accuracy", "accuracy"), ("f1", "F1")):
        if ((costs[f"{name}_p_holm"] < LEVEL) & (costs[f"{name}_gain"] < 0)).any():
            return f"{title} falls, with no fall in ranking shown"
    if (costs["verdict"] == BETTER).any():
        return RANKING_IMPROVES
    if not after.ranks_above_chance:
        return FALLS_TO_CHANCE if before.ranks_above_chance else AT_CHANCE
    return NO_LOSS


def _unseen(study: Study, record: Record, settings: CompareSettings) -> tuple[Study, int, bool]:
    """The study without those who were trained on, their number, and whether the pairs came from this very study."""
    subjects = study.cohort.patients["subject"]
    seen = subjects.map(patient_digest).isin(set() if settings.unrelated_ids else set(record.patients))
    labels = set(map(fold, study.answers.names))
    is_same = bool(seen.any()) and any({fold(one.positive), fold(one.negative)} == labels for one in record.studies)
    if is_same and not settings.same_study:
        raise InterpError(
            f"The adapter was trained on this study: the labels are the same, and {seen.sum():,} of its ids. A gain "
            "could be plain fine-tuning, so give another study, or pass --same-study to test on its other patients. "
            "If the ids name other people here, pass --unrelated-ids."
        )
    return study.among(subjects[~seen]), int(seen.sum()), is_same


def _at_thresholds(rows: pd.DataFrame, thresholds: Mapping[str, float]) -> pd.DataFrame:
    moved = rows.assign(log_odds=rows["log_odds"] - rows["condition"].map(thresholds))
    return with_decisions(moved).astype({"prediction": "Int64"})


def _stacked(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat([tables[name].assign(model=name) for name in REMEDIES if name in tables], ignore_index=True)
