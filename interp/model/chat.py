"""Turn prompts into tokens, through the model's own chat template and processor."""

import re
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile
from typing import Any

import numpy as np
import torch
from huggingface_hub.errors import StrictDataclassError
from jinja2 import TemplateError
from torch import Tensor

from interp.errors import InterpError, first_line, suggest
from interp.model.anatomy import Anatomy
from interp.model.edits import ANSWER, EVERYWHERE, IMAGE
from interp.model.encoded import PER_TOKEN, Encoded
from interp.model.spans import locate
from interp.prompts.images import open_image
from interp.prompts.prompt import ZERO_WIDTH_SPACE, Answers, Fork, Prompt, find_fork
from interp.prompts.replies import Written, opened_reasoning

_PRINTED_PART = "{'type': 'text'"


class Chat:
    """A model's processor or tokenizer. Prompts are refused, never truncated, when they are too long."""

    def __init__(self, processor: Any, anatomy: Anatomy) -> None:
        self.processor = processor
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.context: int | None = getattr(anatomy.config, "max_position_embeddings", None)
        self.takes_images = hasattr(processor, "image_processor")
        self._image_token = getattr(anatomy.net.config, "image_token_id", None)
        self._forks: dict[Answers, tuple[Fork, list[int]]] = {}
        if self.takes_images and not processor.chat_template:
            raise InterpError("The model's processor has no chat template. Use its instruction-tuned checkpoint.")
        self._in_parts = self._roles_taking_parts()
        control = [
            token.content
            for token in self.tokenizer.added_tokens_decoder.values()
            if len(token.content) > 1 and (token.special or token.content[0] in "<[")
        ]
        self._control = re.compile("(?=" + ("|".join(map(re.escape, control)) or "(?!)") + ")(.)", re.DOTALL)

    def fork(self, answers: Answers) -> Fork:
        """The answer tokens, with the labels tokenised as they stand in an assistant turn."""
        return self._fork_and_tail(answers)[0]

    def encode(self, prompt: Prompt, answers: Answers, new_tokens: int = 0) -> Encoded:
        """The prompt with the assistant's opening forced, up to and including the answer position."""
        _, tail = self._fork_and_tail(answers)
        reply = self._reply(answers, answers.first)
        inputs = self._tokenise(prompt, None if prompt.reasoning else reply)
        # Templates tend to strip reasoning from an assistant's message, so it is put after the open turn.
        more = self.tokenizer.encode(prompt.reasoning + reply, add_special_tokens=False) if prompt.reasoning else []
        if [*inputs["input_ids"][0].tolist(), *more][-len(tail) :] != tail:
            raise InterpError("The chat template tokenises the answer differently from one prompt to another.")
        if not more:
            return self._cut(inputs, drop=len(tail) - 1, room=new_tokens)
        more = more[: len(more) - len(tail) + 1]
        return self._cut(inputs, drop=0, room=len(more) + new_tokens).followed_by(more)

    def encode_open(self, prompt: Prompt, new_tokens: int) -> Encoded:
        """The prompt up to where the assistant starts to write."""
        return self._cut(self._tokenise(prompt, None), drop=0, room=new_tokens)

    def encode_replies(self, prompt: Prompt, replies: Sequence[Written], end: int) -> tuple[Encoded, list[list[int]]]:
        """The prompt, and the tokens of each reply to it, spaced as the template renders an assistant's message.

        A reply closes with the token `end`, unless it was cut off.
        """
        opened, *turns = (
            self._tokenise(Prompt("Classify."), text)["input_ids"][0].tolist()
            for text in (None, *(self._as_text(reply.text) for reply in replies))
        )
        shared = len(list(takewhile(lambda tokens: len(set(tokens)) == 1, zip(opened, *turns, strict=False))))
        tails = [turn[shared:] + [end] * (not reply.cut_off) for turn, reply in zip(turns, replies, strict=True)]
        return self._cut(self._tokenise(prompt, None), drop=len(opened) - shared, room=max(map(len, tails))), tails

    def end_of_turn(self, ends: Sequence[int | None]) -> int:
        """Of the tokens that stop generation, the one that the template closes a reply with, or else the first."""
        stops = [token for token in (*ends, self.tokenizer.eos_token_id) if token is not None]
        closed = ""
        if self.processor.chat_template:
            messages = self._messages(Prompt("Classify."), "probe", [])["conversation"]
            closed = self.processor.apply_chat_template(messages, tokenize=False).rpartition("probe")[2]
        return next(
            token for token in self.tokenizer.encode(closed, add_special_tokens=False) + stops if token in stops
        )

    def text(self, prompt: Prompt, answers: Answers) -> str:
        """The string behind `encode`, before any image placeholder is expanded."""
        self.encode(prompt, answers)
        return self._to_answer(self._render(prompt, self._reply(answers, answers.first)), answers)

    def opening(self, answers: Answers) -> str:
        """The part of a reply that is forced."""
        return self._to_answer(self._reply(answers, answers.first), answers)

    def opened_reasoning(self) -> str:
        """The start of a reasoning block, if the template writes that for the model."""
        return opened_reasoning(self._render(Prompt("Classify."), None))

    def span(self, prompt: Prompt, answers: Answers | None, encoded: Encoded, name: str) -> np.ndarray:
        """The positions of the image's tokens, or of those that overlap a named span. No `answers`, no opening."""
        if name == IMAGE:
            if not (pictured := encoded.ids == self._image_token).any():
                raise InterpError("An edit is over the image, but a prompt has none. Use a condition with an image.")
            return np.flatnonzero(pictured)
        if name not in prompt.spans:
            known = ", ".join([ANSWER, EVERYWHERE, IMAGE, *prompt.spans])
            raise InterpError(f"A prompt has no span {name!r} to edit. It has: {known}.")
        if not 0 <= prompt.spans[name][0] <= prompt.spans[name][1] <= len(prompt.user):
            raise InterpError(f"The span {name!r} does not lie within its prompt's text.")
        text = self._render(prompt, None if answers is None else self._reply(answers, answers.first))
        system, user = self._as_text(prompt.system).strip(), self._as_text(prompt.user)
        # Templates may trim the turn, and `_as_text` lengthens it.
        first = text.index(user.strip(), text.index(system) + len(system))
        origin, breaks = first - (len(user) - len(user.lstrip())), list(self._control.finditer(prompt.user))
        start, stop = (origin + end + sum(one.start() < end for one in breaks) for end in prompt.spans[name])
        return locate(self.tokenizer, text, max(start, first), min(stop, first + len(user.strip())), encoded.ids)

    def decode(self, ids: list[int]) -> str:
        return self.tokenizer.decode(ids, clean_up_tokenization_spaces=False)

    def _to_answer(self, text: str, answers: Answers) -> str:
        """Cut text that ends in the first answer at the answer position."""
        _, tail = self._fork_and_tail(answers)
        return text[: max(len(text) - len(self.decode(tail)) + len(self.decode(tail[:1])), 0)]

    def _fork_and_tail(self, answers: Answers) -> tuple[Fork, list[int]]:
        """The tail is the answer position's token and those that the first answer adds after it."""
        if answers not in self._forks:

            def in_context(answer: str) -> list[int]:
                return self._tokenise(Prompt("Classify."), self._reply(answers, answer))["input_ids"][0].tolist()

            fork = find_fork(answers, in_context)
            self._forks[answers] = fork, in_context(answers.first)[len(fork.shared) - 1 :]
        return self._forks[answers]

    def _cut(self, inputs: dict[str, Tensor], drop: int, room: int) -> Encoded:
        length = inputs["input_ids"].shape[1] - drop
        if self.context is not None and length + room > self.context:
            reply = f" and up to {room} for the reply" if room else ""
            raise InterpError(
                f"A prompt has {length:,} tokens{reply}, more than the model's context of {self.context:,}. "
                "Prompts are never truncated: use fewer variables, a shorter preamble or smaller images."
            )
        ids = inputs["input_ids"][0, :length].numpy().astype(np.int32)
        extra = {
            name: value[:, :length] if name in PER_TOKEN else value
            for name, value in inputs.items()
            if name not in ("input_ids", "attention_mask")
        }
        if all(name in PER_TOKEN and not value.any() for name, value in extra.items()):
            return Encoded.of_text(ids)
        return Encoded(ids, int(np.argmax(ids == self._image_token)), extra)

    def _as_text(self, text: str) -> str:
        """Break up anything that the tokenizer would take for a control token, such as `<image>`."""
        return self._control.sub(rf"\1{ZERO_WIDTH_SPACE}", text)

    def _reply(self, answers: Answers, answer: str) -> str:
        """The opening is the study's own markup, and may hold control tokens such as `<think></think>`."""
        return answers.opening + self._as_text(answer)

    def _roles_taking_parts(self) -> tuple[str, ...]:
        """Whose content is a list of parts. GLM-4.1V's template would print a list from any role but the user's."""
        if not self.takes_images:
            return ()
        parts = [{"type": "text", "text": "probe"}]
        user = {"role": "user", "content": parts}
        roles = ["user"]
        for role, order in (("system", 1), ("assistant", -1)):
            with suppress(TemplateError, TypeError):
                messages = [{"role": role, "content": parts}, user][::order]
                if repr(parts) not in self.processor.apply_chat_template(messages, tokenize=False):
                    roles.append(role)
        return tuple(roles)

    def _messages(self, prompt: Prompt, reply: str | None, images: list[Any]) -> dict[str, Any]:
        turns = [("system", self._as_text(prompt.system))] if prompt.system else []
        turns += [("user", self._as_text(prompt.user))] + ([] if reply is None else [("assistant", reply)])
        messages = []
        for role, text in turns:
            pictures = [{"type": "image", "image": image} for image in images if role == "user"]
            content = [{"type": "text", "text": text}, *pictures] if role in self._in_parts else text
            messages.append({"role": role, "content": content})
        return {
            "conversation": messages,
            "add_generation_prompt": reply is None,
            "continue_final_message": reply is not None,
        }

    def _render(self, prompt: Prompt, reply: str | None) -> str:
        if prompt.reasoning and reply is not None:
            return self._render(prompt, None) + prompt.reasoning + reply
        if not self.processor.chat_template:
            parts = map(self._as_text, [*filter(None, [prompt.system]), prompt.user])
            return "\n\n".join([*parts, reply or ""])
        hint = ' If it has no system role, set system = "" under [prompt].' if prompt.system else ""
        try:
            text = self.processor.apply_chat_template(
                **self._messages(prompt, reply, list(prompt.images)), tokenize=False
            )
        except (TemplateError, ValueError) as error:
            # Not chained, and cut at its first sentence: transformers quotes the whole prompt.
            cause = first_line(error).split(". ")[0].split("! ")[0]
            raise InterpError(f"The model's chat template refused the prompt: {cause}.{hint}") from None
        kept = all(self._as_text(part).strip() in text for part in (prompt.system, prompt.user))
        if not kept or text.count(_PRINTED_PART) > (prompt.system + prompt.user).count(_PRINTED_PART):
            raise InterpError(f"The model's chat template garbles or leaves out part of the prompt.{hint}")
        return text

    def _tokenise(self, prompt: Prompt, reply: str | None) -> dict[str, Tensor]:
        if prompt.images and not self.takes_images:
            raise InterpError("A prompt has an image, but the model reads text only. Use a vision-language model.")
        text = self._render(prompt, reply)
        if not self.processor.chat_template:
            return dict(self.tokenizer(text, return_tensors="pt", verbose=False))
        options = {"processor_kwargs": self._image_options(prompt)} if prompt.images else {}
        messages = self._messages(prompt, reply, [open_image(image) for image in prompt.images])
        try:
            inputs = self.processor.apply_chat_template(
                **messages, tokenize=True, return_dict=True, return_tensors="pt", **options
            )
        except (StrictDataclassError, ValueError) as error:
            if not prompt.images:
                raise
            cause = " ".join(str(error).split())[:300]
            raise InterpError(f"The model's processor refused an image or its options: {cause}") from None
        return {name: torch.as_tensor(value) for name, value in inputs.items()}

    def _image_options(self, prompt: Prompt) -> dict[str, Any]:
        known = self.processor.image_processor.valid_kwargs.__annotations__
        for name in prompt.image_options:
            if name not in known:
                raise InterpError(f"This model's image processor has no option {name!r}.{suggest(name, known)}")
        return dict(prompt.image_options)
