"""A study's scans. They are found when a condition first needs them, and fitted only as far as its sample does."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import pandas as pd

from interp.cohort.cohort import Cohort
from interp.errors import InterpError
from interp.mri.files import ScanFile, by_pattern, in_folder
from interp.mri.measurement import PLOT
from interp.mri.pipeline import Measured, Pipeline, Spreader
from interp.prompts.paired import sample_units
from interp.store import is_writable, read_only
from interp.store.private import private_folder, write_atomically
from interp.study.donors import Ring
from interp.study.linking import Link, link_scans
from interp.study.spec import MriSpec, SplitSpec

NO_SCAN, TOO_FAR, FAILED, UNREADABLE = "no scan", "no scan near the visit", "a failed fit", "an unreadable scan"
EXCLUDED = "an excluded scan"


@dataclass(frozen=True, repr=False, eq=False)
class Scanned:
    """A sample of patients who have a scan that passed. `left_out` has `subject` and `reason`.

    Of those with a scan, it lists only the ones that the sample would otherwise hold.
    """

    patients: pd.DataFrame
    scans: Mapping[str, Measured]
    left_out: pd.DataFrame


@dataclass(frozen=True, repr=False, eq=False)
class Imaging:
    """`source` is the study's `scans`, which starts at `folder`. None stands for the demo's synthetic scans."""

    cohort: Cohort
    source: str | None
    folder: Path
    spec: MriSpec
    split: SplitSpec
    cluster: Spreader | None = None
    _measured: dict[tuple[Path, str], tuple[object, Measured]] = field(default_factory=dict)

    @cached_property
    def pipeline(self) -> Pipeline:
        image, labels = (None if name is None else self.folder / name for name in (self.spec.atlas, self.spec.labels))
        return Pipeline(image, labels, self.spec.jobs, self.cluster)

    @cached_property
    def links(self) -> dict[str, Link]:
        """Of every patient who has a scan, however far from the visit."""
        if self.source is None:
            return {subject: Link(()) for subject in self.cohort.patients["subject"]}
        return link_scans(self.cohort, self._files(self.source), self.spec)

    @cached_property
    def linked(self) -> pd.Series:
        """By id: "" for those with a scan to fit, and otherwise why they have none."""
        limit = self.spec.within_days
        if limit is not None and any(pd.isna(link.days) for link in self.links.values()):
            raise InterpError(
                "within_days needs every session and visit to have a date, or a number of days. Give them one, or "
                "remove it from [mri]."
            )
        reasons = {one: TOO_FAR if limit is not None and link.days > limit else "" for one, link in self.links.items()}
        reasons |= {one: EXCLUDED for one, link in self.links.items() if self.source is not None and not link.paths}
        return pd.Series(reasons, dtype="str").reindex(self.cohort.patients["subject"], fill_value=NO_SCAN)

    def sample(self, limit: int | None, store: Path, members: frozenset[str] | None = None) -> Scanned:
        """As the study's own sample, with the next in line for anyone without a usable scan. No one changes sides."""
        everyone = sample_units(self.cohort.patients, self.split.seed, self.split.fit, members=members)
        reasons = self.linked.copy()
        while True:
            able = everyone[reasons.loc[everyone["subject"]].to_numpy() == ""]
            self._require_both_classes(able, reasons)
            chosen = sample_units(able, self.split.seed, self.split.fit, limit)["subject"]
            scans = self.measure(chosen, store)
            bad = {one: scan.measurement.status for one, scan in scans.items() if not scan.measurement.passed}
            if not bad:
                break
            reasons.loc[list(bad)] = [FAILED if status == "fail" else UNREADABLE for status in bad.values()]
        self._refuse_copies(scans)
        patients = able[able["subject"].isin(chosen)].reset_index(drop=True)
        return Scanned(patients, scans, reasons[reasons != ""].rename("reason").reset_index())

    def own(self, subjects: Iterable[str], store: Path) -> dict[str, Measured]:
        subjects = list(subjects)
        if (self.linked.loc[subjects] == "").all():
            scans = self.measure(subjects, store)
            if all(scan.measurement.passed for scan in scans.values()):
                return scans
        raise InterpError(
            "A condition needs scans, and a patient has none that passed quality control. For a study of those who "
            "have one, use study.for_conditions([...])."
        )

    def donors(self, subjects: Iterable[str], store: Path, donor: int = 1) -> dict[str, str]:
        """For each, the next patient in the ring who has a usable scan."""
        own = self.own(subjects, store)

        def usable(offered: dict[str, str]) -> list[str]:
            scans = self.measure(offered.values(), store)
            pairs = ((subject, scans[other]) for subject, other in offered.items())
            return [subject for subject, scan in pairs if scan.measurement.passed and scan.entry != own[subject].entry]

        if (donors := self._ring.donors(own, donor, usable)) is None:
            raise InterpError(
                "No other patient has a scan that passed quality control, so there is none to swap in. Use drawing in "
                "place of other-plot."
            )
        return donors

    @cached_property
    def _ring(self) -> Ring:
        return Ring(self.cohort.patients[self.linked.to_numpy() == ""], self.split.seed)

    def measure(self, subjects: Iterable[str], store: Path) -> dict[str, Measured]:
        """The first scan of each patient's session that passes, or else its last."""
        subjects = list(subjects)
        waiting = {one: list(self._paths(one, store)) for one in subjects if not self._is_known(one, store)}
        done: dict[str, Measured] = {}
        while waiting:
            tried = self.pipeline.measure([paths.pop(0) for paths in waiting.values()], store)
            done |= dict(zip(waiting, tried, strict=True))
            waiting = {one: paths for one, paths in waiting.items() if paths and not done[one].measurement.passed}
        self._measured.update({(store, subject): (self._stamp(subject), scan) for subject, scan in done.items()})
        return {subject: self._measured[store, subject][1] for subject in subjects}

    def _is_known(self, subject: str, store: Path) -> bool:
        """A store may be deleted, or a scan replaced, while a notebook keeps its study."""
        stamp, known = self._measured.get((store, subject), (None, None))
        if known is None or stamp != self._stamp(subject):
            return False
        return not known.measurement.passed or known.entry.path(PLOT).is_file()

    def _stamp(self, subject: str) -> object:
        files = (path.stat() for path in self.links[subject].paths if path.exists())
        return [(file.st_size, file.st_mtime_ns) for file in files]

    def _refuse_copies(self, scans: Mapping[str, Measured]) -> None:
        owners: dict[str, str] = {}
        for subject, scan in scans.items():
            if (first := owners.setdefault(scan.entry.key, subject)) != subject:
                one, other = self.cohort.numbers[first], self.cohort.numbers[subject]
                raise InterpError(
                    f"Patients {one} and {other}, in order of id, have copies of one scan. Replace the wrong one, or "
                    "list it under [mri] exclude."
                )

    def _paths(self, subject: str, store: Path) -> Iterable[Path]:
        if self.source is not None:
            return self.links[subject].paths
        return [write_synthetic(list(self.links).index(subject), store)]

    def _files(self, source: str) -> list[ScanFile]:
        if "{subject}" in source:
            return by_pattern(self.folder, source)
        if not (self.folder / source).is_dir():
            raise InterpError(
                f"scans must be a folder, or a path with {{subject}}: there is no folder {self.folder / source}."
            )
        return in_folder(self.folder / source)

    def _require_both_classes(self, able: pd.DataFrame, reasons: pd.Series) -> None:
        for label, name in ((1, "positive"), (0, "negative")):
            if not (able["label"] == label).any():
                counts = reasons[self.cohort.patients["label"].to_numpy() == label].value_counts()
                raise InterpError(
                    f"No patient of the {name} class has a usable scan in {self.folder / (self.source or '')}: "
                    f"{', '.join(f'{count} with {reason}' for reason, count in counts.items())}. interp mri shows "
                    "which scans it finds there, and why one fails."
                )


def write_synthetic(seed: int, store: Path) -> Path:
    """The demo's scan with this seed, as a file in the store."""
    from interp.mri.scans import synthetic_scan

    path = store / "synthetic-v1" / f"{seed}.nii.gz"
    if not is_writable(path.parent):
        if not os.access(path, os.R_OK):
            raise read_only(store, "a synthetic scan")
        return path
    private_folder(store, path.parent)
    write_atomically(path, synthetic_scan(seed))
    return path
