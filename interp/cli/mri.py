"""`interp mri`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from interp.cli import options
from interp.errors import InterpError

_NAMED = 20


def mri(
    scans: Annotated[
        list[Path],
        Argument(metavar="SCAN...", help="T1 scans as .nii, .nii.gz or .mgz, or a BIDS, OASIS-3 or plain folder."),
    ],
    out: Annotated[Path, Option(help="The folder for results.")] = Path("runs/mri"),
    atlas: Annotated[Path | None, Option(help="An image of regions in MNI space. Default: Harvard-Oxford.")] = None,
    labels: Annotated[Path | None, Option(help="The names of --atlas's regions: a table, a list or FSL's XML.")] = None,
    jobs: Annotated[int | None, Option(min=1, help="Scans to fit at once. Default: one a core, at most 8.")] = None,
    store: options.Store = None,
    ray: options.Ray = None,
) -> None:
    """Fit T1 scans to MNI space, and write each one's regional volumes, text and plot.

    Example: interp mri ds002748/ --out runs/mri
    """
    import interp
    from interp.mri.measurement import IN_MNI_SPACE
    from interp.report.mri import check_scans_folder

    out = out.expanduser()
    check_scans_folder(out, scans, filter(None, (atlas, labels)))
    with options.open_cluster(ray) as cluster:
        measured = interp.measure_scans(scans, atlas=atlas, labels=labels, store=store, jobs=jobs, cluster=cluster)
    summary = interp.write_scans(measured, out)

    # A path that was found in a folder holds an id, so it goes by its number.
    typed, notes = {path.expanduser() for path in scans}, []
    for number, one in enumerate(measured.measured, 1):
        name, found = one.file if one.path in typed else f"Scan {number}", one.measurement
        if not found.passed:
            notes.append(
                f"{name} {'failed quality control' if found.status == 'fail' else 'is unusable'}: {found.reason}."
            )
        elif found.space == "MNI":
            notes.append(f"{name}: {IN_MNI_SPACE}")
    if summary["scans"] == 1 and not summary["passed"]:
        raise InterpError(notes[0])
    for note in notes[:_NAMED] + [f"{len(notes) - _NAMED} more are in qc.csv."] * (len(notes) > _NAMED):
        print(note, file=sys.stderr)
    print(f"{measured.headline()}: {summary['scans_computed']} fitted, {summary['scans_cached']} from the store.")
    print(f"Check {out / 'qc.csv'} and the contact sheet beside it.")
    if summary["unreadable"]:
        raise InterpError(f"{summary['unreadable']} of the files could not be read. See {out / 'qc.csv'}.")
    if not summary["passed"]:
        raise InterpError(f"No scan passed quality control. See {out / 'qc.csv'}.")
