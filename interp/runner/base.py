"""What every kind of runner has: a store, counts of prompts, and one progress bar."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

from tqdm import tqdm

from interp.prompts.prompt import Answers, Prompt
from interp.prompts.replies import Written
from interp.store import store_path


class BaseRunner(ABC):
    """The base of local, cluster and endpoint runners.

    `computed` and `cached` hold the keys of prompts. A `quiet` runner shows no progress.
    """

    def __init__(self, store: str | Path | None) -> None:
        self.store = store_path(store)
        self.computed: set[str] = set()
        self.cached: set[str] = set()
        self.quiet = False
        self._bar: tqdm | None = None

    @property
    def prompts_computed(self) -> int:
        """Distinct prompts that this runner has run."""
        return len(self.computed)

    @property
    def prompts_cached(self) -> int:
        """Distinct prompts that were in the store before this runner asked for them."""
        return len(self.cached - self.computed)

    @abstractmethod
    def identify(self) -> dict[str, Any]:
        """The model, as a report describes it."""

    @abstractmethod
    def write(
        self, prompts: Iterable[Prompt], count: int, answers: Answers, tokens: int, *, free: bool
    ) -> list[Written]:
        """Greedy replies of at most `tokens` to `count` `prompts`, after the opening of `answers` unless `free`."""

    def unchanging(self) -> AbstractContextManager[None]:
        """A block in which the model is taken not to change."""
        return nullcontext()

    @contextmanager
    def job(self, total: int, name: str | None = None) -> Iterator[tqdm]:
        """Work on `total` prompts in all, under one progress bar called `name`."""
        if self._bar is not None:
            yield self._bar
            return
        try:
            options = {"unit": "prompt", "delay": 1, "mininterval": 1, "smoothing": 0.02, "disable": self.quiet}
            with self.unchanging(), tqdm(total=total, desc=name, **options) as self._bar:
                yield self._bar
        finally:
            self._bar = None
