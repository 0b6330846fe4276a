"""The explorer: layers, phrases and steering, by hand in JupyterLab."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING

from interp.errors import check_layer, needs_extra
from interp.explorer.exploration import Exploration
from interp.model.model import Model
from interp.prompts.paired import PairedPrompts
from interp.runner.runner import Runner
from interp.scaffold.probe import PhraseSource

if TYPE_CHECKING:
    from interp.explorer.widget import Explorer


def explore(
    model: Model | Runner,
    data: PairedPrompts,
    contrast: Sequence[str] | None = None,
    *,
    layer: int | None = None,
    phrases: PhraseSource = None,
    store: str | Path | None = None,
    limit: int | None = None,
) -> "Explorer":
    """Open a widget in JupyterLab to move through the layers, try phrases and steer. It runs what the store lacks.

    Args:
        model, data, store, limit: As for `capture`. Prompts with no span "preamble" get no panel of phrases.
        contrast: Two conditions, the baseline first. The default is the data's first two.
        layer: Where it opens. The default is l*, or else the last layer.
        phrases: As for `probe_phrases`.

    Example:
        >>> interp.explore(model, study, limit=4)
    """
    with needs_extra("lab", "The explorer needs"):
        from interp.explorer.widget import Explorer
    # A copy, which falls silent once the widget shows the progress.
    runner = copy(Runner.of(model, store))
    if layer is not None:
        check_layer(layer, runner.model.n_layers)
    state = Exploration(runner, data, contrast, limit, phrases)
    start = next(one for one in (layer, state.lens.layer, state.captured.n_layers) if one is not None)
    if start in state.directions:
        state.steering(start)
    runner.quiet = True
    return Explorer(state, start)
