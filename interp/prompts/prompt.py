"""A prompt and the answers that it is scored on, independent of any model."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, Literal, TypeVar, get_args

from PIL.Image import Image

from interp.errors import InterpError

OPENING = '{"category": "'
CLOSING = '",'
# Put into text that a tokenizer would take for a control token.
ZERO_WIDTH_SPACE = "\u200b"
BLANK_LINE = "\n\n"
ImagePosition = Literal["first", "last"]
IMAGE_POSITIONS = get_args(ImagePosition)
FIRST: Final = "first"

Part = TypeVar("Part")


@dataclass(frozen=True, repr=False)  # no repr: a prompt holds a record, and reprs end up in logs
class Prompt:
    """One user turn. Its images come before its text, as models are trained, unless `image_position` is "last".
    `image_options` go to the model's image processor.

    For edits, `spans` names stretches of `user` by their start and end in characters, and `under` gives the same
    unit's prompt under another condition. `reasoning` is what the model wrote before the forced opening, or None
    if it has not been asked. `ending` sets the reply apart from the text, for a model that has no chat template.
    """

    user: str
    system: str = ""
    images: tuple[Path | Image, ...] = ()
    image_options: Mapping[str, Any] = field(default_factory=dict)
    spans: Mapping[str, tuple[int, int]] = field(default_factory=dict)
    under: Callable[[str], "Prompt"] | None = field(default=None, compare=False)
    reasoning: str | None = None
    image_position: str = FIRST
    ending: str = ""

    def __post_init__(self) -> None:
        check_image_position(self.image_position)

    def in_order(self, text: Part, images: Sequence[Part]) -> list[Part]:
        """The parts of the user's turn, in whatever form a template or a server takes them."""
        return [*images, text] if self.image_position == FIRST else [text, *images]


def check_image_position(position: str) -> str:
    if position not in IMAGE_POSITIONS:
        raise InterpError(f"Unknown image position {position!r}: choose from {', '.join(IMAGE_POSITIONS)}.")
    return position


@dataclass(frozen=True, init=False)
class Answers:
    """Two sets of answers, and the assistant's text around them.

    `closing` follows an answer when it is tokenised, so that "Control" can be told from "Control group".
    """

    positive: tuple[str, ...]
    negative: tuple[str, ...]
    opening: str
    closing: str

    def __init__(
        self,
        positive: str | Sequence[str],
        negative: str | Sequence[str],
        opening: str = OPENING,
        closing: str = CLOSING,
    ) -> None:
        sides = [(side,) if isinstance(side, str) else tuple(side) for side in (positive, negative)]
        if not all(side and all(label.strip() for label in side) for side in sides):
            raise InterpError("The positive and the negative label must not be empty.")
        folded = [{label.strip().casefold() for label in side} for side in sides]
        if same := folded[0] & folded[1]:
            raise InterpError(f"The positive and the negative label are identical: {min(same)!r}.")
        vars(self).update(positive=sides[0], negative=sides[1], opening=opening, closing=closing)

    @property
    def first(self) -> str:
        """The first positive answer, closed. Any answer would do to find the tokens before the fork."""
        return self.positive[0] + self.closing


@dataclass(frozen=True)
class Fork:
    """Where the answers part. `shared` ends at the answer position; the two sets are the next tokens."""

    shared: tuple[int, ...]
    positive: tuple[int, ...]
    negative: tuple[int, ...]


def find_fork(answers: Answers, tokenise: Callable[[str], Sequence[int]]) -> Fork:
    """Find the last token that all answers share. `tokenise` puts an answer in its context."""
    labels = answers.positive + answers.negative
    sequences = [tokenise(label + answers.closing) for label in labels]
    for position, tokens in enumerate(zip(*sequences, strict=False)):
        if len(set(tokens)) == 1:
            continue
        positive, negative = set(tokens[: len(answers.positive)]), set(tokens[len(answers.positive) :])
        if positive & negative:
            break
        return Fork(tuple(sequences[0][:position]), tuple(sorted(positive)), tuple(sorted(negative)))
    raise InterpError(
        f"No single token tells {list(answers.positive)} from {list(answers.negative)} with this model's "
        "tokenizer. Reword the labels."
    )
