"""From a study file, or a built-in study's name, to a `Study`."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import get_args

from interp.cohort.cohort import Cohort
from interp.cohort.folders import read_folders
from interp.cohort.records import build_cohort
from interp.cohort.spec import FolderSpec, TableSpec
from interp.cohort.synthetic import synthetic_table
from interp.cohort.variables import RecordFormat
from interp.errors import InterpError, some, suggest
from interp.io.codebook import read_codebook
from interp.io.paths import TableFile, find_tables, split_sheet
from interp.prompts.prompt import check_image_position
from interp.study.imaging import Imaging
from interp.study.spec import read_spec
from interp.study.study import Study, how_to_change

log = logging.getLogger(__name__)


def builtin_studies() -> dict[str, Path]:
    return {path.stem: path for path in sorted(Path(__file__).with_name("builtin").glob("*.toml"))}


def load_study(
    source: str | Path = "demo",
    data: str | Path | None = None,
    *,
    format: str | None = None,
    scans: str | None = None,
    image_position: str | None = None,
    check: bool = True,
) -> Study:
    """Load a study: its cohort, its task and the wording of its prompts.

    Args:
        source: A study file, or the name of a built-in study, such as "demo".
        data: The folder of its tables and images, or its one table. The default is the study file's folder.
        format: Replaces the study's format of records: "list", "sentences" or "json".
        scans: Replaces its folder of scans.
        image_position: Replaces its place for images: "first" or "last".
        check: With False, a study whose records give the label away can be looked at. It still gives no prompts.

    Example:
        >>> study = interp.load_study("demo")
        >>> study.patients(limit=4)
    """
    builtin = builtin_studies()
    is_builtin = isinstance(source, str) and source in builtin
    path = builtin[str(source)] if is_builtin else Path(source).expanduser()
    if not path.is_file():
        raise InterpError(
            f"No study file {str(source)!r}. Built in: {', '.join(builtin)}.{suggest(str(source), builtin)}"
        )
    spec = read_spec(path)
    answers = spec.answers()
    section = _in_format(spec.cohort, format)
    folder = path.parent if data is None else Path(data).expanduser()
    if not folder.exists():
        raise InterpError(f"Cannot read the data: there is no {folder}.")

    sources: list[Path] = []
    if isinstance(section, FolderSpec):
        cohort, sources = read_folders(section, folder / section.records)
    elif is_builtin and spec.synthetic:
        cohort = build_cohort(section, [(synthetic_table(), {})])
    elif is_builtin and data is None:
        raise InterpError(f"The study {source} needs --data, with the tables {some(section.tables, 11)}.")
    else:
        cohort, sources = _from_tables(section, folder, path.parent, str(source) if is_builtin else None)
    folder = folder if folder.is_dir() else folder.parent
    has_scans = scans is not None or section.scans is not None
    if scans is None and not (is_builtin and spec.synthetic):
        scans = section.scans
    study = Study(
        name=path.stem,
        cohort=cohort,
        answers=answers,
        wording=spec.wording(),
        paraphrases=spec.rewordings(),
        split=spec.split,
        image_options=spec.processor,
        folder=folder,
        synthetic=spec.synthetic,
        sources=(path, *sources, *(folder / name for name in (spec.mri.atlas, spec.mri.labels) if name)),
        builtin=is_builtin,
        image_position=check_image_position(image_position or spec.prompt.image_position),
        swap=spec.mri.swap,
        own_cue=spec.named_cue(),
        opening_from="study" if {"opening", "closing"} & spec.prompt.model_fields_set else "default",
        imaging=Imaging(cohort, scans, folder, spec.mri, spec.split) if has_scans else None,
    )
    if check:
        study.refuse_leaks()
    return study


def _in_format(section: TableSpec | FolderSpec, format: str | None) -> TableSpec | FolderSpec:
    if format is None:
        return section
    if isinstance(section, FolderSpec):
        raise InterpError("Ready-made records have no other format. Leave out --format.")
    if format not in get_args(RecordFormat):
        raise InterpError(f"Unknown format {format!r}: choose from {', '.join(get_args(RecordFormat))}.")
    return section.model_copy(update={"format": format})


def _from_tables(spec: TableSpec, data: Path, home: Path, builtin: str | None) -> tuple[Cohort, list[Path]]:
    """The cohort, and the files that were read. `home` is the study file's folder."""
    files, absent = _table_files(spec, data)
    sources = [path for file in files for path in (file.path, file.sidecar) if path]
    codebook = {}
    if name := spec.codebook:
        sources.append(data / name if (data / name).is_file() else home / name)
        codebook = read_codebook(sources[-1])
    tables = [file.read(spec.key, codebook) for file in files]
    try:
        cohort = build_cohort(spec, tables)
    except InterpError as error:
        raise InterpError(f"{error}{how_to_change(builtin) if builtin else ''}") from None

    cohort = replace(cohort, absent=[*absent, *cohort.absent])
    if cohort.absent:
        log.warning("The records go without what the data lack: %s.", some(cohort.absent))
    if codebook and cohort.undescribed:
        log.warning("No codebook describes %s, so records show bare names and values.", some(cohort.undescribed))
    return cohort, sources


def _table_files(spec: TableSpec, data: Path) -> tuple[list[TableFile], list[str]]:
    """The files, and the entries of `tables` that match none. `data` may be a study's only table."""
    if not data.is_dir():
        if len(spec.tables) > 1:
            raise InterpError(f"The study has {len(spec.tables)} tables, so --data must be their folder, not {data}.")
        return [TableFile(data, split_sheet(spec.tables[0])[1])], []
    found = {entry: find_tables(data, entry) for entry in spec.tables}
    absent = [entry for entry, files in found.items() if not files]
    if absent and (not spec.skip_absent or len(absent) == len(found)):
        raise InterpError(f"Cannot read {data / absent[0]}: there is no such table.")
    return list(dict.fromkeys(file for files in found.values() for file in files)), absent
