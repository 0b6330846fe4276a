"""The format of a study file."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, PlainValidator, model_validator

from interp.cohort.spec import FolderSpec, Section, TableSpec, cohort_spec, section_of
from interp.errors import InterpError, suggest
from interp.io.files import read_toml
from interp.prompts.cue import Cue
from interp.prompts.prompt import CLOSING, FIRST, OPENING, ImagePosition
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

    def applied_to(self, wording: Wording) -> Wording:
        return replace(wording, **self.model_dump(include=set(WordingSpec.model_fields), exclude_none=True))


class PromptSpec(WordingSpec):
    opening: str = OPENING
    closing: str = CLOSING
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

    def wording(self) -> Wording:
        own = {name: Condition(**dict(table)) for name, table in self.conditions.items()}
        conditions = with_controls({name: DEFAULT.conditions[name] for name in ("C1", "C2")} | own)
        return replace(self._stock(DEFAULT), conditions=conditions)

    def rewordings(self) -> list[Wording]:
        """The study's paraphrases, or else the built-in ones, which leave alone what the study has replaced.

        A paraphrase's `conditions` holds only those that it rewords.
        """
        main = self.wording()
        if self.paraphrases is None:
            stock = [name for name, condition in DEFAULT.conditions.items() if main.conditions[name] == condition]
            return [
                replace(self._stock(other), conditions={name: other.conditions[name] for name in stock})
                for other in PARAPHRASES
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
