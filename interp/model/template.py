"""A prompt as the text that a model was trained to continue: its own generation prompt, and what is forced after it."""

import re
from contextlib import suppress
from typing import Any

from jinja2 import TemplateError
from transformers.utils.chat_template_utils import _get_template_variables

from interp.errors import InterpError, first_line
from interp.prompts.prompt import BLANK_LINE, ZERO_WIDTH_SPACE, Prompt
from interp.prompts.replies import REASONING_MARKS, after_reasoning, opened_reasoning

PROBE = Prompt("Classify.")
_REPLY, _PRINTED_PART = "probe", "{'type': 'text'"
# The variables by which templates switch thinking.
_SWITCHES = ("enable_thinking", "thinking")


class Template:
    """A processor's chat template, with its thinking switched on or off, or left as it is for None.

    `opened` is the start of a reasoning block, if the generation prompt ends in one. It is `closed` if it ends one.
    """

    def __init__(self, processor: Any, thinking: bool | None) -> None:
        self.processor, self.exists = processor, bool(processor.chat_template)
        tokens = getattr(processor, "tokenizer", processor).added_tokens_decoder.values()
        control = [one.content for one in tokens if len(one.content) > 1 and (one.special or one.content[0] in "<[")]
        self.control = re.compile("(?=" + ("|".join(map(re.escape, control)) or "(?!)") + ")(.)", re.DOTALL)
        source = processor.chat_template or ""
        source = source.get("default", "") if isinstance(source, dict) else source
        known = () if thinking is None else _get_template_variables(source)
        self._switches = {name: thinking for name in _SWITCHES if name in known}
        self._in_parts = self._roles_taking_parts()

        self._closing = ""
        generation = self.generation_prompt(PROBE)
        self.opened = opened_reasoning(generation)
        # What leads from the generation prompt to an answer that has no reasoning before it.
        self._direct = self._before_a_message(generation)
        if self.opened and after_reasoning(self.opened + self._direct) is None:
            space = self.opened[len(self.opened.rstrip()) :]
            self._direct = space + REASONING_MARKS[self.opened.rstrip()] + space * 2
        if self.opened and thinking is False:
            self._closing, self.opened, self._direct = self._direct, "", ""
        turn = self.generation_prompt(PROBE).rpartition(PROBE.user)[2]
        self.closed = after_reasoning(turn) not in (None, turn)

    def as_text(self, text: str) -> str:
        """Break up anything that the tokenizer would take for a control token, such as `<image>`."""
        return self.control.sub(rf"\1{ZERO_WIDTH_SPACE}", text)

    def user_text(self, prompt: Prompt) -> str:
        """With no template, system line or record, the text is the whole prompt, and may type its control tokens."""
        is_whole = not (self.exists or prompt.system or "record" in prompt.spans)
        return prompt.user if is_whole else self.as_text(prompt.user)

    def generation_prompt(self, prompt: Prompt) -> str:
        """Up to where the assistant starts to write. Without a template, that is the text as it was typed."""
        if not self.exists:
            return (prompt.system and self.as_text(prompt.system) + BLANK_LINE) + self.user_text(prompt) + prompt.ending
        hint = ' If it has no system role, set system = "" under [prompt].' if prompt.system else ""
        try:
            text = self._apply(self.messages(prompt, list(prompt.images)), add_generation_prompt=True)
        except (TemplateError, ValueError) as error:
            # Not chained, and cut at its first sentence: transformers quotes the whole prompt.
            cause = first_line(error).split(". ")[0].split("! ")[0]
            raise InterpError(f"The model's chat template refused the prompt: {cause}.{hint}") from None
        kept = all(self.as_text(part).strip() in text for part in (prompt.system, prompt.user))
        if not kept or text.count(_PRINTED_PART) > (prompt.system + prompt.user).count(_PRINTED_PART):
            raise InterpError(f"The model's chat template garbles or leaves out part of the prompt.{hint}")
        return text + self._closing

    def forced(self, reply: str) -> str:
        """What follows the generation prompt in a reply that starts so. The answer is never inside a reasoning block.

        The reply may bring a block of its own, of which nothing is repeated that the template has already written.
        """
        mark, visible = starting_mark(reply), after_reasoning(reply)
        if self.opened:
            return self._direct + reply if visible == reply else reply.lstrip().removeprefix(mark)
        if self.closed and mark and visible is not None:
            return self._direct + visible.lstrip()
        # A template may put an empty block in every message, also for a model that never writes one.
        return reply if starting_mark(self._direct) else self._direct + reply

    def message(self, reply: str) -> str:
        """What follows the generation prompt in a whole message without reasoning, as training would see it."""
        return self._direct + self.as_text(reply)

    def empty_reasoning(self, mark: str) -> str:
        """For a model that starts to reason with this mark, and has no switch."""
        return self._direct if self._direct.strip() else self._direct + mark + REASONING_MARKS[mark]

    def end_of_message(self) -> str:
        return self._apply(self.messages(PROBE, [], _REPLY)).rpartition(_REPLY)[2] if self.exists else ""

    def messages(self, prompt: Prompt, images: list[Any], reply: str | None = None) -> list[dict[str, Any]]:
        turns = [("system", prompt.system)] * bool(prompt.system) + [("user", prompt.user)]
        messages = []
        for role, text in turns + ([] if reply is None else [("assistant", reply)]):
            pictures = [{"type": "image", "image": image} for image in images if role == "user"]
            parts = prompt.in_order({"type": "text", "text": self.as_text(text)}, pictures)
            messages.append({"role": role, "content": parts if role in self._in_parts else self.as_text(text)})
        return messages

    def _apply(self, messages: list[dict[str, Any]], **options: Any) -> str:
        return self.processor.apply_chat_template(messages, tokenize=False, **self._switches, **options)

    def _before_a_message(self, generation: str) -> str:
        """What the template writes between its generation prompt and the assistant's text, such as SmolVLM's space."""
        with suppress(TemplateError, ValueError):
            whole = self._apply(self.messages(PROBE, [], _REPLY)) if self.exists else ""
            if whole.startswith(generation):
                return whole[len(generation) :].rpartition(_REPLY)[0]
        return ""

    def _roles_taking_parts(self) -> tuple[str, ...]:
        """Whose content is a list of parts. GLM-4.1V's template would print a list from any role but the user's."""
        if not hasattr(self.processor, "image_processor"):
            return ()
        parts = [{"type": "text", "text": _REPLY}]
        user = {"role": "user", "content": parts}
        roles = ["user"]
        for role, order in (("system", 1), ("assistant", -1)):
            with suppress(TemplateError, TypeError):
                if repr(parts) not in self._apply([{"role": role, "content": parts}, user][::order]):
                    roles.append(role)
        return tuple(roles)


def starting_mark(reply: str) -> str:
    """The mark by which a reply starts with reasoning, if it does."""
    return next((mark for mark in REASONING_MARKS if reply.lstrip().startswith(mark)), "")
