"""`interp scaffold`"""

from pathlib import Path
from typing import Annotated

from typer import Option

import interp
from interp import options
from interp.options import print_summary


def scaffold(
    study: options.StudyName = "demo",
    *,
    model: options.Model,
    data: options.Data = None,
    format: options.Format = None,
    limit: options.Limit = None,
    out: Annotated[Path | None, Option(help="The folder for results. Default: runs/STUDY.")] = None,
    store: options.Store = None,
    contrast: Annotated[str, Option(help="Two conditions, the baseline first.")] = "C1,C2",
    layer: Annotated[int | None, Option(help="Take the direction here, not at l*.")] = None,
    rule: Annotated[str, Option(help="How l* is found: step, sustained or threshold.")] = "step",
    threshold: Annotated[float, Option(help="The change in probability for --rule threshold.")] = 0.1,
    method: Annotated[str, Option(help="How the direction is estimated: mean, pca or logistic.")] = "mean",
    phrases: Annotated[Path | None, Option(help="A phrase a line, or a table with phrase and category.")] = None,
    append: Annotated[bool, Option("--append", help="Put phrases after the preamble, not in its place.")] = False,
    positive_only: Annotated[bool, Option("--positive-only", help="Probe the positive class only.")] = False,
    quick: Annotated[bool, Option("--quick", help="Stop after the contrast's shift, lens and direction.")] = False,
    full: Annotated[bool, Option("--full", help="Run the paper's probe and null on every held-out patient.")] = False,
    generate: Annotated[
        int | None, Option(metavar="TOKENS", min=1, help="Read the label in a free reply of at most this length.")
    ] = None,
    ray: options.Ray,
) -> None:
    """Measure the scaffold effect, test the cue against matched controls, and find its layer and direction.

    Example: interp scaffold nhanes-depression --data nhanes/ --limit 100
    """
    from interp.prompts.paired import as_contrast
    from interp.scaffold.report import SCAFFOLD, inputs_of

    loaded = interp.load_study(study, data, format=format)
    settings = interp.Settings(
        contrast=as_contrast(options.names(contrast)),
        limit=limit,
        generate=generate,
        layer=layer,
        rule=rule,
        threshold=threshold,
        phrases=phrases,
        append=append,
        positive_only=positive_only,
        method=method,
        quick=quick,
        full=full,
    )
    out = options.folder(out, loaded.name)
    SCAFFOLD.check(out, inputs_of(loaded, settings))
    with ray as cluster:
        loaded = loaded.on(cluster)
        settings.check(loaded, store)
        runner = interp.Runner(model.load(), store) if cluster is None else interp.ClusterRunner(cluster, model, store)
        print_summary(interp.write_run(interp.run_scaffold(runner, loaded, settings), out), out)
