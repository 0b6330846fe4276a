"""Link scans to a cohort's patients, and choose for each the session nearest the visit that gave their label."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import numpy as np

from interp.cohort.codebook import UNDESCRIBED
from interp.cohort.cohort import Cohort
from interp.cohort.dates import days
from interp.cohort.decoding import Column
from interp.cohort.readers.paths import TableFile
from interp.cohort.values import code
from interp.cohort.visits import Visits, visit_times
from interp.errors import InterpError
from interp.mri.finding import ScanFile

FIRST, LAST = "first", "last"
_CHOOSE = f'Under [mri], set session to "{FIRST}", "{LAST}" or a session\'s name'
Sessions = Mapping[str, Sequence[ScanFile]]


@dataclass(frozen=True, repr=False)
class Link:
    """A session's scans, in the order to try them. `days` is how far it is from the visit, where that is known."""

    paths: Sequence[Path]
    days: float = np.nan


def link_scans(cohort: Cohort, files: Sequence[ScanFile], session: str | None = None) -> dict[str, Link]:
    """By id. `session` replaces the rule of the nearest."""
    sessions, visits = _by_patient(cohort, files), cohort.visits
    at = dict(zip(cohort.patients["subject"], visits.times, strict=True)) if visits else {}
    numbered = visits is not None and _numbered_alike(sessions, at)
    links = {}
    for number, subject in enumerate(cohort.patients["subject"], 1):
        if not (own := sessions.get(subject)):
            continue
        try:
            times = _times(own, visits, numbered) if visits and np.isfinite(at[subject]) else None
            chosen = _choose(own, session, times, at.get(subject, np.nan))
        except InterpError as error:
            cause = re.sub(
                rf"(?<![^\W_]){re.escape(next(iter(own.values()))[0].subject)}(?=[_/\\])", "<id>", str(error)
            )
            raise InterpError(f"The scans of patient {number}, in order of id: {cause}") from None
        if chosen is not None:
            gap = abs(times[chosen] - at[subject]) if times and visits and visits.in_days else np.nan
            links[subject] = Link([file.path for file in own[chosen]], gap)
    return links


def _key(subject: str) -> str:
    return subject.casefold().removeprefix("sub-")


def _label(session: str) -> str:
    return re.sub("^sess?-", "", session.strip().casefold())


def _by_patient(cohort: Cohort, files: Sequence[ScanFile]) -> dict[str, Sessions]:
    everyone = [*cohort.patients["subject"], *cohort.left_out["subject"]]
    ids = {_key(subject): subject for subject in everyone}
    if len(ids) < len(everyone):
        raise InterpError("Two of the cohort's ids differ only in 'sub-', so a scan could be either's.")
    scanned = {_key(file.subject) for file in files}
    if {key.lstrip("0") for key in scanned - set(ids)} & {key.lstrip("0") for key in set(ids) - scanned}:
        raise InterpError("The scans' names and the cohort write ids with different leading zeros.")
    sessions: dict[str, dict[str, list[ScanFile]]] = defaultdict(lambda: defaultdict(list))
    for file in files:
        if subject := ids.get(_key(file.subject)):
            sessions[subject][_label(file.session)].append(file)
    return dict(sessions)


def _choose(own: Sessions, wanted: str | None, times: Mapping[str, float] | None, visit: float) -> str | None:
    if wanted is not None and wanted not in (FIRST, LAST):
        return next((label for label in own if code(label) == code(_label(wanted))), None)
    if len(own) == 1:
        return next(iter(own))
    if wanted is not None:
        order = times or _from_tables(own, "acq_time", "dates") or _counted(own)
        if order is None:
            raise InterpError(f"its sessions have no order, so there is no {wanted}. Set session to a session's name.")
        return (min if wanted == FIRST else max)(order, key=order.__getitem__)
    if times is None:
        cause = "no time that can be compared with the visit" if np.isfinite(visit) else "no visit to be nearest to"
        raise InterpError(f"there are {len(own)} sessions, and {cause}. {_CHOOSE}.")
    return min(times, key=lambda label: (abs(times[label] - visit), times[label]))


def _times(own: Sessions, visits: Visits, numbered: bool) -> dict[str, float] | None:
    """Each session's time on the visits' scale, from BIDS's tables or else from its name. None unless all have one."""
    if listed := _from_tables(own, visits.column, visits.kind, visits):
        return listed
    if visits.kind == "dates" and (listed := _from_tables(own, "acq_time", "dates", visits)):
        return listed
    named = {label: _named_time(label, visits, numbered) for label in own}
    return named if np.isfinite(list(named.values())).all() else None


def _named_time(label: str, visits: Visits, numbered: bool) -> float:
    if visits.kind == "names":
        ranks = {code(_label(name)): rank for rank, name in enumerate(visits.order)}
        return ranks.get(code(label), np.nan)
    if visits.kind == "dates":
        with suppress(ValueError):
            return days(datetime.fromisoformat(label.upper()))
        return np.nan
    if not (match := re.fullmatch(r"(\D*?)(-?\d+)", label)):
        return np.nan
    if visits.in_days:
        return float(match[2]) if match[1] in ("d", "day") else np.nan
    return float(match[2]) if numbered or (visits.prefix and _label(visits.prefix) == match[1]) else np.nan


def _numbered_alike(sessions: Mapping[str, Sessions], visits: Mapping[str, float]) -> bool:
    """Session 2 is visit 2 only if most patients have a session with their visit's number. A visit may be an age."""
    matched = [visit in (_counted(sessions[one]) or {}).values() for one, visit in visits.items() if one in sessions]
    return 2 * sum(matched) > len(matched)


def _counted(own: Sessions) -> dict[str, float] | None:
    """The sessions' numbers, if their names differ in nothing else."""
    matches = [match for label in own if (match := re.fullmatch(r"(\D*)(\d+)", label))]
    if len(matches) < len(own) or len({match[1] for match in matches}) > 1:
        return None
    return {match[0]: float(match[2]) for match in matches}


def _from_tables(own: Sessions, name: str, kind: str | None, visits: Visits | None = None) -> dict[str, float] | None:
    """From the patient's `_sessions.tsv`, or each session's `_scans.tsv`."""
    times = {}
    for label, (file, *_) in own.items():
        session, patient = file.path.parent.parent, file.path.parent.parent.parent
        for path, key, wanted in (
            (patient / f"{patient.name}_sessions.tsv", "session_id", label),
            (session / f"{patient.name}_{session.name}_scans.tsv", "filename", f"anat/{file.path.name}".casefold()),
        ):
            if label in times or not path.is_file():
                continue
            table, _ = TableFile(path).read(key, {})
            if (column := table.column(name)) is None:
                continue
            found, own_kind = visit_times(
                Column(table, column, UNDESCRIBED, visits.date_order if visits else None),
                visits.order if visits else (),
            )
            rows = table.cells[table.column(key)].map(_label).to_numpy() == wanted
            if own_kind == kind and np.isfinite(found[rows]).any():
                times[label] = found[rows].max()
    return times if len(times) == len(own) else None
