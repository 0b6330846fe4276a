"""Measured scans as files. All but `summary.json` are per-patient."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from interp.errors import InterpError
from interp.mri.batch import LIBRARIES, METHOD
from interp.mri.measurement import BRAIN, PLOT, REGIONS
from interp.mri.scans import Scans
from interp.report.contact_sheet import contact_sheets
from interp.report.folder import MRI
from interp.report.versions import versions
from interp.store.private import private_folder, refuse_to_overwrite, write_private, writing_to

# The files that a run wrote beside its tables, so that the next can remove them and nothing else.
_WRITTEN = ".written.json"
_COPIED = {PLOT: "plots/{}.png", BRAIN: "masks/{}_brain.nii.gz", REGIONS: "masks/{}_regions.nii.gz"}


def write_scans(scans: Scans, out: str | Path) -> dict[str, Any]:
    """Write the tables, text, plots, masks, contact sheets and `summary.json`, and return the summary."""
    out = Path(out).expanduser()
    files = dict(_files(scans))
    MRI.check(out, scans.sources)
    earlier = _earlier(out)
    refuse_to_overwrite(scans.sources, (out / name for name in [*files, *earlier]))
    _refuse_loss(scans, out, set(files) - set(earlier))
    private_folder(out)
    with writing_to(out):
        # A scan that now fails must not keep the text and plot of an earlier run.
        for name in [*MRI.names, *earlier]:
            (out / name).unlink(missing_ok=True)
        write_private(out / _WRITTEN, json.dumps(list(files)).encode())
        for name, data in files.items():
            write_private(out / name, data.read_bytes() if isinstance(data, Path) else data)
    cached = sum(one.cached for one in scans.measured)
    summary = MRI.summary(
        {
            "scans": len(scans.names),
            "passed": scans.count("pass"),
            "failed": scans.count("fail"),
            "unreadable": scans.count("unreadable"),
            "in_mni_space": sum(one.measurement.space == "MNI" for one in scans.measured),
            "scans_computed": len(scans.names) - cached - scans.count("unreadable"),
            "scans_cached": cached,
            "atlas": scans.atlas,
            "method": METHOD,
            "versions": versions(*LIBRARIES),
        }
    )
    MRI.write(out, {"qc.csv": scans.qc(), "volumes.csv": scans.to_frame()}, summary)
    return summary


def _files(scans: Scans) -> Iterator[tuple[str, bytes | Path]]:
    for name, one in zip(scans.names, scans.measured, strict=True):
        if one.measurement.passed:
            yield f"text/{name}.txt", (one.measurement.text() + "\n").encode()
            yield from ((place.format(name), one.entry.path(kind)) for kind, place in _COPIED.items())
    for number, page in enumerate(contact_sheets(scans), 1):
        yield "contact_sheet.png" if number == 1 else f"contact_sheet_{number}.png", page


def _refuse_loss(scans: Scans, out: Path, new: set[str]) -> None:
    has_run = (out / _WRITTEN).exists()
    if has_run and scans.count("unreadable") == len(scans.names):
        reason = scans.measured[0].measurement.reason
        raise InterpError(f"No file could be read, so the run in {out} is kept. As for the first, {reason}.")
    if taken := sum((out / name).exists() for name in new | set(() if has_run else MRI.names)):
        raise InterpError(
            f"The results would replace {taken} files in {out} that interp mri did not write. The fits are kept: "
            "choose another --out."
        )


def _earlier(out: Path) -> Iterable[str]:
    try:
        names = json.loads((out / _WRITTEN).read_bytes())
        return [name for name in names if (out / name).resolve().is_relative_to(out.resolve())]
    except (OSError, ValueError, TypeError):
        return []
