"""A Ray cluster that the user has started. We connect to it, and never start one."""

import logging
import os
import socket
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

from interp.errors import InterpError, first_line
from interp.runner.pool import Pool

# Ray reads its number of tries at a handshake from this. Each takes 40 s on a port that is no head's, and it makes 20.
_TRIES = "RAY_gcs_server_port_wait_time_s"
_ADVICE = "Check that the cluster runs, and give the address that ray start printed."


class Cluster:
    """`address` is the head's `host:port`, or `auto`. Use it in a `with` block, or call `close`.

    A model's worker gets `gpus`: by default one if the cluster has any. It gets `cpus`: by default one beside a GPU,
    and else a whole node's, so that a node holds one copy of the model. A scan's worker gets one CPU.
    """

    def __init__(self, address: str, *, gpus: float | None = None, cpus: int | None = None) -> None:
        if not (gpus or 0) >= 0 or (cpus is not None and cpus < 1):
            raise InterpError("A worker needs 1 or more CPUs, and 0 or more GPUs.")
        try:
            import ray
        except ImportError as error:
            raise InterpError('Clusters need the ray extra: pip install ".[ray]" in the checkout.') from error
        self._gpus, self._cpus, self._is_ours = gpus, cpus, not ray.is_initialized()
        self._pools: list[Pool] = []
        if self._is_ours:
            _check_reachable(address)
            os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
            try:
                with _one_handshake():
                    ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except (OSError, RuntimeError, ValueError, ray.exceptions.RayError) as error:
                raise InterpError(
                    f"Cannot connect to Ray at {address}: {first_line(error).rstrip('.')}. {_ADVICE}"
                ) from None

    def pool(self, setup: Callable[[], Any], store: Path, gpus: float | None = None) -> Pool:
        """Workers for a model. Each holds what `setup` returns."""
        nodes = _nodes()
        gpus = next(one for one in (gpus, self._gpus, int(any(node.get("GPU") for node in nodes))) if one is not None)
        cpus = self._cpus or (1 if gpus else int(min((node["CPU"] for node in nodes), default=1)))
        self._pools.append(Pool(setup, store, partial(_capacity, cpus, gpus), cpus, gpus))
        return self._pools[-1]

    def spread(
        self, function: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any], store: Path
    ) -> Iterator[Any]:
        """`function(shared, item)` for each item, in order, on a CPU each."""
        pool = Pool(lambda: shared, store, lambda: min(_capacity(1, 0), len(items)), 1, 0)
        with closing(pool):
            done: dict[int, Any] = {}
            results = pool.map(function, items)
            for index in range(len(items)):
                while index not in done:
                    done.update([next(results)])
                yield done.pop(index)

    def close(self) -> None:
        import ray

        while self._pools:
            self._pools.pop().close()
        if self._is_ours:
            ray.shutdown()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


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


@contextmanager
def _one_handshake() -> Iterator[None]:
    """The variable is put back, since a head that this process started later would take it for its time to start."""
    is_ours = _TRIES not in os.environ
    try:
        os.environ.setdefault(_TRIES, "1")
        yield
    finally:
        if is_ours:
            os.environ.pop(_TRIES, None)


def _nodes() -> list[dict[str, float]]:
    import ray

    return [node["Resources"] for node in ray.nodes() if node["Alive"] and node["Resources"].get("CPU")]


def _capacity(cpus: int, gpus: float) -> int:
    """How many workers the nodes that are up can hold."""
    return sum(int(min(node["CPU"] / cpus, node.get("GPU", 0) / gpus if gpus else node["CPU"])) for node in _nodes())
