"""When a patient's sessions were, and which is nearest the visit that gave their label."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

import numpy as np

from interp.cohort.codebook import UNDESCRIBED
from interp.cohort.dates import days
from interp.cohort.decoding import Column
from interp.cohort.readers.paths import TableFile
from interp.cohort.values import code
from interp.cohort.visits import Visits, visit_times
from interp.errors import InterpError
from interp.mri.finding import ScanFile

FIRST, LAST = "first", "last"
_CHOOSE = f'Under [mri], set session to "{FIRST}", "{LAST}" or a session\'s name'
_UNTIMED = (
    "no time that can be compared with the visit. Each session needs one in its name, or a row in _sessions.tsv with "
    "the visit's column or an unshifted date under acq_time"
)
# BIDS hides dates by moving them to 1925 or earlier.
_SHIFTED = days(datetime.fromisoformat("1926-01-01"))
# A long number is a date, and is in order only if it starts with the year.
_YEAR_FIRST = r"(?:19|20)\d\d(?:0[1-9]|1[012])"
Sessions = Mapping[str, Sequence[ScanFile]]


def session_label(session: str) -> str:
    return re.sub("^sess?-", "", session.strip().casefold())


def choose_session(own: Sessions, wanted: str | None, times: Mapping[str, float] | None, visit: float) -> str | None:
    if wanted is not None and wanted not in (FIRST, LAST):
        return next((label for label in own if code(label) == code(session_label(wanted))), None)
    if len(own) == 1:
        return next(iter(own))
    if wanted is not None:
        order = times or _from_tables(own, "acq_time", "dates") or _counted(own)
        if order is None:
            raise InterpError(f"its sessions have no order, so there is no {wanted}. Set session to a session's name.")
        return (min if wanted == FIRST else max)(order, key=order.__getitem__)
    if times is None:
        cause = _UNTIMED if np.isfinite(visit) else "no visit to be nearest to"
        raise InterpError(f"there are {len(own)} sessions, and {cause}. {_CHOOSE}.")
    return min(times, key=lambda label: (abs(times[label] - visit), times[label]))


def session_times(own: Sessions, visits: Visits, visit: float, numbered: bool) -> dict[str, float] | None:
    """Each session's time on the visits' scale, from BIDS's tables or else from its name. None unless all have one."""
    if listed := _from_tables(own, visits.column, visits.kind, visits):
        return listed
    if visits.kind == "dates" and (listed := _from_tables(own, "acq_time", "dates", visits)):
        return listed if (max(listed.values()) < _SHIFTED) == (visit < _SHIFTED) else None
    named = {label: _named_time(label, visits, numbered) for label in own}
    return named if np.isfinite(list(named.values())).all() else None


def _named_time(label: str, visits: Visits, numbered: bool) -> float:
    if visits.kind == "names":
        ranks = {code(session_label(name)): rank for rank, name in enumerate(visits.order)}
        return ranks.get(code(label), np.nan)
    if visits.kind == "dates":
        with suppress(ValueError):
            return days(datetime.fromisoformat(label.upper()))
        return np.nan
    if not (match := re.fullmatch(r"(\D*?)(-?\d+)", label)):
        return np.nan
    if visits.in_days:
        return float(match[2]) if match[1] in ("d", "day") else np.nan
    return float(match[2]) if numbered or (visits.prefix and session_label(visits.prefix) == match[1]) else np.nan


def numbered_alike(sessions: Mapping[str, Sessions], at: Mapping[str, float], visits: Visits) -> bool:
    """Whether session 2 is visit 2. A visit may be an age, and only one of the two may count from 0."""
    numbers = {one: set((_counted(own) or {}).values()) for one, own in sessions.items() if one in at}
    matched = sum(at[one] in own for one, own in numbers.items())
    return 2 * matched > len(numbers) and any(0 in own for own in numbers.values()) == visits.from_zero


def _counted(own: Sessions) -> dict[str, float] | None:
    """The sessions' numbers, if their names differ in nothing else."""
    matches = [match for label in own if (match := re.fullmatch(r"(\D*)(\d+)", label))]
    if len(matches) < len(own) or len({match[1] for match in matches}) > 1:
        return None
    if any(len(match[2]) > 5 and not re.match(_YEAR_FIRST, match[2]) for match in matches):
        return None
    return {match[0]: float(match[2]) for match in matches}


def _from_tables(own: Sessions, name: str, kind: str | None, visits: Visits | None = None) -> dict[str, float] | None:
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
        labels = table.cells[table.column(key)].map(session_label)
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
