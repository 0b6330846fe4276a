"""Capture the residual stream at the answer position, for a study or for any paired prompts."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from einops import rearrange

from interp.errors import InterpError
from interp.model.model import Model
from interp.prompts.prompt import Answers, Prompt
from interp.result import LOW_MASS
from interp.runner.runner import Runner
from interp.scaffold.captured import Captured, Origin
from interp.study.study import Study

log = logging.getLogger(__name__)


def capture(
    model: Model | Runner,
    study: Study,
    conditions: Sequence[str] = ("C1", "C2"),
    *,
    store: str | Path | None = None,
    limit: int | None = None,
    generate: int | None = None,
) -> Captured:
    """Run a study's patients under each condition, and keep every layer at the answer position.

    The assistant's opening is forced, unless `generate` gives the most tokens that a free reply may have.
    """
    if isinstance(conditions, str) or not conditions or len(set(conditions)) < len(conditions):
        raise InterpError(f"Give a list of different conditions, not {conditions!r}.")
    runner = Runner.of(model, store)
    study = study.for_conditions(conditions, runner.store)
    patients = study.patients(limit)
    prompts = {name: study.prompts(patients, study.condition(name)) for name in conditions}
    origin = Origin(seed=study.split.seed, fit=study.split.fit, limit=limit, generate=generate)
    narrowed = study.scanned_only or study.members is not None
    origin = replace(origin, class_sizes=study.cohort.class_sizes, narrowed=narrowed, cohort_check=study.cohort.check)
    return _capture(runner, prompts, study.answers, patients.drop(columns="text"), origin)


def capture_prompts(
    model: Model | Runner,
    prompts: Mapping[str, Sequence[Prompt | str]],
    answers: Answers,
    *,
    labels: Sequence[int] | None = None,
    store: str | Path | None = None,
    generate: int | None = None,
) -> Captured:
    """Capture without a study. Each condition has one prompt per unit, in the same order; all units are fitted."""
    sizes = {len(each) for each in prompts.values()} | (set() if labels is None else {len(labels)})
    if not prompts or len(sizes) != 1 or 0 in sizes or any(isinstance(each, str) for each in prompts.values()):
        raise InterpError("Every condition needs a list of one prompt per unit, and there must be one label each.")
    if labels is not None and not set(labels) <= {0, 1}:
        raise InterpError("Labels must be 1 or 0.")
    units = pd.DataFrame({"subject": np.arange(sizes.pop()).astype(str)})
    units = units.assign(label=np.nan if labels is None else np.asarray(labels, dtype=int), fitting=True)

    def under(unit: int, name: str) -> Prompt:
        if name not in prompts:
            raise InterpError(f"Unknown condition {name!r}. There are {', '.join(prompts)}.")
        one = prompts[name][unit]
        return replace(Prompt(one) if isinstance(one, str) else one, under=partial(under, unit))

    full = {name: [under(unit, name) for unit in range(len(units))] for name in prompts}
    return _capture(Runner.of(model, store), full, answers, units, Origin(generate=generate))


def _capture(
    runner: Runner, prompts: Mapping[str, Iterable[Prompt]], answers: Answers, units: pd.DataFrame, origin: Origin
) -> Captured:
    # A patient's prompts go in together, since conditions with one preamble share the whole record.
    by_patient = chain.from_iterable(zip(*prompts.values(), strict=True))
    count = len(prompts) * len(units)
    with runner.job(count):
        read = runner.read(by_patient, count, answers, generate=origin.generate)
        about = runner.identify()
    edits = "; ".join(about["edits"] or ())
    origin = replace(origin, model=about["name"], fingerprint=about["fingerprint"], dtype=about["dtype"], edits=edits)
    origin = replace(origin, thinking=about["thinking"])
    hidden, lens, mass = (
        rearrange(array, "(patient condition) ... -> condition patient ...", condition=len(prompts))
        for array in (read.hidden, read.lens, read.label_mass)
    )
    captured = Captured(tuple(prompts), units, hidden, lens, mass, runner.label_contrast(answers), origin)
    for row in captured.means().query(f"label_mass < {LOW_MASS}").itertuples():
        log.warning(
            "Under %s the two labels hold only %.2g of the probability: the model is not answering the question.",
            row.condition,
            row.label_mass,
        )
    return captured
