"""Runs prompts through a model, computing only what the store lacks."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from pathlib import Path

import torch
import xxhash
from tqdm import tqdm

from interp.errors import InterpError
from interp.model.chat import Encoded
from interp.model.fingerprint import tensor_bytes
from interp.model.generation import generate_to_label
from interp.model.model import Model
from interp.model.passes import Float32Pass
from interp.prompts.prompt import Answers, Prompt
from interp.runner.batching import CPU_TOKENS, GPU_TOKENS, Batcher
from interp.runner.readings import Readings, make_entries
from interp.store.shards import Entry, Store, default_store

# Prompts are tokenised a window at a time, so that memory does not grow with the cohort.
_WINDOW_PROMPTS = 2048
_WINDOW_BYTES = 2**28

log = logging.getLogger(__name__)


class Runner:
    """A model and a store. Pass one wherever a model is expected to share its counts and progress bar."""

    def __init__(self, model: Model, store: str | Path | None = None, *, token_budget: int | None = None) -> None:
        self.model = model
        self.store = default_store() if store is None else Path(store).expanduser()
        self._batcher = Batcher(token_budget or (CPU_TOKENS if model.device.type == "cpu" else GPU_TOKENS))
        self._computed: set[str] = set()
        self._cached: set[str] = set()
        self._bar: tqdm | None = None
        self._fingerprint: str | None = None

    @classmethod
    def of(cls, model: "Model | Runner", store: str | Path | None) -> "Runner":
        if not isinstance(model, Runner):
            return cls(model, store)
        if store is not None:
            raise InterpError("A Runner has its own store, so store= cannot be given with it.")
        return model

    @property
    def prompts_computed(self) -> int:
        return len(self._computed)

    @property
    def prompts_cached(self) -> int:
        """Distinct prompts that were in the store before this runner asked for them."""
        return len(self._cached - self._computed)

    def fingerprint(self) -> str:
        return self._fingerprint or self.model.fingerprint()

    @contextmanager
    def job(self, total: int) -> Iterator[tqdm]:
        """Reads of `total` prompts in all, on a model that stays as it is: one progress bar, and one fingerprint."""
        if self._bar is not None:
            yield self._bar
            return
        try:
            self._fingerprint = self.model.fingerprint()
            with tqdm(total=total, unit="prompt", delay=1, mininterval=1, smoothing=0.02) as self._bar:
                yield self._bar
        finally:
            self._bar = self._fingerprint = None

    def read(
        self,
        prompts: Iterable[Prompt],
        count: int,
        answers: Answers,
        *,
        layers: Sequence[int] | None = None,
        generate: int | None = None,
        float32: bool = False,
    ) -> Readings:
        """Read `count` prompts at the answer position, keeping the given layers (default: all).

        The opening is forced, unless `generate` gives the most tokens that a free reply may have.
        `float32` runs forced prompts in that arithmetic even if the weights are in half precision.
        """
        model = self.model
        layers = range(model.n_layers + 1) if layers is None else layers
        if generate is not None and generate < 1:
            raise InterpError("A generated reply needs at least one token.")
        model.net.eval()
        fork = model.chat.fork(answers)
        out = Readings.blank(count, len(layers), model.anatomy.config.hidden_size)
        with self.job(count) as bar:
            store = self._open_store()
            for window, rows in self._windows(prompts, count, answers, generate, float32):
                with store.claim(window) if store else nullcontext():
                    for entries in self._entries(store, window, answers, generate, float32):
                        for key, entry in entries.items():
                            out.fill(rows[key], model.head, entry, fork, layers)
                        bar.update(sum(len(rows[key]) for key in entries))
        return out

    def _open_store(self) -> Store | None:
        if self.model.is_hooked():
            log.warning("The model has hooks of yours, so prompts run one by one and the store is not used.")
            return None
        return Store(self.store, self.fingerprint())

    def _windows(
        self, prompts: Iterable[Prompt], count: int, answers: Answers, generate: int | None, float32: bool
    ) -> Iterator[tuple[dict[str, Encoded], dict[str, list[int]]]]:
        """Distinct prompts by key, and the rows of the result that each one fills."""
        chat = self.model.chat
        task = "forced in float32" if float32 else "forced"
        if generate is not None:
            # Generation stops at a label or an end token, so those are part of what was asked.
            task = repr((generate, answers, self.model.net.generation_config.to_diff_dict()))
        window: dict[str, Encoded] = {}
        rows: dict[str, list[int]] = {}
        held = 0
        for row, prompt in zip(range(count), prompts, strict=True):
            encoded = chat.encode(prompt, answers) if generate is None else chat.encode_open(prompt, generate)
            key = _key(task, encoded)
            window[key] = encoded
            rows.setdefault(key, []).append(row)
            held += sum(value.nbytes for value in encoded.extra.values())
            if len(window) >= _WINDOW_PROMPTS or held >= _WINDOW_BYTES or row == count - 1:
                yield window, rows
                window, rows, held = {}, {}, 0

    def _entries(
        self, store: Store | None, window: dict[str, Encoded], answers: Answers, generate: int | None, float32: bool
    ) -> Iterator[dict[str, Entry]]:
        missing = dict(window)
        for entries in store.get(window) if store else ():
            self._cached.update(entries)
            for key in entries:
                del missing[key]
            yield entries
        for entries in (
            self._force(missing, float32) if generate is None else self._generate(missing, answers, generate)
        ):
            if store:
                store.put(entries)
            self._computed.update(entries)
            yield entries

    def _force(self, prompts: dict[str, Encoded], float32: bool) -> Iterator[dict[str, Entry]]:
        forward = Float32Pass(self.model.anatomy) if float32 else self.model.tuned_pass(list(prompts.values()))
        for keys, residual in self._batcher.run(forward, prompts):
            yield dict(zip(keys, make_entries(self.model.head, residual), strict=True))

    def _generate(self, prompts: dict[str, Encoded], answers: Answers, limit: int) -> Iterator[dict[str, Entry]]:
        for key, prompt in prompts.items():
            generated = generate_to_label(self.model.anatomy, self.model.chat, prompt, answers, limit)
            entry = {"reply": torch.tensor(generated.reply)}
            if generated.fork is not None and generated.residual is not None:
                entry |= make_entries(self.model.head, generated.residual[None])[0]
                entry["positive"] = torch.tensor(generated.fork.positive)
                entry["negative"] = torch.tensor(generated.fork.negative)
            yield {key: entry}


def _key(task: str, prompt: Encoded) -> str:
    digest = xxhash.xxh3_128(f"{task} {len(prompt)}".encode())
    digest.update(prompt.ids.astype("<i4").tobytes())
    for name, value in sorted(prompt.extra.items()):
        digest.update(f"{name} {value.dtype} {tuple(value.shape)}".encode())
        digest.update(tensor_bytes(value))
    return digest.hexdigest()
