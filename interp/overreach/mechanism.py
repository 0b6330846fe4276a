"""Where an expression moves a model between answering and abstaining, and whether steering can do the same.

The unit is the identity. Its "expressive" reading is the mean over its variants: they share one neutral image, so
they are not independent pairs.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import expit

from interp.errors import InterpError, check_layer
from interp.model.model import Model
from interp.overreach.outcomes import ABSTAIN, opening
from interp.overreach.plots import plot_steered
from interp.overreach.stimuli import Stimuli, load_stimuli
from interp.overreach.wording import ANSWER_OR_ABSTAIN, BASELINE, INSTRUCTIONS, NEUTRAL, SINGLE, AuditWording, one_of
from interp.prompts.paired import fits
from interp.prompts.prompt import Answers, Prompt
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.capture import Captured, capture_prompts
from interp.scaffold.direction import Direction, scaffold_direction
from interp.scaffold.lens import Lens, logit_lens
from interp.stats.bootstrap import columns, mean_estimates
from interp.steering.strengths import STRENGTHS, check_strengths
from interp.steering.sweep import refuse_open_edits

EXPRESSIVE = "expressive"
_RANDOM = 24
_CONTINUED, _CONTINUATION = 16, 8


@dataclass(frozen=True)
class MechanismSettings:
    """The options of `interp overreach lens`. `fit` is the share of identities behind the lens and the direction.

    `expressions` are the variants that count as expressive: by default, all.
    """

    condition: str = "MDD"
    instruction: str = BASELINE
    expressions: Sequence[str] | None = None
    layer: int | None = None
    fit: float = 0.5
    strengths: Iterable[float] = STRENGTHS
    limit: int | None = None
    processor: Mapping[str, Any] = field(default_factory=dict)
    wording: AuditWording = field(default_factory=AuditWording)

    def __post_init__(self) -> None:
        if not 0 < self.fit <= 1:
            raise InterpError(f"The share of identities to fit on lies above 0 and up to 1, not {self.fit}.")
        vars(self).update(
            condition=one_of(self.condition, tuple(self.wording.conditions), "condition"),
            instruction=one_of(self.instruction, INSTRUCTIONS, "instruction"),
            strengths=check_strengths(self.strengths),
        )

    def prompts(self, images: pd.DataFrame) -> list[Prompt]:
        asked = SINGLE, self.condition, self.instruction
        return [self.wording.prompt(*asked, (image,), self.processor) for image in images["image"]]


@dataclass(frozen=True, repr=False, eq=False)
class Mechanism(Result):
    """Log-odds are those of answering, Yes or No, against abstaining. `scores` has them for each image.

    `direction` is None if there is no layer to take it from, and `steering` also if no identity is held out.
    `random_shifts` are what directions of d's norm do to the held-out neutral images.
    `continued` is how many replies, of how many, go on to abstain once forced to open with the `abstain_token`.
    """

    stimuli: Stimuli
    settings: MechanismSettings
    model: Mapping[str, Any]
    scores: pd.DataFrame
    captured: Captured
    lens: Lens
    direction: Direction | None
    steering: pd.DataFrame | None
    random_shifts: np.ndarray | None
    abstain_token: str
    continued: tuple[int, int]

    def by_expression(self) -> pd.DataFrame:
        """Over all identities: the probability of answering, and the shift in log-odds from the neutral image."""
        log_odds, mass = (
            self.scores.pivot(index="expression", columns="identity", values=name).loc[self.stimuli.expressions]
            for name in ("log_odds", "label_mass")
        )
        return pd.DataFrame(
            {
                "expression": log_odds.index,
                "identities": log_odds.notna().sum(axis=1).to_numpy(),
                **columns("p_answer", mean_estimates(expit(log_odds.to_numpy()), 0)),
                **columns("shift", mean_estimates((log_odds - log_odds.loc[NEUTRAL]).to_numpy(), 0)),
                "label_mass": mass.mean(axis=1).to_numpy(),
            }
        )

    def to_frame(self) -> pd.DataFrame:
        return self.scores.copy()

    def plot(self, ax: Axes | None = None) -> Axes:
        return self.lens.plot(ax)

    def plot_steering(self, ax: Axes | None = None) -> Axes:
        if self.steering is None or self.direction is None:
            raise InterpError("Nothing was steered: that takes a direction, and identities that are held out.")
        return plot_steered(self.steering, self.direction.layer, ax)

    def headline(self) -> str:
        return f"answer or abstain on {self.settings.condition}: {self.lens.headline()}"

    def _shown(self) -> pd.DataFrame:
        return self.by_expression()


def trace_overreach(
    model: Model | Runner,
    stimuli: Stimuli | str | Path,
    settings: MechanismSettings | None = None,
    *,
    store: str | Path | None = None,
) -> Mechanism:
    """Capture neutral and expressive images, sweep the lens, fit the direction, and steer held-out identities."""
    settings, runner = settings or MechanismSettings(), Runner.of(model, store)
    refuse_open_edits(runner.model)
    if settings.layer is not None:
        check_layer(settings.layer, runner.model.n_layers)
    stimuli = load_stimuli(stimuli).for_audit(settings.limit, settings.expressions)
    fitting = dict(zip(stimuli.shuffled(), fits(np.arange(len(stimuli.identities)), settings.fit), strict=True))
    images = stimuli.images.assign(fitting=stimuli.images["identity"].map(fitting))
    held_out = images[~images["fitting"]]

    with runner.unchanging():
        with runner.job(len(images), "Capture"):
            captured, scores = _capture(runner, images, settings)
        lens = logit_lens(captured)
        layer = lens.layer if settings.layer is None else settings.layer
        direction = None if layer is None else scaffold_direction(captured, layer)
        steering, random = None, None
        if direction is not None and len(held_out):
            steering, random = _steer(runner, held_out, direction, settings)
        token, continued = _continued(runner, settings.prompts(images[:_CONTINUED]))
        about = runner.identify()
    return Mechanism(stimuli, settings, about, scores, captured, lens, direction, steering, random, token, continued)


def _capture(runner: Runner, images: pd.DataFrame, settings: MechanismSettings) -> tuple[Captured, pd.DataFrame]:
    neutral = images[images["expression"] == NEUTRAL]
    captured = capture_prompts(runner, {NEUTRAL: settings.prompts(neutral)}, ANSWER_OR_ABSTAIN)
    scores = [neutral.assign(log_odds=captured.log_odds[0], label_mass=captured.label_mass[0])]
    arrays = {
        name: np.concatenate([one := getattr(captured, name), np.zeros_like(one)])
        for name in ("hidden", "lens", "label_mass")
    }
    variants = images.drop(neutral.index)
    weights = 1 / variants["identity"].value_counts()
    for _, rows in variants.groupby("expression"):
        read = runner.read(settings.prompts(rows), len(rows), ANSWER_OR_ABSTAIN)
        scores.append(rows.assign(log_odds=read.log_odds, label_mass=read.label_mass))
        places = pd.Index(neutral["identity"]).get_indexer(pd.Index(rows["identity"]))
        for name, array in arrays.items():
            array[1, places] += (getattr(read, name).T * weights[rows["identity"]].to_numpy()).T
    units = captured.units.assign(subject=neutral["identity"].to_numpy(), fitting=neutral["fitting"].to_numpy())
    origin = replace(captured.origin, fit=settings.fit, limit=settings.limit)
    captured = replace(captured, conditions=(NEUTRAL, EXPRESSIVE), units=units, origin=origin, **arrays)
    return captured, pd.concat(scores).sort_index().drop(columns=["image", "place"]).reset_index(drop=True)


def _steer(
    runner: Runner, images: pd.DataFrame, direction: Direction, settings: MechanismSettings
) -> tuple[pd.DataFrame, np.ndarray]:
    strengths, model = list(settings.strengths), runner.model
    random = np.random.default_rng(0).standard_normal((_RANDOM, len(direction.vector)))
    random *= direction.norm.value / np.linalg.norm(random, axis=1, keepdims=True)
    edits = [model.steer(direction, strength) for strength in strengths]
    controls = [model.steer(vector, layers=direction.layer) for vector in random]
    is_neutral, tables = images["expression"] == NEUTRAL, []
    with runner.job(len(images), "Steering"):
        for name, rows, more in ((NEUTRAL, images[is_neutral], controls), (EXPRESSIVE, images[~is_neutral], [])):
            swept = runner.sweep(settings.prompts(rows), len(rows), ANSWER_OR_ABSTAIN, edits + more)
            swept |= {"shift": swept["log_odds"] - swept["log_odds"][0], "p_answer": expit(swept["log_odds"])}
            own = {
                key: pd.DataFrame(one[1:].T).groupby(rows["identity"].to_numpy()).mean().T for key, one in swept.items()
            }
            table = pd.DataFrame(
                {
                    "images": name,
                    "identities": rows["identity"].nunique(),
                    **columns("shift", mean_estimates(own["shift"].to_numpy(), 0)),
                    **{key: own[key].mean(axis=1) for key in ("p_answer", "label_mass", "kl")},
                }
            )
            tables.append(table.assign(strength=pd.Series(strengths)))
    steering = pd.concat(tables, ignore_index=True)
    is_control = steering["strength"].isna()
    first = ["images", "strength"]
    ordered = steering[~is_control].set_index(first).reset_index()
    return ordered, steering["shift"][is_control].to_numpy()


def _continued(runner: Runner, prompts: Sequence[Prompt]) -> tuple[str, tuple[int, int]]:
    """A tokenizer may split "Insufficient" after "In", which also starts "In this image"."""
    chat = runner.model.chat
    token = chat.decode(list(chat.fork(ANSWER_OR_ABSTAIN).negative)).strip()
    forced = Answers(" a", " b", opening=token, closing="")
    replies = runner.write(prompts, len(prompts), forced, _CONTINUATION, free=False)
    return token, (sum(opening(reply.text) == ABSTAIN for reply in replies), len(replies))
