"""What comes before a model's answer: its own reasoning, an empty block if thinking is off, or nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

from interp.errors import InterpError
from interp.model.edits import ANSWER, Edit
from interp.model.model import Model
from interp.prompts.prompt import Answers, Prompt
from interp.prompts.replies import THINKING_TOKENS, Written, after_reasoning

# Enough prompts to fill a batch of replies.
_AT_ONCE = 256


def may_reason(answers: Answers) -> bool:
    """An opening that closes a reasoning block is a study's way to have forced answers without any."""
    return after_reasoning(answers.opening) == answers.opening


def ended(prompt: Prompt | None) -> Prompt:
    """For jobs that need every prompt's answer."""
    if prompt is None:
        raise InterpError(
            "The model's reasoning does not end for one of the prompts, which leaves no answer position. Switch it "
            "off with --no-thinking, or thinking=False."
        )
    return prompt


@dataclass(frozen=True, repr=False, eq=False)
class Reasoner:
    """For a model with this `fingerprint`. `write` gives free replies of at most so many tokens, under some edits."""

    model: Model
    fingerprint: str
    write: Callable[[list[Prompt], int, tuple[Edit, ...]], list[Written]]

    def before_free_replies(self, prompts: Iterable[Prompt]) -> Iterator[Prompt]:
        """A free reply brings its own reasoning, unless thinking is off."""
        return (self._with(prompt, self._given(prompt)) for prompt in prompts)

    def before_answers(self, prompts: Iterable[Prompt], edits: Sequence[Edit] = ()) -> Iterator[Prompt | None]:
        """Each prompt with the reasoning that the model writes under `edits`, or None if that does not end."""
        waiting = iter(prompts)
        # An edit at the answer position changes nothing before it.
        earlier = tuple(edit for edit in edits if edit.at != ANSWER)
        tokens = min(THINKING_TOKENS, (self.model.chat.context or 2 * THINKING_TOKENS) // 2)
        while chunk := list(islice(waiting, _AT_ONCE)):
            asked = [self._reasons_first(one) for one in chunk]
            thinkers = [prompt for prompt, is_asked in zip(chunk, asked, strict=True) if is_asked]
            written = iter(self.write(thinkers, tokens, earlier) if thinkers else ())
            for prompt, is_asked in zip(chunk, asked, strict=True):
                if not may_reason(prompt.scored_on):
                    yield prompt
                    continue
                text = next(written).reasoning() if is_asked else self._given(prompt)
                yield None if text is None else self._with(prompt, text)

    def _reasons_first(self, prompt: Prompt) -> bool:
        return prompt.reasoning is None and may_reason(prompt.scored_on) and self.model.thinks(prompt, self.fingerprint)

    def _given(self, prompt: Prompt) -> str:
        """A model that reasons although its template was told not to has an empty block written for it."""
        if prompt.reasoning is not None or self.model.thinking is not False:
            return prompt.reasoning or ""
        mark = self.model.reasoning_mark(prompt, self.fingerprint)
        return mark and self.model.chat.template.empty_reasoning(mark)

    def _with(self, prompt: Prompt, reasoning: str) -> Prompt:
        return replace(prompt, reasoning=reasoning, under=prompt.under and partial(self._under, prompt))

    def _under(self, prompt: Prompt, condition: str) -> Prompt:
        """A patch takes from a prompt that has its own reasoning, written with no edit."""
        assert prompt.under is not None
        return ended(next(self.before_answers([replace(prompt.under(condition), answers=prompt.answers)])))
