"""Draft a study file and a codebook from a user's files."""

import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from interp.cohort import guessing
from interp.cohort.cohort import Cohort
from interp.cohort.folders import read_folders, record_files
from interp.cohort.guessing import identifier_kind
from interp.cohort.records import build_cohort
from interp.cohort.roles import guess_roles
from interp.cohort.spec import FolderSpec, TableSpec
from interp.errors import InterpError, some, suggest
from interp.io.codebook import combine, parse_codebook
from interp.io.delimited import LABEL_NAME, QUESTION_NAME
from interp.io.files import as_paths
from interp.io.paths import TableFile, find_tables
from interp.io.tables import all_columns, fold
from interp.mri.files import in_folder
from interp.prompts.wording import DEFAULT
from interp.store.private import write_atomically, writing_to
from interp.study.draft_questions import draft_questions, question_conditions
from interp.study.draft_sections import (
    CONTRAST,
    class_words,
    cohort_lines,
    condition_lines,
    guessed,
    task_lines,
    toml,
    with_classes,
)
from interp.study.loading import builtin_studies
from interp.study.spec import read_spec


@dataclass(frozen=True)
class Draft:
    """What `draft_study` wrote.

    Attributes:
        files, notes: The files, the study's first; and what was guessed or is left to fill in.
    """

    files: list[Path]
    notes: list[str]


def draft_study(
    sources: str | Path | Sequence[str | Path],
    out: str | Path = "study.toml",
    *,
    id: str | None = None,
    label: str | None = None,
    positive: Sequence[str] = (),
    negative: Sequence[str] = (),
    visit: str | None = None,
    question: str | None = None,
    image: str | None = None,
    evidence: str | None = None,
    group: str | None = None,
) -> Draft:
    """Write a first study file and codebook for your data. What is not given is guessed, and noted.

    Args:
        sources: Tables, a folder of tables or of class folders, a BIDS folder, or a built-in study's name.
        out: The study file, or its folder. No file is overwritten.
        id, label, visit: The columns with the patient's id, the class, and the visit's date or number.
        positive, negative: The label's values in each class.
        question, image, evidence: For a set of questions, the columns with each one, and with its image or its text.
        group: The column that marks units which belong together, such as a patient's images.

    Example:
        >>> interp.draft_study("participants.tsv", label="group", positive=["MDD"]).notes
    """
    sources = [sources] if isinstance(sources, str | Path) else list(sources)
    sides = [[side] if isinstance(side, str) else list(map(str, side)) for side in (positive, negative)]
    out, paths = Path(out).expanduser(), as_paths(sources)
    out = out if out.suffix.lower() == ".toml" else out / "study.toml"
    codebook = out.with_name("codebook.json" if out.stem == "study" else f"{out.stem}-codebook.json")
    notes: list[str] = []
    given = {"id": id, "label": label, "visit": visit, "group": group}
    roles, then = {"question": question, "image": image, "evidence": evidence}, "cohort"
    if len(sources) == 1 and sources[0] in builtin_studies():
        if any([*given.values(), *roles.values(), *sides]):
            raise InterpError("A built-in study is copied as it is: change the copy.")
        texts = _copy(builtin_studies()[str(sources[0])], out, codebook, notes)
    elif len(sources) == 1 and paths[0].is_dir() and not _tables_in(paths[0]):
        texts = {out: _from_folders(paths[0], out, sides, notes)}
    else:
        files = [file for source in paths for file in _table_files(source)]
        tables = [file.read(id or question or image or evidence, {}) for file in files]
        _require(tables, filter(None, (given | roles).values()))
        if found := guess_roles(tables, roles):
            listed = {"tables": _listed(files, out)}
            texts, then = {out: draft_questions(tables, listed, given | roles, found, sides, notes)}, "evaluate"
        else:
            texts = _from_tables(paths, files, out, codebook, given, sides, notes)

    if taken := [path for path in texts if path.exists()]:
        raise InterpError(f"{taken[0]} exists, and would be lost. Choose another --out.")
    with writing_to(out.parent):
        out.parent.mkdir(parents=True, exist_ok=True)
    for path, text in texts.items():
        write_atomically(path, text.encode())
    return Draft(list(texts), [*notes, f"Check the draft, then run: interp {then} {out}"])


