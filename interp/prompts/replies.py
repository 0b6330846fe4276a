"""Find where a freely generated reply states its label."""

import re

from interp.prompts.prompt import Answers

_QUOTES = "[\"'`*]*"


def find_label(reply: str, answers: Answers, *, finished: bool) -> tuple[int, Answers] | None:
    """Return the label's offset in `reply`, and the answers in the letter case that the reply uses.

    A label counts as the whole value of the opening's key (`"category": "Control"`), or as the whole reply.
    A mere mention does not: small models echo the prompt, which names both labels. Reasoning is passed over.
    An unfinished reply may go on, so its end does not close a value.
    """
    _, closed, visible = reply.rpartition("</think>")
    if not closed and "<think>" in reply:
        return None
    labels = sorted(answers.positive + answers.negative, key=len, reverse=True)
    value = "(" + "|".join(map(re.escape, labels)) + ")"
    end = r"[ \t]*(?:[\"'`*,.;}\n<]" + (r"|\Z)" if finished else ")")
    keys = re.findall(r"\w+", answers.opening)
    start = rf"\b{keys[-1]}{_QUOTES}\s*[:=]{_QUOTES}\s*" if keys else r"\A\s*"
    patterns = [start + _QUOTES + value + end]
    if finished:
        patterns.append(rf"\A\s*(?:<[^<>]*>\s*)*{_QUOTES}{value}[\s\"'`*.]*(?:<[^<>]*>\s*)*\Z")
    for pattern in patterns:
        for match in re.finditer(pattern, visible, re.IGNORECASE):
            if spelt := _in_case_of(match[1], answers):
                return len(reply) - len(visible) + match.start(1), spelt
    return None


def _in_case_of(written: str, answers: Answers) -> Answers | None:
    for case in (str, str.lower, str.upper, str.capitalize, str.title):
        positive, negative = ([case(label) for label in side] for side in (answers.positive, answers.negative))
        if written in positive + negative:
            return Answers(positive, negative, answers.opening, answers.closing)
    return None
