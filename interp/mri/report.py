"""Measured scans as files. All but `summary.json` are per-patient."""

import io
import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image, ImageDraw, ImageFont

from interp.errors import InterpError
from interp.mri.files import distinct_names, from_sources
from interp.mri.measurement import BRAIN, OVERLAY, PLOT, REGIONS
from interp.mri.pipeline import LIBRARIES, METHOD
from interp.mri.scans import Scans
from interp.reporting.layout import Content, Layout
from interp.reporting.style import ORANGE
from interp.reporting.summary import Setup, versions

_COLUMNS, _PER_SHEET = 3, 24
_WIDTH, _HEIGHT, _CAPTION = 560, 240, 28
_TEXT, _WRITTEN = "text/{}.txt", ".written.json"
_COPIED = {PLOT: "plots/{}.png", BRAIN: "masks/{}_brain.nii.gz", REGIONS: "masks/{}_regions.nii.gz"}
MRI = Layout("mri", private=("qc.csv", "volumes.csv", "contact_sheet.png"), unlisted=lambda out: _written(out))


def check_scans_folder(out: Path, sources: Iterable[Path], atlas_files: Iterable[Path]) -> None:
    """Check `out` for every file that these scans can give, before any is fitted."""
    paths = from_sources([source.expanduser() for source in sources])
    names = [place.format(name) for name in distinct_names(paths) for place in (_TEXT, *_COPIED.values())]
    MRI.check(out, [*paths, *atlas_files], [*names, *map(_sheet_name, range(1, len(paths) // _PER_SHEET + 2))])


def write_scans(scans: Scans, out: str | Path) -> dict[str, Any]:
    """Write measured scans' tables, text, plots, masks, contact sheets and `summary.json`, and return the summary.

    Args:
        scans: What `measure_scans` returned.
        out: The folder, as for `write_run`.
    """
    out = Path(out).expanduser()
    if scans.count("unreadable") == len(scans.names) and MRI.check(out).files:
        reason = scans.measured[0].measurement.reason
        raise InterpError(f"No file could be read, so the run in {out} is kept. As for the first, {reason}.")
    cached = sum(one.cached for one in scans.measured)
    results = {
        "scans": len(scans.names),
        "passed": scans.count("pass"),
        "failed": scans.count("fail"),
        "unreadable": scans.count("unreadable"),
        "in_mni_space": sum(one.measurement.space == "MNI" for one in scans.measured),
        "scans_computed": len(scans.names) - cached - scans.count("unreadable"),
        "scans_cached": cached,
    }
    setup = Setup({"atlas": scans.atlas, "method": METHOD, "versions": versions(*LIBRARIES)}, inputs=scans.sources)
    files: dict[str, Content] = {"qc.csv": scans.qc(), "volumes.csv": scans.to_frame(), **dict(_files(scans))}
    return MRI.write_run(out, None, setup, {}, [], results, files)


def _contact_sheets(scans: Scans) -> Iterator[bytes]:
    """Failed fits come first. A file that could not be read has no overlay."""
    fitted = [(number, one) for number, one in enumerate(scans.measured, 1) if OVERLAY in one.measurement.files]
    fitted.sort(key=lambda item: item[1].measurement.passed)
    for start in range(0, len(fitted), _PER_SHEET):
        shown = fitted[start : start + _PER_SHEET]
        page = Image.new("RGB", (min(len(shown), _COLUMNS) * _WIDTH, -(-len(shown) // _COLUMNS) * _HEIGHT))
        draw, font = ImageDraw.Draw(page), ImageFont.load_default(18)
        for at, (number, one) in enumerate(shown):
            x, y, found = at % _COLUMNS * _WIDTH + 10, at // _COLUMNS * _HEIGHT, one.measurement
            with Image.open(one.entry.path(OVERLAY)) as overlay:
                page.paste(overlay, (x, y + _CAPTION))
            passed = "passed, already in MNI space" if found.space == "MNI" else "passed"
            verdict = passed if found.passed else "FAILED"
            draw.text((x, y + 5), f"Scan {number}: {verdict}", "white" if found.passed else ORANGE, font)
        buffer = io.BytesIO()
        page.save(buffer, format="png")
        yield buffer.getvalue()


def _files(scans: Scans) -> Iterator[tuple[str, bytes | Path]]:
    for name, one in zip(scans.names, scans.measured, strict=True):
        if one.measurement.passed:
            yield _TEXT.format(name), (one.measurement.text() + "\n").encode()
            yield from ((place.format(name), one.entry.path(kind)) for kind, place in _COPIED.items())
    for number, page in enumerate(_contact_sheets(scans), 1):
        yield _sheet_name(number), page


def _sheet_name(number: int) -> str:
    return "contact_sheet.png" if number == 1 else f"contact_sheet_{number}.png"


def _written(out: Path) -> list[str]:
    """A run without a manifest lists its scans' files in a file of its own."""
    try:
        names = json.loads((out / _WRITTEN).read_bytes())
        return [_WRITTEN, *(name for name in names if (out / name).resolve().is_relative_to(out.resolve()))]
    except (OSError, ValueError, TypeError):
        return []
