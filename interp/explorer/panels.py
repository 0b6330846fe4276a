"""What each part of the explorer shows: a picture, and HTML beside it in which all text is escaped."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from html import escape

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import expit

from interp.explorer.exploration import STRENGTHS, Exploration
from interp.io.results import readable, with_bounds
from interp.reporting.style import png
from interp.reporting.summary import mass_caution, rounding_caution
from interp.scaffold.exhibits import HEADINGS
from interp.scaffold.plots import plot_conditions, plot_lens, plot_phrases
from interp.stats.bootstrap import MIN_UNITS, Estimate, columns, mean_estimates, seed_for

_WIDTH = 7.0


@dataclass(frozen=True)
class Panel:
    picture: bytes
    html: str


def heading(state: Exploration) -> str:
    origin, fitting = state.captured.origin, int(state.captured.units["fitting"].sum())
    notes: list[object] = [*state.data.cautions(origin.limit)]
    for row in state.captured.means().to_dict("records"):
        notes += mass_caution(row["condition"], row["label_mass"], state.captured.preferred.get(row["condition"], ""))
    notes += rounding_caution(origin.dtype)
    if min(fitting, len(state.units)) < MIN_UNITS:
        notes.append(f"Fewer than {MIN_UNITS} {state.data.noun} give no interval and no verdict.")
    line = (
        f"{origin.model} on {state.data.name}: {state.lens.headline()}. The lens and each layer's direction d come "
        f"from {fitting} {state.data.noun}, and phrases and steering from {len(state.units)} others. "
        "Brackets, bands and bars are 95% intervals."
    )
    return _text(line) + _cautions(notes)


def lens_panel(state: Exploration, layer: int) -> Panel:
    row, tokens = state.lens.table.iloc[layer], state.tokens[layer]
    cells = tokens["token"].map(repr) + tokens["probability"].map(" {:.2g}".format)
    likeliest = pd.DataFrame({name: list(part) for name, part in cells.groupby(tokens["condition"], sort=False)})
    line = (
        f"At layer {layer} the lens shifts by {Estimate.from_row(row, 'shift'):+.2f}, and d has a norm of "
        f"{row['norm']:.3g}. The likeliest tokens, with their mean probabilities:"
    )
    draw = partial(plot_lens, state.lens.table, state.contrast, state.lens.layer, shown=layer)
    return Panel(_picture(draw, 2.8), _text(line) + _table(likeliest))


def phrase_panel(state: Exploration, layer: int) -> Panel:
    if layer not in state.directions:
        return _no_direction(layer)
    if not state.has_preamble:
        return _only('These prompts mark no span "preamble", so there is nothing for a phrase to replace.')
    probe, response, typed = state.probe(layer), state.response(layer), state.typed(layer)
    listed = probe.to_frame()
    fit = "No curve fits these phrases." if response is None else "The curve's intervals follow."
    if curve := state.curves.get(layer):
        fit = (
            f"The curve has {curve.headline()}. It implies a baseline of {curve.implied_baseline:.2f}, and "
            f"{probe.baseline:.2f} is measured."
        )
    html = _text(f"Layer {layer}. {fit}")
    # The latest comes first.
    for number, row in reversed(list(enumerate(typed.to_dict("records"), len(listed) + 1))):
        html += _text(_landing(number, row)) + _cautions(mass_caution(f"phrase {number}", row["label_mass"]))
    key = with_bounds(listed.assign(number=range(1, len(listed) + 1)), "number", "phrase", "cos", "delta")
    html += f"<details><summary>The numbered phrases</summary>{_table(pd.DataFrame(readable(key, HEADINGS)))}</details>"
    draw = partial(plot_phrases, listed, probe.null_frame(), response, typed=typed)
    return Panel(_picture(draw, 3.7), html)


def _landing(number: int, row: dict) -> str:
    if np.isnan(row["cos"]):
        return f"{number}. \u201c{row['phrase']}\u201d changes nothing at this layer, so it has no cosine."
    return (
        f"{number}. \u201c{row['phrase']}\u201d has a cosine of {Estimate.from_row(row, 'cos'):+.2f}, "
        f"{row['cos_vs_null']} the irrelevant texts' range. It shifts P by {Estimate.from_row(row, 'delta'):+.3f}"
        + ("." if np.isnan(row["predicted"]) else f", where the curve predicts {row['predicted']:+.3f}.")
    )


def steering_panel(state: Exploration, layer: int, strength: float) -> Panel:
    if layer not in state.directions:
        return _no_direction(layer)
    (baseline, treated), log_odds, seed = state.contrast, state.unsteered(), seed_for(state.units, state.data.seed)
    effect = mean_estimates(np.diff(log_odds, axis=0), seed)[0]
    html = _text(f"Without steering, {treated} minus {baseline} is {effect:+.2f} in log-odds.")
    shift = np.zeros(len(state.units))
    if strength:
        swept, place = state.steering(layer), list(STRENGTHS).index(strength)
        # The sweep's own unedited pass shares its rounding, so its shifts are added and not its scores.
        shift, row = swept.shift[place], swept.means().iloc[place]
        ranking = f"AUROC changes by {Estimate.from_row(row, 'auroc_change'):+.2f}, and the"
        html += _text(
            f"{strength:+g} times d at layer {layer} shifts {treated} by {Estimate.from_row(row, 'shift'):+.2f}. "
            f"{'The' if np.isnan(row['auroc']) else ranking} next token's KL is {row['kl']:.2g} nats."
        ) + _cautions(mass_caution("this edit", row["label_mass"]))
    points = expit(np.vstack([log_odds, log_odds[1] + shift]))
    names = [baseline, treated, f"{treated} {strength:+g} d"]
    means = pd.DataFrame({"condition": names, **columns("p_positive", mean_estimates(points, seed))})
    html += _text(f"Mean P(positive) is {Estimate.from_row(means.iloc[-1], 'p_positive'):.3f}.")
    return Panel(_picture(partial(plot_conditions, means, points, state.units["label"].to_numpy(float)), 2.7), html)


def _no_direction(layer: int) -> Panel:
    return _only(f"The two conditions do not differ at layer {layer}, so it has no direction.")


def _only(line: str) -> Panel:
    return Panel(_picture(lambda ax: ax.set_axis_off(), 0.5), _text(line))


def _picture(draw: Callable[[Axes], object], height: float) -> bytes:
    return png(draw, (_WIDTH, height))


def _text(line: str) -> str:
    return f"<p>{escape(line)}</p>"


def _cautions(notes: Sequence[object]) -> str:
    return f'<p class="caution">{escape(" ".join(map(str, notes)))}</p>' if notes else ""


def _table(cells: pd.DataFrame) -> str:
    return cells.to_html(index=False, border=0, justify="left")
