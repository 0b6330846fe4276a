"""`interp figures`"""

from collections import Counter
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from interp.errors import InterpError

_RESULTS = Path("experiments", "results")


def figures(
    runs: Annotated[
        list[Path] | None,
        Argument(metavar="[RUN]...", help="Runs' folders, or folders of them. Default: experiments/results."),
    ] = None,
    out: Annotated[
        Path | None, Option(help="Gets a folder for each run. Default: runs/figures, or figures with no RUN.")
    ] = None,
) -> None:
    """Draw runs' figures as PDF and PNG, and their tables as CSV and LaTeX. It needs no model.

    Example: interp figures runs/demo
    """
    import interp

    if not runs and not _RESULTS.is_dir():
        raise InterpError(f"There is no {_RESULTS} here. Name a run's folder, such as runs/demo.")
    files = interp.draw_figures(runs or _RESULTS, out or Path("runs/figures" if runs else "figures"))
    for folder, count in Counter(path.parent for path in files).items():
        print(f"{folder}: {count} files")
