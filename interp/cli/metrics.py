"""`interp metrics`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from interp.cli import options
from interp.errors import InterpError

# What each needs beyond labels and predictions.
_TABLES = {
    "metrics": "",
    "comparisons": "subject, and the same patients under two conditions",
    "shifts": "subject and p_positive, and the same patients under two conditions",
    "confidence": "p_positive",
}


def metrics(
    predictions: Annotated[
        Path, Argument(metavar="PREDICTIONS", help="A table with label, and prediction or p_positive.")
    ],
    table: Annotated[str, Option(help="metrics, comparisons, shifts or confidence.")] = "metrics",
    baseline: Annotated[str | None, Option(help="The condition to compare with. Default: C1, else the first.")] = None,
    positive: Annotated[str | None, Option(help="The positive class's name, if classes are not 1 and 0.")] = None,
    out: options.OutFile = None,
) -> None:
    """Metrics with intervals and chance levels, and paired tests, for any table of predictions.

    Example: interp metrics runs/demo-evaluate/predictions.csv --table comparisons
    """
    import interp
    from interp.store.private import check_file, write_private
    from interp.store.tables import csv_bytes

    if table not in _TABLES:
        raise InterpError(f"Unknown table {table!r}: choose from {', '.join(_TABLES)}.")
    if out is not None:
        check_file(out := out.expanduser(), [predictions.expanduser()])
    found = interp.compute_metrics(predictions, baseline=baseline, positive=positive).tables()[table]
    if found.empty:
        raise InterpError(f"The table of {table} is empty: it needs {_TABLES[table]}.")
    if out is None:
        print(csv_bytes(found).decode(), end="")
    else:
        write_private(out, csv_bytes(found), ignored=False)
