"""`interp metrics`"""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from interp.cli import options
from interp.errors import InterpError

_TABLES = {"metrics": "table", "comparisons": "comparisons", "shifts": "shifts"}


def metrics(
    predictions: Annotated[
        Path, Argument(metavar="PREDICTIONS", help="A table with label, and prediction or p_positive.")
    ],
    table: Annotated[str, Option(help="metrics, comparisons between conditions, or shifts.")] = "metrics",
    baseline: Annotated[str | None, Option(help="The condition to compare with. Default: C1, else the first.")] = None,
    positive: Annotated[str | None, Option(help="The positive class's name, if classes are not 1 and 0.")] = None,
    out: options.OutFile = None,
) -> None:
    """Metrics with intervals and chance levels, and paired tests, for any table of predictions.

    Example: interp metrics runs/demo-evaluate/predictions.csv --table comparisons
    """
    import interp
    from interp.store.private import refuse_to_overwrite, write_atomically
    from interp.store.tables import csv_bytes

    if table not in _TABLES:
        raise InterpError(f"Unknown table {table!r}: choose from {', '.join(_TABLES)}.")
    refuse_to_overwrite([predictions], filter(None, [out]))
    found = getattr(interp.compute_metrics(predictions, baseline=baseline, positive=positive), _TABLES[table])
    if found.empty:
        needs = "subject and p_positive" if table == "shifts" else "subject"
        raise InterpError(f"There are no {table}: they need {needs}, and the same patients under two conditions.")
    if out is None:
        print(csv_bytes(found).decode(), end="")
    else:
        write_atomically(out.expanduser(), csv_bytes(found))
