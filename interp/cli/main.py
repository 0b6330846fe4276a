"""The entry point. Commands import what they need when they run, so that --help is quick."""

import inspect
import io
import logging
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from interp.cli.data import cohort, init, mri
from interp.cli.inspection import doctor, figures, prompts, records
from interp.errors import InterpError
from interp.evaluation.command import evaluate, metrics
from interp.options import spelt_out
from interp.overreach.command import overreach
from interp.rating.command import rate
from interp.remedies.command import align
from interp.scaffold.command import scaffold
from interp.steering.command import steer

# Typer's own tracebacks can print local variables, and those hold records.
app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (init, cohort, mri, scaffold, steer, evaluate, metrics, figures, records, prompts, doctor):
    app.command()(command)
app.add_typer(rate, name="rate")
app.add_typer(align, name="align")
app.add_typer(overreach, name="overreach")


def _print_version(is_asked: bool) -> None:
    if is_asked:
        print(version("interp"))
        raise typer.Exit


@app.callback()
def _workbench(
    context: typer.Context,
    _: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version and exit.")] = False,
) -> None:
    """A mechanistic interpretability workbench for vision-language models."""
    from interp.runner.unfinished import whole_job

    # A server's replies are kept until the whole command has finished, and its results are written.
    context.with_resource(whole_job())


def _prepare(group: typer.Typer) -> list[str]:
    """Spell out each command's options, and list its example below the help. After \\b, a line is not wrapped."""
    examples = []
    for one in group.registered_commands:
        one.callback = one.callback and spelt_out(one.callback)
        about, _, rest = (inspect.getdoc(one.callback) or "").partition("Example: ")
        examples.append(rest.partition("\n")[0])
        one.help, one.short_help = about + "\b\nExample: " + rest.replace("\n\n", "\n"), about.split(".")[0] + "."
    for inner in group.registered_groups:
        examples += _prepare(inner.typer_instance or typer.Typer())
    group.info.epilog = "\b\nExamples:\n" + "\n".join(f"  {line}" for line in examples)
    return examples


EXAMPLES = _prepare(app)


def main() -> None:
    logging.basicConfig(format="%(message)s")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        sys.exit(app(sys.argv[1:] or ["--help"], prog_name="interp", standalone_mode=False) or 0)
    except InterpError as error:
        message, status = str(error), 1
    except typer.TyperException as error:
        message, status = f"{error.format_message()} See --help.", 2
    print("Error:", " ".join(message.splitlines()), file=sys.stderr)
    sys.exit(status)
