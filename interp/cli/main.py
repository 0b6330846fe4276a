"""The entry point. Commands import what they need when they run, so that --help is quick."""

import io
import logging
import sys

import typer

from interp.cli.align import align
from interp.cli.cohort import cohort, init
from interp.cli.evaluate import evaluate
from interp.cli.figures import figures
from interp.cli.inspection import doctor, prompts, records
from interp.cli.metrics import metrics
from interp.cli.mri import mri
from interp.cli.overreach import overreach
from interp.cli.rate import rate
from interp.cli.scaffold import scaffold
from interp.cli.steer import steer
from interp.errors import InterpError

# Typer's own tracebacks can print local variables, and those hold records.
app = typer.Typer(
    help="A mechanistic interpretability workbench for vision-language models.",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (init, cohort, mri, scaffold, steer, evaluate, metrics, figures, records, prompts, doctor):
    app.command()(command)
app.add_typer(rate, name="rate")
app.add_typer(align, name="align")
app.add_typer(overreach, name="overreach")


def main() -> None:
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="interp", standalone_mode=False) or 0)
    except InterpError as error:
        _fail(str(error), 1)
    except typer.TyperException as error:
        _fail(f"{error.format_message()} See --help.", 2)


def _fail(message: str, status: int) -> None:
    print("Error:", " ".join(message.splitlines()), file=sys.stderr)
    sys.exit(status)
