"""A cohort from ready-made records: a folder of `<id>.txt` files for each class."""

from pathlib import Path

import numpy as np
import pandas as pd

from interp.cohort import statements
from interp.cohort.cohort import ANOTHER_LABEL, EMPTY_RECORD, Cohort, require_both_classes
from interp.cohort.files import MAX_BYTES, read_text
from interp.cohort.spec import FolderSpec
from interp.cohort.tables import fold
from interp.errors import InterpError, suggest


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

    known = statements.names(texts)
    common = statements.common(known)
    for under, listed in (("exclude", spec.exclude), ("keep", spec.keep)):
        if unknown := [name for name in listed if fold(name) not in known]:
            hint = suggest(unknown[0], common.values())
            raise InterpError(f"No record in {root} has {unknown[0]!r}, listed under {under}.{hint}")
    if excluded := set(map(fold, spec.exclude)):
        texts = [statements.without(text, excluded, common) for text in texts]
    labels[np.flatnonzero(labels >= 0)[[not text for text in texts]]] = EMPTY_RECORD
    require_both_classes(labels, f"is in its folders under {root}")
    texts = list(filter(None, texts))
    return Cohort.of(files["subject"], labels, statements.variables(texts, common), texts, spec.keep), paths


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
