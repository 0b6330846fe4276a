"""The job of `interp evaluate`: every model under every condition, and the statistics of it all."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import expit

from interp.errors import InterpError
from interp.evaluation.cells import GROUP, PREVALENCE, pairs_of
from interp.evaluation.metrics import Metrics, cells_of, metrics_of
from interp.evaluation.replies import reply_rates, shown, with_citations
from interp.evaluation.settings import FORCED, GENERATED, EvalSettings, Models, as_specs, by_patient
from interp.evaluation.sight import Sight, check_sight
from interp.evaluation.wordings import needs_wordings, reworded, wording_gains
from interp.model.spec import ModelSpec
from interp.prompts.prompt import Answers, Prompt
from interp.prompts.replies import Written, parse_reply
from interp.result import Result
from interp.runner.base import BaseRunner
from interp.runner.cluster import Cluster
from interp.runner.models import thinks_first, with_each_model
from interp.runner.reasoning import may_reason
from interp.runner.runner import Runner
from interp.store import store_path
from interp.study.study import Study

# Both modes run on this many patients before the next ones, while their images are still encoded.
_PATIENTS_AT_ONCE = 64
COLUMNS = ["subject", "model", "condition", "label", "prediction", "p_positive", "log_odds", "label_mass", "mode"]


@dataclass(frozen=True, repr=False, eq=False)
class Replies:
    """The replies that an evaluation generated.

    Attributes:
        rows, inputs: Each reply with what was read from it, and what each patient's prompts showed.
        rates: For each model and condition, how often replies are invalid, cite imaging or fabricate it.
        metrics: Those of the replies' own predictions.
    """

    rows: pd.DataFrame
    inputs: pd.DataFrame
    rates: pd.DataFrame
    metrics: Metrics


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Result):
    """Every model under every condition, from `run_evaluation`.

    Attributes:
        study, settings: What was run, with the conditions filled in.
        models, failures: By name, a description of each model that ran, and why each other one did not.
        predictions: A row per model, condition and patient: the forced answer if there is one, else the reply's.
        metrics, replies: The statistics of `predictions`, and the generated replies, or None if there are none.
        prompts_computed, prompts_cached: How many prompts were run, and how many came from the store.
        wordings: For each model that needed them, the `auroc_gain` of irrelevant sentences over the baseline.
        sight: For each model whose use of images was tested, how well it told drawn squares apart.
    """

    study: Study
    settings: EvalSettings
    models: Mapping[str, Mapping[str, Any]]
    failures: Mapping[str, str]
    predictions: pd.DataFrame
    metrics: Metrics
    replies: Replies | None
    prompts_computed: int
    prompts_cached: int
    wordings: pd.DataFrame | None = None
    sight: Mapping[str, Sight | None] = field(default_factory=dict)

    def to_frame(self) -> pd.DataFrame:
        return self.predictions.copy()

    def plot(self, ax: Axes | None = None, metric: str = "f1") -> Axes:
        """A `metric`, such as "auroc", for each model and condition, on `ax` or a new figure."""
        return self.metrics.plot(ax, metric)

    def headline(self) -> str:
        return self.metrics.headline() + (f"; {len(self.failures)} of the models failed" if self.failures else "")

    def _shown(self) -> pd.DataFrame:
        return self.metrics._shown()


def run_evaluation(
    models: Models,
    study: Study,
    settings: EvalSettings | None = None,
    *,
    store: str | Path | None = None,
    cluster: Cluster | None = None,
) -> Evaluation:
    """Classify a study's patients with each model under each condition, and compare the conditions.

    Args:
        models: One or several names, `ModelSpec`s or loaded models. They run in turn; one that fails stops no other.
        study, settings: The patients, and an `EvalSettings`. By default, forced answers under every condition.
        store: The folder that keeps finished prompts. By default $INTERP_STORE, or else .interp/store.
        cluster: A `Cluster` whose workers load the models, which must then not come loaded.

    Example:
        >>> interp.run_evaluation(model, study, interp.EvalSettings(["C1", "C2"], limit=40)).metrics.table
    """
    settings = settings or EvalSettings()
    specs, store = as_specs(models, settings.tokens), store_path(store)
    if cluster is not None and any(loaded for _, loaded in specs):
        raise InterpError("A cluster's workers load their own models: give names, not loaded models.")
    conditions = settings.conditions_of(study)
    settings, study = replace(settings, conditions=conditions), study.on(cluster).for_conditions(conditions, store)
    study.check_prompts([*conditions, *settings.swaps_of(study)], settings.limit)

    done, failures = with_each_model(specs, partial(_answer_all, study=study, settings=settings), store, cluster)
    predictions, wordings = pd.concat([one.predictions for one in done.values()], ignore_index=True), None
    if tried := [one.wordings.assign(model=name) for name, one in done.items() if one.wordings is not None]:
        wordings = pd.concat(tried, ignore_index=True)[["model", "preamble", "n", "auroc_gain"]]
    metrics = metrics_of(predictions, conditions[0], settings.ladders_of(study), wordings)
    generated = [one.rows[GENERATED] for one in done.values() if GENERATED in one.rows]
    return Evaluation(
        study=study,
        settings=settings,
        models={name: one.about for name, one in done.items()},
        failures=failures,
        predictions=predictions,
        metrics=metrics,
        replies=_replies(generated, predictions, metrics, study, settings) if generated else None,
        prompts_computed=sum(one.prompts_computed for one in done.values()),
        prompts_cached=sum(one.prompts_cached for one in done.values()),
        wordings=wordings,
        sight={name: sight for name, one in done.items() for sight in one.sight},
    )


def as_predictions(rows: pd.DataFrame) -> pd.DataFrame:
    """The columns from which `interp metrics` gives the same tables again."""
    return rows[[*COLUMNS, *(name for name in (GROUP, PREVALENCE) if name in rows)]]


def with_decisions(table: pd.DataFrame) -> pd.DataFrame:
    """Set `prediction` and `p_positive` from `log_odds`."""
    prediction = np.where(table["log_odds"].isna(), np.nan, table["log_odds"] > 0)
    return table.assign(prediction=prediction, p_positive=expit(table["log_odds"]))


@dataclass(frozen=True, repr=False, eq=False)
class _Answered:
    """`rows` has a table for each mode that ran, with a row per patient and condition. `sight` is empty if untried.

    The `predictions` are those of the first mode, and of the further donors.
    """

    about: dict[str, Any]
    rows: dict[str, pd.DataFrame]
    predictions: pd.DataFrame
    wordings: pd.DataFrame | None
    sight: list[Sight | None]
    prompts_computed: int
    prompts_cached: int


def _answer_all(runner: BaseRunner, spec: ModelSpec, study: Study, settings: EvalSettings) -> _Answered:
    """The conditions, and then the controls that their verdicts need."""
    if spec.processor is not None:
        study = replace(study, image_options=spec.processor)
    conditions, wordings = settings.conditions_of(study), None
    with runner.unchanging():
        about, rows = _answer(runner, spec, study, settings)

        def control(study: Study, names: Sequence[str], mode: str) -> pd.DataFrame:
            return _answer(runner, spec, study, settings.only(names, mode))[1][mode]

        mode, swaps = settings.modes_of(spec)[0], settings.swaps_of(study)
        predictions = as_predictions(pd.concat([rows[mode], *([control(study, swaps, mode)] if swaps else [])]))
        cells = cells_of(rows[FORCED]) if FORCED in rows and settings.wordings else {}
        if needs_wordings(cells, pairs_of(list(cells), conditions[0])):
            others = reworded(study.condition(conditions[0]), settings.wordings)
            tried = control(study.with_conditions(**others), list(others), FORCED)
            wordings = wording_gains(cells[conditions[0]], cells_of(tried))
        first = study.patients(settings.limit)[:1]
        shown = (next(study.prompts(first, one.own)) for one in settings.ladders_of(study))
        # A question in the record would compete with the control's own.
        kept = ("evidence",) if study.cohort.evidence else ("record", "parcellation")
        tokens = settings.tokens_of(spec, about["thinks"])
        sight = [check_sight(runner, like, kept, tokens) for like in [one for one in shown if one.images][:1]]
    return _Answered(about, rows, predictions, wordings, sight, runner.prompts_computed, runner.prompts_cached)


def _answer(
    runner: BaseRunner, spec: ModelSpec, study: Study, settings: EvalSettings
) -> tuple[dict[str, Any], dict[str, pd.DataFrame]]:
    conditions, modes = settings.conditions_of(study), settings.modes_of(spec)
    samples = {mode: study.patients(settings.limit_of(mode)) for mode in modes}
    # Those with replies come first, so that they fill whole batches.
    patients = pd.concat(reversed(samples.values())).drop_duplicates("subject")
    thinks = thinks_first(runner, spec, next(by_patient(study, patients[:1], conditions)))
    tokens = settings.tokens_of(spec, thinks)
    reasons_first = thinks and FORCED in modes and may_reason(study.answers)
    writers = len(patients) if reasons_first else len(samples.get(GENERATED, ()))
    step = _PATIENTS_AT_ONCE if isinstance(runner, Runner) and runner.cluster is None else len(patients)

    replies: list[Written] = []
    scores = []
    with runner.job((writers + len(samples.get(FORCED, ()))) * len(conditions), spec.title) as bar:
        for start in range(0, len(patients), step):
            prompts = list(by_patient(study, patients[start : start + step], conditions))
            asked = prompts[: max(writers - start, 0) * len(conditions)]
            written = runner.write(asked, len(asked), study.answers, tokens, free=True) if asked else []
            replies += written
            if FORCED in modes and isinstance(runner, Runner):
                able = _after_reasoning(prompts, written) if reasons_first else dict(enumerate(prompts))
                scores.append(_score(runner, able, len(prompts), study.answers))
                bar.update(len(prompts) - len(able))
        about = runner.identify() | {"thinks": thinks, "tokens": tokens if writers else None}

    grid = patients.filter(["subject", "label", GROUP]).merge(pd.Series(conditions, name="condition"), how="cross")
    tables = {FORCED: pd.concat(scores, ignore_index=True)} if scores else {}
    if GENERATED in modes:
        tables[GENERATED] = _read(replies[: len(samples[GENERATED]) * len(conditions)], study.answers)
    rows = {mode: _in_order(grid, table, samples[mode], conditions, spec.title, mode) for mode, table in tables.items()}
    for mode, sample in samples.items():
        if not math.isclose(sample["label"].mean(), study.cohort.prevalence):
            rows[mode][PREVALENCE] = study.cohort.prevalence
    if spec.endpoint is None:
        about["processor"] = dict(study.image_options)
    return about, rows


def _after_reasoning(prompts: Sequence[Prompt], replies: Sequence[Written]) -> dict[int, Prompt]:
    """By row. Reasoning that never ends leaves no place for the answer, and so no score.

    The runner would write it again, to its own limit rather than the evaluation's, and fail where it does not end.
    """
    reasoning = enumerate(reply.reasoning() for reply in replies)
    return {row: replace(prompts[row], reasoning=text) for row, text in reasoning if text is not None}


def _score(runner: Runner, able: dict[int, Prompt], count: int, answers: Answers) -> pd.DataFrame:
    read = runner.read(able.values(), len(able), answers, layers=[])
    table = pd.DataFrame({"log_odds": read.log_odds, "label_mass": read.label_mass}, index=list(able))
    return with_decisions(table.reindex(range(count)))


def _read(replies: Sequence[Written], answers: Answers) -> pd.DataFrame:
    rows = [{**vars(parse_reply(one, answers)), "reply": one.whole, "cut_off": one.cut_off} for one in replies]
    table = pd.DataFrame(rows).assign(p_positive=np.nan, log_odds=np.nan, label_mass=np.nan)
    return table.astype({"prediction": float})


def _in_order(
    grid: pd.DataFrame, table: pd.DataFrame, sample: pd.DataFrame, conditions: Sequence[str], model: str, mode: str
) -> pd.DataFrame:
    """By condition, and then as the study lists its patients."""
    order = pd.MultiIndex.from_product([conditions, sample["subject"]], names=["condition", "subject"])
    rows = grid.join(table, how="inner").set_index(["condition", "subject"]).loc[order].reset_index()
    return rows.assign(model=model, mode=mode).astype({"prediction": "Int64"})


def _replies(
    generated: list[pd.DataFrame], predictions: pd.DataFrame, metrics: Metrics, study: Study, settings: EvalSettings
) -> Replies:
    conditions, forced = settings.conditions_of(study), predictions[predictions["mode"] == FORCED]
    inputs = shown(study, study.patients(settings.limit_of(GENERATED)), conditions)
    rows = with_citations(pd.concat(generated, ignore_index=True), inputs)
    own = metrics if forced.empty else metrics_of(rows, conditions[0], settings.ladders_of(study))
    return Replies(rows, inputs.drop(columns="held"), reply_rates(rows, forced), own)
