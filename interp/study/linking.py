"""Link scans to a cohort's patients and visits. Where a scan could be another person's or session's, stop."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path

import numpy as np

from interp.cohort.cohort import Cohort
from interp.cohort.visits import Visits, visit_times
from interp.errors import InterpError
from interp.io.codebook import UNDESCRIBED, Column
from interp.io.paths import TableFile
from interp.io.values import code, days
from interp.mri.files import ScanFile, stem
from interp.prompts.paired import bare_id
from interp.study.spec import MriSpec

_FIRST, _LAST = "first", "last"
_CHOOSE = f'Under [mri], set session to "{_FIRST}", "{_LAST}" or a session\'s name'
_UNTIMED = (
    "no time that can be compared with the visit. Each session needs one in its name, or a row in _sessions.tsv with "
    "the visit's column or an unshifted date under acq_time"
)
# BIDS hides dates by moving them to 1925 or earlier.
_SHIFTED = days(datetime.fromisoformat("1926-01-01"))
# A long number is a date, and is in order only if it starts with the year.
_YEAR_FIRST = r"(?:19|20)\d\d(?:0[1-9]|1[012])"
_Sessions = Mapping[str, Sequence[ScanFile]]


@dataclass(frozen=True, repr=False)
class Link:
    """A session's scans, in the order to try them; none if all are excluded. `days` is how far it is from the visit."""

    paths: Sequence[Path]
    days: float = np.nan


def link_scans(cohort: Cohort, files: Sequence[ScanFile], spec: MriSpec) -> dict[str, Link]:
    """By id."""
    sessions, visits, excluded = _by_patient(cohort, files), cohort.visits, _excluded(files, spec.exclude)
    by_name = spec.session not in (None, _FIRST, _LAST)
    at = dict(zip(cohort.patients["subject"], visits.times, strict=True)) if visits else {}
    numbered = visits is not None and _numbered_alike(sessions, at, visits)
    links = {}
    for number, subject in enumerate(cohort.patients["subject"], 1):
        if not (own := sessions.get(subject)):
            continue
        visit, times, gap = at.get(subject, np.nan), None, np.nan
        try:
            if visits and np.isfinite(visit) and (visits.in_days or not by_name):
                times = _session_times(own, visits, visit, numbered)
            if (chosen := _choose_session(own, spec.session, times, visit)) is None:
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


def _session_label(session: str) -> str:
    return re.sub("^sess?-", "", session.strip().casefold())


def _choose_session(own: _Sessions, wanted: str | None, times: Mapping[str, float] | None, visit: float) -> str | None:
    if wanted is not None and wanted not in (_FIRST, _LAST):
        return next((label for label in own if code(label) == code(_session_label(wanted))), None)
    if len(own) == 1:
        return next(iter(own))
    if wanted is not None:
        order = times or _from_tables(own, "acq_time", "dates") or _counted(own)
        if order is None:
            raise InterpError(f"its sessions have no order, so there is no {wanted}. Set session to a session's name.")
        return (min if wanted == _FIRST else max)(order, key=order.__getitem__)
    if times is None:
        cause = _UNTIMED if np.isfinite(visit) else "no visit to be nearest to"
        raise InterpError(f"there are {len(own)} sessions, and {cause}. {_CHOOSE}.")
    return min(times, key=lambda label: (abs(times[label] - visit), times[label]))


def _session_times(own: _Sessions, visits: Visits, visit: float, numbered: bool) -> dict[str, float] | None:
    """Each session's time on the visits' scale, from BIDS's tables or else from its name. None unless all have one."""
    if listed := _from_tables(own, visits.column, visits.kind, visits):
        return listed
    if visits.kind == "dates" and (listed := _from_tables(own, "acq_time", "dates", visits)):
        return listed if (max(listed.values()) < _SHIFTED) == (visit < _SHIFTED) else None
    named = {label: _named_time(label, visits, numbered) for label in own}
    return named if np.isfinite(list(named.values())).all() else None


def _named_time(label: str, visits: Visits, numbered: bool) -> float:
    if visits.kind == "names":
        ranks = {code(_session_label(name)): rank for rank, name in enumerate(visits.order)}
        return ranks.get(code(label), np.nan)
    if visits.kind == "dates":
        with suppress(ValueError):
            return days(datetime.fromisoformat(label.upper()))
        return np.nan
    if not (match := re.fullmatch(r"(\D*?)(-?\d+)", label)):
        return np.nan
    if visits.in_days:
        return float(match[2]) if match[1] in ("d", "day") else np.nan
    return float(match[2]) if numbered or (visits.prefix and _session_label(visits.prefix) == match[1]) else np.nan


def _numbered_alike(sessions: Mapping[str, _Sessions], at: Mapping[str, float], visits: Visits) -> bool:
    """Whether session 2 is visit 2. A visit may be an age, and only one of the two may count from 0."""
    numbers = {one: set((_counted(own) or {}).values()) for one, own in sessions.items() if one in at}
    matched = sum(at[one] in own for one, own in numbers.items())
    return 2 * matched > len(numbers) and any(0 in own for own in numbers.values()) == visits.from_zero


def _counted(own: _Sessions) -> dict[str, float] | None:
    """The sessions' numbers, if their names differ in nothing else."""
    matches = [match for label in own if (match := re.fullmatch(r"(\D*)(\d+)", label))]
    if len(matches) < len(own) or len({match[1] for match in matches}) > 1:
        return None
    if any(len(match[2]) > 5 and not re.match(_YEAR_FIRST, match[2]) for match in matches):
        return None
    return {match[0]: float(match[2]) for match in matches}


def _from_tables(own: _Sessions, name: str, kind: str | None, visits: Visits | None = None) -> dict[str, float] | None:
    """From the patient's `_sessions.tsv`, or each session's `_scans.tsv`."""

    @cache
    def rows(path: Path, key: str) -> list[tuple[str, float]]:
        if not path.is_file():
            return []
        table, _ = TableFile(path).read(key, {})
        if (column := table.column(name)) is None:
            return []
        found, own_kind = visit_times(
            Column(table, column, UNDESCRIBED, visits.date_order if visits else None), visits.order if visits else ()
        )
        labels = table.cells[table.column(key)].map(_session_label)
        return [row for row in zip(labels, found, strict=True) if own_kind == kind and np.isfinite(row[1])]

    times = {}
    for label, (file, *_) in own.items():
        session = file.path.absolute().parent.parent
        patient = session.parent if label else session
        prefix = f"{patient.name}_{session.name}" if label else patient.name
        for path, key, wanted in (
            (patient / f"{patient.name}_sessions.tsv", "session_id", label),
            (session / f"{prefix}_scans.tsv", "filename", f"anat/{file.path.name}".casefold()),
        ):
            if listed := [time for row, time in rows(path, key) if row == wanted]:
                times[label] = max(listed)
                break
    return times if len(times) == len(own) else None


def _by_patient(cohort: Cohort, files: Sequence[ScanFile]) -> Mapping[str, _Sessions]:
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
            sessions[subject][_session_label(file.session)].append(file)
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
