"""Capture the residual stream at the answer position: all that the shift, the lens and the direction need."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from einops import rearrange
from matplotlib.axes import Axes
from scipy.special import expit

from interp.errors import InterpError
from interp.model.model import Model
from interp.prompts.prompt import Answers, Prompt
from interp.result import LOW_MASS, Result
from interp.runner.runner import Runner
from interp.scaffold.plots import plot_conditions
from interp.stats.bootstrap import columns, mean_estimates
from interp.study.study import Study

Contrast = tuple[str, str]


@dataclass(frozen=True)
class Origin:
    """How activations were obtained. `generate` is the longest free reply, or None for a forced opening.

    `class_sizes` counts the whole cohort's negative and positive patients. It is empty if the units are no study's
    patients, and None if that was not recorded. A `narrowed` sample passed over some, such as those with no scan.
    `cohort_check` is the cohort's, and `thinking` as the model describes it.
    """

    model: str = ""
    fingerprint: str = ""
    seed: int = 0
    fit: float = 1.0
    limit: int | None = None
    generate: int | None = None
    dtype: str = ""
    edits: str = ""
    class_sizes: tuple[int, ...] | None = ()
    narrowed: bool = False
    cohort_check: int = 0
    thinking: bool | None = None


def as_contrast(names: Sequence[str]) -> Contrast:
    if isinstance(names, str) or len(names) != 2 or names[0] == names[1]:
        raise InterpError(f"A contrast is two different conditions, the baseline first; got {names!r}.")
    return names[0], names[1]


@dataclass(frozen=True, repr=False, eq=False)
class Captured(Result):
    """Readings at the answer position. A generated reply that states no label is NaN throughout.

    units: `subject`, `label` and `fitting`, a row per patient.
    hidden: `condition patient layer hidden`, the residual stream at layers 0 to L.
    lens: `condition patient layer`, in log-odds.
    label_mass: `condition patient`.
    label_contrast: `hidden`, the unit vector that the head reads as positive rather than negative.
    """

    conditions: tuple[str, ...]
    units: pd.DataFrame
    hidden: np.ndarray
    lens: np.ndarray
    label_mass: np.ndarray
    label_contrast: np.ndarray
    origin: Origin = Origin()

    @property
    def log_odds(self) -> np.ndarray:
        """`condition patient`"""
        return self.lens[..., -1]

    @property
    def n_layers(self) -> int:
        return self.lens.shape[-1] - 1

    @property
    def labels(self) -> np.ndarray:
        return self.units["label"].to_numpy(dtype=float, na_value=np.nan)

    def pair(self, contrast: Sequence[str] | None, *, fitting: bool) -> tuple[Contrast, list[int], np.ndarray]:
        """A contrast (default: the first two conditions), its two rows, and the patients scored under both."""
        names = as_contrast(self.conditions[:2] if contrast is None else contrast)
        if unknown := set(names) - set(self.conditions):
            raise InterpError(f"Condition {min(unknown)!r} was not captured, only {', '.join(self.conditions)}.")
        rows = [self.conditions.index(name) for name in names]
        usable = np.isfinite(self.log_odds[rows]).all(axis=0)
        if fitting:
            if not self.units["fitting"].any():
                raise InterpError("Every patient is held out, so there is no one to fit on.")
            usable &= self.units["fitting"].to_numpy()
        if not usable.any():
            unread = np.isnan(self.log_odds[rows])
            raise InterpError(
                f"No {'fitting ' if fitting else ''}patient has an answer under both {names[0]} and {names[1]}: "
                f"{unread.sum()} of {unread.size} replies state no label. Force the opening, or allow more tokens."
            )
        return names, rows, np.flatnonzero(usable)

    def to_frame(self) -> pd.DataFrame:
        """Per-patient scores."""
        return pd.concat(
            [
                self.units[["subject", "label"]].assign(
                    condition=name, log_odds=log_odds, p_positive=expit(log_odds), label_mass=mass
                )
                for name, log_odds, mass in zip(self.conditions, self.log_odds, self.label_mass, strict=True)
            ],
            ignore_index=True,
        )

    def means(self) -> pd.DataFrame:
        """Per condition: how many replies have a label, and their mean probability and label mass."""
        return pd.DataFrame(
            {
                "condition": self.conditions,
                "n": np.isfinite(self.log_odds).sum(axis=1),
                "no_label": np.isnan(self.log_odds).sum(axis=1),
                **columns("p_positive", mean_estimates(expit(self.log_odds), self.origin.seed)),
                **columns("label_mass", mean_estimates(self.label_mass, self.origin.seed)),
            }
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_conditions(self.means(), expit(self.log_odds), self.labels, ax)

    def headline(self) -> str:
        return f"{len(self.units)} patients under {', '.join(self.conditions)}, layers 0 to {self.n_layers}"

    def _shown(self) -> pd.DataFrame:
        return self.means()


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
