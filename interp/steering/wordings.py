"""Does a direction steer wordings of the cue that it was not fitted on?"""

from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from interp.errors import InterpError
from interp.model.model import Model
from interp.prompts.cue import CUE, Cue
from interp.prompts.paired import PairedPrompts, prepared
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.capture import capture
from interp.scaffold.cue import CONTROLS, in_frames
from interp.scaffold.direction import Direction, as_direction
from interp.scaffold.effects import held_out
from interp.scaffold.null import cue_for
from interp.scaffold.plots import plot_shifts
from interp.stats.bootstrap import Estimate, columns
from interp.stats.wordings import item_offsets, over_wordings
from interp.steering.strengths import adopt
from interp.steering.sweep import refuse_open_edits

_CONTROL = "controls"


@dataclass(frozen=True, repr=False, eq=False)
class OnWordings(Result):
    """What a direction does under held-out frames, for held-out units. Intervals are over both, and over the controls.

    Attributes:
        rows: `frame`, `kind`, `item` and `unit`, with the log-odds `unedited`, and with d `added`, `subtracted` and
            `clamped`. It is per-patient data.
    """

    rows: pd.DataFrame

    @property
    def gap(self) -> Estimate:
        """The cue less its controls, unedited, in log-odds."""
        return self._estimate(self.rows["unedited"], CUE, _CONTROL)

    @property
    def left(self) -> Estimate:
        """What is left of that when both are clamped."""
        return self._estimate(self.rows["clamped"], CUE, _CONTROL)

    @property
    def closed(self) -> Estimate:
        """How much the clamp changes the gap."""
        return self._estimate(self.rows["clamped"] - self.rows["unedited"], CUE, _CONTROL)

    def to_frame(self) -> pd.DataFrame:
        moved = {name: self.rows[name] - self.rows["unedited"] for name in ("added", "subtracted", "clamped")}
        found = {
            "cue less controls": self.gap,
            "the same, clamped": self.left,
            "change by the clamp": self.closed,
            "d added to controls": self._estimate(moved["added"], _CONTROL),
            "d subtracted from the cue": self._estimate(moved["subtracted"], CUE),
            "controls clamped": self._estimate(moved["clamped"], _CONTROL),
        }
        sizes = {"frames": self.rows["frame"].nunique(), "n": [one.n for one in found.values()]}
        return pd.DataFrame({"measure": list(found), **columns("shift", list(found.values())), **sizes})

    def plot(self, ax: Axes | None = None) -> Axes:
        table = self.to_frame()
        return plot_shifts(table, list(table["measure"]), ax)

    def headline(self) -> str:
        return f"on unseen wordings the cue is {self.gap:+.2f} from its controls, and {self.left:+.2f} once clamped"

    def _estimate(self, values: pd.Series, kind: str, *less: str) -> Estimate:
        rows = self.rows.assign(value=values)
        items = item_offsets(rows[rows["kind"] != CUE], "value") if _CONTROL in (kind, *less) else None
        return over_wordings(rows.replace({"kind": dict.fromkeys(CONTROLS, _CONTROL)}), "value", kind, less, items)


def steer_wordings(
    model: Model | Runner,
    data: PairedPrompts,
    direction: Direction,
    *,
    cue: Cue | None = None,
    transfer: bool = False,
    store: str | Path | None = None,
    limit: int | None = None,
) -> OnWordings:
    """Add, subtract and clamp a direction under frames and for units that it was not fitted on.

    The clamp sets cue and controls alike to the baseline's mean, since a remedy is not told which a prompt holds.

    Args:
        model, data, direction, transfer, store, limit: As for `causal_test`. It takes d or the cue direction.
        cue: As for `null_test`. Every third of its frames is held out.

    Example:
        >>> direction = interp.null_test(model, study, limit=8).direction(layer=2)
        >>> interp.steer_wordings(model, study, direction).left
    """
    runner, contrast, limit = Runner.of(model, store), as_direction(direction).contrast, direction.limit(limit)
    data = prepared(data, contrast, runner.store, None if transfer else direction.origin)
    refuse_open_edits(model := runner.model)
    if (wordings := unseen_wordings(data, direction, cue)) is None:
        raise InterpError("These conditions have no cue with frames that the direction has not seen. Give a cue.")
    rows, prompts = in_frames(data, held_out(data, limit, direction), contrast, wordings)
    with runner.unchanging():
        direction = adopt(runner, direction, transfer)
        target = capture(runner, data, contrast, limit=limit).baseline_mean(direction.layer) @ direction.unit
        edits = [model.steer(direction), model.steer(direction, -1.0), model.clamp(direction, to=float(target))]
        with runner.job(len(rows), "Wordings"):
            scores = runner.sweep(prompts, len(rows), None, edits, cost=False)["log_odds"]
    return OnWordings(rows.assign(**dict(zip(("unedited", "added", "subtracted", "clamped"), scores, strict=True))))


def unseen_wordings(data: PairedPrompts, direction: Direction, cue: Cue | None) -> pd.DataFrame | None:
    if None in map(data.preamble, direction.contrast) or not (cue := cue_for(data, direction.contrast, cue)):
        return None
    wordings = cue.wordings(held_out=True)
    return unseen if len(unseen := wordings[~wordings["frame"].isin(direction.frames)]) else None
