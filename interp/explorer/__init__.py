"""The explorer: layers, phrases and steering, by hand in JupyterLab."""

from collections.abc import Sequence
from copy import copy
from pathlib import Path
from typing import TYPE_CHECKING

from interp.errors import InterpError, check_layer
from interp.explorer.exploration import Exploration
from interp.model.model import Model
from interp.runner.runner import Runner
from interp.scaffold.probe import PhraseSource
from interp.study.study import Study

if TYPE_CHECKING:
    from interp.explorer.widget import Explorer


def explore(
    model: Model | Runner,
    study: Study,
    contrast: Sequence[str] = ("C1", "C2"),
    *,
    layer: int | None = None,
    phrases: PhraseSource = None,
    store: str | Path | None = None,
    limit: int | None = None,
) -> "Explorer":
    """Capture and probe whatever the store lacks, and return the widget. It opens at `layer`, else l*, else L."""
    try:
        from interp.explorer.widget import Explorer
    except ImportError as error:
        raise InterpError('The explorer needs the lab extra: pip install ".[lab]" in the checkout.') from error
    # A copy, which falls silent once the widget shows the progress.
    runner = copy(Runner.of(model, store))
    if layer is not None:
        check_layer(layer, runner.model.n_layers)
    state = Exploration(runner, study, contrast, limit, phrases)
    start = next(one for one in (layer, state.lens.layer, state.captured.n_layers) if one is not None)
    if start in state.directions:
        state.steering(start)
    runner.quiet = True
    return Explorer(state, start)
