"""The explorer's controls, and what each of them redraws."""

import asyncio
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from typing import Any

import ipywidgets as widgets

from interp.errors import describe
from interp.explorer import panels
from interp.explorer.exploration import STRENGTHS, Exploration

_REST = 1.0
_STYLE = """<style>
.interp-explorer .widget-html-content { line-height: 1.35; overflow-wrap: anywhere; }
.interp-explorer p { margin: 0 0 .45em; }
.interp-explorer .caution { border-left: 4px solid #e69f00; padding-left: .6em; }
.interp-explorer td, .interp-explorer th { text-align: left; padding: 0 1.2em 0 0; }
.interp-explorer summary { cursor: pointer; }
</style>"""


class Explorer:
    """`layer`, `phrase` and `strength` are the controls, and `state` has the numbers."""

    def __init__(self, state: Exploration, layer: int) -> None:
        self.state = state
        wide = {"width": "96%"}
        self.layer = widgets.IntSlider(layer, 0, state.captured.n_layers, description="Layer", layout=wide)
        self.phrase = widgets.Text(
            placeholder="Type a preamble, then press Enter", continuous_update=False, layout=wide
        )
        self.phrase.disabled = not state.has_preamble
        low, high, step = STRENGTHS[0], STRENGTHS[-1], STRENGTHS[1] - STRENGTHS[0]
        self.strength = widgets.FloatSlider(0, min=low, max=high, step=step, description="Strength", layout=wide)
        self.status = widgets.HTML(layout={"min_height": "1.8em"})
        self.views = {name: _View(name) for name in ("lens", "phrases", "steering")}
        self.box = widgets.VBox(
            [
                widgets.HTML(_STYLE + panels.heading(state)),
                self.layer,
                self.status,
                self.views["lens"].row(),
                self.views["phrases"].row(self.phrase),
                self.views["steering"].row(self.strength),
            ]
        )
        for name in ("layer", "phrase", "strength", "status"):
            getattr(self, name).add_class(f"interp-{name}")
        self.box.add_class("interp-explorer")

        self._submitted: deque[str] = deque()
        self._shown: tuple[int, float] | None = None
        self._is_busy = False
        self._worker, self._finisher = BetweenCells(self._serve), BetweenCells(self._add_intervals, _REST)
        self._update()
        self._add_intervals()
        self.layer.observe(self._worker.ask, "value")
        self.strength.observe(self._worker.ask, "value")
        self.phrase.observe(self._on_phrase, "value")

    def _on_phrase(self, change: dict) -> None:
        if change["new"].strip():
            self._submitted.append(change["new"])
            self.phrase.value = ""
            self._worker.ask()

    def _serve(self) -> None:
        # A control that we put back asks too, and must not clear the message that says why.
        if self._is_busy or (self._shown == (self.layer.value, self._on_a_step()) and not self._submitted):
            return
        try:
            self._is_busy = True
            with interruptible():
                self._update()
            self.status.value = ""
        except (Exception, KeyboardInterrupt) as error:
            # No cell is running, so a traceback would reach no one.
            cause = describe(error) if isinstance(error, Exception) else "Interrupted. Finished work is kept."
            self._submitted.clear()
            self._rest_strength(self.layer.value)
            self._draw(self.layer.value, self._on_a_step(), has_new_phrases=True)
            self.status.value = f'<p class="caution">{escape(cause)}</p>'
        finally:
            self._is_busy = False
        self._finisher.ask()

    def _add_intervals(self) -> None:
        """A curve's bootstrap takes seconds, so it waits until the controls are at rest."""
        layer, state = self.layer.value, self.state
        is_due = state.has_preamble and layer in state.directions and layer not in state.curves
        if is_due and state.response(layer) is not None:
            state.curve(layer)
            self.views["phrases"].show(panels.phrase_panel(state, layer))

    def _update(self) -> None:
        layer, has_new_phrases = self.layer.value, bool(self._submitted)
        if self._shown is not None and self._on_a_step() == self._shown[1]:
            self._rest_strength(layer)
        strength = self._on_a_step()
        while self._submitted:
            self._announce("with the phrase")
            self.state.add_phrase(self._submitted.popleft())
        if strength and layer in self.state.directions and layer not in self.state.sweeps:
            self._announce(f"steered at layer {layer}")
            self.state.steering(layer)
        self._draw(layer, strength, has_new_phrases=has_new_phrases)

    def _on_a_step(self) -> float:
        """The strength. Set from Python, it may lie between the slider's steps."""
        return float(STRENGTHS[abs(STRENGTHS - self.strength.value).argmin()])

    def _rest_strength(self, layer: int) -> None:
        """Only a drag of the strength may start a sweep, so that moving through the layers runs no prompt."""
        if layer not in self.state.sweeps:
            self.strength.value = 0

    def _announce(self, how: str) -> None:
        units = f"{len(self.state.units):,} {self.state.data.noun}"
        self.status.value = f"Running {units} {how}. Interrupt the kernel to stop."

    def _draw(self, layer: int, strength: float, *, has_new_phrases: bool) -> None:
        before, self._shown = self._shown, None
        is_new_layer = before is None or before[0] != layer
        if is_new_layer:
            self.views["lens"].show(panels.lens_panel(self.state, layer))
        if before != (layer, strength):
            self.views["steering"].show(panels.steering_panel(self.state, layer, strength))
        if is_new_layer or has_new_phrases:
            self.views["phrases"].show(panels.phrase_panel(self.state, layer))
        self._shown = layer, strength

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        return self.box._repr_mimebundle_(**options) | {"text/plain": repr(self)}

    def __repr__(self) -> str:
        return f"<Explorer: {self.state.lens.headline()}>"


class _View:
    def __init__(self, name: str) -> None:
        self.name, self.picture, self.text = name, widgets.Image(layout={"width": "100%"}), widgets.HTML()

    def row(self, *controls: Any) -> Any:
        left, right = {"width": "60%"}, {"width": "40%", "padding": "0 0 0 1em", "max_height": "420px"}
        parts = [widgets.Box([self.picture], layout=left), widgets.VBox([*controls, self.text], layout=right)]
        return widgets.HBox(parts, layout={"align_items": "flex-start"}).add_class(f"interp-{self.name}")

    def show(self, panel: panels.Panel) -> None:
        self.picture.value, self.text.value = panel.picture, panel.html


class BetweenCells:
    """Made in a cell, it hands `work` to that cell's event loop. With no loop, as in a script, it works at once.

    With its setting commsOverSubshells, JupyterLab sends widgets' messages to a thread of their own. A prompt that ran
    there during a cell would meet that cell's hooks and edits, and could not be interrupted.
    """

    def __init__(self, work: Callable[[], None], pause: float = 0) -> None:
        self._work, self._pause = work, pause
        self._due: asyncio.TimerHandle | None = None
        try:
            self._loop: asyncio.AbstractEventLoop | None = asyncio.get_running_loop()
        except RuntimeError:
            self._loop = None

    def ask(self, _change: object = None) -> None:
        """Requests that pile up, as a slider is dragged, are served as one, after `pause` seconds without another."""
        if self._loop is None:
            self._work()
        else:
            self._loop.call_soon_threadsafe(self._postpone, self._loop)

    def _postpone(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._due is not None:
            self._due.cancel()
        self._due = loop.call_later(self._pause, self._work)


@contextmanager
def interruptible() -> Iterator[None]:
    """A kernel ignores its interrupt button outside a cell."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, before)
