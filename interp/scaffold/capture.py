"""Capture the residual stream at the answer position: all that the shift, the lens and the direction need."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from einops import rearrange
from matplotlib.axes import Axes
from scipy.special import expit

from interp.errors import InterpError
from interp.model.model import Model
from interp.prompts.listed import paired_prompts
from interp.prompts.paired import Contrast, Origin, PairedPrompts, as_contrast, as_paired, warn_of_openings
from interp.prompts.prompt import Answers, Prompt
from interp.result import LOW_MASS, Result
from interp.runner.runner import Runner
from interp.scaffold.plots import plot_conditions
from interp.stats.bootstrap import Seed, columns, mean_estimates, plain_means, seed_for

# So many units show what a model prefers to the labels.
_PREFERRING = 32

log = logging.getLogger(__name__)


@dataclass(frozen=True, repr=False, eq=False)
class Captured(Result):
    """What `capture` read at the answer position. A free reply that states no label is NaN throughout.

    Attributes:
        conditions: Their names, in the order of the arrays.
        units: `subject`, `label`, `fitting` and any `group`, a row for each unit.
        hidden: `condition unit layer hidden`: the residual stream at layers 0 (the embedding) to L.
        lens: `condition unit layer`: each layer's log-odds, through the final norm and the head.
        label_mass: `condition unit`: the probability that the answers hold together.
        label_contrast: `hidden`: the unit vector that the head reads as positive rather than negative. It is NaN if
            the units' answers differ, since no one vector stands for them all.
        origin: The model and the sample.
        keys: What a direction knows each unit by. The default is its subject.
        noun: What the units are called.
        preferred: For each condition with a low label mass: which tokens were scored, and which the model prefers.
    """

    conditions: tuple[str, ...]
    units: pd.DataFrame
    hidden: np.ndarray
    lens: np.ndarray
    label_mass: np.ndarray
    label_contrast: np.ndarray
    origin: Origin = field(default_factory=Origin)
    keys: Sequence[tuple[str, ...]] | None = None
    noun: str = "patients"
    preferred: Mapping[str, str] = field(default_factory=dict)

    @property
    def log_odds(self) -> np.ndarray:
        """`condition unit`: the model's own score."""
        return self.lens[..., -1]

    @property
    def n_layers(self) -> int:
        """L, the last layer."""
        return self.lens.shape[-1] - 1

    @property
    def labels(self) -> np.ndarray:
        """`unit`: 1, 0, or NaN if the data have none."""
        return self.units["label"].to_numpy(dtype=float, na_value=np.nan)

    def seed(self, units: np.ndarray | slice = slice(None)) -> Seed:
        """What resamples these `units`, given by their rows."""
        return seed_for(self.units.iloc[units], self.origin.seed)

    def pair(self, contrast: Sequence[str] | None, *, fitting: bool) -> tuple[Contrast, list[int], np.ndarray]:
        """A `contrast` (default: the first two conditions), its rows, and the (`fitting`) units scored under both."""
        names = as_contrast(self.conditions[:2] if contrast is None else contrast)
        if unknown := set(names) - set(self.conditions):
            raise InterpError(f"Condition {min(unknown)!r} was not captured, only {', '.join(self.conditions)}.")
        rows = [self.conditions.index(name) for name in names]
        usable = np.isfinite(self.log_odds[rows]).all(axis=0)
        if fitting:
            if not self.units["fitting"].any():
                raise InterpError(
                    f"All {self.noun} are held out, so there are none to fit on. This needs a `fit` above 0."
                )
            usable &= self.units["fitting"].to_numpy()
        if not usable.any():
            unread = np.isnan(self.log_odds[rows])
            raise InterpError(
                f"No {'fitting ' * fitting}{self.noun} have an answer under both {names[0]} and {names[1]}: "
                f"{unread.sum()} of {unread.size} replies state no label. Force the opening, or allow more tokens."
            )
        return names, rows, np.flatnonzero(usable)

    def baseline_mean(self, layer: int) -> np.ndarray:
        """`hidden`: the first condition's mean at a `layer`, over the fitting units."""
        return self.hidden[0, self.pair(None, fitting=True)[2], layer].mean(axis=0, dtype=np.float64)

    def to_frame(self) -> pd.DataFrame:
        """Each unit's scores under each condition."""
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
        """Per condition: how many replies have a label, and their mean probability, log-odds and label mass."""
        return pd.DataFrame(
            {
                "condition": self.conditions,
                "n": np.isfinite(self.log_odds).sum(axis=1),
                "no_label": np.isnan(self.log_odds).sum(axis=1),
                **columns("p_positive", mean_estimates(expit(self.log_odds), self.seed())),
                **columns("log_odds", mean_estimates(self.log_odds, self.seed())),
                **columns("label_mass", mean_estimates(self.label_mass, self.seed())),
            }
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_conditions(self.means(), expit(self.log_odds), self.labels, ax)

    def headline(self) -> str:
        return f"{len(self.units)} {self.noun} under {', '.join(self.conditions)}, layers 0 to {self.n_layers}"

    def _shown(self) -> pd.DataFrame:
        return self.means()


def capture(
    model: Model | Runner,
    data: PairedPrompts,
    conditions: Sequence[str] | None = None,
    *,
    store: str | Path | None = None,
    limit: int | None = None,
    generate: int | None = None,
) -> Captured:
    """Run every unit under each condition, and keep every layer at the answer position.

    Args:
        model: From `load_model`, or a `Runner`.
        data: A study, or any other paired prompts.
        conditions: Their names. The default is the data's first two, which in a study are C1 and C2.
        store: The cache's folder. The default is `$INTERP_STORE`, or else `.interp/store`.
        limit: Use a seeded sample of this many units, balanced by label.
        generate: Read the label in a free reply of at most this many tokens. By default the reply's opening is forced.

    Example:
        >>> captured = interp.capture(model, study, ["C1", "C2"], limit=8)
        >>> captured.hidden.shape, captured.means()
    """
    data = as_paired(data)
    conditions = data.conditions[:2] if conditions is None else conditions
    if isinstance(conditions, str) or not len(conditions) or len(set(conditions)) < len(conditions):
        raise InterpError(f"Give a list of different conditions, not {conditions!r}.")
    runner = Runner.of(model, store)
    data = data.for_conditions(conditions, runner.store)
    # An edit never changes how the data are scored, since its results are set beside unedited ones.
    edits: Any = () if runner.cluster else runner.model.edits.in_force.directions
    warn_of_openings(data, [one.origin for one in edits])
    units, answers = data.units(limit), data.answer_sets()
    # A unit's prompts go in together, since conditions with one preamble share the whole record.
    prompts = chain.from_iterable(zip(*(data.prompts(units, name) for name in conditions), strict=True))
    with runner.job(count := len(conditions) * len(units)):
        read = runner.read(prompts, count, generate=generate)
        about = runner.identify()
    origin = replace(data.origin(limit), model=about["name"], edits="; ".join(about["edits"] or ()), generate=generate)
    origin = replace(origin, **{name: about[name] for name in ("fingerprint", "dtype", "thinking")})
    hidden, lens, mass = (
        rearrange(array, "(unit condition) ... -> condition unit ...", condition=len(conditions))
        for array in (read.hidden, read.lens, read.label_mass)
    )
    label = runner.label_contrast(answers[0]) if len(answers) == 1 else np.full(hidden.shape[-1], np.nan)
    keys, units = data.keys(units), units.filter(["subject", "label", "group", "fitting"])
    preferred = {}
    for name, states, own in zip(conditions, hidden[:, :, -1], mass, strict=True):
        if (mean := plain_means(own[None])[0]) < LOW_MASS:
            preferred[name] = _preferred(runner, states[np.isfinite(own)][:_PREFERRING], answers)
            text = "Under %s the two labels hold only %.2g of the probability: the model is not answering the question."
            log.warning(f"{text} %s", name, mean, preferred[name])
    return Captured(tuple(conditions), units, hidden, lens, mass, label, origin, keys, data.noun, preferred)


def capture_prompts(
    model: Model | Runner,
    prompts: Mapping[str, Sequence[Prompt | str]],
    answers: Answers | Sequence[Answers],
    *,
    labels: Sequence[int] | None = None,
    store: str | Path | None = None,
    generate: int | None = None,
) -> Captured:
    """`paired_prompts` and `capture` in one step, under all the conditions and with no unit held out.

    Args:
        prompts, answers, labels: As for `paired_prompts`.
        model, store, generate: As for `capture`.
    """
    data = paired_prompts(prompts, answers, labels, fit=1)
    return capture(model, data, data.conditions, store=store, generate=generate)


def _preferred(runner: Runner, states: np.ndarray, answers: Sequence[Answers]) -> str:
    likeliest = ", ".join(f"{token!r} ({p:.2g})" for token, p in runner.likeliest(states, 3))
    if len(answers) > 1:
        return f"Its likeliest tokens are {likeliest}."
    positive, negative = (" or ".join(map(repr, side)) for side in runner.scored_tokens(answers[0]))
    return f"The score sets {positive} against {negative}, and its likeliest tokens are {likeliest}."
