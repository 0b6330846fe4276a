"""Commands for getting a cohort ready: `interp init` and `interp cohort`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from interp.cli import options
from interp.cli.printing import print_summary
from interp.errors import InterpError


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
    out: Annotated[Path, Option(help="The study file to write. Its codebook goes beside it.")] = Path("study.toml"),
) -> None:
    """Draft a study file and a codebook from your tables. It overwrites nothing.

    Example: interp init participants.tsv --label group --positive depr --negative control
    """
    import interp

    draft = interp.draft_study(
        sources, out, id=id, label=label, positive=positive or (), negative=negative or (), visit=visit
    )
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
    revision: options.Revision = None,
    trust_remote_code: options.RemoteCode = False,
) -> None:
    """Show a cohort's classes, who was dropped, what is missing, what predicts the label, and its token lengths.

    Example: interp cohort nhanes-depression --data nhanes/
    """
    import interp
    from interp.model.loading import load_tokenizer, silence_libraries
    from interp.report.cohort import COHORT

    loaded = interp.load_study(study, data, format=format, check=False)
    out = options.folder(out, f"{loaded.name}-cohort")
    COHORT.check(out, loaded.sources)
    silence_libraries()
    tokenizer, cautions = None, []
    try:
        tokenizer = load_tokenizer(model or options.DEFAULT_MODEL, revision, trust_remote_code)
    except InterpError as error:
        # Patient data is often on a machine with no network, and all else needs none.
        if model:
            raise
        cautions.append(f"There are no token lengths: name a model on this machine with --model. {error}")
    print_summary(interp.write_overview(interp.describe_cohort(loaded, tokenizer), out, cautions), out)
    loaded.refuse_leaks()
