"""A study, loaded from its file: its patients, and the prompt for each of them under each condition."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, get_args

import pandas as pd
from PIL.Image import Image

from interp.cohort.cohort import Cohort
from interp.cohort.folders import read_folders
from interp.cohort.records import build_cohort
from interp.cohort.spec import FolderSpec, TableSpec
from interp.cohort.synthetic import synthetic_table
from interp.cohort.variables import RecordFormat
from interp.errors import InterpError, some, suggest
from interp.io.codebook import read_codebook
from interp.io.paths import TableFile, find_tables, split_sheet
from interp.mri.measurement import PLOT
from interp.mri.pipeline import Spreader
from interp.prompts.cue import Cue
from interp.prompts.images import landscape
from interp.prompts.paired import Contrast, Origin, PairedPrompts, fitting_under, sample_units
from interp.prompts.prompt import BLANK_LINE, FIRST, Answers, Prompt, check_image_position
from interp.prompts.wording import DEFAULT, DRAWING, OTHER_PLOT, PAPER, Condition, Wording, mixed
from interp.reporting.summary import Caution, Setup
from interp.store import store_path
from interp.study import provenance
from interp.study.imaging import Imaging, Scanned
from interp.study.spec import SplitSpec, read_spec


@dataclass(frozen=True, repr=False, eq=False)
class Study(PairedPrompts):
    """A cohort, a task and the wording of its prompts, as `load_study` gives them. Its units are patients.

    Attributes:
        name, seed, noun, sources: As in `PairedPrompts`.
        cohort: Every patient's label and record, and who was left out.
        answers: The labels that prompts are scored on.
        wording, paraphrases: The text around the record, and other ways to put it.
        split: The seed, and the share of patients to fit on.
        image_options, image_position, swap: The image processor's options, where images go, and the swapped one.
        folder: Where the paths of tables and images start.
        synthetic, builtin: Whether its patients are made up, and whether it comes with `interp`.
        imaging: Its scans, or None.
        store, scanned_only: Set by `for_conditions`: where fitted scans are kept, and whether patients need one.
        members: Set by `among`.
        own_cue: What its file has under `[cue]`.
        opening_from: Who chose the opening: "study", "model", or no one ("default").
    """

    name: str
    cohort: Cohort
    answers: Answers
    wording: Wording
    paraphrases: Sequence[Wording]
    split: SplitSpec
    image_options: Mapping[str, Any]
    folder: Path
    synthetic: bool
    sources: tuple[Path, ...]
    builtin: bool = False
    image_position: str = FIRST
    swap: str = DRAWING
    imaging: Imaging | None = None
    store: Path | None = None
    scanned_only: bool = False
    members: frozenset[str] | None = None
    own_cue: Cue | None = None
    opening_from: str = "default"
    noun = resampled = "patients"

    @property
    def seed(self) -> int:  # type: ignore[override]
        """That of its split."""
        return self.split.seed

    @property
    def conditions(self) -> list[str]:
        return list(dict.fromkeys(["C1", "C2", *self.wording.conditions, *PAPER]))

    def among(self, subjects: Iterable[str]) -> "Study":
        """The study on these `subjects` alone. No one changes sides between fitting and held out."""
        members = frozenset(subjects)
        return replace(self, members=members if self.members is None else members & self.members)

    def for_conditions(self, names: Iterable[str], store: str | Path | None = None) -> "Study":
        """The study on the patients who have all that the conditions of these `names` need. Scans go to `store`."""
        needy = [name for name in ([names] if isinstance(names, str) else names) if self.condition(name).needs_scan]
        if needy:
            self._imaging(f"The condition {needy[0]!r}")
        chosen = self.store if store is None else store_path(store)
        return replace(self, store=chosen, scanned_only=self.scanned_only or bool(needy))

    def on(self, cluster: Spreader | None) -> "Study":
        """The study with its scans fitted on a cluster, if there is one."""
        if cluster is None or self.imaging is None or self.imaging.cluster is cluster:
            return self
        return replace(self, imaging=replace(self.imaging, cluster=cluster))

    def scanned(self, limit: int | None = None) -> Scanned | None:
        """The sample of `limit` with its scans, and who lacks one. None unless narrowed to patients with scans."""
        return self._imaging().sample(limit, store_path(self.store), self.members) if self.scanned_only else None

    def patients(self, limit: int | None = None) -> pd.DataFrame:
        """`subject`, `label`, `text` and `fitting`, for the whole cohort or a seeded, balanced sample of `limit`."""
        if scanned := self.scanned(limit):
            return scanned.patients
        return sample_units(self.cohort.patients, self.split.seed, self.split.fit, limit, self.members)

    units = patients

    def origin(self, limit: int | None) -> Origin:
        facts: Any = {"class_sizes": self.cohort.class_sizes, "cohort_check": self.cohort.check}
        narrowed = self.scanned_only or self.members is not None
        if self.opening_from == "model":
            facts["opening"] = self.answers.opening, self.answers.closing
        return Origin(seed=self.seed, fit=self.split.fit, limit=limit, narrowed=narrowed, **facts)

    def fitted_by(self, origin: Origin) -> Iterable[str]:
        cohort, sizes = self.cohort, origin.class_sizes
        # A patient's side depends on who else is in the class.
        if (sizes, origin.cohort_check) != (cohort.class_sizes, cohort.check):
            counts = "{:,} negative and {:,} positive patients".format
            then = counts(*sizes) if sizes else "a size that its file does not record"
            now = "other ids or labels" if sizes == cohort.class_sizes else counts(*cohort.class_sizes)
            raise InterpError(
                f"The direction is from a cohort of {then}, and this one has {now}, so there is no telling whom it was "
                "fitted on. Fit it again on this study. If these are other people, pass --unrelated-ids, or "
                "unrelated_ids=True to load_direction."
            )
        return fitting_under(origin, cohort.patients)["subject"]

    def answer_sets(self) -> list[Answers]:
        return [self.answers]

    def preamble(self, condition: str) -> str:
        return self.condition(condition).preamble

    def differs_beyond_preamble(self, contrast: Contrast) -> bool:
        return len({replace(self.condition(name), preamble="") for name in contrast}) > 1

    def spans(self, contrast: Contrast) -> list[str]:
        return ["record"] * all(self.condition(name).record for name in contrast)

    def paraphrased(self, contrast: Contrast) -> list["Study"]:
        own = {name: self.condition(name) for name in contrast}
        wordings: list[Wording] = []
        for wording in (self.wording, *self.paraphrases):
            # The two preambles are reworded together or not at all.
            reworded = {name: found for name in contrast if (found := self.reworded(name, wording))}
            narrowed = replace(wording, conditions=reworded if len(reworded) == len(own) else own)
            if narrowed not in wordings:
                wordings.append(narrowed)
        return [replace(self, wording=wording) for wording in wordings]

    def cue(self, contrast: Contrast) -> Cue | None:
        is_stock = [self.preamble(name) for name in contrast] == [DEFAULT.conditions[x].preamble for x in ("C1", "C2")]
        return self.own_cue or (Cue() if is_stock else None)

    def with_opening(self, opening: str, closing: str) -> "Study":
        if self.opening_from == "study":
            return self
        answers = Answers(self.answers.positive, self.answers.negative, opening, closing)
        return replace(self, answers=answers, opening_from="model")

    def cautions(self, limit: int | None = None) -> Iterator[Caution]:
        return provenance.study_cautions(self, limit)

    def _setup(self, limit: int | None, conditions: Iterable[str], sample: dict[str, Any]) -> Setup:
        about = {"study": provenance.study_facts(self) | sample, **provenance.scan_facts(self, limit)}
        about["prompt"] = provenance.prompt_facts(self, conditions)
        return Setup(about, tables=provenance.scan_table(self, limit))

    def refuse_leaks(self) -> None:
        """Raise if a variable of the records gives the label or the id away."""
        if leaks := self.cohort.leaks:
            named = "; ".join(f"{name!r} {reason}" for name, reason in leaks.items())
            raise InterpError(
                f"The records would leak the label or the id: {named}. In the study, list each under exclude, or "
                f"under keep if it belongs in the record.{how_to_change(self.name) if self.builtin else ''}"
            )

    def condition(self, name: str) -> Condition:
        """The condition of this `name`: one of the study's, one of the paper's, or a mix such as `record+plot`."""
        conditions = dict(self.wording.conditions)
        if (found := self.reworded(name, self.wording)) is None:
            raise InterpError(
                f"Unknown condition {name!r}. The study has {', '.join(conditions | PAPER)}, and mixes such as "
                "record+parcellation; define others under [conditions]."
            )
        return found

    def reworded(self, name: str, wording: Wording) -> Condition | None:
        """A condition as a wording has it. A mix follows its C1 or C2, unless the study defines that name itself."""
        if name in wording.conditions or name in self.wording.conditions:
            return wording.conditions.get(name)
        return mixed(name, wording.conditions, self.swap)

    def with_conditions(self, **conditions: Condition | str) -> "Study":
        """A copy with more conditions, each a `Condition` or just its preamble."""
        new = {name: Condition(value) if isinstance(value, str) else value for name, value in conditions.items()}
        paraphrases = [
            replace(other, conditions={name: kept for name, kept in other.conditions.items() if name not in new})
            for other in self.paraphrases
        ]
        wording = replace(self.wording, conditions={**self.wording.conditions, **new})
        return replace(self, wording=wording, paraphrases=paraphrases)

    def prompts(
        self, units: pd.DataFrame, condition: Condition | str, *, preamble: str | None = None
    ) -> Iterator[Prompt]:
        """The prompts of `units` from `patients`, under a `condition` or its name. A `preamble` replaces its own."""
        self.refuse_leaks()
        shown = self.condition(condition) if isinstance(condition, str) else condition
        shown = shown if preamble is None else replace(shown, preamble=preamble)
        yield from self._prompts(list(units["subject"]), units["text"], shown)

    def _prompts(self, subjects: Sequence[str], records: Iterable[str], condition: Condition) -> Iterator[Prompt]:
        layout: Any = {
            "image_options": self.image_options,
            "image_position": self.image_position,
            # An opening that is empty, or starts with a space, goes on from the text. A model's own does not.
            "ending": BLANK_LINE * bool(self.answers.opening[:1].strip() or self.opening_from == "model"),
        }
        store = store_path(self.store)
        own = self._imaging().own(subjects, store) if condition.needs_scan else {}
        plotted = self._imaging().others(subjects, store) if condition.picture == OTHER_PLOT else own
        for subject, record in zip(subjects, records, strict=True):
            images: tuple[Path | Image, ...] = ()
            if condition.image is not None:
                images = (self._image(condition.image, subject),)
            elif condition.picture is not None:
                images = (landscape() if condition.picture == DRAWING else plotted[subject].entry.path(PLOT),)
            parcellation = own[subject].measurement.text() if condition.parcellation else ""
            text = self.wording.prompt(condition, record, self.answers, parcellation)
            under = partial(self._prompt_under, subject, record)
            yield replace(text, images=images, answers=self.answers, under=under, **layout)

    def _prompt_under(self, subject: str, record: str, name: str) -> Prompt:
        return next(self._prompts([subject], [record], self.condition(name)))

    def _imaging(self, who: str = "The condition") -> Imaging:
        if self.imaging is None:
            raise InterpError(
                f"{who} needs scans, and the study has none. Under [cohort], set scans to their folder."
                f"{how_to_change(self.name) if self.builtin else ''}"
            )
        return self.imaging

    def _image(self, pattern: str, subject: str) -> Path:
        if "{subject}" in pattern and (subject in (".", "..") or {"/", "\\"} & set(subject)):
            raise InterpError(f"An id cannot be used in the image path {pattern!r}, as it would leave the folder.")
        path = self.folder / pattern.replace("{subject}", subject)
        if not path.is_file():
            raise InterpError(
                f"A patient has no image at {self.folder / pattern}. Add it, or change the condition's image."
            )
        return path

    def __repr__(self) -> str:
        return f"Study({self.name!r}, {self.cohort!r}{', synthetic' if self.synthetic else ''})"


def how_to_change(builtin: str) -> str:
    return f" For a copy of the study to change, run: interp init {builtin} --out my-{builtin}.toml"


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
    answers = Answers(spec.task.positive, spec.task.negative, spec.prompt.opening, spec.prompt.closing)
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
        own_cue=spec.cue and Cue(**dict(spec.cue)),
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
    sources = [path for file in files for path in (file.path, file.sidecar) if path.is_file()]
    codebook = {}
    if name := spec.codebook:
        sources.append(data / name if (data / name).is_file() else home / name)
        codebook = read_codebook(sources[-1])
    tables = [file.read(spec.id, codebook) for file in files]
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