def _copy(builtin: Path, out: Path, codebook: Path, notes: list[str]) -> dict[Path, str]:
    spec, text = read_spec(builtin), builtin.read_text(encoding="utf-8")
    if spec.synthetic or not isinstance(spec.cohort, TableSpec):
        raise InterpError(f"The study {builtin.stem} generates its table, so a copy would have none.")
    notes.append(
        f"Copied the built-in study, which finds its tables beside it or in --data. A folder is ./{builtin.stem}"
    )
    unsaid = [name for name in CONTRAST if name not in spec.conditions]
    text += question_conditions(spec.evidence, unsaid) if spec.evidence else _conditions(unsaid, notes)
    if (name := spec.cohort.codebook) is None:
        return {out: text}
    own = builtin.with_name(name).read_text(encoding="utf-8")
    return {out: text.replace(toml(name), toml(codebook.name)), codebook: own}


def _from_folders(root: Path, out: Path, sides: list[list[str]], notes: list[str]) -> str:
    folders = {path.name: record_files(path) for path in sorted(root.iterdir()) if path.is_dir()}
    names = {name: name for name, files in folders.items() if files}
    # With a folder for each patient, the names are ids, and must not be shown.
    distinct = len({path.name for files in folders.values() for path in files})
    if len(names) < 2 or (len(names) > 2 and distinct < 2 * len(names)):
        raise InterpError(
            f"{root} has neither tables nor a folder of <id>.txt records for each class. Name the tables themselves, "
            f"or a built-in study: {', '.join(builtin_studies())}."
        )
    section: dict[str, Any] = {"records": _relative(root, out)}

    def build(keys: dict[str, Any]) -> Cohort:
        return read_folders(FolderSpec(**keys), root)[0]

    identifiers = {}
    # The classes may not be known yet, and any two sides give the same variables.
    with suppress(InterpError):  # loading the draft then names it
        variables = build(section | {"positive": list(names)[:1], "negative": list(names)[1:]}).variables
        beside = [one.name for one in variables]
        identifiers = {one.name: kind for one in variables if (kind := identifier_kind([one.name], one.texts, beside))}
    return _study(section, names, sides, identifiers, build, notes)


def _from_tables(
    sources: Sequence[Path],
    files: Sequence[TableFile],
    out: Path,
    codebook: Path,
    given: Mapping[str, str | None],
    sides: list[list[str]],
    notes: list[str],
) -> dict[Path, str]:
    key = given["id"] or guessing.guess_id([file.read(None, {}) for file in files])
    tables = [file.read(key, {}) for file in files]
    names = all_columns(table for table, _ in tables)
    label = given["label"] or guessing.guess_label(tables, key)
    columns = {"id": key, "label": label, "visit": given["visit"] or guessing.guess_visit(tables, key)}
    columns["group"] = given["group"]
    if fold(label) == fold(key):
        raise InterpError("The label and the id must be different columns.")
    notes += guessed(columns, given)

    variables = [name for folded, name in names.items() if folded not in {fold(one or "") for one in columns.values()}]
    identifiers, entries = guessing.guess_identifiers(tables, variables), {}
    for name in (name for name in variables if name not in identifiers):
        entry, codes = guessing.draft_entry(tables, name)
        if entry is not None:
            entries[name] = entry
        if codes:
            notes.append(f"Took {', '.join(codes)} in {name!r} for missing.")
    if bare := [name for name, entry in entries.items() if any(a == b for a, b in entry.get("Levels", {}).items())]:
        notes.append(f"In the codebook, put words to the Levels of {some(bare)}, or replace them with Units.")
    drafted = parse_codebook(entries, str(codebook))

    def build(keys: dict[str, Any]) -> Cohort:
        return build_cohort(TableSpec(**keys), [(table, combine(own, drafted)) for table, own in tables])

    section = {
        "tables": _listed(files, out),
        **{role: name for role, name in columns.items() if name},
        "codebook": codebook.name,
    }
    if scanned := next((folder for folder in sources if folder.is_dir() and in_folder(folder)), None):
        section["scans"] = _relative(scanned.resolve(), out)
    lines = ",\n".join(f"  {toml(name)}: {json.dumps(entry, ensure_ascii=False)}" for name, entry in entries.items())
    study = _study(section, guessing.classes(tables, label), sides, identifiers, build, notes)
    return {out: study, codebook: f"{{\n{lines}\n}}\n"}


