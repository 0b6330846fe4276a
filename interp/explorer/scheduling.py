"""Run a widget's work between cells, and never during one.

JupyterLab sends widgets' messages to a thread of their own. A prompt that ran there while a cell had hooks on the model
would be scored with that cell's edits, and stored as if it had none.
"""

import asyncio
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class BetweenCells:
    """Made in a cell, it hands `work` to that cell's event loop. With no loop, as in a script, it works at once."""

    def __init__(self, work: Callable[[], None]) -> None:
        self._work, self._is_due = work, False
        try:
            self._loop: asyncio.AbstractEventLoop | None = asyncio.get_running_loop()
        except RuntimeError:
            self._loop = None

    def ask(self, _change: object = None) -> None:
        """Requests that pile up, as a slider is dragged, are served as one."""
        if self._loop is None:
            self._work()
        elif not self._is_due:
            self._is_due = True
            self._loop.call_soon_threadsafe(self._run)

    def _run(self) -> None:
        self._is_due = False
        self._work()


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
