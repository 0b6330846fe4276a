"""`interp evaluate` and `interp metrics`"""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import interp
from interp import options
from interp.errors import InterpError
from interp.options import print_summary

# What each needs beyond labels and predictions.
_TABLES = {
    "metrics": "",
    "comparisons": "subject, and the same patients under two conditions",
    "shifts": "subject and p_positive, and the same patients under two conditions",
    "confidence": "p_positive",
    "evidence": "subject, and the conditions own and other, or a name with and without +other",
    "parts": "the same as that of evidence, and a baseline",
}


def evaluate(
    study: Annotated[str | None, Argument(metavar="[STUDY]", help="A study file or a built-in's name.")] = None,
    model: Annotated[
        list[str] | None,
        Option(help="A hub id, a folder, one of the paper's short names, or paper for all 12. Repeat it."),
    ] = None,
    grid: Annotated[Path | None, Option(help="A file of studies, models and settings. Options override it.")] = None,
    conditions: Annotated[str | None, Option(help="The baseline first. Default: all that the study can run.")] = None,
    mode: Annotated[str | None, Option(help="forced, generated or both. Default: forced.")] = None,
    tokens: options.Tokens = None,
    generate_limit: Annotated[
        int | None, Option(metavar="PATIENTS", help="Replies for this many. Default: all.")
    ] = None,
    wordings: Annotated[
        int | None, Option(help="Irrelevant sentences that a change in AUROC is judged against. Default: 8.")
    ] = None,
    donors: Annotated[
        int | None, Option(help="How many others' evidence a unit's own is set against. Default: 4.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count prompts and tokens, and estimate the time.")] = False,
    data: options.Data = None,
    format: options.Format = None,
    limit: options.Limit = None,
    out: Annotated[Path | None, Option(help="The folder for results. Default: runs/STUDY-evaluate.")] = None,
    store: options.Store = None,
    *,
    chosen: options.ModelOptions,
    ray: options.Ray,
) -> None:
    """Run models under every condition, and test whether they use the evidence. Run it again to resume.

    Example: interp evaluate nhanes-depression --data nhanes/ --model Qwen2.5-VL-3B --limit 200 --mode both
    """
    import pandas as pd

    from interp.evaluation.plan import in_words
    from interp.evaluation.report import EVALUATE
    from interp.evaluation.settings import Grid
    from interp.io.results import csv_bytes

    listed = Grid([], [], interp.EvalSettings()) if grid is None else interp.read_grid(grid, data)
    names = options.names_if_any(conditions)
    settings = listed.settings_with(
        **options.given(conditions=names, limit=limit, mode=mode, tokens=tokens),
        **options.given(generate_limit=generate_limit, wordings=wordings, donors=donors),
    )
    options.refuse_nameless(chosen, model or listed.models)
    model = model or ([] if listed.models else [options.DEFAULT_MODEL])
    specs = listed.models_with(model, **chosen, **options.given(tokens=tokens))

    sources: list[dict[str, Any]] = listed.studies if study is None else [{"source": study, "data": data}]
    if not sources:
        raise InterpError("Name a study, or a --grid that lists some.")
    studies = [interp.load_study(**source, format=format) for source in sources]
    if len({one.name for one in studies}) < len(studies):
        raise InterpError("Two of the grid's studies have one name, and would share a folder. Rename a study file.")
    if dry_run:
        plans = {one.name: interp.plan_evaluation(specs, one, settings, store=store) for one in studies}
        plan = pd.concat(plans, names=["study", None]).reset_index("study")
        print(csv_bytes(plan).decode(), end="")
        print(in_words(plan), file=sys.stderr)
        return

    root = Path("runs") if out is None else out.expanduser()
    folders = [root if out and len(studies) == 1 else root / f"{one.name}-evaluate" for one in studies]
    for one, folder in zip(studies, folders, strict=True):
        EVALUATE.check(folder, one.sources)
        one.for_conditions(settings.conditions_of(one))
    failed: list[str] = []
    with ray as cluster:
        for one, folder in zip(studies, folders, strict=True):
            try:
                run = interp.run_evaluation(specs, one, settings, store=store, cluster=cluster)
            except InterpError as error:
                if len(studies) == 1:
                    raise
                print(f"{one.name} failed: {error}", file=sys.stderr)
                failed.append(one.name)
                continue
            print_summary(interp.write_evaluation(run, folder), folder)
            failed += run.failures
    options.refuse_failures(failed)


def metrics(
    predictions: Annotated[
        Path, Argument(metavar="PREDICTIONS", help="A table with label, and prediction or p_positive.")
    ],
    table: Annotated[str, Option(help="metrics, comparisons, shifts, confidence, evidence or parts.")] = "metrics",
    baseline: Annotated[str | None, Option(help="The condition to compare with. Default: C1, else the first.")] = None,
    positive: Annotated[str | None, Option(help="The positive class's name, if classes are not 1 and 0.")] = None,
    prevalence: Annotated[float | None, Option(help="The cohort's share of positives, to give F1 at.")] = None,
    out: options.OutFile = None,
) -> None:
    """Metrics with intervals and chance levels, and paired tests, for any table of predictions.

    Example: interp metrics runs/demo-evaluate/predictions.csv --table comparisons
    """
    from interp.io.results import csv_bytes
    from interp.store.private import check_file, write_private

    if table not in _TABLES:
        raise InterpError(f"Unknown table {table!r}: choose from {', '.join(_TABLES)}.")
    if out is not None:
        check_file(out := out.expanduser(), [predictions.expanduser()])
    found = interp.compute_metrics(predictions, baseline=baseline, positive=positive, prevalence=prevalence).tables()[
        table
    ]
    if found.empty:
        raise InterpError(f"The table of {table} is empty: it needs {_TABLES[table]}.")
    if out is None:
        print(csv_bytes(found).decode(), end="")
    else:
        write_private(out, csv_bytes(found), ignored=False)
