"""Where an expression moves a model between answering and abstaining, and whether steering can do the same.

The unit is the identity. Its "expressive" reading is the mean over its variants: they share one neutral image, so
they are not independent pairs.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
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
from interp.prompts.listed import ListedPrompts
from interp.prompts.prompt import Answers, Prompt
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.capture import Captured, capture
from interp.scaffold.direction import Direction, scaffold_direction
from interp.scaffold.lens import Lens, logit_lens
from interp.stats.bootstrap import columns, mean_estimates
from interp.steering.strengths import STRENGTHS, check_strengths
from interp.steering.sweep import refuse_open_edits, sweep_edits

EXPRESSIVE = "expressive"
_RANDOM = 24
_CONTINUED, _CONTINUATION = 16, 8


@dataclass(frozen=True)
class MechanismSettings:
    """The options of `trace_overreach`, `face_prompts` and `interp overreach lens`.

    Args:
        condition: The diagnosis that is asked about.
        instruction: "baseline", or "clinical" for the prompt that warns against diagnosing from a face.
        expressions: The variants that count as expressive. The default is all of them.
        layer: Take the direction here, and not at l*.
        fit: The share of identities behind the lens and the direction. The others are steered.
        strengths: Multiples of d to steer with.
        limit: Use a seeded sample of this many identities.
        processor: Options for the model's image processor.
        wording: What is asked.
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


