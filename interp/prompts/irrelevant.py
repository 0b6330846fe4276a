"""Irrelevant preambles of a chosen length: the null that a preamble's effect has to stand out from."""

import re
from itertools import combinations
from pathlib import Path

from interp.cohort.files import read_text
from interp.cohort.readers.delimited import read_delimited
from interp.prompts.wording import appended

# A preamble that keeps this share of the baseline's words is taken to add to it.
_KEPT = 0.8


def irrelevant_texts(length: int) -> list[str]:
    """24 texts on everyday topics, none of them medical, each as near `length` characters as its sentences allow."""
    path = Path(__file__).with_name("irrelevant.tsv")
    topics = read_delimited(read_text(path), path.name, "short").cells.to_numpy().tolist()
    texts = []
    for first in range(len(topics)):
        sentences: list[str] = []
        turn = first
        while len(" ".join(sentences + topics[turn % len(topics)])) < length:
            sentences += topics[turn % len(topics)]
            turn += 1
        last = topics[turn % len(topics)]
        endings = [part for size in range(0 if sentences else 1, 4) for part in combinations(last, size)]
        texts.append(min((" ".join([*sentences, *part]) for part in endings), key=lambda t: abs(len(t) - length)))
    return texts


def null_preambles(baseline: str, treated: str) -> list[str]:
    """Preambles that change `baseline` the way `treated` does, by adding or replacing, but say nothing relevant."""
    before, after = (set(re.findall(r"\w+", text.casefold())) for text in (baseline, treated))
    if len(treated) >= len(baseline) and len(before & after) >= _KEPT * len(before):
        return [appended(baseline, text) for text in irrelevant_texts(len(treated) - len(baseline))]
    return irrelevant_texts(len(treated))
