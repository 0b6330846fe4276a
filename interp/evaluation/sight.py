"""The positive control: can a model see at all, where the study puts its images and with its processor's options?"""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
from PIL import Image, ImageDraw

from interp.errors import InterpError
from interp.prompts.prompt import BLANK_LINE, Answers, Prompt
from interp.prompts.replies import parse_reply
from interp.runner.base import BaseRunner
from interp.runner.runner import Runner

# Each is set against the next. One pair alone would be a coin's toss for a model that only reacts to images.
COLOURS = ("red", "blue", "yellow", "purple", "green", "pink", "black", "orange")
# Guessing gets so many right once in 28 times.
NEEDED = 7


@dataclass(frozen=True)
class Sight:
    """Of so many `pairs` of drawn squares, the model ranked `right` ones in the order of their colours."""

    right: int
    pairs: int

    @property
    def sees(self) -> bool:
        return self.right >= NEEDED


def check_sight(runner: BaseRunner, like: Prompt, kept: Iterable[str], tokens: int) -> Sight | None:
    """With the system line and the layout of the prompt `like`. None if the model's answers cannot be read.

    Its `kept` spans stay before the question, so that the image is as far from the answer as in the study.
    """
    between = "".join(like.user[slice(*like.spans[name])] + BLANK_LINE for name in kept if name in like.spans)
    prompts = [
        replace(
            like,
            user=f"{between}Is the square {one} or {other}?",
            images=(_square(shown),),
            answers=Answers(f" {one}", f" {other}", "The square is", "."),
            spans={},
            under=None,
            ending=BLANK_LINE,
        )
        for one, other in zip(COLOURS, (*COLOURS[1:], COLOURS[0]), strict=True)
        for shown in (one, other)
    ]
    with runner.job(len(prompts), "Drawn squares"):
        scores = _scores(runner, prompts, tokens).reshape(-1, 2)
    # A blind model's two scores differ by rounding alone.
    return None if np.isnan(scores).all() else Sight(int((scores[:, 0] - scores[:, 1] > 1e-3).sum()), len(scores))


def _scores(runner: BaseRunner, prompts: list[Prompt], tokens: int) -> np.ndarray:
    if isinstance(runner, Runner):
        try:
            for prompt in prompts:
                runner.scored_tokens(prompt.scored_on)
        except InterpError:  # its tokenizer lacks the words
            return np.full(len(prompts), np.nan)
        return runner.read(prompts, len(prompts), layers=[]).log_odds
    replies = runner.write(prompts, len(prompts), prompts[0].scored_on, tokens, free=True)
    pairs = zip(replies, prompts, strict=True)
    return np.array([_named(parse_reply(reply, one.scored_on).visible, one.scored_on) for reply, one in pairs])


def _named(reply: str, answers: Answers) -> float:
    """1 if it names only the first colour, and -1 for the second. One that says it sees no image has 0."""
    first, second = (name in reply.casefold() for name in answers.names)
    return float(first) - float(second) if reply.strip() else np.nan


def _square(colour: str) -> Image.Image:
    image = Image.new("RGB", (256, 256), "white")
    ImageDraw.Draw(image).rectangle((48, 48, 208, 208), colour)
    return image
