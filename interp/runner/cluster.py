"""A Ray cluster that the user has started, and its workers. We connect to it, and never start one."""

import logging
import os
import secrets
import socket
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from interp.errors import InterpError, describe, first_line, needs_extra
from interp.store.private import private_folder, write_atomically

_ATTEMPTS = 3
_PATIENCE = 30
# Ray reads its number of tries at a handshake from this. Each takes 40 s on a port that is no head's, and it makes 20.
_TRIES = "RAY_gcs_server_port_wait_time_s"
_ADVICE = "Check that the cluster runs, and give the address that ray start printed."

log = logging.getLogger(__name__)


class Cluster(AbstractContextManager["Cluster"]):
    """A connection to a running Ray cluster. Use it in a `with` block, or call `close`.

    Args:
        address: The head's "host:port", or "auto".
        gpus: GPUs for each worker that holds a model. By default one, if the cluster has any.
        cpus: CPUs for each such worker. By default one beside a GPU, and else a whole node's, so that a node holds
            one copy of the model. A worker that fits scans always gets one.

    Example:
        >>> with interp.Cluster("auto") as cluster:
        ...     run = interp.run_evaluation("HuggingFaceTB/SmolVLM-500M-Instruct", study, cluster=cluster)
    """

    def __init__(self, address: str, *, gpus: float | None = None, cpus: int | None = None) -> None:
        if not (gpus or 0) >= 0 or (cpus is not None and cpus < 1):
            raise InterpError("A worker needs 1 or more CPUs, and 0 or more GPUs.")
        with needs_extra("ray", "Clusters need"):
            import ray
        self._gpus, self._cpus, self._is_ours = gpus, cpus, not ray.is_initialized()
        self._pools: list[Pool] = []
        if self._is_ours:
            _check_reachable(address)
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            was_set = _TRIES in os.environ
            try:
                os.environ.setdefault(_TRIES, "1")
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                raise InterpError(
                    f"Cannot connect to Ray at {address}: {first_line(error).rstrip('.')}. {_ADVICE}"
                ) from None
            finally:
                # A head that this process started later would take the variable for its time to start.
                if not was_set:
                    os.environ.pop(_TRIES, None)

    def pool(self, setup: Callable[[], Any], store: Path, gpus: float | None = None) -> "Pool":
        """Workers for a model, with `gpus` each. Each must see `store`, and holds what `setup` returns."""
        nodes = _nodes()
        gpus = next(one for one in (gpus, self._gpus, int(any(node.get("GPU") for node in nodes))) if one is not None)
        cpus = self._cpus or (1 if gpus else int(min((node["CPU"] for node in nodes), default=1)))
        self._pools.append(Pool(setup, store, partial(_capacity, cpus, gpus), cpus, gpus))
        return self._pools[-1]

    def spread(
        self, function: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any], store: Path
    ) -> Iterator[Any]:
        """`function(shared, item)` for each of `items`, in order. Each worker gets a CPU, and must see `store`."""
        pool = Pool(lambda: shared, store, lambda: min(_capacity(1, 0), len(items)), 1, 0)
        with closing(pool):
            done: dict[int, Any] = {}
            results = pool.map(function, items)
            for index in range(len(items)):
                while index not in done:
                    done.update([next(results)])
                yield done.pop(index)

    def close(self) -> None:
        """Stop the workers, and disconnect unless Ray was connected before. The cluster itself runs on."""
        import ray

        while self._pools:
            self._pools.pop().close()
        if self._is_ours:
            ray.shutdown()

    def __exit__(self, *_: object) -> None:
        self.close()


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


def _check_reachable(address: str) -> None:
    """Ray itself would try for minutes. To `local`, it would start a cluster that listens on every interface."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not parts.hostname or not parts.port:
            raise ValueError(address)
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        raise InterpError("A Ray address is auto, or the HOST:PORT of a cluster from ray start.") from None
    except OSError as error:
        raise InterpError(f"Cannot connect to Ray at {address}: {error.strerror or error}. {_ADVICE}") from None


def _nodes() -> list[dict[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def _capacity(cpus: int, gpus: float) -> int:
    """How many workers the nodes that are up can hold."""
    return sum(int(min(node["CPU"] / cpus, node.get("GPU", 0) / gpus if gpus else node["CPU"])) for node in _nodes())
