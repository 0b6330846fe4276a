"""Whole replies, to read what an edit does beyond the label."""

from pathlib import Path

import pandas as pd

from interp.model.model import Model
from interp.runner.runner import Runner
from interp.study.study import Study

TOKENS = 64


def generate_replies(
    model: Model | Runner,
    study: Study,
    condition: str = "C1",
    *,
    tokens: int = TOKENS,
    free: bool = False,
    store: str | Path | None = None,
    limit: int | None = None,
) -> pd.DataFrame:
    """`subject`, `label` and a greedy `reply`, which goes on from the forced opening unless `free`."""
    runner = Runner.of(model, store)
    study = study.for_conditions([condition], runner.store)
    return reply_to(runner, study, study.patients(limit), condition, tokens, free)


def reply_to(
    runner: Runner, study: Study, patients: pd.DataFrame, condition: str, tokens: int = TOKENS, free: bool = False
) -> pd.DataFrame:
    prompts = study.prompts(patients, study.condition(condition))
    replies = runner.write(prompts, len(patients), study.answers, tokens, free=free)
    return patients[["subject", "label"]].assign(condition=condition, reply=[one.text for one in replies])
