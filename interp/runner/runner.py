"""Runs prompts through a model, computing only what the store lacks."""

import logging
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from interp.errors import InterpError
from interp.model.edits import Edit, Edits
from interp.model.fast.vision import ImageCache
from interp.model.model import Model
from interp.model.placing import Placement
from interp.prompts.prompt import Answers, Prompt
from interp.prompts.replies import Written
from interp.runner.base import BaseRunner
from interp.runner.batching import CPU_TOKENS, GPU_TOKENS, Batcher
from interp.runner.cluster import Cluster
from interp.runner.reasoning import Reasoner, ended
from interp.runner.tasks import MAX_EDITS, Forced, Readings, Reply, Sweep, Task, ToLabel
from interp.store.shards import Entry, Store

# Prompts are tokenised a window at a time, so that memory does not grow with the cohort.
_WINDOW_PROMPTS = 2048
_WINDOW_BYTES = 2**28
# The logits of this many prompts are held at once.
_LOGIT_ROWS = 256

log = logging.getLogger(__name__)


class Runner(BaseRunner):
    """A model and a store. Pass one wherever a model is expected, to use that store and share one progress bar.

    Its methods score each prompt on the prompt's own answers, unless they are given `answers` for all.

    Args:
        model: From `load_model`.
        store: The cache's folder. The default is `$INTERP_STORE`, or else `.interp/store`.
        token_budget: The most new tokens in a batch. It is halved whenever memory runs out.

    Example:
        >>> runner = interp.Runner(model, "cache")
        >>> captured = interp.capture(runner, study)
        >>> runner.prompts_computed, runner.prompts_cached
    """

    cluster: Cluster | None = None

    def __init__(self, model: Model, store: str | Path | None = None, *, token_budget: int | None = None) -> None:
        super().__init__(store)
        self.model = model
        self._batcher = Batcher(token_budget or (CPU_TOKENS if model.device.type == "cpu" else GPU_TOKENS))
        self._shelf: tuple[str, Store, ImageCache] | None = None
        self._fingerprint: str | None = None

    @classmethod
    def of(cls, model: "Model | Runner", store: str | Path | None) -> "Runner":
        """The runner itself, or a new one for a model."""
        if not isinstance(model, Runner):
            return cls(model, store)
        if store is not None:
            raise InterpError("A Runner has its own store, so store= cannot be given with it.")
        return model

    def fingerprint(self) -> str:
        """A hash of the weights, adapter, dtype and configuration."""
        return self._fingerprint or self.model.fingerprint()

    def describe(self) -> dict[str, Any]:
        """What can be said of the model without hashing its weights."""
        return self.model.describe()

    def identify(self) -> dict[str, Any]:
        return self.model.identify(self.fingerprint())

    def label_contrast(self, answers: Answers) -> np.ndarray:
        """The unit vector in the residual stream that the head reads as `answers`' positive side."""
        fork = self.model.chat.fork(answers)
        return self.model.head.label_contrast(fork.positive, fork.negative).numpy()

    def likeliest(self, residual: np.ndarray, count: int) -> list[tuple[str, float]]:
        """The `count` tokens with the highest mean probability under the lens, for a `residual` of `unit hidden`."""
        parts = torch.tensor(residual).split(_LOGIT_ROWS)
        mean = torch.stack([self.model.head.logits(part).softmax(-1).sum(0) for part in parts]).sum(0) / len(residual)
        values, tokens = (one.tolist() for one in mean.topk(min(count, len(mean))))
        return [(self.model.chat.tokenizer.decode([token]), p) for token, p in zip(tokens, values, strict=True)]

    def scored_tokens(self, answers: Answers) -> list[list[str]]:
        """The tokens that stand for the positive and for the negative `answers`."""
        fork = self.model.chat.fork(answers)
        return [
            [self.model.chat.tokenizer.decode([token]) for token in side] for side in (fork.positive, fork.negative)
        ]

    def write_answers(self, prompts: Sequence[Prompt], tokens: int) -> list[Written]:
        """At most `tokens` of each of `prompts`' free replies, from where any reasoning ends."""
        with self.unchanging():
            ready = list(self._reasoner().before_answers(prompts, self.model.edits.in_force.edits))
            able = list(filter(None, ready))
            replies = iter(self.write(able, len(able), None, tokens, free=True))
        return [Written("", cut_off=True) if one is None else replace(next(replies), opened="") for one in ready]

    def thinks(self, prompt: Prompt) -> bool:
        """Whether a free reply to this prompt starts with reasoning."""
        return self.model.thinks(prompt, self.fingerprint())

    def as_answered(self, prompts: Iterable[Prompt], answers: Answers | None = None) -> Iterator[Prompt]:
        """The `prompts` as `read` runs them for these `answers`: with the model's reasoning, if it has any."""
        return map(ended, self._reasoner().before_answers(_with(prompts, answers), self.model.edits.in_force.edits))

    def has_answers(self, prompts: Iterable[Prompt], answers: Answers | None = None) -> np.ndarray:
        """For each of `prompts`, whether the model gets to its `answers`. Its reasoning may never end."""
        ready = self._reasoner().before_answers(_with(prompts, answers), self.model.edits.in_force.edits)
        return np.array([prompt is not None for prompt in ready], dtype=bool)

    @contextmanager
    def unchanging(self) -> Iterator[None]:
        """Work on a model that stays as it is, so that its weights are hashed once."""
        before = self._fingerprint
        try:
            self._fingerprint = self.fingerprint()
            yield
        finally:
            self._fingerprint = before

    def read(
        self,
        prompts: Iterable[Prompt],
        count: int,
        answers: Answers | None = None,
        *,
        layers: Sequence[int] | None = None,
        generate: int | None = None,
        float32: bool = False,
    ) -> Readings:
        """Read `count` `prompts` where their `answers` part, keeping the given `layers` (default: all).

        The opening is forced, after the model's reasoning if it has any, unless `generate` gives the most tokens
        that a free reply may have.
        `float32` runs forced prompts in that arithmetic even if the weights are in half precision.
        """
        model = self.model
        layers = range(model.n_layers + 1) if layers is None else layers
        task = Forced(model, self._batcher, float32) if generate is None else ToLabel(model, generate)
        out = Readings.blank(count, len(layers), model.anatomy.config.hidden_size)

        def fill(rows: list[int], entry: Entry, own: Answers) -> None:
            out.fill(rows, model.head, entry, model.chat.fork(own), layers)

        self._run(task, _with(prompts, answers), count, fill)
        return out

    def sweep(
        self,
        prompts: Iterable[Prompt],
        count: int,
        answers: Answers | None,
        edits: Sequence[Edits],
        *,
        cost: bool = True,
    ) -> dict[str, np.ndarray]:
        """`log_odds` of `answers` for `count` `prompts` as they are, and then under each of `edits`: `edit prompt`.

        With `cost`, which takes the whole vocabulary, also `label_mass`, and `kl` from the unedited distribution.
        """
        if len(edits) > MAX_EDITS:
            raise InterpError(f"A sweep takes at most {MAX_EDITS:,} edits, not {len(edits):,}.")
        names = ("log_odds", "label_mass", "kl") if cost else ("log_odds",)
        out = {name: np.full((1 + len(edits), count), np.nan) for name in names}

        def fill(rows: list[int], entry: Entry, _own: Answers) -> None:
            for name, values in out.items():
                values[:, rows] = entry[name].numpy()[:, None]

        with self.job(count):
            about = self.identify()
            for one in edits:
                self.model.edits.check_owns(one)
                one.check_model(about)
            self._run(Sweep(self.model, self._batcher, edits, cost), _with(prompts, answers), count, fill)
        return out

    def write(
        self, prompts: Iterable[Prompt], count: int, answers: Answers | None, tokens: int, *, free: bool
    ) -> list[Written]:
        return self._write(Reply(self.model, tokens, free, self._batcher), _with(prompts, answers), count)

    def _reasoner(self) -> Reasoner:
        def write(prompts: list[Prompt], tokens: int, edits: tuple[Edit, ...]) -> list[Written]:
            task = Reply(self.model, tokens, True, self._batcher)
            task.edits = edits
            with self.job(0, "Reasoning") as bar:
                bar.total += len(prompts)
                return self._write(task, prompts, len(prompts))

        return Reasoner(self.model, self.fingerprint(), write)

    def _write(self, task: Reply, prompts: Iterable[Prompt], count: int) -> list[Written]:
        replies = [Written("", cut_off=True)] * count

        def fill(rows: list[int], entry: Entry, own: Answers) -> None:
            for row in rows:
                replies[row] = task.written(entry, own)

        self._run(task, prompts, count, fill)
        return replies

    def _run(
        self, task: Task, prompts: Iterable[Prompt], count: int, fill: Callable[[list[int], Entry, Answers], None]
    ) -> None:
        """Hand each distinct prompt's entry to `fill`, with the rows that have that prompt and those answers."""
        self.model.net.eval()
        with self.job(count) as bar, self.model.edits.paused():
            self.model.edits.in_force.check_model(self.identify())
            store, images = self._open_store()
            reasoner = self._reasoner()
            ready = reasoner.before_free_replies(prompts) if task.free else reasoner.before_answers(prompts, task.edits)
            for window, rows in _windows(task, ready, count, bar.update):
                with ExitStack() as held:
                    held.enter_context(self.model.computing(float32=not task.in_own_dtype))
                    if store:
                        held.enter_context(store.claim(window))
                    if images and task.in_own_dtype:
                        held.enter_context(images.serving(self.model.anatomy))
                    for entries in self._entries(task, store, window):
                        for key, entry in entries.items():
                            for answers, some in rows[key].items():
                                fill(some, entry, answers)
                                bar.update(len(some))

    def _open_store(self) -> tuple[Store | None, ImageCache | None]:
        """Both are kept from call to call, for as long as the weights stay the same."""
        if self.model.is_hooked():
            log.warning(
                "The model has hooks or replaced modules of yours, so prompts run one by one and the store is not used."
            )
            return None, None
        fingerprint = self.fingerprint()
        if self._shelf is None or self._shelf[0] != fingerprint or not self._shelf[1].folder.is_dir():
            self._shelf = fingerprint, Store(self.store, fingerprint), ImageCache()
        return self._shelf[1:]

    def _entries(self, task: Task, store: Store | None, window: dict[str, Placement]) -> Iterator[dict[str, Entry]]:
        missing = dict(window)
        for entries in store.get(window) if store else ():
            self.cached.update(entries)
            for key in entries:
                del missing[key]
            yield entries
        for entries in task.compute(missing):
            if store:
                store.put(entries)
            self.computed.update(entries)
            yield entries


def _with(prompts: Iterable[Prompt], answers: Answers | None) -> Iterable[Prompt]:
    if answers is None:
        return prompts
    return (one if one.answers is answers else replace(one, answers=answers) for one in prompts)


def _windows(
    task: Task, prompts: Iterable[Prompt | None], count: int, skip: Callable[[], object]
) -> Iterator[tuple[dict[str, Placement], dict[str, dict[Answers, list[int]]]]]:
    """Distinct prompts by key, and the rows of the result that each one fills. One with no answer is skipped."""
    window: dict[str, Placement] = {}
    rows: dict[str, dict[Answers, list[int]]] = {}
    held = 0
    for row, prompt in zip(range(count), prompts, strict=True):
        if prompt is None and not task.needs_every_answer:
            skip()
        else:
            key, window[key] = task.prepare(ended(prompt))
            rows.setdefault(key, {}).setdefault(window[key].answers, []).append(row)
            held += window[key].nbytes
        if len(window) >= _WINDOW_PROMPTS or held >= _WINDOW_BYTES or row == count - 1:
            yield window, rows
            window, rows, held = {}, {}, 0
