"""`interp rate`"""

import sys
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

import interp

rate = Typer(help="Have experts rate a run's replies, blind.", rich_markup_mode=None)


@rate.command()
def sheet(
    run: Annotated[Path, Argument(metavar="RUN", help="A folder written by interp evaluate --mode both.")],
    out: Annotated[Path | None, Option(help="Gets the folders for-raters and key. Default: RUN/rating.")] = None,
    model: Annotated[list[str] | None, Option(help="A model of the run; may be repeated. Default: all.")] = None,
    conditions: Annotated[str | None, Option(help="Default: C1,C4 if the run has both, else all.")] = None,
    per_group: Annotated[int, Option(help="Traces for each model, condition and class.")] = 12,
    by: Annotated[str, Option(help="A trace's class: its prediction or its label.")] = "prediction",
    seed: Annotated[int, Option(help="Settles the sample and its order.")] = 0,
) -> None:
    """Draw a blinded, shuffled spreadsheet of traces for raters, and its key.

    Example: interp rate sheet runs/demo-evaluate --conditions C1,C4 --per-group 12
    """
    drawn = interp.draw_rating_sheet(
        run, out, models=model, conditions=conditions, per_group=per_group, by=by, seed=seed
    )
    for note in drawn.notes:
        print(note, file=sys.stderr)
    print(f"Send each rater a copy of {drawn.sheet} ({drawn.traces} traces, with patients' records).")
    print(f"Keep {drawn.key} from them.")


@rate.command()
def read(
    sheets: Annotated[list[Path], Argument(metavar="SHEET...", help="A filled sheet per rater: .xlsx, .ods or CSV.")],
    key: Annotated[Path, Option(help="The key.json that was drawn with the sheet.")],
    out: Annotated[Path | None, Option(help="Also write the table, agreement, a plot and every rating here.")] = None,
) -> None:
    """Read filled sheets into mean ratings by model, condition and class, with the raters' agreement.

    Example: interp rate read first.xlsx second.xlsx --key runs/demo-evaluate/rating/key/key.json
    """
    from interp.io.results import csv_bytes
    from interp.rating.ratings import RATINGS

    if out is not None:
        RATINGS.check(out.expanduser(), sheets)
    ratings = interp.read_ratings(sheets, key)
    if out is not None:
        interp.write_ratings(ratings, out)
    print(*ratings.notes, ratings.headline(), sep="\n", file=sys.stderr)
    print(csv_bytes(ratings.to_frame()).decode(), end="")
