"""Other preambles: the probe's phrases, built in or a user's, and the irrelevant ones that make up its null."""

import re
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

from interp.errors import InterpError
from interp.io.delimited import parse_table, read_delimited
from interp.io.files import read_text
from interp.io.results import unescaped
from interp.prompts.wording import appended
from interp.store.checksums import ListedFiles

MAX_PHRASES = 2000

# A preamble that keeps this share of the baseline's words is taken to add to it.
_KEPT = 0.8


@dataclass(frozen=True)
class Phrase:
    """A preamble for `probe_phrases` to try.

    Args:
        text, category: The preamble, and the group under which tables and plots show it.
    """

    text: str
    category: str = "Custom"


# Replacing a preamble also deletes one. This measures the deletion alone.
EMPTY = Phrase("", "Empty preamble")


def inventory() -> list[Phrase]:
    """The paper's Table 8, Table 5's controls, and our phrases for negation, pathology and other modalities."""
    return read_phrases(Path(__file__).with_name("phrases.tsv"))


def read_phrases(path: str | Path) -> list[Phrase]:
    """A phrase a line, or a table with the column `phrase` and, optionally, `category`."""
    path = Path(path).expanduser()
    ListedFiles(path.parent).check(path.name)
    # Phrases pasted from a page have no-break spaces, which look alike and are other tokens.
    text = read_text(path).replace("\xa0", " ")
    table = parse_table(text, str(path), "phrase")
    if table is None and path.suffix.lower() in (".csv", ".tsv"):
        raise InterpError(f"{path} has no column 'phrase'. Add that header, or put a phrase a line in a .txt file.")
    if table is None:
        phrases = [Phrase(line.strip()) for line in text.splitlines()]
    else:
        texts, category = unescaped(table.cells[table.column("phrase")]), table.column("category")
        categories = unescaped(table.cells[category]) if category else [""] * len(texts)
        phrases = [Phrase(one, name or Phrase.category) for one, name in zip(texts, categories, strict=True)]
    phrases = [phrase for phrase in phrases if phrase.text]
    if len(phrases) > MAX_PHRASES:
        raise InterpError(f"{path} has {len(phrases):,} phrases, more than the limit of {MAX_PHRASES:,}. Split it.")
    return phrases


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
