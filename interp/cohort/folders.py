"""A cohort from ready-made records: a folder of `<id>.txt` files for each class, and the variables found in them.

A statement is a `title: value` pair, a member of a JSON object, or a sentence. A sentence's title is itself, with `#`
for each number.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.cohort.cohort import ANOTHER_LABEL, EMPTY_RECORD, Cohort, require_both_classes
from interp.cohort.spec import FolderSpec
from interp.cohort.variables import Values
from interp.errors import InterpError, suggest
from interp.io.files import MAX_BYTES, read_text
from interp.io.tables import fold, one_line
from interp.io.values import PLAIN

_OTHER_TEXT = "other text"
# A title in fewer records is someone's own text, and not part of a template. No message may show it.
_COMMON = 10
_NUMBER = re.compile(r"(?<![\w.-])-?\d+(?:[.,]\d+)?(?![\w-])")
_NEXT_PAIR = re.compile(r"(?<=[.,;|] )(?=[^:.,;|]+: )")


def read_folders(spec: FolderSpec, root: Path) -> tuple[Cohort, list[Path]]:
    """The cohort, and the files that were read."""
    files = _files(spec, root)
    labels = files["label"].to_numpy().copy()
    paths = files["path"][labels >= 0].tolist()
    if sum(path.stat().st_size for path in paths if path.is_file()) > MAX_BYTES:
        raise InterpError(f"The records in {root} hold more than the limit of {MAX_BYTES // 2**20} MB.")
    texts = [_text(path) for path in paths]

    known = _names(texts)
    shared = {key: title for key, (title, count) in known.items() if count >= _COMMON}
    for under, listed in (("exclude", spec.exclude), ("keep", spec.keep)):
        if unknown := [name for name in listed if fold(name) not in known]:
            hint = suggest(unknown[0], shared.values())
            raise InterpError(f"No record in {root} has {unknown[0]!r}, listed under {under}.{hint}")
    if excluded := set(map(fold, spec.exclude)):
        texts = [_without(text, excluded, shared) for text in texts]
    labels[np.flatnonzero(labels >= 0)[[not text for text in texts]]] = EMPTY_RECORD
    require_both_classes(labels, f"is in its folders under {root}")
    texts = list(filter(None, texts))
    return Cohort.of(files["subject"], labels, _variables(texts, shared), texts, spec.keep), paths


def record_files(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".txt" and path.name[0] != ".")
    except OSError as error:
        raise InterpError(f"Cannot read {folder}: {error.strerror}.") from None


def _names(texts: Sequence[str]) -> dict[str, tuple[str, int]]:
    """All that a study may exclude or keep, by folded name: a spelling, and how many records have it as a title."""
    found = {_OTHER_TEXT: (_OTHER_TEXT, _COMMON)}
    for text in texts:
        for key, title in {fold(title): title for title, _ in _pairs(text)}.items():
            found[key] = (title, found.get(key, ("", 0))[1] + 1)
    return {wider: ("", 0) for key in found for wider in _wider(key)} | found


def _without(text: str, excluded: Collection[str], titles: Collection[str]) -> str:
    """The text less its excluded statements. What has none of the common `titles` is `other text`."""

    def stays(pairs: list[tuple[str, str]]) -> bool:
        keys = [fold(title) for title, _ in pairs]
        return not any(
            name in excluded for key in keys for name in [*_wider(key), key if key in titles else _OTHER_TEXT]
        )

    if (members := _members(text)) is not None:
        kept = {title: value for title, value in members.items() if stays([(title, "")])}
        return text if kept == members else json.dumps(kept, ensure_ascii=False) if kept else ""
    lines = []
    for line in text.split("\n"):
        left = "".join(one for one in _statements(line) if stays(_split(one)))
        if left.strip() or not line:
            lines.append(line if left == line else left.rstrip(" ,;|"))
    return "\n".join(lines).strip()


def _variables(texts: Sequence[str], titles: Mapping[str, str]) -> list[Values]:
    found: defaultdict[str, defaultdict[int, list[str]]] = defaultdict(lambda: defaultdict(list))
    for patient, text in enumerate(texts):
        for title, value in _pairs(text):
            key = fold(title)
            found[key if key in titles else _OTHER_TEXT][patient].append(value if key in titles else f"{title} {value}")
    return [_variable(titles[key], own, len(texts)) for key, own in found.items()]


def _variable(title: str, said: Mapping[int, list[str]], patients: int) -> Values:
    chosen = np.full(patients, -1)
    chosen[list(said)], distinct = pd.factorize(pd.Series(map(" ".join, said.values()), dtype="str"))
    values = pd.DataFrame({"text": distinct})
    # One number, with the same words around it as in most records, is a measurement.
    parts = values["text"].str.replace(r"(\d),(\d)", r"\1.\2", regex=True).str.extract(rf"^(\D* |)({PLAIN})([ %]\D*|)$")
    around = parts[0] + "#" + parts[2]
    values["number"] = parts[1].where(around == next(iter(around.mode()), "")).astype(float)
    return Values.of(title, title, chosen, values)


def _pairs(text: str) -> Iterator[tuple[str, str]]:
    if (members := _members(text)) is not None:
        return ((title, str(value)) for title, value in members.items() if value is not None)
    return (pair for line in text.split("\n") for statement in _statements(line) for pair in _split(statement))


def _members(text: str) -> dict[str, Any] | None:
    try:
        return json.loads(text) if text.startswith("{") else None
    except ValueError:
        return None


def _statements(line: str) -> list[str]:
    """They add up to the line."""
    if ": " not in line:
        return [one for one in re.split(r"(?<=\. )", line) if one.strip()]
    if line.lstrip().startswith("- "):
        return [line]
    # "No. of episodes: 3" is one pair, and "Age: 54. Sex: male." two.
    found = [""]
    for piece in _NEXT_PAIR.split(line):
        found += [""] * (": " in found[-1])
        found[-1] += piece
    return found


def _split(statement: str) -> list[tuple[str, str]]:
    statement = one_line(statement).removeprefix("- ")
    title, colon, value = statement.rpartition(": ")
    if colon:
        return [(title, value.rstrip(" .,;|"))]
    title, numbers = _NUMBER.sub("#", statement), _NUMBER.findall(statement)
    if len(numbers) > 1:
        return [(f"{title} [{at}]", number) for at, number in enumerate(numbers, 1)]
    return [(title, numbers[0] if numbers else "stated")]


def _wider(key: str) -> list[str]:
    """The title, and shorter names that cover it: `group` covers `group: icd`, and a sentence its numbers."""
    return [*accumulate(key.split(": "), "{}: {}".format), re.sub(r" \[\d+\]$", "", key)]


def _files(spec: FolderSpec, root: Path) -> pd.DataFrame:
    """`subject`, `label` and `path`, in order of id."""
    if not root.is_dir():
        raise InterpError(f"Cannot read the records: there is no folder {root}.")
    folders = {fold(path.name): path for path in sorted(root.iterdir()) if path.is_dir() and path.name[0] != "."}
    classes = dict.fromkeys(map(fold, spec.positive), 1) | dict.fromkeys(map(fold, spec.negative), 0)
    for name in (*spec.positive, *spec.negative):
        if fold(name) not in folders:
            raise InterpError(f"{root} has no folder {name!r}.{suggest(name, (one.name for one in folders.values()))}")
    found: dict[str, tuple[str, int, Path]] = {}
    # The classes come last, so that a folder with copies of all records takes no one from them.
    for name in sorted(folders, key=lambda name: name in classes):
        for path in record_files(folders[name]):
            subject = path.stem.strip()
            if (earlier := found.get(subject.casefold())) and earlier[1] >= 0:
                raise InterpError(f"{earlier[2].parent} and {path.parent} have a record with the same id. Remove one.")
            found[subject.casefold()] = (subject, classes.get(name, ANOTHER_LABEL), path)
    return pd.DataFrame([found[key] for key in sorted(found)], columns=["subject", "label", "path"])


def _text(path: Path) -> str:
    try:
        text = read_text(path)
    except InterpError as error:
        # The file's name is an id.
        place = f"file {record_files(path.parent).index(path) + 1}, in order of name, of {path.parent}"
        raise InterpError(str(error).replace(str(path), f"the record in {place}")) from None
    return "\n".join(line.rstrip() for line in text.splitlines()).strip()
