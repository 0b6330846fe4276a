"""`interp evaluate` and `interp metrics`"""

import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from interp import options
from interp.errors import InterpError
from interp.options import print_summary

if TYPE_CHECKING:
    import pandas as pd

    from interp.model.spec import ModelSpec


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
    thinking: options.Thinking = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Count prompts and tokens, and estimate the time.")] = False,
    data: options.Data = None,
    format: options.Format = None,
    limit: options.Limit = None,
    out: Annotated[Path | None, Option(help="The folder for results. Default: runs/STUDY-evaluate.")] = None,
    store: options.Store = None,
    endpoint: options.Endpoint = None,
    allow_remote: options.AllowRemote = False,
    key_variable: options.KeyVariable = None,
    concurrency: options.Concurrency = None,
    retries: options.Retries = None,
    timeout: options.Timeout = None,
    ray: options.Ray = None,
    gpus_per_worker: options.Gpus = None,
    cpus_per_worker: options.Cpus = None,
    dtype: options.Dtype = None,
    device_map: options.DeviceMap = None,
    adapter: options.Adapter = None,
    revision: options.Revision = None,
    trust_remote_code: options.RemoteCode = False,
) -> None:
    """Run models under every condition, and test whether a gain in F1 is real. Run it again to resume.

    Example: interp evaluate nhanes-depression --data nhanes/ --model Qwen2.5-VL-3B --limit 200 --mode both
    """
    import pandas as pd

    import interp
    from interp.evaluation.report import EVALUATE
    from interp.evaluation.settings import Grid, as_specs
    from interp.model.loading import silence_libraries

    silence_libraries()
    chosen = Grid([], [], interp.EvalSettings()) if grid is None else interp.read_grid(grid, data)
    names = None if conditions is None else options.names(conditions)
    given = options.given(conditions=names, limit=limit, mode=mode, tokens=tokens, generate_limit=generate_limit)
    settings = replace(chosen.settings, **({"generate_limit": None} if mode == "forced" else {}) | given)
    served = options.given(concurrency=concurrency, retries=retries, timeout=timeout)
    loaded = options.given(dtype=dtype, device_map=device_map, adapter=adapter, trust_remote_code=trust_remote_code)
    common = options.given(revision=revision, thinking=thinking, tokens=tokens, allow_remote=allow_remote)
    specs = [
        # --dtype is for a grid's local models. Beside --endpoint it is a mistake, which the spec names.
        replace(_served_at(spec, endpoint, key_variable), **common, **served, **({} if spec.endpoint else loaded))
        for spec in _models(model, chosen.models, endpoint)
    ]
    as_specs(specs)

    sources: list[dict[str, Any]] = chosen.studies if study is None else [{"source": study, "data": data}]
    if not sources:
        raise InterpError("Name a study, or a --grid that lists some.")
    studies = [interp.load_study(**source, format=format) for source in sources]
    if len({one.name for one in studies}) < len(studies):
        raise InterpError("Two of the grid's studies have one name, and would share a folder. Rename a study file.")
    if dry_run:
        plans = {one.name: interp.plan_evaluation(specs, one, settings, store=store) for one in studies}
        _print_plan(pd.concat(plans, names=["study", None]).reset_index("study"))
        return

    root = Path("runs") if out is None else out.expanduser()
    folders = [root if out and len(studies) == 1 else root / f"{one.name}-evaluate" for one in studies]
    for one, folder in zip(studies, folders, strict=True):
        EVALUATE.check(folder, one.sources)
        one.for_conditions(settings.conditions_of(one))
    failed: list[str] = []
    with options.open_cluster(ray, gpus_per_worker, cpus_per_worker) as cluster:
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


def _models(names: list[str] | None, listed: "list[ModelSpec]", endpoint: str | None) -> "list[ModelSpec]":
    """--model picks from a grid's models where it can, so that they keep their settings."""
    from interp.model.spec import PAPER_MODELS, ModelSpec

    options.refuse_nameless(endpoint, names or listed)
    if not names:
        return listed or [ModelSpec(options.DEFAULT_MODEL)]
    known = {spec.title: spec for spec in listed}
    spelt_out = [one for name in names for one in (PAPER_MODELS if name == "paper" else [name])]
    return [known.get(name) or ModelSpec(name) for name in spelt_out]


def _served_at(spec: "ModelSpec", endpoint: str | None, key_variable: str | None) -> "ModelSpec":
    """A key that a grid names is for the server that it names, and follows no model to another."""
    if endpoint is None:
        return replace(spec, key_variable=spec.key_variable or key_variable)
    own = spec.key_variable if endpoint == spec.endpoint else None
    return replace(spec, endpoint=endpoint, key_variable=key_variable or own)


def _print_plan(plan: "pd.DataFrame") -> None:
    from interp.io.results import csv_bytes

    print(csv_bytes(plan).decode(), end="")
    total, unknown = plan.sum(numeric_only=True), int(plan["seconds"].isna().sum())
    low, high = (f"{total[name] / 60:,.0f}" for name in ("seconds", "seconds_at_most"))
    print(
        f"{total['prompts']:,} prompts with about {total['prompt_tokens']:,} tokens. From an empty store on this "
        f"machine, roughly {low if low == high else f'{low} to {high}'} minutes, and the time to load models and fit "
        f"scans.{f' That leaves out {unknown} rows with no estimate.' * bool(unknown)}",
        file=sys.stderr,
    )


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
    from interp.io.results import csv_bytes
    from interp.store.private import check_file, write_private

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
