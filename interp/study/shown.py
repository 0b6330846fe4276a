"""What a condition shows beside a unit's record: images, a parcellation or a text, its own or another unit's."""

from collections.abc import Sequence
from functools import cached_property, partial
from pathlib import Path
from statistics import median_low
from typing import TYPE_CHECKING

from PIL.Image import Image

from interp.cohort.evidence import Evidence, Picture
from interp.errors import InterpError
from interp.mri.measurement import PLOT
from interp.prompts.images import landscape
from interp.prompts.phrases import irrelevant_texts
from interp.prompts.wording import DRAWING, OTHER, OTHER_PLOT, UNRELATED, Condition
from interp.store import store_path

if TYPE_CHECKING:
    from interp.study.study import Study


class Shown:
    """For these `subjects`. Under "other", all that a unit is shown comes from one donor."""

    def __init__(self, study: "Study", subjects: Sequence[str], condition: Condition) -> None:
        self._study, self._condition, self._store = study, condition, store_path(study.store)
        if condition.evidence and study.cohort.evidence is None:
            raise InterpError("A condition shows evidence, and there is none. Under [cohort], set image or evidence.")
        self._evidence = (condition.evidence and study.cohort.evidence) or Evidence()
        self._from = dict(zip(subjects, subjects, strict=True))
        if condition.needs_scan:
            scans = study.scans()
            others = partial(scans.donors, subjects, self._store, condition.donor)
            self._from = others() if condition.whose == OTHER else self._from
            plotted = others() if condition.picture == OTHER_PLOT else self._from
            measured = scans.own({*self._from.values(), *plotted.values()}, self._store)
            self._scans, self._plots = ({one: measured[its[one]] for one in its} for its in (self._from, plotted))
        elif condition.whose == OTHER:
            self._from = self._donors(subjects)

    def parcellation(self, subject: str) -> str:
        return self._scans[subject].measurement.text() if self._condition.parcellation else ""

    def text(self, subject: str) -> str:
        if not self._evidence.texts:
            return ""
        return self._unrelated if self._condition.whose == UNRELATED else self._evidence.texts[self._from[subject]]

    def images(self, subject: str) -> tuple[Path | Image, ...]:
        images: list[Path | Image] = [one.file(self._store) for one in self._pictures(subject)]
        if self._condition.picture == DRAWING or (self._evidence.images and self._condition.whose == UNRELATED):
            images.append(landscape())
        elif self._condition.picture is not None:
            images.append(self._plots[subject].entry.path(PLOT))
        return tuple(images)

    def check_images(self, checked: set[object]) -> None:
        """Read each of the user's images to its end, unless it is among the `checked` ones."""
        for picture in (one for subject in self._from for one in self._pictures(subject)):
            if picture.source not in checked:
                picture.check(whole=True)
                checked.add(picture.source)

    def _pictures(self, subject: str) -> list[Picture]:
        owner, pattern = self._from[subject], self._condition.image
        pictures = (
            [self._evidence.images[owner]] if self._evidence.images and self._condition.whose != UNRELATED else []
        )
        if pattern is None:
            return pictures
        path, place, cohort = self._path(pattern, owner), f"{self._study.folder / pattern}", self._study.cohort
        if "{subject}" in pattern and owner in cohort.numbers:
            place += f", for {cohort.words[0]} {cohort.numbers[owner]} in order of id"
        if not path.is_file():
            raise InterpError(f"There is no image at {place}. Add it, or change the condition's image.")
        return [*pictures, Picture(path, place)]

    def _path(self, pattern: str, subject: str) -> Path:
        if "{subject}" in pattern and (subject in (".", "..") or {"/", "\\"} & set(subject)):
            raise InterpError(f"An id cannot be used in the image path {pattern!r}, as it would leave the folder.")
        return self._study.folder / pattern.replace("{subject}", subject)

    def _donors(self, subjects: Sequence[str]) -> dict[str, str]:
        pattern = self._condition.image

        def usable(offered: dict[str, str]) -> list[str]:
            return [one for one, donor in offered.items() if pattern is None or self._path(pattern, donor).is_file()]

        if (donors := self._study.ring.donors(subjects, self._condition.donor, usable)) is None:
            raise InterpError(f"No other group of {self._study.noun} has evidence, so there is none to swap in.")
        return donors

    @cached_property
    def _unrelated(self) -> str:
        """As long as the study's texts usually are."""
        return irrelevant_texts(median_low(map(len, self._evidence.texts.values())))[0]
