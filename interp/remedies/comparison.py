"""The job of `interp align compare`: the base model, MPO, ablation and a threshold, on the same unseen patients."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from interp.errors import InterpError, check_layer
from interp.evaluation.cells import Cell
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
from interp.remedies.verdicts import BASE, judge_remedies, verdict_in_words
from interp.result import Result
from interp.scaffold.capture import capture
from interp.scaffold.direction import Direction, scaffold_direction
from interp.scaffold.lens import Lens, logit_lens
from interp.store import store_path
from interp.study.study import Study

MPO, ABLATION, THRESHOLD = "MPO", "ablation", "threshold"
REMEDIES = BASE, MPO, ABLATION, THRESHOLD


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
        return EvalSettings(
            self.conditions, tokens=self.tokens, generate_limit=self.generate_limit or None, wordings=0, donors=1
        )


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Result):
    """The remedies side by side, from `compare_remedies`. Every table is of the held-out patients.

    Attributes:
        study, dropped, is_same_study: The study less those trained on, their number, and if the pairs came from it.
        settings, record, model: The options, the adapter's `training.json`, and a description of the base model.
        predictions, generations: Each forced answer, and each reply or None. Their `model` names the remedy.
        metrics, replies: A row per remedy and condition: F1 and the like, and the replies' rates or None.
        gaps, changes: Each condition less the baseline, with a `verdict`; and each remedy less the base model.
            The columns that start with `max_` bound what is not shown.
        thresholds, lenses: From the fitting patients: each condition's cut in log-odds; the base's and MPO's lens.
        cohort_thresholds: The cuts at the cohort's prevalence. `thresholds`, which are scored, are at the sample's.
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
    cohort_thresholds: Mapping[str, float]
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
        return " ".join(f"{row['remedy']}, {row['condition']}: {verdict_in_words(row)}" for _, row in rows.iterrows())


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
    forced = EvalSettings(conditions, tokens=settings.tokens, wordings=0, donors=1)
    fitted = run_evaluation(base, fitting, forced, store=store).predictions
    thresholds = thresholds_of(fitted)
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
        cohort_thresholds=thresholds_of(fitted, study.cohort.prevalence),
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


def thresholds_of(fitting: pd.DataFrame, prevalence: float | None = None) -> dict[str, float]:
    """For each condition, the log-odds above which as many patients lie as are positive.

    With a `prevalence`, the classes are first weighted to it. There is then no cut if a class has no score.
    """
    cuts = {}
    for name, rows in fitting.dropna(subset="log_odds").groupby("condition", sort=False):
        ranked = rows.sort_values(["log_odds", "label"])
        positive = ranked["label"].to_numpy() == 1
        share = positive.mean() if prevalence is None else prevalence
        weights = np.where(positive, share / max(positive.sum(), 1), (1 - share) / max((~positive).sum(), 1))
        # Hazen's quantile: each patient stands at the middle of their weight.
        cut = np.interp(1 - share, weights.cumsum() - weights / 2, ranked["log_odds"])
        cuts[str(name)] = float(cut) if np.isclose(weights.sum(), 1) else np.nan
    return cuts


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
