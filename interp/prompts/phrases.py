"""Probe phrases: the built-in inventory, and users' own files."""

from dataclasses import dataclass
from pathlib import Path

from interp.cohort.files import read_text
from interp.cohort.readers.delimited import parse_table
from interp.errors import InterpError
from interp.store.listed import ListedFiles
from interp.store.tables import unescaped

MAX_PHRASES = 2000


@dataclass(frozen=True)
class Phrase:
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
