"""Ratings as files."""

from pathlib import Path

from interp.evaluation.rating.ratings import Ratings
from interp.plots.style import png
from interp.store.private import private_folder, refuse_to_overwrite, write_atomically, write_private
from interp.store.tables import csv_bytes


def write_ratings(ratings: Ratings, out: Path | str) -> None:
    """No file is called summary.json or ratings.csv: `out` may be the run's folder, or hold an exported sheet."""
    out = Path(out).expanduser()
    private = out / "rated_traces.csv"
    aggregate = {
        out / "table4.csv": csv_bytes(ratings.table),
        out / "table4.png": png(ratings.plot),
        out / "agreement.csv": csv_bytes(ratings.agreement),
    }
    refuse_to_overwrite(ratings.sheets, [private, *aggregate])
    private_folder(out)
    write_private(private, csv_bytes(ratings.traces))
    for path, data in aggregate.items():
        write_atomically(path, data)
