"""A loaded study: its patients, and the prompt for each of them under each condition."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from interp.cohort.codebook import read_codebook
from interp.cohort.records import Cohort, build_cohort, read_cohort
from interp.cohort.sampling import sample_patients
from interp.cohort.synthetic import synthetic_table
from interp.errors import InterpError, suggest
from interp.prompts.prompt import Answers, Prompt
from interp.prompts.wording import Condition, Wording
from interp.study.spec import SplitSpec, read_spec

_BUILTIN = Path(__file__).with_name("builtin")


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

    def patients(self, limit: int | None = None) -> pd.DataFrame:
        """`subject`, `label`, `text` and `fitting`, for the whole cohort or a seeded, balanced sample of it."""
        return sample_patients(self.cohort.patients, self.split.seed, self.split.fit, limit)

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


def load_study(source: str | Path = "demo", data: str | Path | None = None) -> Study:
    """Load a study file, or a built-in study by name. Its tables and images are beside it, or in `data`."""
    builtin = {path.stem: path for path in sorted(_BUILTIN.glob("*.toml"))}
    is_builtin = isinstance(source, str) and source in builtin
    path = builtin[str(source)] if is_builtin else Path(source).expanduser()
    if not path.is_file():
        raise InterpError(
            f"No study file {str(source)!r}. Built in: {', '.join(builtin)}.{suggest(str(source), builtin)}"
        )
    spec = read_spec(path)
    answers = Answers(spec.task.positive.strip(), spec.task.negative.strip(), spec.prompt.opening, spec.prompt.closing)
    folder = path.parent if data is None else Path(data).expanduser()
    tables = [folder / name for name in spec.cohort.tables]
    sources = [path, *tables, *(table.with_suffix(".json") for table in tables)]

    if is_builtin and spec.synthetic:
        cohort = build_cohort(spec.cohort, [(synthetic_table(), {})])
    elif is_builtin and data is None:
        raise InterpError(f"The study {source} needs --data: a folder with {', '.join(spec.cohort.tables)}.")
    else:
        codebook = {}
        if name := spec.cohort.codebook:
            sources.append(folder / name if (folder / name).is_file() else path.parent / name)
            codebook = read_codebook(sources[-1])
        cohort = read_cohort(spec.cohort, folder, codebook)
    return Study(
        name=path.stem,
        cohort=cohort,
        answers=answers,
        wording=spec.wording(),
        paraphrases=spec.rewordings(),
        split=spec.split,
        image_options=spec.processor,
        folder=folder,
        synthetic=spec.synthetic,
        sources=tuple(source for source in sources if source.is_file()),
    )
