"""A prompt and the answers that it is scored on, independent of any model."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, Literal, TypeVar, get_args

from PIL.Image import Image
from xxhash import xxh3_128_hexdigest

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
    """One user turn, for wherever a bare string is not enough.

    Args:
        user: The user's text.
        system: The system line, if any.
        images: Paths or PIL images.
        image_options: For the model's image processor, such as `{"do_image_splitting": False}`.
        spans: Named stretches of `user`, each a start and an end in characters. Edits take a name as `at=`. The span
            "preamble" is what the null and the phrase probe replace.
        image_position: "first" puts the images before the text, as models are trained. "last" is the paper's order.
        ending: Sets the reply apart from the text, for a model that has no chat template.
        answers, under: Set by the data that the prompt is part of: what it is scored on, and a function that gives
            the same unit's prompt under another condition.
        reasoning: Set by a runner: what the model wrote before the forced opening.

    Example:
        >>> interp.Prompt("I doubt it. Is ice warm?", spans={"preamble": (0, 11)})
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
    answers: "Answers | None" = field(default=None, compare=False)

    def __post_init__(self) -> None:
        check_image_position(self.image_position)
        if not (isinstance(self.user, str) and isinstance(self.system, str)):
            raise InterpError("A prompt's user and system parts must be text. In a table, look for an empty cell.")
        images: Any = self.images if isinstance(self.images, tuple | list) else [self.images]
        if not all(isinstance(one, str | Path | Image) for one in images):
            raise InterpError("A prompt's images must be paths or PIL images.")
        vars(self)["images"] = tuple(Path(one) if isinstance(one, str) else one for one in images)

    def in_order(self, text: Part, images: Sequence[Part]) -> list[Part]:
        """The `text` and `images` of the user's turn, in whatever form a template or a server takes them."""
        return [*images, text] if self.image_position == FIRST else [text, *images]

    def content(self) -> str:
        """Equal for two prompts that show a model the same."""
        images = [xxh3_128_hexdigest(one.tobytes()) if isinstance(one, Image) else str(one) for one in self.images]
        layout = (self.image_position, sorted(self.image_options.items())) if images else ()
        return repr((self.user, self.system, self.ending, images, layout))

    @property
    def scored_on(self) -> "Answers":
        """Its answers, which it must have by the time that it runs."""
        if self.answers is None:
            raise InterpError("A prompt has no answers to be scored on.")
        return self.answers


def check_image_position(position: str) -> str:
    if position not in IMAGE_POSITIONS:
        raise InterpError(f"Unknown image position {position!r}: choose from {', '.join(IMAGE_POSITIONS)}.")
    return position


@dataclass(frozen=True, init=False)
class Answers:
    """What a prompt is scored on. The score is the log-odds of `positive` against `negative`, where they first differ.

    Args:
        positive, negative: An answer each, or several, whose probabilities are added.
        opening: The start of the model's reply, which is forced. The default opens a JSON object.
        closing: What follows an answer when it is tokenised, so that "Control" can be told from "Control group".

    Example:
        >>> interp.Answers("B", ["A", "C", "D"], opening="Answer: ", closing="")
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
        sides = [tuple(x) if isinstance(x, Iterable) and not isinstance(x, str) else (x,) for x in (positive, negative)]
        if not (isinstance(opening, str) and isinstance(closing, str)):
            raise InterpError('The opening and the closing must be text. For none, give "".')
        if not all(side and all(isinstance(label, str) and label.strip() for label in side) for side in sides):
            raise InterpError("The positive and the negative label must be text, and must not be empty.")
        folded = [{label.strip().casefold() for label in side} for side in sides]
        if same := folded[0] & folded[1]:
            raise InterpError(f"The positive and the negative label are identical: {min(same)!r}.")
        vars(self).update(positive=sides[0], negative=sides[1], opening=opening, closing=closing)

    @property
    def names(self) -> tuple[str, str]:
        """What to call the positive and the negative class."""
        return class_name(self.positive), class_name(self.negative)

    @property
    def first(self) -> str:
        """The first positive answer, closed. Any answer would do to find the tokens before the fork."""
        return self.positive[0] + self.closing


def class_name(labels: Sequence[str]) -> str:
    """The same in whatever order they were listed."""
    return " or ".join(sorted(label.strip() for label in labels))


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
