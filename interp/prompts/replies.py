"""A generated reply: its reasoning, and where it states its label."""

import re
from dataclasses import dataclass

from interp.prompts.prompt import Answers

# The default limits on a reply, without and with reasoning.
TOKENS, THINKING_TOKENS = 512, 4096
# What starts a reasoning block, and the text that closes it and leads to the answer.
REASONING_MARKS: dict[str, str] = {
    "<think>": "</think>",  # Qwen, GLM, DeepSeek and most others
    "<thinking>": "</thinking>",
    "<thought>": "</thought>",  # EXAONE Deep
    "[THINK]": "[/THINK]",  # Mistral
    "<|channel>thought": "<channel|>",  # Gemma 4
    "<unused94>thought": "<unused95>",  # MedGemma
    "◁think▷": "◁/think▷",  # Kimi
    "<seed:think>": "</seed:think>",  # Seed-OSS
    "<|START_THINKING|>": "<|END_THINKING|>",  # Command A
    "<|begin_of_thought|>": "<|end_of_thought|>",  # OpenThinker
    "<|channel|>analysis<|message|>": "<|end|><|start|>assistant<|channel|>final<|message|>",  # gpt-oss
    "<|content_thinking|>": "<|end_message|><|message_model|><|content_text|>",  # Inkling
    "to=self<|message|>": "<|eom|><|start|>assistant to=user<|message|>",  # Muse
}
REASONING_STARTS = tuple(REASONING_MARKS)
# Such as GLM's <answer> and <|begin_of_box|>.
TAG = r"<[\w/|]+>"
_TAGS = rf"(?:{TAG})*"
# The answer's header may come with no reasoning before it, or name a format. A server that leaves out control tokens
# reduces gpt-oss's marks to "analysis" and "assistantfinal".
_ANSWER_HEADER = r"(?:<\|channel\|>final(?: ?<\|constrain\|> ?\w+| json)?|to=user)<\|message\|>|assistantfinal"
_REASONING_START = re.compile("|".join([*map(re.escape, REASONING_MARKS), r"\Aanalysis(?=[A-Z])"]))
_REASONING_END = re.compile("|".join([*map(re.escape, REASONING_MARKS.values()), _ANSWER_HEADER]))


@dataclass(frozen=True, repr=False)
class Written:
    """`text` is what the model wrote, until it ended or was `cut_off`. The template may have `opened` its reasoning."""

    text: str
    cut_off: bool = False
    opened: str = ""

    @property
    def whole(self) -> str:
        return self.opened + self.text

    def reasoning(self) -> str | None:
        """`text` up to where the answer starts: empty if it has no reasoning, and None if that does not end."""
        if (visible := after_reasoning(self.whole)) is None:
            return None
        if len(visible) == len(self.whole):
            return ""
        return self.text[: len(self.text) - len(re.sub(rf"\A(?:\s|{TAG}|```(?:json)?)*", "", visible))]


def opened_reasoning(prompt: str) -> str:
    """The end of a prompt, if that opens a reasoning block. Some templates do."""
    return next((prompt[prompt.rfind(mark) :] for mark in REASONING_STARTS if prompt.rstrip().endswith(mark)), "")


def after_reasoning(reply: str) -> str | None:
    """What a reply says once it has stopped thinking. None if it never does."""
    visible = _REASONING_END.split(reply)[-1]
    return None if _REASONING_START.search(visible) else visible


def has_reasoning(reply: str) -> bool:
    """An empty block is none: some models write one when their thinking is switched off."""
    if (visible := after_reasoning(reply)) is None:
        return True
    return bool(_REASONING_START.sub("", _REASONING_END.sub("", reply.removesuffix(visible))).strip())


def answer_key(answers: Answers) -> str | None:
    """The name of the field that the opening begins: `category`."""
    keys = re.findall(r"\w+", re.sub(TAG, "", answers.opening))
    return keys[-1] if keys else None


def find_label(reply: str, answers: Answers, *, finished: bool) -> tuple[int, Answers] | None:
    """Return the label's offset in `reply`, and the answers in the letter case that the reply uses.

    A label counts as the whole value of the opening's key (`"category": "Control"`), or as the whole reply.
    A mere mention does not: small models echo the prompt, which names both labels. Reasoning is passed over.
    An unfinished reply may go on, so its end does not close a value.
    """
    if (visible := after_reasoning(reply)) is None:
        return None
    labels = sorted(answers.positive + answers.negative, key=len, reverse=True)
    value = f"{_TAGS}(?P<label>{'|'.join(map(re.escape, labels))}){_TAGS}"
    key = answer_key(answers)
    start = rf"\b{key}[\"'`*]*\s*[:=]\**\s*" if key else r"\A\s*"
    line_end = r"(?:[}\n]|\Z)" if finished else r"[}\n]"
    patterns = [
        rf"{start}(?P<quote>[\"'`]|\*\*){value}\.?(?P=quote)",
        rf"{start}{value}(?:\.\s|[ \t.,;]*{line_end})",
    ]
    if finished:
        patterns.append(rf"\A\s*{_TAGS}[\"'`*]*{value}[\s\"'`*.]*{_TAGS}\Z")
    for pattern in patterns:
        for match in re.finditer(pattern, visible, re.IGNORECASE):
            if spelt := _in_case_of(match["label"], answers):
                return len(reply) - len(visible) + match.start("label"), spelt
    return None


def _in_case_of(written: str, answers: Answers) -> Answers | None:
    for case in (str, str.lower, str.upper, str.capitalize, str.title):
        positive, negative = ([case(label) for label in side] for side in (answers.positive, answers.negative))
        if written in positive + negative:
            return Answers(positive, negative, answers.opening, answers.closing)
    return None
