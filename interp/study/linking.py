"""Link scans to a cohort's patients. Where a scan could be another person's or another session's, stop."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from interp.cohort.cohort import Cohort
from interp.cohort.sampling import bare_id
from interp.errors import InterpError
from interp.mri.finding import ScanFile, stem
from interp.study.sessions import FIRST, LAST, Sessions, choose_session, numbered_alike, session_label, session_times
from interp.study.spec import MriSpec


@dataclass(frozen=True, repr=False)
class Link:
    """A session's scans, in the order to try them; none if all are excluded. `days` is how far it is from the visit."""

    paths: Sequence[Path]
    days: float = np.nan


def link_scans(cohort: Cohort, files: Sequence[ScanFile], spec: MriSpec) -> dict[str, Link]:
    """By id."""
    sessions, visits, excluded = _by_patient(cohort, files), cohort.visits, _excluded(files, spec.exclude)
    by_name = spec.session not in (None, FIRST, LAST)
    at = dict(zip(cohort.patients["subject"], visits.times, strict=True)) if visits else {}
    numbered = visits is not None and numbered_alike(sessions, at, visits)
    links = {}
    for number, subject in enumerate(cohort.patients["subject"], 1):
        if not (own := sessions.get(subject)):
            continue
        visit, times, gap = at.get(subject, np.nan), None, np.nan
        try:
            if visits and np.isfinite(visit) and (visits.in_days or not by_name):
                times = session_times(own, visits, visit, numbered)
            if (chosen := choose_session(own, spec.session, times, visit)) is None:
                continue
            runs = _runs(own[chosen], excluded)
        except InterpError as error:
            spelt = re.escape(next(iter(own.values()))[0].subject)
            cause = re.sub(rf"(?<![^\W_]){spelt}(?=[_/\\])", "<id>", str(error))
            raise InterpError(f"The scans of patient {number}, in order of id: {cause}") from None
        if times and visits and visits.in_days:
            gap = abs(times[chosen] - visit)
        links[subject] = Link(runs, gap)
    if by_name and sessions and not links:
        raise InterpError(f"No patient has a session named {spec.session!r}. Under [mri], check session.")
    return links


def _by_patient(cohort: Cohort, files: Sequence[ScanFile]) -> Mapping[str, Sessions]:
    everyone = [*cohort.patients["subject"], *cohort.left_out["subject"]]
    ids = {bare_id(subject): subject for subject in everyone}
    if len(ids) < len(everyone):
        raise InterpError("Two of the cohort's ids differ only in 'sub-', so a scan could be either's. Rename one.")
    scanned = {bare_id(file.subject) for file in files}
    if {key.lstrip("0") for key in scanned - set(ids)} & {key.lstrip("0") for key in set(ids) - scanned}:
        raise InterpError("The scans' names and the cohort write ids with different leading zeros. Write them alike.")
    sessions: dict[str, dict[str, list[ScanFile]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        if subject := ids.get(bare_id(file.subject)):
            sessions[subject][session_label(file.session)].append(file)
    return dict(sessions)


def _excluded(files: Sequence[ScanFile], entries: Sequence[str]) -> set[Path]:
    """An entry is a file's name or the end of its path, with or without the suffix."""
    named: dict[str, list[ScanFile]] = defaultdict(list)
    for file in files:
        named[stem(file.path)].append(file)
    found: set[Path] = set()
    for number, entry in enumerate(map(Path, entries), 1):
        end = tuple(part for part in entry.parent.parts if part != "..")
        matches = [
            file for file in named[stem(entry)] if not end or file.path.absolute().parts[-len(end) - 1 : -1] == end
        ]
        if not matches:
            raise InterpError(f"Entry {number} of exclude, under [mri], is not a scan's name or the end of its path.")
        if len({bare_id(file.subject) for file in matches}) > 1:
            raise InterpError(f"Entry {number} of exclude, under [mri], fits several patients. Add its folders.")
        found.update(file.path for file in matches)
    return found


def _runs(files: Sequence[ScanFile], excluded: set[Path]) -> list[Path]:
    """A processed scan is used only in a session with no other."""
    runs = [file for file in [file for file in files if not file.processed] or files if file.path not in excluded]
    if any(file.misplaced for file in runs):
        raise InterpError(
            "one is in the folder of another id or session than its name gives. Move or rename it, or list it under "
            "[mri] exclude."
        )
    if len(places := {file.place for file in runs}) > 1:
        raise InterpError(
            f"{len(places)} of them differ in more than a run, so they may be of different sessions or people. Set "
            "scans to a narrower folder, or to a path with {subject} and {session}, or list some under [mri] exclude."
        )
    return [file.path for file in runs]
