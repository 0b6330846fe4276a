"""Does a cue move the answer however it is worded, and more than matched controls do?"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, compress
from typing import Any

import numpy as np
import pandas as pd
from einops import rearrange
from matplotlib.axes import Axes
from scipy.special import expit

from interp.prompts.cue import CUE, KINDS, Cue
from interp.prompts.paired import Contrast, PairedPrompts, subject_digest
from interp.prompts.prompt import Prompt
from interp.prompts.wording import appended
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.capture import Captured
from interp.scaffold.direction import BY_CUE, Direction, scaffold_direction
from interp.scaffold.effects import FEW
from interp.scaffold.lens import Lens, logit_lens
from interp.scaffold.plots import plot_cue
from interp.scaffold.shift import Shift, confidence_shift
from interp.stats.bootstrap import MIN_UNITS, Estimate, columns
from interp.stats.vectors import cosine
from interp.stats.wordings import Items, item_offsets, over_wordings

CONTROLS = KINDS[1:]


@dataclass(frozen=True, repr=False, eq=False)
class CueTest(Result):
    """Three answers, each a signed shift in log-odds: `exact`, `worded` and `against`. `specific` is the verdict.

    Attributes:
        contrast, cue: The two conditions, and what the sentences mention.
        rows: `frame`, `kind`, `item`, `text`, `unit`, `shift`, `delta` and `label_mass` for each sentence and unit.
            It is per-patient data.
        captured: The contrast itself, on the whole sample.
        frames: The states under the controls and under the cue, as means over fitting units. Its units are the frames.
    """

    contrast: Contrast
    cue: Cue
    rows: pd.DataFrame
    captured: Captured
    frames: Captured

    @property
    def exact(self) -> Estimate:
        """Does this exact prompt move the answer? The interval is over units."""
        return self._shift.log_odds["all"]

    @property
    def worded(self) -> Estimate:
        """Does the cue move it, however it is worded? The interval is over frames and units."""
        return over_wordings(self.rows, "shift", CUE)

    @property
    def against(self) -> dict[str, Estimate]:
        """Does it move it more than each kind of control? The intervals are over frames, units and the controls."""
        return {kind: over_wordings(self.rows, "shift", CUE, [kind], self.items) for kind in CONTROLS}

    @property
    def beyond(self) -> dict[str, Estimate]:
        """The same, with intervals that also allow for the offset which any one item has of its own."""
        return {kind: over_wordings(self.rows, "shift", CUE, [kind], self.items, own_item=True) for kind in CONTROLS}

    @cached_property
    def items(self) -> Items:
        """How much controls of one kind differ from each other, whatever the frame."""
        return item_offsets(self.rows[self.rows["kind"] != CUE], "shift")

    @cached_property
    def specific(self) -> bool | None:
        """Whether it lies `beyond` both kinds of control, on one side. None with too few units, frames or controls."""
        both = self.beyond.values()
        if any(one.excludes_zero is None for one in both) or not self.items.error:
            return None
        return all(one.low > 0 for one in both) or all(one.high < 0 for one in both)

    def lens(self, *, rule: str = "step", threshold: float = 0.1) -> Lens:
        """The lens for the cue less its controls, with intervals over frames. `rule`, `threshold`: see `logit_lens`.

        Its table also has `cos_d`: the cosine between the cue direction and the contrast's own d.
        """
        lens = logit_lens(self.frames, rule=rule, threshold=threshold)
        own, d = (_mean_differences(one) for one in (self.frames, self.captured))
        return replace(lens, table=lens.table.assign(cos_d=cosine(own, d)))

    def direction(self, layer: int | None = None) -> Direction:
        """The cue direction: the mean state under the cue less that under its controls, at `layer` or else its l*."""
        found = scaffold_direction(self.frames, self.lens().layer if layer is None else layer)
        keys = chain.from_iterable(compress(self.captured.keys or (), self.captured.units["fitting"]))
        fitted = frozenset(subject_digest(key, self.captured.origin.seed) for key in keys)
        frames = tuple(self.frames.units["subject"])
        return replace(found, contrast=self.contrast, method=BY_CUE, fitted=fitted, frames=frames)

    def to_frame(self) -> pd.DataFrame:
        """The answers, and each kind of control's own shift: `shift` in log-odds, and `delta` in probability."""
        names = ["this prompt", *KINDS, *(f"cue less {kind}" for kind in CONTROLS)]
        table: dict[str, list] = {"measure": names}
        for value, own in (("shift", self._shift.log_odds), ("delta", self._shift.delta)):
            items = item_offsets(self.rows[self.rows["kind"] != CUE], value)
            means = [over_wordings(self.rows, value, kind, items=items if kind != CUE else None) for kind in KINDS]
            gaps = [over_wordings(self.rows, value, CUE, [kind], items) for kind in CONTROLS]
            table |= columns(value, found := [own["all"], *means, *gaps])
        return pd.DataFrame(table).assign(n=[one.n for one in found])

    def sentences(self) -> pd.DataFrame:
        """Each sentence's mean shift and label mass."""
        by_text = self.rows.groupby(["kind", "item", "text"], sort=False)
        return by_text[["shift", "delta", "label_mass"]].mean().assign(n=by_text["shift"].count()).reset_index()

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_cue(self.to_frame(), self.sentences(), ax)

    def headline(self) -> str:
        gaps = " and ".join(f"{one:+.2f} from {kind}" for kind, one in self.against.items())
        return f"this prompt shifts the log-odds by {self.exact:+.2f}, and the cue by {self.worded:+.2f}: {gaps}"

    @cached_property
    def _shift(self) -> Shift:
        return confidence_shift(self.captured)


