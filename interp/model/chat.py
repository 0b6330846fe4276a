"""Turn prompts into tokens, through the model's own chat template and processor."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

import numpy as np
import torch
import xxhash
from huggingface_hub.errors import StrictDataclassError
from numpy.lib.stride_tricks import sliding_window_view
from PIL.Image import Image

from interp.errors import InterpError, suggest
from interp.model.anatomy import Outline
from interp.model.edits import ANSWER, EVERYWHERE, IMAGE
from interp.model.encoded import PER_TOKEN, Encoded
from interp.model.template import PROBE, Template
from interp.prompts.images import open_image
from interp.prompts.prompt import Answers, Fork, Prompt, find_fork
from interp.prompts.replies import Written

# What a tokenizer decodes part of a character to.
BROKEN = "\ufffd"


class Chat:
    """A model's processor or tokenizer. Prompts are refused, never truncated, when they are too long."""

    def __init__(self, processor: Any, shape: Outline, thinking: bool | None = None) -> None:
        self.processor = processor
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.context: int | None = getattr(shape.config, "max_position_embeddings", None)
        self.takes_images = hasattr(processor, "image_processor")
        self._image_token = getattr(shape.net.config, "image_token_id", None)
        self._forks: dict[Answers, tuple[Fork, dict[str, list[int]]]] = {}
        if self.takes_images and not processor.chat_template:
            raise InterpError("The model's processor has no chat template. Use its instruction-tuned checkpoint.")
        self.template = Template(processor, thinking)

    def fork(self, answers: Answers) -> Fork:
        """The answer tokens, with the labels tokenised as they stand in an assistant turn."""
        return self._fork_and_tails(answers)[0]

    def encode(self, prompt: Prompt, answers: Answers, new_tokens: int = 0) -> Encoded:
        """The prompt with the assistant's opening forced, up to and including the answer position."""
        tails = self._fork_and_tails(answers)[1]
        # A template ends every prompt alike. Without one, the prompt's own end may merge with any of the labels.
        labels = [answers.first] if self.template.exists else tails
        prompts = [self._with_reply(prompt, self._reply(answers, label)) for label in labels]
        for label, one in zip(labels, prompts, strict=True):
            if one.ids[-len(tails[label]) :].tolist() != tails[label]:
                raise InterpError(
                    "The labels are tokenised differently from one prompt to another. If a prompt ends in a space, "
                    "move that to the start of the opening or of the labels."
                )
        return self._cut(prompts[0], drop=len(tails[answers.first]), room=new_tokens)

    def encode_open(self, prompt: Prompt, new_tokens: int) -> Encoded:
        """The prompt up to where the assistant starts to write."""
        return self._cut(self._with_reply(prompt, None), drop=0, room=new_tokens)

    def encode_replies(self, prompt: Prompt, replies: Sequence[Written], end: int) -> tuple[Encoded, list[list[int]]]:
        """The prompt, and the tokens of each reply to it, spaced as the template renders an assistant's message.

        A reply closes with the token `end`, unless it was cut off.
        """
        probe = Prompt(PROBE.user, ending=prompt.ending)
        opened, *turns = (
            self._tokenise(probe, text).ids.tolist()
            for text in ("", *(self.template.message(reply.text) for reply in replies))
        )
        shared = len(list(takewhile(lambda tokens: len(set(tokens)) == 1, zip(opened, *turns, strict=False))))
        tails = [turn[shared:] + [end] * (not reply.cut_off) for turn, reply in zip(turns, replies, strict=True)]
        return self._cut(self._tokenise(prompt, ""), drop=len(opened) - shared, room=max(map(len, tails))), tails

    def end_of_turn(self, ends: Sequence[int | None]) -> int:
        """Of the tokens that stop generation, the one that the template closes a reply with, or else the first."""
        stops = [token for token in (*ends, self.tokenizer.eos_token_id) if token is not None]
        closing = self.tokenizer.encode(self.template.end_of_message(), add_special_tokens=False)
        return next(token for token in closing + stops if token in stops)

    def text(self, prompt: Prompt, answers: Answers) -> str:
        """The string behind `encode`, before any image placeholder is expanded."""
        self.encode(prompt, answers)
        return self._to_answer(self._whole(prompt, answers), answers)

    def continued(self, answers: Answers, tokens: Sequence[int]) -> str:
        """The text of a reply in which `tokens` follow the answer position."""
        shared = list(self.fork(answers).shared)
        forced = self._to_answer(self._reply(answers, answers.first), answers)
        return forced + self.decode([*shared, *tokens])[len(self._whole_characters(shared)) :]

    def span(self, prompt: Prompt, answers: Answers | None, encoded: Encoded, name: str) -> np.ndarray:
        """The positions of the image's tokens, or of those that overlap a named span. No `answers`, no opening."""
        if name == IMAGE:
            if not (pictured := encoded.ids == self._image_token).any():
                raise InterpError("An edit is over the image, but a prompt has none. Use a condition with an image.")
            if "cross_attention_mask" in encoded.extra:
                raise InterpError("This model attends to an image from outside, so no token of its prompt holds it.")
            return np.flatnonzero(pictured)
        if name not in prompt.spans:
            known = ", ".join([ANSWER, EVERYWHERE, IMAGE, *prompt.spans])
            raise InterpError(f"A prompt has no span {name!r} to edit. It has: {known}.")
        if not 0 <= prompt.spans[name][0] <= prompt.spans[name][1] <= len(prompt.user):
            raise InterpError(f"The span {name!r} does not lie within its prompt's text.")
        text = self._whole(prompt, answers)
        system, user = self.template.as_text(prompt.system).strip(), self.template.user_text(prompt)
        # Templates may trim the turn, and `as_text` lengthens it.
        first = text.index(user.strip(), text.index(system) + len(system))
        origin = first - (len(user) - len(user.lstrip()))
        breaks = [] if user == prompt.user else list(self.template.control.finditer(prompt.user))
        start, stop = (origin + end + sum(one.start() < end for one in breaks) for end in prompt.spans[name])
        return _locate(self.tokenizer, text, max(start, first), min(stop, first + len(user.strip())), encoded.ids)

    def decode(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    def _reply(self, answers: Answers, answer: str) -> str:
        """The opening is the study's own markup, and may hold control tokens such as `<think></think>`."""
        return answers.opening + self.template.as_text(answer)

    def _after_generation_prompt(self, prompt: Prompt, reply: str | None) -> str:
        if prompt.reasoning or reply is None:
            return (prompt.reasoning or "") + (reply or "")
        return self.template.forced(reply)

    def _whole(self, prompt: Prompt, answers: Answers | None) -> str:
        reply = None if answers is None else self._reply(answers, answers.first)
        return self.template.generation_prompt(prompt) + self._after_generation_prompt(prompt, reply)

    def _with_reply(self, prompt: Prompt, reply: str | None) -> Encoded:
        rest = self._after_generation_prompt(prompt, reply)
        if not prompt.reasoning:
            return self._tokenise(prompt, rest)
        # The model reasoned from the generation prompt's own tokens, so those are kept.
        return self._tokenise(prompt, "").followed_by(self.tokenizer.encode(rest, add_special_tokens=False))

    def _to_answer(self, text: str, answers: Answers) -> str:
        """Cut text that ends in the first answer at the answer position."""
        fork, tails = self._fork_and_tails(answers)
        shared = list(fork.shared)
        after = len(self.decode(shared + tails[answers.first])) - len(self._whole_characters(shared))
        return text[: max(len(text) - after, 0)]

    def _whole_characters(self, ids: list[int]) -> str:
        """Labels may part inside a character, whose first bytes are then shared."""
        return next(text for end in range(len(ids), -1, -1) if not (text := self.decode(ids[:end])).endswith(BROKEN))

    def _fork_and_tails(self, answers: Answers) -> tuple[Fork, dict[str, list[int]]]:
        """A closed label's tail is its tokens after the answer position."""
        if answers not in self._forks:
            labels = [label + answers.closing for label in answers.positive + answers.negative]
            # A digit at its end, unlike a full stop, merges with neither words nor signs.
            probe = PROBE if self.template.exists else Prompt("Classify 1")
            tokens = {label: self._with_reply(probe, self._reply(answers, label)).ids.tolist() for label in labels}
            fork = find_fork(answers, tokens.__getitem__)
            self._forks[answers] = fork, {label: ids[len(fork.shared) :] for label, ids in tokens.items()}
        return self._forks[answers]

    def _cut(self, prompt: Encoded, drop: int, room: int) -> Encoded:
        if (length := len(prompt) - drop) < 1:
            raise InterpError("A prompt is empty, so there is no token to answer from.")
        if self.context is not None and length + room > self.context:
            reply = f" and up to {room} for the reply" if room else ""
            raise InterpError(
                f"A prompt has {length:,} tokens{reply}, more than the model's context of {self.context:,}. "
                "Prompts are never truncated: use fewer variables, a shorter preamble or smaller images."
            )
        extra = {name: value[:, :length] if name in PER_TOKEN else value for name, value in prompt.extra.items()}
        return Encoded(prompt.ids[:length], prompt.pixels[:length], extra)

    def _tokenise(self, prompt: Prompt, rest: str) -> Encoded:
        """The generation prompt, and `rest` after it."""
        if prompt.images and not self.takes_images:
            raise InterpError("A prompt has an image, but the model reads text only. Use a vision-language model.")
        text, images = self.template.generation_prompt(prompt) + rest, list(map(open_image, prompt.images))
        inputs = self._process(prompt, text, images) if self.template.exists else self.tokenizer([text], verbose=False)
        extra = {name: torch.as_tensor(value) for name, value in inputs.items() if name != "attention_mask"}
        ids = extra.pop("input_ids")[0].numpy().astype(np.int32)
        if all(name in PER_TOKEN and not value.any() for name, value in extra.items()):
            return Encoded.of_text(ids)
        return Encoded(ids, _pixel_hashes(ids == self._image_token, images, prompt), extra)

    def _process(self, prompt: Prompt, text: str, images: list[Image]) -> Any:
        """The processor takes finished text as a template's output, and so adds special tokens by its own rule."""
        options: dict[str, Any] = {}
        if self.takes_images:
            # With no options at all, SmolVLM's processor warns of its own defaults for every prompt.
            options["processor_kwargs"] = {"return_tensors": "pt"} | (self._image_options(prompt) if images else {})
        if getattr(self.tokenizer, "sanitize_control_tokens", False):
            options["sanitize_control_tokens"] = False
        try:
            return self.processor.apply_chat_template(
                self.template.messages(prompt, images),
                chat_template="{{ finished }}",
                finished=text,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
                **options,
            )
        except (StrictDataclassError, ValueError) as error:
            if not images:
                raise
            cause = " ".join(str(error).split())[:300]
            raise InterpError(f"The model's processor refused an image or its options: {cause}") from None

    def _image_options(self, prompt: Prompt) -> dict[str, Any]:
        known = self.processor.image_processor.valid_kwargs.__annotations__
        for name in prompt.image_options:
            if name not in known:
                raise InterpError(f"This model's image processor has no option {name!r}.{suggest(name, known)}")
        return dict(prompt.image_options)


def _locate(tokenizer: Any, text: str, start: int, stop: int, ids: np.ndarray) -> np.ndarray:
    """The positions in `ids` of the tokens that overlap `text[start:stop]`.

    A processor adds special tokens and expands images, so `ids` is not simply `text` tokenised. The stretch's tokens
    are therefore found by their offsets in `text`, and then by their rank among equal runs of tokens.
    """
    if start >= stop:
        return np.arange(0)
    if not tokenizer.is_fast:
        raise InterpError("This model's tokenizer gives no offsets, so spans cannot be found in its prompts.")
    plain = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    tokens, offsets = np.array(plain["input_ids"]), np.array(plain["offset_mapping"])
    inside = np.flatnonzero((offsets[:, 0] < stop) & (offsets[:, 1] > start))
    if len(inside):
        run = tokens[inside[0] : inside[-1] + 1]
        # The tokens stop at the answer position, which is before the text's end.
        earlier, found = _starts(tokens[: inside[-1]], run), _starts(ids, run)
        if len(earlier) < len(found) <= len(_starts(tokens, run)):
            return found[len(earlier)] + np.arange(len(run))
    raise InterpError("A span cannot be found among the prompt's tokens: the processor tokenises it another way.")


def _starts(tokens: np.ndarray, run: np.ndarray) -> np.ndarray:
    if len(tokens) < len(run):
        return np.arange(0)
    windows = sliding_window_view(tokens, len(run))
    return np.array([one for one in np.flatnonzero(windows[:, 0] == run[0]) if (windows[one] == run).all()], dtype=int)


def _pixel_hashes(pictured: np.ndarray, images: Sequence[Image], prompt: Prompt) -> np.ndarray:
    """For each token, a hash of the images that it may depend on.

    Images of one size have as many tokens each, and none is padded to another's. Of other images, or where the
    tokens cannot be told from text, every token stands for all of them.
    """
    digest, so_far = xxhash.xxh3_64(repr(sorted(prompt.image_options.items())).encode()), []
    for image in images:
        digest.update(repr(image.size).encode() + image.tobytes())
        so_far.append(digest.intdigest())
    hashes, places = np.zeros(len(pictured), dtype=np.uint64), np.flatnonzero(pictured)
    hashes[places if len(places) else slice(None)] = digest.intdigest()
    if len({one.size for one in images}) == 1 and len(places) % len(images) == 0:
        hashes[places] = np.repeat(np.array(so_far, dtype=np.uint64), len(places) // len(images))
    return hashes
