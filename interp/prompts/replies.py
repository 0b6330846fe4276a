"""Find where a freely generated reply states its label."""

import re

from interp.prompts.prompt import Answers

REASONING_STARTS = ("<think>", "[THINK]")
# Such as GLM's <answer> and <|begin_of_box|>.
_TAG = r"<[\w/|]+>"
_TAGS = rf"(?:{_TAG})*"


def find_label(reply: str, answers: Answers, *, finished: bool) -> tuple[int, Answers] | None:
    """Return the label's offset in `reply`, and the answers in the letter case that the reply uses.

    A label counts as the whole value of the opening's key (`"category": "Control"`), or as the whole reply.
    A mere mention does not: small models echo the prompt, which names both labels. Reasoning is passed over.
    An unfinished reply may go on, so its end does not close a value.
    """
    visible = re.split(r"</think>|\[/THINK]", reply)[-1]
    if any(mark in visible for mark in REASONING_STARTS):
        return None
    labels = sorted(answers.positive + answers.negative, key=len, reverse=True)
    value = f"{_TAGS}(?P<label>{'|'.join(map(re.escape, labels))}){_TAGS}"
    keys = re.findall(r"\w+", re.sub(_TAG, "", answers.opening))
    start = rf"\b{keys[-1]}[\"'`*]*\s*[:=]\**\s*" if keys else r"\A\s*"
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