def cue_test(runner: Runner, data: PairedPrompts, captured: Captured, cue: Cue) -> CueTest:
    """Put each sentence after the baseline's preamble. `captured` gives the contrast, the sample and the mode."""
    contrast, origin = data.contrast(captured.conditions), captured.origin
    wordings, units = cue.wordings(), data.units(origin.limit)
    rows, prompts = in_frames(data, units, contrast, wordings)
    with runner.job(len(rows), "Wordings"):
        read = runner.read(prompts, len(rows), generate=origin.generate)
    base = captured.log_odds[0, rows["place"]]
    shifts = {"shift": read.log_odds - base, "delta": expit(read.log_odds) - expit(base)}
    rows = rows.assign(**shifts, label_mass=read.label_mass)

    # A unit counts in a frame if it is fitted on, and has an answer under all of the frame's sentences.
    shape = {"frame": wordings["frame"].nunique(), "unit": len(rows) // len(wordings)}

    def by_frame(values: np.ndarray) -> np.ndarray:
        return rearrange(values, "(frame sentence unit) ... -> sentence frame unit ...", **shape)

    fitting = units["fitting"].to_numpy()[rows["place"]]
    counts: Any = by_frame(fitting & np.isfinite(read.log_odds)).all(axis=0)
    with np.errstate(invalid="ignore"):
        shares = counts / counts.sum(axis=1, keepdims=True)

    def means(values: np.ndarray) -> np.ndarray:
        """`side frame ...`, with the controls first. The cue is each frame's first sentence."""
        sentences = by_frame(values)
        sides = np.stack([sentences[1:].mean(axis=0), sentences[0]])
        return np.einsum("sfu...,fu->sf...", np.nan_to_num(sides), shares.astype(values.dtype))

    frames = pd.DataFrame({"subject": wordings["frame"].unique(), "label": np.nan, "fitting": counts.any(axis=1)})
    if (fitted := rows["unit"][fitting].nunique()) < MIN_UNITS:
        # Frames on a few units are no more independent than those, which leaves them without intervals.
        frames["group"] = np.arange(len(frames)) % max(fitted, 1)
    hidden, lens, mass = map(means, (read.hidden, read.lens, read.label_mass))
    states = Captured(("controls", CUE), frames, hidden, lens, mass, captured.label_contrast, origin, noun="frames")
    return CueTest(contrast, cue, rows.drop(columns="place"), captured, states)


def in_frames(
    data: PairedPrompts, units: pd.DataFrame, contrast: Contrast, wordings: pd.DataFrame
) -> tuple[pd.DataFrame, Iterator[Prompt]]:
    """A row for each sentence and unit, and their prompts. A frame's sentences share a few units, dealt in turn.

    `place` is the unit's row among `units`, and `unit` its group if it has one.
    """
    preamble, _ = data.preambles(contrast, "The test of a cue")
    slot = data.slot(contrast)
    order = np.random.default_rng(data.seed).permutation(len(units))
    # The two sides are dealt apart, so that every frame has some to fit on.
    fitting, frames = units["fitting"].to_numpy()[order], pd.factorize(wordings["frame"])[0][:, None]
    sides = [side for side in (order[fitting], order[~fitting]) if len(side)]
    sizes = [min(FEW // len(sides), len(side)) for side in sides]
    places = np.hstack([side[(frames * n + np.arange(n)) % len(side)] for side, n in zip(sides, sizes, strict=True)])
    rows = wordings.iloc[np.arange(len(wordings)).repeat(sum(sizes))].assign(place=places.ravel())
    rows["unit"] = units.get("group", units["subject"]).to_numpy()[rows["place"]]
    prompts = (
        prompt
        for text, own in zip(wordings["text"], places, strict=True)
        for prompt in data.prompts(units.iloc[own], slot, preamble=appended(preamble, text))
    )
    return rows.reset_index(drop=True), prompts


def _mean_differences(captured: Captured) -> np.ndarray:
    """`layer hidden`"""
    _, (baseline, treated), units = captured.pair(None, fitting=True)
    return captured.hidden[treated, units].mean(0, np.float64) - captured.hidden[baseline, units].mean(0, np.float64)
