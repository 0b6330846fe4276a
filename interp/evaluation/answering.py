"""One model's answers, in each mode, for every patient and condition."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import expit

from interp.evaluation.models import thinks_first
from interp.evaluation.parsing import parse_reply
from interp.evaluation.settings import FORCED, GENERATED, EvalSettings, by_patient
from interp.model.spec import ModelSpec
from interp.prompts.prompt import Answers, Prompt
from interp.prompts.replies import Written
from interp.runner.reasoning import may_reason
from interp.runner.runner import Runner
from interp.runner.tally import Tally
from interp.study.study import Study

# Both modes run on this many patients before the next ones, while their images are still encoded.
_PATIENTS_AT_ONCE = 64


@dataclass(frozen=True, repr=False, eq=False)
class Answered:
    """`rows` has a table for each mode that ran, with a row per patient and condition."""

    about: dict[str, Any]
    rows: dict[str, pd.DataFrame]
    prompts_computed: int
    prompts_cached: int


def answer_all(runner: Tally, spec: ModelSpec, study: Study, settings: EvalSettings) -> Answered:
    conditions, modes = settings.conditions_of(study), settings.modes_of(spec)
    if spec.processor is not None:
        study = replace(study, image_options=spec.processor)
    samples = {mode: study.patients(settings.limit_of(mode)) for mode in modes}
    # Those with replies come first, so that they fill whole batches.
    patients = pd.concat(reversed(samples.values())).drop_duplicates("subject")
    thinks = thinks_first(runner, spec, next(by_patient(study, patients[:1], conditions)))
    tokens = settings.set_tokens(runner, spec, thinks)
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

    grid = patients[["subject", "label"]].merge(pd.Series(conditions, name="condition"), how="cross")
    tables = {FORCED: pd.concat(scores, ignore_index=True)} if scores else {}
    if GENERATED in modes:
        tables[GENERATED] = _read(replies[: len(samples[GENERATED]) * len(conditions)], study.answers)
    rows = {mode: _in_order(grid, table, samples[mode], conditions, spec.title, mode) for mode, table in tables.items()}
    if spec.endpoint is None:
        about["processor"] = dict(study.image_options)
    return Answered(about, rows, runner.prompts_computed, runner.prompts_cached)


def _after_reasoning(prompts: Sequence[Prompt], replies: Sequence[Written]) -> dict[int, Prompt]:
    """By row. Reasoning that never ends leaves no place for the answer, and so no score."""
    reasoning = enumerate(reply.reasoning() for reply in replies)
    return {row: replace(prompts[row], reasoning=text) for row, text in reasoning if text is not None}


def _score(runner: Runner, able: dict[int, Prompt], count: int, answers: Answers) -> pd.DataFrame:
    read = runner.read(able.values(), len(able), answers, layers=[])
    table = pd.DataFrame({"log_odds": read.log_odds, "label_mass": read.label_mass}, index=list(able))
    return with_decisions(table.reindex(range(count)))


def with_decisions(table: pd.DataFrame) -> pd.DataFrame:
    """Set `prediction` and `p_positive` from `log_odds`."""
    prediction = np.where(table["log_odds"].isna(), np.nan, table["log_odds"] > 0)
    return table.assign(prediction=prediction, p_positive=expit(table["log_odds"]))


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
