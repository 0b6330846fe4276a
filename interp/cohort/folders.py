"""A cohort from ready-made records: a folder of `<id>.txt` files for each class."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from interp.cohort.cohort import EMPTY_RECORD, Cohort, require_both_classes
from interp.cohort.files import MAX_BYTES, read_text
from interp.cohort.labels import ANOTHER_LABEL
from interp.cohort.numbers import PLAIN
from interp.cohort.spec import FolderSpec
from interp.cohort.tables import fold, one_line
from interp.cohort.variables import Values
from interp.errors import InterpError, suggest

OTHER_TEXT = "other text"
# A title in fewer records is someone's own text, and not part of a template. No message may show it.
_COMMON = 5
# A line or a sentence, with the space after it.
_STATEMENT = re.compile(r"[^\n]+?(?:(?<=\.) +|\n+|$)")


def record_files(folder: Path) -> list[Path]:
    try:
        return sorted(path for path in folder.iterdir() if path.suffix.lower() == ".txt" and path.name[0] != ".")
    except OSError as error:
        raise InterpError(f"Cannot read {folder}: {error.strerror}.") from None


def read_folders(spec: FolderSpec, root: Path) -> tuple[Cohort, list[Path]]:
    """The cohort, and the files that were read."""
    files = _files(spec, root)
    labels = files["label"].to_numpy().copy()
    paths = files["path"][labels >= 0].tolist()
    if sum(path.stat().st_size for path in paths if path.is_file()) > MAX_BYTES:
        raise InterpError(f"The records in {root} hold more than the limit of {MAX_BYTES // 2**20} MB.")
    texts = [_text(path) for path in paths]

    titles = _common_titles(texts)
    for under, listed in (("exclude", spec.exclude), ("keep", spec.keep)):
        for name in listed:
            if fold(name) not in titles and not any(fold(name) in dict(_titled(text)) for text in texts):
                raise InterpError(
                    f"No record in {root} has {name!r}, listed under {under}.{suggest(name, titles.values())}"
                )
    if excluded := set(map(fold, spec.exclude)):
        texts = [_without(text, excluded, titles) for text in texts]
    labels[np.flatnonzero(labels >= 0)[[not text for text in texts]]] = EMPTY_RECORD
    require_both_classes(labels, f"is in its folders under {root}")
    texts = list(filter(None, texts))
    return Cohort.of(files["subject"], labels, _variables(texts, titles), texts, spec.keep), paths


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
                raise InterpError(f"{earlier[2].parent} and {path.parent} have a record with the same id.")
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


def _split(statement: str) -> tuple[str, str]:
    """A title and a value: what stands around a colon, or else a sentence without its numbers, and those."""
    statement = one_line(statement).removeprefix("- ")
    title, colon, value = statement.rpartition(": ")
    if colon:
        return title.strip('{"'), value.strip('".,}')
    return re.sub(r"\d+(?:[.,]\d+)*", "#", statement), statement


def _titled(text: str) -> Iterator[tuple[str, tuple[str, str]]]:
    return ((fold(pair[0]), pair) for pair in map(_split, _STATEMENT.findall(text)))


def _common_titles(texts: Sequence[str]) -> dict[str, str]:
    """By their folded form."""
    counts, spelt = Counter[str](), dict[str, str]()
    for text in texts:
        own = {key: title for key, (title, _) in _titled(text)}
        counts.update(own.keys())
        spelt |= own
    return {key: spelt[key] for key, count in counts.items() if count >= _COMMON} | {OTHER_TEXT: OTHER_TEXT}


def _without(text: str, excluded: set[str], titles: dict[str, str]) -> str:
    def kept(match: re.Match[str]) -> str:
        key = fold(_split(match[0])[0])
        if key not in excluded and (key in titles or OTHER_TEXT not in excluded):
            return match[0]
        return "\n" if match[0].endswith("\n") and text[match.start() - 1 : match.start()] == " " else ""

    return "\n".join(line.rstrip() for line in _STATEMENT.sub(kept, text).split("\n")).strip()


def _variables(texts: Sequence[str], titles: dict[str, str]) -> list[Values]:
    """For the leak check and the statistics. The records stay as they were written."""
    found: defaultdict[str, dict[int, str]] = defaultdict(dict)
    for patient, text in enumerate(texts):
        for key, (title, value) in _titled(text):
            own, part = (found[key], value) if key in titles else (found[OTHER_TEXT], f"{title}: {value}")
            own[patient] = f"{own[patient]} {part}" if patient in own else part
    variables = []
    for key, own in found.items():
        chosen = np.full(len(texts), -1)
        chosen[list(own)], distinct = pd.factorize(pd.Series(list(own.values()), dtype="str"))
        values = pd.DataFrame({"text": distinct})
        # One number, with the same words around it in most records, is a measurement.
        parts = values["text"].str.extract(rf"^(\D* |)({PLAIN})([ %]\D*|\.?)$")
        frame = (parts[0] + "#" + parts[2]).dropna()
        values["number"] = parts[1].where(frame.reindex(parts.index) == next(iter(frame.mode()), "")).astype(float)
        variables.append(Values.of(titles[key], titles[key], chosen, values))
    return variables
