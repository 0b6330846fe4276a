"""A study: its patients or questions, and the prompt for each of them under each condition."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import pandas as pd

from interp.cohort.cohort import Cohort
from interp.errors import InterpError
from interp.mri.pipeline import Spreader
from interp.prompts import questions
from interp.prompts.cue import Cue
from interp.prompts.paired import Contrast, Origin, PairedPrompts, fitting_under, sample_units
from interp.prompts.phrases import Phrase
from interp.prompts.prompt import BLANK_LINE, FIRST, Answers, Prompt
from interp.prompts.wording import AGAIN, DEFAULT, DRAWING, OTHER, PAPER, SWAPPED, Condition, Wording, mixed
from interp.reporting.summary import Caution, Setup
from interp.store import store_path
from interp.study import provenance
from interp.study.donors import Ring
from interp.study.imaging import Imaging, Scanned
from interp.study.shown import Shown
from interp.study.spec import SplitSpec


@dataclass(frozen=True, repr=False, eq=False)
class Study(PairedPrompts):
    """A cohort, a task and the wording of its prompts, as `load_study` gives them. Its units are patients.

    If its table has an `image` or `evidence` column, they are questions, though its methods keep the word "patients".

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

    @property
    def noun(self) -> str:  # type: ignore[override]
        """What its units are called."""
        return self.cohort.words[1]

    @property
    def resampled(self) -> str:
        return "groups" if "group" in self.cohort.patients else self.noun

    @property
    def seed(self) -> int:  # type: ignore[override]
        """That of its split."""
        return self.split.seed

    @property
    def conditions(self) -> list[str]:
        return list(dict.fromkeys(["C1", "C2", *self.wording.conditions, *(() if self.cohort.evidence else PAPER)]))

    def among(self, subjects: Iterable[str]) -> "Study":
        """The study on these `subjects` alone. No one changes sides between fitting and held out."""
        members = frozenset(subjects)
        return replace(self, members=members if self.members is None else members & self.members)

    def for_conditions(self, names: Iterable[str], store: str | Path | None = None) -> "Study":
        """The study on the patients who have all that the conditions of these `names` need. Scans go to `store`."""
        needy = [name for name in ([names] if isinstance(names, str) else names) if self.condition(name).needs_scan]
        if needy:
            self.scans(f"The condition {needy[0]!r}")
        chosen = self.store if store is None else store_path(store)
        return replace(self, store=chosen, scanned_only=self.scanned_only or bool(needy))

    def on(self, cluster: Spreader | None) -> "Study":
        """The study with its scans fitted on a cluster, if there is one."""
        if cluster is None or self.imaging is None or self.imaging.cluster is cluster:
            return self
        return replace(self, imaging=replace(self.imaging, cluster=cluster))

    def scanned(self, limit: int | None = None) -> Scanned | None:
        """The sample of `limit` with its scans, and who lacks one. None unless narrowed to patients with scans."""
        return self.scans().sample(limit, store_path(self.store), self.members) if self.scanned_only else None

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
            counts = f"{{:,}} negative and {{:,}} positive {self.noun}".format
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
        return ["record"] * all(self.cohort.variables and self.condition(name).record for name in contrast)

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
        kind = self.cohort.evidence and self.cohort.evidence.kind
        stock, cue = (questions.wordings(kind)[0], questions.cue(kind)) if kind else (DEFAULT, Cue())
        is_stock = [self.preamble(name) for name in contrast] == [stock.conditions[x].preamble for x in ("C1", "C2")]
        return self.own_cue or (cue if is_stock else None)

    def phrases(self) -> list[Phrase]:
        return questions.phrases() if self.cohort.evidence else super().phrases()

    def check_prompts(self, conditions: Sequence[str], limit: int | None) -> None:
        study = self.for_conditions(conditions)
        units, checked = study.units(limit), set[object]()
        for name in conditions:
            Shown(study, list(units["subject"]), study.condition(name)).check_images(checked)
        super().check_prompts(conditions, limit)

    @cached_property
    def ring(self) -> Ring:
        """The order in which units pass their evidence on."""
        return Ring(self.cohort.patients, self.seed)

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
        """The condition of this `name`: one of the study's, one of the paper's, or a mix such as `record+plot`.

        With `+other` at its end, it shows another unit's evidence in place of the unit's own.
        """
        if (found := self.reworded(name, self.wording)) is None:
            mixes = ", and mixes such as record+parcellation" * (self.cohort.evidence is None)
            raise InterpError(
                f"Unknown condition {name!r}. The study has {', '.join(self.conditions)}{mixes}; define others under "
                "[conditions]."
            )
        return found

    def reworded(self, name: str, wording: Wording) -> Condition | None:
        """A condition as a wording has it. A mix follows its C1 or C2, unless the study defines that name itself."""
        if name in wording.conditions or name in self.wording.conditions:
            return wording.conditions.get(name)
        if (first := name.rpartition(AGAIN))[0] and first[2].isdecimal():
            swap = self.reworded(first[0], wording)
            return replace(swap, donor=int(first[2])) if swap and swap.whose == OTHER else None
        if name.endswith(SWAPPED):
            own = self.reworded(name.removesuffix(SWAPPED), wording)
            return own and own.of(OTHER)
        return None if self.cohort.evidence else mixed(name, wording.conditions, self.swap)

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
        is_reply = self.opening_from == "model" or (self.opening_from == "default" and self.wording.asks_last)
        layout: Any = {
            "image_options": self.image_options,
            "image_position": self.image_position,
            # An opening that is empty, or starts with a space, goes on from the text. That of a reply does not.
            "ending": BLANK_LINE * bool(self.answers.opening[:1].strip() or is_reply),
        }
        shown = Shown(self, subjects, condition)
        for subject, record in zip(subjects, records, strict=True):
            text = self.wording.prompt(
                condition, record, self.answers, shown.parcellation(subject), shown.text(subject)
            )
            under = partial(self._prompt_under, subject, record)
            yield replace(text, images=shown.images(subject), answers=self.answers, under=under, **layout)

    def _prompt_under(self, subject: str, record: str, name: str) -> Prompt:
        return next(self._prompts([subject], [record], self.condition(name)))

    def scans(self, who: str = "The condition") -> Imaging:
        """Its `imaging`. If it has none, an error says `who` needs it."""
        if self.imaging is None:
            raise InterpError(
                f"{who} needs scans, and the study has none. Under [cohort], set scans to their folder."
                f"{how_to_change(self.name) if self.builtin else ''}"
            )
        return self.imaging

    def __repr__(self) -> str:
        return f"Study({self.name!r}, {self.cohort!r}{', synthetic' if self.synthetic else ''})"


def how_to_change(builtin: str) -> str:
    return f" For a copy of the study to change, run: interp init {builtin} --out my-{builtin}.toml"
