"""Commands for getting data ready: `interp init`, `cohort` and `mri`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import interp
from interp import options
from interp.errors import InterpError
from interp.options import print_summary

# Standard error has a line for at most this many scans.
_NAMED = 20


def init(
    sources: Annotated[
        list[str],
        Argument(
            metavar="SOURCE...",
            help="Tables, a folder of them, a BIDS folder, a folder of class folders, or a built-in study to copy.",
        ),
    ],
    id: Annotated[str | None, Option(help="The column with the patient's id. Default: guessed.")] = None,
    label: Annotated[str | None, Option(help="The column with the class. Default: guessed.")] = None,
    positive: Annotated[list[str] | None, Option(help="A value of the positive class; repeat for more.")] = None,
    negative: Annotated[list[str] | None, Option(help="A value of the negative class; repeat for more.")] = None,
    visit: Annotated[str | None, Option(help="The column with the visit's date or number.")] = None,
    question: Annotated[str | None, Option(help="In a set of questions, the column with each one.")] = None,
    image: Annotated[str | None, Option(help="The column with a question's image, or its path.")] = None,
    evidence: Annotated[str | None, Option(help="The column with the text that a question is about.")] = None,
    group: Annotated[str | None, Option(help="The column that marks rows which belong together.")] = None,
    out: Annotated[Path, Option(help="The study file to write. Its codebook goes beside it.")] = Path("study.toml"),
) -> None:
    """Draft a study file and a codebook from your tables, of patients or of questions. It overwrites nothing.

    Example: interp init participants.tsv --label group --positive depr --negative control
    """
    columns: Any = {"id": id, "label": label, "visit": visit, "group": group}
    columns |= {"question": question, "image": image, "evidence": evidence}
    draft = interp.draft_study(sources, out, positive=positive or (), negative=negative or (), **columns)
    for note in draft.notes:
        print(note, file=sys.stderr)
    print(*draft.files, sep="\n")


def cohort(
    study: options.StudyName,
    data: options.Data = None,
    format: options.Format = None,
    model: Annotated[
        str | None, Option(help=f"The model whose tokenizer counts tokens. Default: {options.DEFAULT_MODEL}.")
    ] = None,
    out: Annotated[Path | None, Option(help="The folder for results. Default: runs/STUDY-cohort.")] = None,
    *,
    loading: Annotated[dict[str, Any], options.TOKENIZER],
) -> None:
    """Show a cohort's classes, who was dropped, what is missing, what predicts the label, and its token lengths.

    Example: interp cohort nhanes-depression --data nhanes/
    """
    from interp.model.loading import load_tokenizer
    from interp.overview.report import COHORT

    loaded = interp.load_study(study, data, format=format, check=False)
    out = options.folder(out, f"{loaded.name}-cohort")
    COHORT.check(out, loaded.sources)
    tokenizer, cautions = None, []
    try:
        tokenizer = load_tokenizer(model or options.DEFAULT_MODEL, **loading)
    except InterpError as error:
        # Patient data is often on a machine with no network, and all else needs none.
        if model:
            raise
        cautions.append(f"There are no token lengths: name a model on this machine with --model. {error}")
    print_summary(interp.write_overview(interp.describe_cohort(loaded, tokenizer), out, cautions), out)
    loaded.refuse_leaks()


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
    ray: options.RayAddress = None,
) -> None:
    """Fit T1 scans to MNI space, and write each one's regional volumes, text and plot.

    Example: interp mri ds002748/ --out runs/mri
    """
    from interp.mri.measurement import IN_MNI_SPACE
    from interp.mri.report import check_scans_folder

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
