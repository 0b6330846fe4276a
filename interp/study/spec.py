"""The format of a study file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from interp.cohort.evidence import evidence_kind
from interp.cohort.spec import FolderSpec, Section, TableSpec, cohort_spec, section_of
from interp.errors import InterpError, suggest
from interp.io.files import read_toml
from interp.prompts import questions
from interp.prompts.cue import Cue
from interp.prompts.prompt import CLOSING, FIRST, OPENING, Answers, ImagePosition
from interp.prompts.wording import (
    DEFAULT,
    DRAWING,
    OTHER_PLOT,
    OWN_PLOT,
    PARAPHRASES,
    Condition,
    Wording,
    mixed,
    with_controls,
)

FORMAT_VERSION = 1
_ConditionTable: Any = section_of(Condition)
_CueTable: Any = section_of(Cue)
_Labels = Annotated[
    list[Annotated[str, AfterValidator(str.strip)]],
    BeforeValidator(lambda labels: labels if isinstance(labels, list) else [labels]),
    AfterValidator(lambda labels: list(dict.fromkeys(labels))),
]


class TaskSpec(Section):
    positive: _Labels
    negative: _Labels


class SplitSpec(Section):
    seed: int = Field(default=0, ge=0)
    fit: float = Field(default=0.5, gt=0, lt=1)


class WordingSpec(Section):
    system: str | None = None
    instruction: str | None = None
    heading: str | None = None
    parcellation_heading: str | None = None
    evidence_heading: str | None = None

    def applied_to(self, wording: Wording) -> Wording:
        return replace(wording, **self.model_dump(include=set(WordingSpec.model_fields), exclude_none=True))


class PromptSpec(WordingSpec):
    opening: str | None = None
    closing: str | None = None
    image_position: ImagePosition = FIRST


class ParaphraseSpec(WordingSpec):
    preambles: dict[str, str] = {}


class MriSpec(Section):
    atlas: str | None = None
    labels: str | None = None
    swap: str = DRAWING
    session: str | None = None
    within_days: float | None = Field(default=None, ge=0)
    exclude: list[str] = []
    jobs: int | None = Field(default=None, ge=1)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.atlas is None) != (self.labels is None):
            raise ValueError("an atlas of your own needs both atlas and labels")
        if self.swap == OWN_PLOT:
            raise ValueError(f"swap is {DRAWING!r}, {OTHER_PLOT!r} or the path of an image")
        return self


class StudySpec(Section):
    format_version: int = FORMAT_VERSION
    synthetic: bool = False
    cohort: Annotated[TableSpec | FolderSpec, PlainValidator(cohort_spec)]
    task: TaskSpec
    split: SplitSpec = SplitSpec()
    prompt: PromptSpec = PromptSpec()
    conditions: dict[str, _ConditionTable] = {}
    paraphrases: list[ParaphraseSpec] | None = None
    cue: _CueTable | None = None
    mri: MriSpec = MriSpec()
    processor: dict[str, Any] = {}

    @property
    def evidence(self) -> str:
        """The kind of evidence that its questions are about. Empty for a cohort of patients."""
        cohort = self.cohort
        return evidence_kind(bool(cohort.image), bool(cohort.evidence)) if isinstance(cohort, TableSpec) else ""

    def built_in(self) -> Sequence[Wording]:
        """The default wording for a study of its kind, and then the paraphrases."""
        return questions.wordings(self.evidence) if self.evidence else (DEFAULT, *PARAPHRASES)

    def answers(self) -> Answers:
        defaults = (questions.OPENING, questions.CLOSING) if self.evidence else (OPENING, CLOSING)
        pairs = zip((self.prompt.opening, self.prompt.closing), defaults, strict=True)
        return Answers(self.task.positive, self.task.negative, *(stock if own is None else own for own, stock in pairs))

    def named_cue(self) -> Cue | None:
        if self.cue is None:
            return None
        given = self.cue.model_dump(exclude_unset=True)
        return questions.cue(self.evidence, **given) if self.evidence else Cue(**given)

    def wording(self) -> Wording:
        own = {name: Condition(**dict(table)) for name, table in self.conditions.items()}
        default, complete = self.built_in()[0], questions.with_evidence if self.evidence else with_controls
        conditions = complete({name: default.conditions[name] for name in ("C1", "C2")} | own)
        return replace(self._stock(default), conditions=conditions)

    def rewordings(self) -> list[Wording]:
        """The study's paraphrases, or else the built-in ones, which leave alone what the study has replaced.

        A paraphrase's `conditions` holds only those that it rewords.
        """
        main, (default, *paraphrases) = self.wording(), self.built_in()
        if self.paraphrases is None:
            stock = [name for name, condition in default.conditions.items() if main.conditions[name] == condition]
            return [
                replace(self._stock(other), conditions={name: other.conditions[name] for name in stock})
                for other in paraphrases
            ]
        rewordings = []
        for spec in self.paraphrases:
            conditions = {}
            for name, text in spec.preambles.items():
                if not (own := main.conditions.get(name) or mixed(name, main.conditions, self.mri.swap)):
                    raise InterpError(
                        f"A paraphrase has a preamble for {name!r}, which is not a condition. Define it under "
                        f"[conditions].{suggest(name, main.conditions)}"
                    )
                conditions[name] = replace(own, preamble=text)
            if self.evidence and "C2" in conditions:
                # Those that share C2's prompt go on sharing it.
                alike = {name: one for name, one in main.conditions.items() if one.bare() == main.conditions["C2"]}
                conditions = {
                    name: replace(one, preamble=spec.preambles["C2"]) for name, one in alike.items()
                } | conditions
            rewordings.append(replace(spec.applied_to(main), conditions=conditions))
        return rewordings

    def _stock(self, wording: Wording) -> Wording:
        """A built-in wording with the study's own parts. It speaks of two categories only if there are two."""
        if len({*self.task.positive, *self.task.negative}) > 2:
            instruction = wording.instruction.replace("of two", "of these")
            wording = replace(wording, instruction=instruction.replace(" two ", " ").replace(" either ", " "))
        return self.prompt.applied_to(wording)


def read_spec(path: Path) -> StudySpec:
    return read_toml(path, StudySpec, FORMAT_VERSION)
