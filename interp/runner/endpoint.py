"""Runs prompts through a server, several at once, asking only for what the store lacks."""

import time
from collections.abc import Generator, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import torch

from interp.errors import InterpError
from interp.model.endpoint import Endpoint, digest, is_empty
from interp.model.spec import ModelSpec
from interp.prompts.prompt import Answers, Prompt
from interp.prompts.replies import REASONING_STARTS, Written, after_reasoning
from interp.runner.tally import Tally
from interp.store.shards import Entry, Store

# Requests hold their images, so they are made a window at a time.
_WINDOW = 256
# A killed run loses the replies of this long at most, and a shard holds more than one.
_SECONDS_PER_SHARD = 5


class EndpointRunner(Tally):
    def __init__(self, spec: ModelSpec, store: str | Path | None = None) -> None:
        super().__init__(store)
        self._endpoint = Endpoint(spec)

    def identify(self) -> dict[str, Any]:
        return self._endpoint.describe()

    def write(
        self, prompts: Iterable[Prompt], count: int, answers: Answers, tokens: int, *, free: bool
    ) -> list[Written]:
        if not free:
            raise InterpError("An endpoint cannot be forced to open its reply.")
        store, waiting = Store(self.store, f"endpoint-{self._endpoint.fingerprint()}"), iter(prompts)
        order: list[str] = []
        replies: dict[str, Written] = {}
        with self.job(count) as bar:
            while window := self._endpoint.bodies(list(islice(waiting, _WINDOW)), tokens):
                keys = list(map(digest, window))
                missing = {key: body for key, body in zip(keys, window, strict=True) if key not in replies}
                order += keys
                with store.claim(keys):
                    for entries in store.get(missing):
                        self.cached.update(entries)
                        replies |= {key: _written(entry) for key, entry in entries.items()}
                    missing = {key: body for key, body in missing.items() if key not in replies}
                    bar.update(len(window) - len(missing))
                    with closing(self._ask(missing, store)) as asked:
                        for key, replies[key] in asked:
                            self.computed.add(key)
                            bar.update()
        return _with_reasoning_opened([replies[key] for key in order], self._endpoint.spec.thinking)

    def _ask(self, bodies: Mapping[str, dict[str, Any]], store: Store) -> Generator[tuple[str, Written], None, None]:
        """After a failure no new request is made, and those under way are still kept."""
        failure: list[InterpError] = []
        unsaved: dict[str, Entry] = {}

        def ask(body: dict[str, Any]) -> Written | None:
            try:
                return None if failure else self._endpoint.ask(body)
            except InterpError as error:
                failure.append(error)
                return None

        pool, saved_at = ThreadPoolExecutor(self._endpoint.spec.concurrency), time.monotonic()
        try:
            futures = {pool.submit(ask, body): key for key, body in bodies.items()}
            for future in as_completed(futures):
                if (reply := future.result()) is None:
                    continue
                # An empty reply may be the server's fault, so the next run asks again.
                if not is_empty(reply):
                    unsaved[futures[future]] = _entry(reply)
                if unsaved and time.monotonic() - saved_at > _SECONDS_PER_SHARD:
                    store.put(unsaved)
                    unsaved, saved_at = {}, time.monotonic()
                yield futures[future], reply
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
            if unsaved:
                store.put(unsaved)
        if failure:
            raise failure[0]


def _with_reasoning_opened(replies: list[Written], thinks: bool | None) -> list[Written]:
    """A server's template may open the reasoning unseen. A reply that is cut off in it then looks like an answer."""
    marked = [after_reasoning(reply.text) != reply.text for reply in replies]
    if not (any(marked) if thinks is None else thinks):
        return replies
    return [
        replace(reply, opened=REASONING_STARTS[0]) if reply.cut_off and not has_mark else reply
        for reply, has_mark in zip(replies, marked, strict=True)
    ]


def _entry(reply: Written) -> Entry:
    return {"text": torch.tensor(list(reply.text.encode()), dtype=torch.uint8), "cut_off": torch.tensor(reply.cut_off)}


def _written(entry: Entry) -> Written:
    return Written(bytes(entry["text"].tolist()).decode(), bool(entry["cut_off"]))
