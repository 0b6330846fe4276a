"""The entry point. Commands import what they need when they run, so that --help is quick."""

import logging
import sys

import typer

from interp.cli.inspection import doctor, prompts, records
from interp.cli.scaffold import scaffold
from interp.errors import InterpError

# Typer's own tracebacks can print local variables, and those hold records.
app = typer.Typer(
    help="A mechanistic interpretability workbench for vision-language models.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (scaffold, records, prompts, doctor):
    app.command()(command)


def main() -> None:
    logging.basicConfig(format="%(message)s")
    try:
        app(prog_name="interp")
    except InterpError as error:
        print("Error:", " ".join(str(error).splitlines()), file=sys.stderr)
        sys.exit(1)
