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
from interp.prompts.paired import PairedPrompts, as_paired, warn_of_openings
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.direction import Direction
from interp.scaffold.effects import answering, held_out
from interp.scaffold.plots import plot_shifts
from interp.stats.bootstrap import Estimate, Seed, columns, mean_estimates, seed_for
from interp.stats.classification import auroc, compare

TOKENS = 64


@dataclass(frozen=True, repr=False, eq=False)
class Swept(Result):
    """What each of many edits, by itself, does to the same units. `means` sums it up.

    Attributes:
        condition: The one that was edited.
        edits: A row that describes each edit.
        units, seed, noun: The units, what resamples them, and what they are called.
        log_odds, label_mass: `edit unit`, after a first row with no edit.
        kl: Likewise: the divergence of the edited next-token distribution from the unedited one, in nats.
    """

    condition: str
    edits: pd.DataFrame
    units: pd.DataFrame
    seed: Seed
    noun: str
    log_odds: np.ndarray
    label_mass: np.ndarray
    kl: np.ndarray

    @property
    def shift(self) -> np.ndarray:
        """`edit unit`, in log-odds."""
        return self.log_odds[1:] - self.log_odds[0]

    def to_frame(self) -> pd.DataFrame:
        """Per unit and edit."""
        table = self.units[["subject"]].merge(self.edits, how="cross")
        return table.assign(
            log_odds=self.log_odds[1:].T.ravel(),
            label=self.units["label"].to_numpy().repeat(len(self.edits)),
            shift=self.shift.T.ravel(),
            label_mass=self.label_mass[1:].T.ravel(),
            kl=self.kl[1:].T.ravel(),
        )

    def means(self) -> pd.DataFrame:
        """Per edit: the shift, and the costs in AUROC, label mass and KL. Without labels, AUROC is NaN."""
        return self._means.copy()

    @cached_property
    def _means(self) -> pd.DataFrame:
        labels, ranking = self.units["label"], [Estimate(np.nan, np.nan, np.nan, 0)] * (1 + 2 * len(self.edits))
        if labels.notna().all():
            ranking = compare(auroc, labels.to_numpy(), self.log_odds, self.seed)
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
        return f"{len(self.edits)} edits of {self.condition} on {len(self.units)} held-out {self.noun}"

    def _shown(self) -> pd.DataFrame:
        return self.means()


def sweep_units(
    runner: Runner,
    data: PairedPrompts,
    units: pd.DataFrame,
    condition: str,
    edits: Sequence[Edits],
    names: pd.DataFrame,
) -> Swept:
    scores = runner.sweep(data.prompts(units, condition), len(units), None, edits)
    return Swept(condition, names, units[["subject", "label"]], seed_for(units, data.seed), data.noun, **scores)


def sweep_edits(
    model: Model | Runner,
    data: PairedPrompts,
    edits: Mapping[str, Edits],
    condition: str | None = None,
    *,
    store: str | Path | None = None,
    limit: int | None = None,
) -> Swept:
    """Score the held-out units under each edit in turn. Edits at the answer position share one pass over a prompt.

    Args:
        model, data, store: As for `capture`.
        edits: By name, each from `model.steer`, `clamp`, `project_out` or `patch`.
        condition: The one to edit. The default is the data's first.
        limit: The size of the sample. The default is that of the first fitted direction among the edits.

    Example:
        >>> edits = {f"layer {layer}": model.patch("C2", layers=layer) for layer in (1, 2)}
        >>> interp.sweep_edits(model, study, edits, "C1", limit=8).means()
    """
    if not isinstance(edits, Mapping) or not edits:
        raise InterpError('Give edits by name, such as {"away": model.steer(direction, -1.0)}.')
    runner, condition = Runner.of(model, store), condition or as_paired(data).conditions[0]
    for one in edits.values():
        runner.model.edits.check_owns(one)
    used = dict.fromkeys(d for one in (*edits.values(), runner.model.edits.in_force) for d in one.directions)
    directions = [one for one in used if isinstance(one, Direction)]
    data = as_paired(data).for_conditions([condition], runner.store)
    warn_of_openings(data, [one.origin for one in directions])
    units = held_out(data, directions[0].limit(limit) if directions else limit, *directions)
    with runner.unchanging():
        units, names = answering(runner, data, units, [condition]), pd.DataFrame({"edit": list(edits)})
        return sweep_units(runner, data, units, condition, list(edits.values()), names)


def generate_replies(
    model: Model | Runner,
    data: PairedPrompts,
    condition: str | None = None,
    *,
    tokens: int = TOKENS,
    free: bool = False,
    store: str | Path | None = None,
    limit: int | None = None,
) -> pd.DataFrame:
    """Write a greedy reply for each unit, to read what an edit does beyond the label.

    Args:
        model, data, store, limit: As for `capture`.
        condition: The default is the data's first.
        tokens: The most in a reply.
        free: Let the model start its reply itself. By default it goes on from the forced opening.

    Returns:
        `subject`, `label`, `condition` and `reply`.

    Example:
        >>> with model.patch("C2", layers=2):
        ...     replies = interp.generate_replies(model, study, "C1", limit=2)
    """
    runner, condition = Runner.of(model, store), condition or as_paired(data).conditions[0]
    data = as_paired(data).for_conditions([condition], runner.store)
    return reply_to(runner, data, data.units(limit), condition, tokens, free)


def reply_to(
    runner: Runner, data: PairedPrompts, units: pd.DataFrame, condition: str, tokens: int = TOKENS, free: bool = False
) -> pd.DataFrame:
    replies = runner.write(data.prompts(units, condition), len(units), None, tokens, free=free)
    return units[["subject", "label"]].assign(condition=condition, reply=[one.text for one in replies])


def refuse_open_edits(model: Model) -> None:
    """A share of the effect, or a patch from an unedited prompt, would mix the edited model with the unedited one."""
    if model.edits.in_force.edits:
        raise InterpError("This analysis makes its own edits, so it cannot run inside the block of another.")
