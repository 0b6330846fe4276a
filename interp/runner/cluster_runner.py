"""A runner whose model is on a cluster's workers. This process never loads it."""

import math
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, ExitStack, nullcontext
from dataclasses import fields, replace
from functools import partial
from itertools import islice
from operator import methodcaller
from pathlib import Path
from typing import Any, NoReturn

import numpy as np

from interp.errors import InterpError
from interp.model.loading import silence_libraries
from interp.model.spec import ModelSpec
from interp.prompts.prompt import Answers, Prompt
from interp.prompts.replies import Written
from interp.runner.base import BaseRunner
from interp.runner.cluster import Cluster
from interp.runner.runner import Runner
from interp.runner.tasks import Readings

# Enough chunks that no worker is left with a long last one, each large enough to share prefixes and fill a batch.
_CHUNKS_PER_WORKER = 4
_CHUNK = 8, 256


class ClusterRunner(Runner):
    """A runner whose model is loaded by a cluster's workers. It goes wherever a model does, but takes no edits.

    Args:
        cluster: An open `Cluster`.
        model: A model's name, or a `ModelSpec`.
        store: The cache of results, which every node must see at the same path. By default, as for `Runner`.

    Example:
        >>> with interp.Cluster("auto") as cluster:
        ...     runner = interp.ClusterRunner(cluster, "HuggingFaceTB/SmolVLM-500M-Instruct")
        ...     captured = interp.capture(runner, study)
    """

    def __init__(self, cluster: Cluster, model: str | ModelSpec, store: str | Path | None = None) -> None:
        BaseRunner.__init__(self, store)
        spec = (model if isinstance(model, ModelSpec) else ModelSpec(str(model))).found_from(Path())
        self.cluster = cluster
        self._pool = cluster.pool(partial(_start, spec, self.store.absolute()), self.store, spec.gpus)
        self._fingerprint = None

    @property
    def model(self) -> NoReturn:  # type: ignore[override]
        """There is none in this process."""
        raise InterpError("Edits need the model in this process, not on a cluster.")

    def close(self) -> None:
        """Free the workers, for another model."""
        self._pool.close()

    def unchanging(self) -> AbstractContextManager[None]:  # type: ignore[override]
        return nullcontext()

    def fingerprint(self) -> str:
        return self._fingerprint or self.identify()["fingerprint"]

    def describe(self) -> dict[str, Any]:
        return self._ask("describe")

    def identify(self) -> dict[str, Any]:
        return self._ask("identify")

    def label_contrast(self, answers: Answers) -> np.ndarray:
        return np.array(self._ask("label_contrast", answers))

    def likeliest(self, residual: np.ndarray, count: int) -> list[tuple[str, float]]:
        return self._ask("likeliest", residual, count)

    def scored_tokens(self, answers: Answers) -> list[list[str]]:
        return self._ask("scored_tokens", answers)

    def write_answers(self, prompts: Sequence[Prompt], tokens: int) -> list[Written]:
        return self._ask("write_answers", list(map(_portable, prompts)), tokens)

    def thinks(self, prompt: Prompt) -> bool:
        return self._ask("thinks", _portable(prompt))

    def read(self, prompts: Iterable[Prompt], count: int, answers: Answers | None = None, **options: Any) -> Readings:
        parts = self._spread(prompts, count, "read", answers, **options)
        return Readings(*(np.concatenate([getattr(part, one.name) for part in parts]) for one in fields(Readings)))

    def write(
        self, prompts: Iterable[Prompt], count: int, answers: Answers | None, tokens: int, *, free: bool
    ) -> list[Written]:
        return [reply for part in self._spread(prompts, count, "write", answers, tokens, free=free) for reply in part]

    def _ask(self, method: str, *arguments: Any) -> Any:
        ((_, result),) = self._pool.map(_serve, [methodcaller(method, *arguments)])
        return self._received(result)

    def _spread(self, prompts: Iterable[Prompt], count: int, method: str, *arguments: Any, **options: Any) -> list[Any]:
        size = int(np.clip(math.ceil(count / _CHUNKS_PER_WORKER / max(self._pool.capacity(), 1)), *_CHUNK))
        waiting, parts = map(_portable, prompts), {}
        chunks = (list(islice(waiting, size)) for _ in range(0, max(count, 1), size))
        calls = (methodcaller(method, chunk, len(chunk), *arguments, **options) for chunk in chunks)
        with self.job(count) as bar:
            for index, result in self._pool.map(_serve, calls):
                parts[index] = self._received(result)
                bar.update(min(size, count - index * size))
        return [parts[index] for index in range(len(parts))]

    def _received(self, result: Sequence[Any]) -> Any:
        value, fingerprint, computed, cached = result
        if self._fingerprint not in (None, fingerprint):
            raise InterpError("The workers have different weights or dtypes. Give --dtype and --revision.")
        self._fingerprint = fingerprint
        self.computed |= computed
        self.cached |= cached
        return value


def _portable(prompt: Prompt) -> Prompt:
    """Without its way back to the study, which holds the whole cohort. A worker has another working folder."""
    images = tuple(image.absolute() if isinstance(image, Path) else image for image in prompt.images)
    return replace(prompt, images=images, under=None)


def _start(spec: ModelSpec, store: Path) -> tuple[Runner, ExitStack]:
    """Nothing changes a worker's model, so its weights are hashed once."""
    silence_libraries()
    runner, held = Runner(spec.load(), store), ExitStack()
    runner.quiet = True
    held.enter_context(runner.unchanging())
    return runner, held


def _serve(state: tuple[Runner, ExitStack], call: methodcaller) -> tuple[Any, str, set[str], set[str]]:
    runner = state[0]
    runner.computed, runner.cached = set(), set()
    return call(runner), runner.fingerprint(), runner.computed, runner.cached