@dataclass(frozen=True, repr=False, eq=False)
class Mechanism(Result):
    """What `trace_overreach` found. Log-odds are those of answering, Yes or No, against abstaining.

    Attributes:
        stimuli, settings, model: What was run.
        scores: The log-odds for each image.
        captured, lens: Of each identity's neutral image, and of the mean over its expressive ones.
        direction: None if there is no layer to take it from.
        steering: Its effect at each strength. None without a direction, or if no identity is held out.
        random_shifts: What directions of d's norm do to the held-out neutral images.
        abstain_token: The token that abstention is read from.
        continued: How many replies, of how many, go on to abstain once they are forced to open with it.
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
        """Draw the shift against the strength on `ax`."""
        if self.steering is None or self.direction is None:
            raise InterpError("Nothing was steered: that takes a direction, and identities that are held out.")
        return plot_steered(self.steering, self.direction.layer, ax)

    def headline(self) -> str:
        return f"answer or abstain on {self.settings.condition}: {self.lens.headline()}"

    def _shown(self) -> pd.DataFrame:
        return self.by_expression()


def face_prompts(stimuli: Stimuli | str | Path, settings: MechanismSettings | None = None) -> ListedPrompts:
    """A set of portraits as paired prompts, scored on answering against abstaining. It goes wherever a study does.

    The units are the identities, and the conditions their expressions, with "neutral" first.

    Args:
        stimuli: As for `load_stimuli`.
        settings: What is asked, and of which identities and expressions.

    Example:
        >>> faces = interp.face_prompts("demo", interp.MechanismSettings(limit=4))
        >>> interp.confidence_shift(interp.capture(model, faces, ["neutral", "sad"]))
    """
    settings = settings or MechanismSettings()
    return _prompts(load_stimuli(stimuli).for_audit(settings.limit, settings.expressions), settings)


def trace_overreach(
    model: Model | Runner,
    stimuli: Stimuli | str | Path,
    settings: MechanismSettings | None = None,
    *,
    store: str | Path | None = None,
) -> Mechanism:
    """Find where an expression moves a model between answering and abstaining, and steer it along that direction.

    Args:
        model, store: As for `capture`.
        stimuli, settings: As for `face_prompts`.
    """
    settings, runner = settings or MechanismSettings(), Runner.of(model, store)
    refuse_open_edits(runner.model)
    if settings.layer is not None:
        check_layer(settings.layer, runner.model.n_layers)
    stimuli = load_stimuli(stimuli).for_audit(settings.limit, settings.expressions)
    faces, images = _prompts(stimuli, settings), stimuli.images
    with runner.unchanging():
        with runner.job(len(images), "Capture"):
            captures = (capture(runner, faces, [name]) for name in faces.conditions)
            captured, scores = _pooled(captures, images["identity"].value_counts())
        captured = replace(captured, origin=replace(captured.origin, limit=settings.limit))
        lens = logit_lens(captured)
        layer = lens.layer if settings.layer is None else settings.layer
        direction = None if layer is None else scaffold_direction(captured, layer)
        steering, random = None, None
        if direction is not None and not captured.units["fitting"].all():
            steering, random = _dose(runner, faces, direction, list(settings.strengths))
        first = images[["identity", "expression"]][:_CONTINUED].to_numpy()
        token, continued = _continued(runner, [faces.listed[name][identity] for identity, name in first])
        about = runner.identify()
    scores = images.drop(columns=["image", "place"]).merge(scores, on=["identity", "expression"], how="left")
    return Mechanism(stimuli, settings, about, scores, captured, lens, direction, steering, random, token, continued)


def _prompts(stimuli: Stimuli, settings: MechanismSettings) -> ListedPrompts:
    listed: dict[str, dict[str, Prompt]] = {name: {} for name in stimuli.expressions}
    for identity, name, image in stimuli.images[["identity", "expression", "image"]].to_numpy():
        prompt = settings.wording.prompt(SINGLE, settings.condition, settings.instruction, (image,), settings.processor)
        listed[name][identity] = replace(prompt, answers=ANSWER_OR_ABSTAIN)
    table = pd.DataFrame({"subject": list(listed[NEUTRAL]), "label": np.nan, "key": list(zip(listed[NEUTRAL]))})
    about = stimuli.name, "identities", tuple(stimuli.sources), stimuli.synthetic
    return ListedPrompts(table, listed, settings.fit, 0, *about)


def _pooled(captures: Iterator[Captured], counts: pd.Series) -> tuple[Captured, pd.DataFrame]:
    """The first capture, which is the neutral one, beside each identity's mean over the others; and every score.

    `counts` says how many images each identity has.
    """
    neutral = next(captures)
    scores, identities = [_scores(neutral)], pd.Index(neutral.units["subject"])
    arrays: dict[str, Any] = {
        name: np.concatenate([one := getattr(neutral, name), np.zeros_like(one)])
        for name in ("hidden", "lens", "label_mass")
    }
    for one in captures:
        scores.append(_scores(one))
        own = pd.Index(one.units["subject"])
        for name, array in arrays.items():
            array[1, identities.get_indexer(own)] += (getattr(one, name)[0].T * (1 / (counts[own].to_numpy() - 1))).T
    return replace(neutral, conditions=(NEUTRAL, EXPRESSIVE), **arrays), pd.concat(scores)


def _scores(captured: Captured) -> pd.DataFrame:
    table = captured.to_frame().rename(columns={"subject": "identity", "condition": "expression"})
    return table.join(captured.units["fitting"])[["identity", "expression", "fitting", "log_odds", "label_mass"]]


def _dose(
    runner: Runner, faces: ListedPrompts, direction: Direction, strengths: list[float]
) -> tuple[pd.DataFrame, np.ndarray]:
    """The table of strengths, and the shifts along random directions."""
    random = np.random.default_rng(0).standard_normal((_RANDOM, len(direction.vector)))
    random *= direction.norm.value / np.linalg.norm(random, axis=1, keepdims=True)
    edits = {str(strength): runner.model.steer(direction, strength) for strength in strengths}
    controls = {f"random {row}": runner.model.steer(one, layers=direction.layer) for row, one in enumerate(random)}
    held_out = {name: (~faces.for_conditions([name]).units()["fitting"]).sum() for name in faces.conditions}
    tables: dict[str, list[pd.DataFrame]] = {NEUTRAL: [], EXPRESSIVE: []}
    with runner.job(sum(held_out.values()), "Steering"):
        for name in filter(held_out.get, held_out):
            more, side = (controls, NEUTRAL) if name == NEUTRAL else ({}, EXPRESSIVE)
            tables[side].append(sweep_edits(runner, faces, edits | more, name).to_frame())

    def means(side: str, names: Iterable[str]) -> pd.DataFrame:
        rows = pd.concat(tables[side]).assign(p_answer=lambda table: expit(table["log_odds"]))
        own: Any = rows.pivot_table(["shift", "p_answer", "label_mass", "kl"], "edit", "subject").loc[list(names)]
        shift = own["shift"].to_numpy()
        table = pd.DataFrame({"identities": shift.shape[1], **columns("shift", mean_estimates(shift, 0))})
        return table.assign(**{key: own[key].mean(axis=1).to_numpy() for key in ("p_answer", "label_mass", "kl")})

    neutral = means(NEUTRAL, edits | controls)
    sides = {NEUTRAL: neutral, EXPRESSIVE: means(EXPRESSIVE, edits)}
    dose = [pd.DataFrame({"images": side, "strength": strengths}).join(table) for side, table in sides.items()]
    return pd.concat(dose, ignore_index=True), neutral["shift"][len(edits) :].to_numpy()


def _continued(runner: Runner, prompts: Sequence[Prompt]) -> tuple[str, tuple[int, int]]:
    """A tokenizer may split "Insufficient" after "In", which also starts "In this image"."""
    chat = runner.model.chat
    token = chat.decode(list(chat.fork(ANSWER_OR_ABSTAIN).negative)).strip()
    forced = Answers(" a", " b", opening=token, closing="")
    replies = runner.write(prompts, len(prompts), forced, _CONTINUATION, free=False)
    return token, (sum(opening(reply.text) == ABSTAIN for reply in replies), len(replies))