def _study(
    section: Mapping[str, Any],
    values: Mapping[str, str],
    sides: list[list[str]],
    identifiers: Mapping[str, str],
    build: Callable[[dict[str, Any]], Cohort],
    notes: list[str],
) -> str:
    """The study file. `values` are the classes, with words for them, and `build` reads the cohort."""
    section, leaks = with_classes(
        section, values, sides, lambda keys: build(keys | {"exclude": list(identifiers)}), notes
    )
    if identifiers:
        notes.append(f"Excluded, as identifiers: {some(list(identifiers), len(identifiers))}.")
    if leaks:
        notes.append(f"Excluded, as leaks: {some(list(leaks))}.")
    reasons = {name: f"identifies a person: {kind}" for name, kind in identifiers.items()} | dict(leaks)
    excluded = "".join(f"    {toml(name)},  # {why}\n" for name, why in reasons.items())
    notes.append("Under [task], name the two classes as the model should answer.")
    task = task_lines(class_words(section, values, ("Case", "Control")), "Major Depressive Disorder and Control")
    return f"{cohort_lines(section)}exclude = [\n{excluded}]\nkeep = []\n{task}{_conditions(CONTRAST, notes)}"


def _conditions(names: Sequence[str], notes: list[str]) -> str:
    """The built-in preambles, written out. For as long as they stay the same, the built-in paraphrases apply."""
    if "C2" in names:
        notes.append("Under [conditions.C2], the prompt mentions a brain MRI. Change it to the cue that you study.")
    cue = "The cue under test: evidence that is mentioned and not given. If you change it, add [[paraphrases]]."
    return condition_lines(DEFAULT, names, {"C1": "The baseline: what the prompt says before the record.", "C2": cue})


def _require(tables: guessing.Tables, columns: Iterable[str]) -> None:
    names = all_columns(table for table, _ in tables)
    if unknown := [name for name in columns if fold(name) not in names]:
        raise InterpError(f"No table has the column {unknown[0]!r}.{suggest(unknown[0], names.values())}")


def _listed(files: Sequence[TableFile], out: Path) -> list[str]:
    return [_relative(file.path, out) + (f"#{file.sheet}" if file.sheet else "") for file in files]


def _tables_in(folder: Path) -> list[TableFile]:
    """In a BIDS folder, the other tables at the top are not about participants. JSON is often a codebook."""
    found = (find_tables(folder, "participants.*") or find_tables(folder, "*")) + find_tables(folder, "phenotype/*")
    return found or find_tables(folder, "*.jsonl") or list(filter(_is_table, find_tables(folder, "*.json")))


def _is_table(file: TableFile) -> bool:
    with suppress(InterpError):
        return bool(guessing.named(file.read(None, {})[0].cells.columns, f"{LABEL_NAME}|{QUESTION_NAME}"))
    return False


def _table_files(source: Path) -> list[TableFile]:
    if not (files := _tables_in(source) if source.is_dir() else find_tables(source.parent, source.name)):
        raise InterpError(f"Cannot read {source}: there is no such table.")
    return files


def _relative(path: Path, study: Path) -> str:
    return Path(os.path.relpath(path.parent.resolve() / path.name, study.parent.resolve())).as_posix()
