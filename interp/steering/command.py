"""`interp steer`"""

from pathlib import Path
from typing import Annotated

from typer import Option

import interp
from interp import options
from interp.options import print_summary


def steer(
    study: options.StudyName,
    direction: Annotated[Path, Option(help="direction.safetensors or cue_direction.safetensors, from scaffold.")],
    condition: Annotated[
        str | None, Option(help="The condition for the layer and strength map. Default: the direction's treated one.")
    ] = None,
    layers: Annotated[str | None, Option(help="The map's layers, such as 8,16. Default: all.")] = None,
    strengths: Annotated[str, Option(help="The map's strengths, in multiples of d.")] = "-2,-1,-0.5,0,0.5,1,2",
    localise: Annotated[
        int, Option(metavar="PATIENTS", min=0, help="Patch by layer, part and head on this many; 0 for none.")
    ] = 40,
    samples: Annotated[
        int, Option(metavar="PATIENTS", min=0, help="Generate replies before and after for this many.")
    ] = 4,
    transfer: Annotated[bool, Option("--transfer", help="Use a direction that was fitted on another model.")] = False,
    unrelated_ids: Annotated[
        bool, Option("--unrelated-ids", help="The study's patients are other people than the direction was fitted on.")
    ] = False,
    *,
    model: options.Model,
    data: options.Data = None,
    format: options.Format = None,
    limit: Annotated[int | None, Option(help="The size of the seeded sample. Default: the direction's.")] = None,
    out: Annotated[Path | None, Option(help="The folder for results. Default: runs/STUDY-steer.")] = None,
    store: options.Store = None,
) -> None:
    """Test whether a direction causes the effect, what removing it costs, and where the effect enters.

    Example: interp steer demo --direction runs/demo/direction.safetensors --layers 8,16 --strengths=-1,0,1
    """
    from interp.steering.report import STEER

    loaded = interp.load_study(study, data, format=format)
    fitted = interp.load_direction(direction, unrelated_ids=unrelated_ids)
    settings = interp.SteerSettings(
        condition=condition,
        layers=None if layers is None else options.numbers(layers, int, "--layers takes whole numbers"),
        strengths=options.numbers(strengths, float, "--strengths takes numbers"),
        limit=limit,
        transfer=transfer,
        localise=localise,
        samples=samples,
    )
    out = options.folder(out, f"{loaded.name}-steer")
    STEER.check(out, [*loaded.sources, direction])
    settings.check(loaded.for_conditions(settings.conditions(fitted), store), fitted)
    run = interp.run_steering(model.load(), loaded, fitted, settings, store=store)
    print_summary(interp.write_steering(run, out), out)
