"""What edits do to the same units: to their answers and at what cost, and to their whole replies."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import expit

from interp.errors import InterpError
from interp.model.edits import Edits
from interp.model.model import Model
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.direction import Direction
from interp.scaffold.effects import answering, held_out
from interp.scaffold.plots import plot_shifts
from interp.stats.bootstrap import columns, mean_estimates
from interp.stats.classification import auroc, compare
from interp.study.study import Study


@dataclass(frozen=True, repr=False, eq=False)
class Swept(Result):
    """`edits` has a row that describes each edit. The arrays are `edit patient`, after a first row with no edit.

    `kl` is the divergence of the edited next-token distribution from the unedited one, in nats.
    """

    condition: str
    edits: pd.DataFrame
    units: pd.DataFrame
    seed: int
    log_odds: np.ndarray
    label_mass: np.ndarray
    kl: np.ndarray

    @property
    def shift(self) -> np.ndarray:
        """`edit patient`, in log-odds."""
        return self.log_odds[1:] - self.log_odds[0]

    def to_frame(self) -> pd.DataFrame:
        """Per patient and edit."""
        table = self.units[["subject"]].merge(self.edits, how="cross")
        return table.assign(
            log_odds=self.log_odds[1:].T.ravel(),
            label=self.units["label"].to_numpy().repeat(len(self.edits)),
            shift=self.shift.T.ravel(),
            label_mass=self.label_mass[1:].T.ravel(),
            kl=self.kl[1:].T.ravel(),
        )

    def means(self) -> pd.DataFrame:
        """Per edit: the shift, and the costs."""
        return self._means.copy()

    @cached_property
    def _means(self) -> pd.DataFrame:
        ranking = compare(auroc, self.units["label"].to_numpy(), self.log_odds, self.seed)
        return self.edits.assign(
            **columns("shift", mean_estimates(self.shift, self.seed)),
            p_positive=expit(self.log_odds[1:]).mean(axis=1),
            auroc=[one.value for one in ranking[1::2]],
            **columns("auroc_change", ranking[2::2]),
            label_mass=self.label_mass[1:].mean(axis=1),
            **columns("label_mass_change", mean_estimates(self.label_mass[1:] - self.label_mass[0], self.seed)),
            **columns("kl", mean_estimates(self.kl[1:], self.seed)),
            n=len(self.units),
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_shifts(self.means(), self.edits.astype(str).agg(", ".join, axis=1).tolist(), ax)

    def headline(self) -> str:
        return f"{len(self.edits)} edits of {self.condition} on {len(self.units)} held-out patients"

    def _shown(self) -> pd.DataFrame:
        return self.means()


def sweep_patients(
    runner: Runner, study: Study, patients: pd.DataFrame, condition: str, edits: Sequence[Edits], names: pd.DataFrame
) -> Swept:
    prompts = study.prompts(patients, study.condition(condition))
    scores = runner.sweep(prompts, len(patients), study.answers, edits)
    return Swept(condition, names, patients[["subject", "label"]], study.split.seed, **scores)


def sweep_edits(
    model: Model | Runner,
    study: Study,
    edits: Mapping[str, Edits],
    condition: str = "C1",
    *,
    store: str | Path | None = None,
    limit: int | None = None,
) -> Swept:
    """Score held-out patients under each named edit in turn. Those at the answer position share one pass.

    `limit` defaults to that of the first fitted direction among the edits.
    """
    if not isinstance(edits, Mapping) or not edits:
        raise InterpError('Give edits by name, such as {"away": model.steer(direction, -1.0)}.')
    runner = Runner.of(model, store)
    for one in edits.values():
        runner.model.edits.check_owns(one)
    used = dict.fromkeys(d for one in (*edits.values(), runner.model.edits.in_force) for d in one.directions)
    directions = [one for one in used if isinstance(one, Direction)]
    study = study.for_conditions([condition], runner.store)
    patients = held_out(study, directions[0].limit(limit) if directions else limit, *directions)
    with runner.unchanging():
        patients, names = answering(runner, study, patients, [condition]), pd.DataFrame({"edit": list(edits)})
        return sweep_patients(runner, study, patients, condition, list(edits.values()), names)


def refuse_open_edits(model: Model) -> None:
    """A share of the effect, or a patch from an unedited prompt, would mix the edited model with the unedited one."""
    if model.edits.in_force.edits:
        raise InterpError("This analysis makes its own edits, so it cannot run inside the block of another.")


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
