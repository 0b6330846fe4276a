"""Ray workers that share a store. The work of one that dies goes to another, and a new one takes its place."""

import logging
import secrets
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any

from interp.errors import InterpError, describe
from interp.store.private import private_folder, write_atomically

_ATTEMPTS = 3
_PATIENCE = 30

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Failure:
    """Returned, not raised: Ray would put a traceback around it, and write that to its logs."""

    message: str


class _Worker:
    def start(self, setup: Callable[[], Any], marker: Path, release: str) -> _Failure | None:
        if version("interp") != release:
            return _Failure(f"A worker has interp {version('interp')}, not {release}. Install one release everywhere.")
        if not marker.exists():
            return _Failure(f"A worker cannot see the store {marker.parent}. Use a folder that all nodes share.")
        self._state = _guarded(setup)
        return self._state if isinstance(self._state, _Failure) else None

    def call(self, function: Callable[[Any, Any], Any], item: Any) -> Any:
        return _guarded(partial(function, self._state, item))


def _guarded(work: Callable[[], Any]) -> Any:
    try:
        return work()
    except Exception as error:
        return _Failure(describe(error))


class Pool:
    """Workers start with the first work, and get work only once they are up, so that one which cannot holds up none."""

    def __init__(
        self, setup: Callable[[], Any], store: Path, capacity: Callable[[], int], cpus: int, gpus: float
    ) -> None:
        self._setup, self.capacity, self._needs = setup, capacity, {"num_cpus": cpus, "num_gpus": gpus}
        self._marker = store.absolute() / f".shared-{secrets.token_hex(8)}"
        self._workers: list[Any] = []
        self._idle: list[Any] = []
        self._starting: dict[Any, Any] = {}

    def map(self, function: Callable[[Any, Any], Any], items: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        """Each item's index and `function(state, item)`, as they finish. Items are taken only as workers fall free."""
        import ray

        fresh, deaths = enumerate(items), Counter[int | None]()
        queue, busy, warned = deque(islice(fresh, 1)), dict[Any, tuple[Any, int, Any]](), False
        try:
            while queue or busy:
                if not self._workers or deaths:
                    self._fill()
                while queue and self._idle:
                    worker, (index, item) = self._idle.pop(), queue.popleft()
                    busy[worker.call.remote(function, item)] = worker, index, item
                    queue.extend(islice(fresh, 0 if queue else 1))
                if not (ready := ray.wait([*busy, *self._starting], timeout=_PATIENCE)[0]):
                    self._fill()
                    if not busy and not warned:
                        log.warning("Waiting for Ray's workers to start.")
                        warned = True
                    continue
                worker, *task = busy.pop(ready[0], None) or [self._starting.pop(ready[0])]
                try:
                    result = ray.get(ready[0])
                except ray.exceptions.RayTaskError as error:
                    result = _Failure(f"A worker cannot run interp: {describe(error.cause)}")
                except ray.exceptions.RayError:
                    self._bury(worker, deaths, task[0] if task else None)
                    queue.extendleft([(task[0], task[1])] if task else [])
                    continue
                if isinstance(result, _Failure):
                    self.close()
                    raise InterpError(result.message)
                self._idle.append(worker)
                if task:
                    yield task[0], result
        finally:
            # After an interrupt, the next call has no use for a worker that is busy, or that has not been put back.
            if len(self._idle) + len(self._starting) < len(self._workers):
                self.close()

    def close(self) -> None:
        import ray

        for worker in self._workers if ray.is_initialized() else ():
            ray.kill(worker)
        self._workers, self._idle, self._starting = [], [], {}
        self._marker.unlink(missing_ok=True)

    def _fill(self) -> None:
        import ray

        if not (capacity := self.capacity()):
            needs = f"{self._needs['num_cpus']} CPUs and {self._needs['num_gpus']:g} GPUs"
            raise InterpError(
                f"No node of the Ray cluster can hold a worker with {needs}. Finished work is kept: add a node, or "
                "give each worker fewer."
            )
        if not self._marker.exists():
            private_folder(self._marker.parent)
            write_atomically(self._marker, b"")
        while len(self._workers) < capacity:
            self._workers.append(worker := ray.remote(_Worker).options(**self._needs).remote())
            self._starting[worker.start.remote(self._setup, self._marker, version("interp"))] = worker

    def _bury(self, worker: Any, deaths: Counter[int | None], index: int | None) -> None:
        """`index` is that of the item it was at, or None if it was starting."""
        import ray

        ray.kill(worker)
        self._workers.remove(worker)
        deaths[index] += 1
        if deaths[index] >= _ATTEMPTS + (len(self._workers) if index is None else 0):
            self.close()
            raise InterpError(
                "Ray's workers keep dying, perhaps for lack of memory. Finished work is kept: give each more GPUs or "
                "CPUs, so that fewer share a node."
            )
        log.warning("A Ray worker died. Its work goes to another.")
