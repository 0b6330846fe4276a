"""A loaded study: its patients, and the prompt for each of them under each condition."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from interp.cohort.cohort import Cohort
from interp.cohort.sampling import sample_patients
from interp.errors import InterpError
from interp.prompts.prompt import Answers, Prompt
from interp.prompts.wording import Condition, Wording
from interp.study.spec import SplitSpec


@dataclass(frozen=True, repr=False, eq=False)
class Study:
    """Made by `load_study`. `folder` is where the paths of tables and images start; `sources` were read."""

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

    def patients(self, limit: int | None = None) -> pd.DataFrame:
        """`subject`, `label`, `text` and `fitting`, for the whole cohort or a seeded, balanced sample of it."""
        return sample_patients(self.cohort.patients, self.split.seed, self.split.fit, limit)

    def refuse_leaks(self) -> None:
        if leaks := self.cohort.leaks:
            named = "; ".join(f"{name!r} {reason}" for name, reason in leaks.items())
            raise InterpError(
                f"The records would leak the label or the id: {named}. In the study, list each under exclude, or "
                f"under keep if it belongs in the record.{how_to_change(self.name) if self.builtin else ''}"
            )

    def condition(self, name: str) -> Condition:
        conditions = self.wording.conditions
        if name not in conditions:
            raise InterpError(
                f"Unknown condition {name!r}. The study has {', '.join(conditions)}; define others under [conditions]."
            )
        return conditions[name]

    def with_conditions(self, **conditions: Condition | str) -> "Study":
        """A copy with more conditions, each a `Condition` or just its preamble."""
        new = {name: Condition(value) if isinstance(value, str) else value for name, value in conditions.items()}
        paraphrases = [
            replace(other, conditions={name: kept for name, kept in other.conditions.items() if name not in new})
            for other in self.paraphrases
        ]
        wording = replace(self.wording, conditions={**self.wording.conditions, **new})
        return replace(self, wording=wording, paraphrases=paraphrases)

    def prompts(self, patients: pd.DataFrame, condition: Condition, wording: Wording | None = None) -> Iterator[Prompt]:
        self.refuse_leaks()
        for subject, record in zip(patients["subject"], patients["text"], strict=True):
            yield self._prompt(wording or self.wording, subject, record, condition)

    def check_prompts(self, conditions: Iterable[str], limit: int | None) -> None:
        """Raise now for an unknown condition or a missing image."""
        patients = self.patients(limit)
        for name in conditions:
            for _ in self.prompts(patients, self.condition(name)):
                pass

    def _prompt(self, wording: Wording, subject: str, record: str, condition: Condition) -> Prompt:
        labels = {"positive": self.answers.positive[0], "negative": self.answers.negative[0]}
        images = () if condition.image is None else (self._image(condition.image, subject),)
        text = wording.prompt(condition, record, labels)
        under = partial(self._prompt_under, wording, subject, record)
        return replace(text, images=images, image_options=self.image_options, under=under)

    def _prompt_under(self, wording: Wording, subject: str, record: str, name: str) -> Prompt:
        return self._prompt(wording, subject, record, wording.conditions.get(name) or self.condition(name))

    def _image(self, pattern: str, subject: str) -> Path:
        if "{subject}" in pattern and (subject in (".", "..") or {"/", "\\"} & set(subject)):
            raise InterpError(f"An id cannot be used in the image path {pattern!r}, as it would leave the folder.")
        path = self.folder / pattern.replace("{subject}", subject)
        if not path.is_file():
            raise InterpError(f"A patient has no image at {self.folder / pattern}.")
        return path

    def __repr__(self) -> str:
        return f"Study({self.name!r}, {self.cohort!r}{', synthetic' if self.synthetic else ''})"


def how_to_change(builtin: str) -> str:
    return f" For a copy of the study to change, run: interp init {builtin} --out my-{builtin}.toml"
