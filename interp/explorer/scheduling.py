"""Run a widget's work between cells, and never during one.

With its setting commsOverSubshells, which some releases turn on, JupyterLab sends widgets' messages to a thread of
their own. A prompt that ran there during a cell would meet that cell's hooks and edits, and could not be interrupted.
"""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class BetweenCells:
    """Made in a cell, it hands `work` to that cell's event loop. With no loop, as in a script, it works at once."""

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
