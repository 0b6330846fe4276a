"""Commands that only show what is there, and run no analysis: `interp records`, `prompts`, `doctor` and `figures`."""

import sys
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import interp
from interp import options
from interp.errors import InterpError

_RESULTS = Path("experiments", "results")


def records(
    study: options.StudyName,
    data: options.Data = None,
    format: options.Format = None,
    limit: options.Limit = None,
    out: options.OutFile = None,
) -> None:
    """Write each patient's record, as JSON Lines.

    Example: interp records demo --limit 4
    """
    loaded = interp.load_study(study, data, format=format)
    _check(out, loaded.sources)
    _write_lines(loaded.patients(limit)[["subject", "label", "text"]].to_dict("records"), out)
    dropped = "".join(f"; {count} left out ({reason})" for reason, count in loaded.cohort.dropped.items())
    kind = "synthetic " * loaded.synthetic + loaded.noun
    print(f"{len(loaded.cohort)} {kind}, {loaded.cohort.prevalence:.1%} positive{dropped}.", file=sys.stderr)


def prompts(
    study: options.StudyName,
    model: options.Model,
    condition: Annotated[str, Option(help="One of the study's conditions.")] = "C1",
    data: options.Data = None,
    format: options.Format = None,
    limit: options.Limit = None,
    out: options.OutFile = None,
    store: options.Store = None,
) -> None:
    """Write the exact string that is tokenised for each patient, up to the answer position, as JSON Lines.

    Example: interp prompts demo --condition C2 --limit 2
    """
    from interp.study.provenance import scan_cautions

    loaded = interp.load_study(study, data, format=format).for_conditions([condition], store)
    _check(out, loaded.sources)
    patients = loaded.patients(limit)
    for caution in scan_cautions(loaded, limit):
        print(caution, file=sys.stderr)
    listed = loaded.prompts(patients, loaded.condition(condition))
    opened = model.load()
    chat, answered = opened.chat, interp.Runner(opened, store).as_answered(listed, loaded.answers)
    pairs = zip(patients["subject"], answered, strict=True)
    _write_lines(({"subject": subject, "text": chat.text(prompt, loaded.answers)} for subject, prompt in pairs), out)


def doctor(
    model: Annotated[str, Argument(help="A hub id, a model folder or a peft adapter folder.")],
    loading: Annotated[dict[str, Any], options.LOADING.without("thinking")],
) -> None:
    """Check a model's logit lens, and show which shortcuts apply to it.

    Example: interp doctor HuggingFaceTB/SmolVLM-256M-Instruct
    """
    opened = interp.load_model(model, **loading)
    for name, value in opened.describe().items():
        if value is not None:
            print(f"{name:<10}{value}")
    print()
    for check in opened.doctor().to_dict("records"):
        print(f"{'yes' if check['passed'] else 'no':<5}{check['name']:<42}{check['detail']}")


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
    if not runs and not _RESULTS.is_dir():
        raise InterpError(f"There is no {_RESULTS} here. Name a run's folder, such as runs/demo.")
    files = interp.draw_figures(runs or _RESULTS, out or Path("runs/figures" if runs else "figures"))
    for folder, count in Counter(path.parent for path in files).items():
        print(f"{folder}: {count} files")


def _check(out: Path | None, inputs: Iterable[Path]) -> None:
    from interp.store.private import check_file

    if out is not None:
        check_file(out.expanduser(), inputs)


def _write_lines(rows: Iterable[Any], out: Path | None) -> None:
    from interp.io.results import json_lines
    from interp.store.private import write_private

    # A line at a time, since a cohort's records may be large. Rows come first: a fault in one must write nothing.
    lines = (json_lines([row]) for row in list(rows))
    if out is None:
        sys.stdout.writelines(lines)
    else:
        write_private(out.expanduser(), map(str.encode, lines))
