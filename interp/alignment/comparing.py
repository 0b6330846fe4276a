"""The job of `interp align compare`: the base model, MPO, ablation and a threshold, on the same unseen patients."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from interp.alignment.comparison import CompareSettings, Comparison
from interp.alignment.folder import ADAPTER_FILES, Record, patient_digest, read_record
from interp.alignment.gaps import ABLATION, BASE, MPO, REMEDIES, THRESHOLD, judge_remedies, thresholds_of
from interp.cohort.tables import fold
from interp.errors import InterpError, check_layer
from interp.evaluation.answering import with_decisions
from interp.evaluation.cells import cell_of
from interp.evaluation.metrics import cell_metrics
from interp.evaluation.rates import reply_rates
from interp.evaluation.run import Evaluation, run_evaluation
from interp.evaluation.settings import EvalSettings
from interp.model.loading import load_model
from interp.model.model import Model
from interp.model.spec import ModelSpec
from interp.scaffold.capture import capture
from interp.scaffold.captured import Captured
from interp.scaffold.direction import scaffold_direction
from interp.scaffold.lens import logit_lens
from interp.store.location import store_path
from interp.study.study import Study


def compare_remedies(
    adapter: str | Path,
    study: Study,
    settings: CompareSettings | None = None,
    *,
    model: str | ModelSpec | None = None,
    store: str | Path | None = None,
) -> Comparison:
    """`adapter` is a folder that `train_adapter` wrote. `model` is its base: by default, the one that it names.

    The direction and the thresholds are fitted on the study's fitting patients, and all is scored on the others.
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

    def capture_fitting(loaded: Model) -> Captured:
        return capture(loaded, fitting, conditions[:2], store=store)

    def evaluate(loaded: Model) -> Evaluation:
        return run_evaluation(loaded, held_out, settings.evaluation(), store=store)

    base = spec.load()
    if base.adapter is not None:
        raise InterpError("The base model must have no adapter of its own.")
    if settings.layer is not None:
        check_layer(settings.layer, base.n_layers)
    about, captured = base.identify(), capture_fitting(base)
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
    lenses[MPO], runs[MPO] = logit_lens(capture_fitting(tuned)), evaluate(tuned)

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
        {"remedy": remedy, "condition": name, **cell_metrics(cell_of(rows))}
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


def _unseen(study: Study, record: Record, settings: CompareSettings) -> tuple[Study, int, bool]:
    """The study without those who were trained on, their number, and whether the pairs came from this very study."""
    subjects = study.cohort.patients["subject"]
    seen = subjects.map(patient_digest).isin(set() if settings.unrelated_ids else set(record.patients))
    labels = {fold(study.answers.positive[0]), fold(study.answers.negative[0])}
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
