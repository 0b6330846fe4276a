"""Runs prompts through a server, several at once, and keeps its replies for as long as they can be trusted."""

import json
import logging
import re
import secrets
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import closing, contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from interp.errors import InterpError
from interp.model.endpoint import TEMPERATURE, Completion, Endpoint, digest
from interp.model.spec import ModelSpec
from interp.prompts.prompt import Answers, Prompt
from interp.prompts.replies import REASONING_STARTS, Written, after_reasoning, has_reasoning
from interp.runner.base import BaseRunner
from interp.runner.unfinished import move_replies, whole_job
from interp.store.shards import Entry, Store

_CHECKED = 16
# Batching makes even a greedy server stray now and then, so a reply has this many chances to come again.
_TRIES = 3
# Hosted services name fixed weights by their date, as in gpt-5-2025-08-07.
_SNAPSHOT = re.compile(r"20\d\d-?\d\d-?\d\d$")
# Requests hold their images, so they are made a window at a time.
_WINDOW = 256
# A killed run loses the replies of this long at most, and a shard holds more than one.
_SECONDS_PER_SHARD = 5

Bodies = Mapping[str, dict[str, Any]]

log = logging.getLogger(__name__)


class EndpointRunner(BaseRunner):
    """A server's weights cannot be seen. So unless a `revision` vouches for them, stored replies serve only to resume
    a job that did not finish, and only if the server still gives them.
    """

    def __init__(self, spec: ModelSpec, store: str | Path | None = None) -> None:
        super().__init__(store)
        self._spec, self._endpoint = spec, Endpoint(spec)
        self._given: dict[str, Completion] = {}
        self._unfinished: set[Path] = set()
        self._said: set[str] = set()
        # Replies that fail the check are kept under this revision, which only a user who has been told it can name.
        self._earlier = f"earlier-{secrets.token_hex(4)}"

    def identify(self) -> dict[str, Any]:
        """With what the replies so far show. They are all that is known of the weights, and so the fingerprint."""
        spec, replies = self._spec, self._given.values()
        return {"name": spec.model, "revision": spec.revision, "endpoint": spec.endpoint, "request": spec.request} | {
            "fingerprint": digest({key: (reply.text, reply.cut_off) for key, reply in self._given.items()}),
            "sampled": self._is_sampled(replies),
            "refused": sorted({name for reply in replies for name in reply.refused}),
            "reasoned": any(reply.reasoned for reply in replies),
            "tokens_allowed": max((reply.tokens for reply in replies if reply.tokens), default=None),
        }

    @contextmanager
    def job(self, total: int, name: str | None = None) -> Iterator[tqdm]:
        with whole_job(), super().job(total, name) as bar:
            yield bar

    def write(
        self, prompts: Iterable[Prompt], count: int, answers: Answers, tokens: int, *, free: bool
    ) -> list[Written]:
        if not free:
            raise InterpError("An endpoint cannot be forced to open its reply.")
        listed, has_resumed = list(prompts), self.prompts_cached > 0
        order: list[str] = []
        replies: dict[str, Completion] = {}
        with self.job(count) as bar:
            store = self._store_for(listed, tokens)
            # Without a revision, this is settled when the first stored replies turn up.
            is_trusted = True if self._spec.revision else None
            for start in range(0, len(listed), _WINDOW):
                window = self._endpoint.bodies(listed[start : start + _WINDOW], tokens)
                keys = list(map(digest, window))
                missing = {key: body for key, body in zip(keys, window, strict=True) if key not in replies}
                order += keys
                with store.claim(keys):
                    stored = self._stored(list(missing), tokens, store)
                    if stored and is_trusted is None:
                        is_trusted = self._resumes(stored, missing, tokens)
                        if has_resumed and not is_trusted:
                            raise InterpError("The server has changed since this job was interrupted. Run it again.")
                    if is_trusted:
                        self.cached.update(stored)
                        replies |= stored
                    missing = {key: body for key, body in missing.items() if key not in replies}
                    bar.update(len(window) - len(missing))
                    with closing(self._ask_and_store(missing, tokens, store)) as asked:
                        for key, replies[key] in asked:
                            self.computed.add(key)
                            bar.update()
        self._given |= replies
        return _with_reasoning_opened([replies[key] for key in order], self._spec.thinking)

    def _store_for(self, prompts: Sequence[Prompt], tokens: int) -> Store:
        """Without a revision each call has its own part, so that a job which finishes leaves others able to resume."""
        name = self._namespace(self._spec.revision)
        if self._spec.revision:
            return Store(self.store, name)
        asked = [(one.system, one.user, [path for path in one.images if isinstance(path, Path)]) for one in prompts]
        settings = self._endpoint.bodies([Prompt("")], tokens)
        store = Store(self.store, f"{name}-unfinished-{digest([asked, settings])}")
        self._unfinished.add(store.folder)
        with whole_job() as job:
            job.folders.add(store.folder)
        return store

    def _namespace(self, revision: str | None) -> str:
        """A server's weights cannot be seen, so its address and the model's name and revision stand for them."""
        return "endpoint-" + digest([str(self._spec.endpoint).rstrip("/"), self._spec.model, revision])

    def _resumes(self, stored: Mapping[str, Completion], bodies: Bodies, tokens: int) -> bool:
        """If not, the job's stored replies are moved away, so that none is left among the new server's."""
        sampled = self._is_sampled(stored.values())
        if _is_same_server(stored, lambda keys: self._ask({key: bodies[key] for key in keys}, tokens), sampled=sampled):
            return True
        kept = Store(self.store, self._namespace(self._earlier))
        while self._unfinished:
            move_replies(self._unfinished.pop(), kept.folder)
        self._say_once(
            "the server does not repeat its stored replies, so all are asked anew. The earlier ones are kept: if you "
            f"know that its weights are the same, stop, and resume with --revision {self._earlier}"
        )
        return False

    def _is_sampled(self, replies: Iterable[Completion]) -> bool:
        return self._spec.request.get(TEMPERATURE, 0) != 0 or any(TEMPERATURE in reply.refused for reply in replies)

    def _stored(self, keys: Sequence[str], tokens: int, store: Store) -> dict[str, Completion]:
        """In the order of `keys`. A reply counts only under the name that it would be stored under now."""
        names = {name: key for key in keys for name in (key, self._at_limit(key, tokens))}
        found = {name: _completion(entry) for entries in store.get(names) for name, entry in entries.items()}
        return {
            key: found[name]
            for name, key in names.items()
            if name in found and name == self._name(key, found[name], tokens)
        }

    def _name(self, key: str, reply: Completion, tokens: int) -> str:
        """A reply that met its limit depends on whether that could be raised, which the request does not say."""
        return self._at_limit(key, tokens) if reply.cut_off or reply.tokens not in (None, tokens) else key

    def _at_limit(self, key: str, tokens: int) -> str:
        return digest([key, self._endpoint.may_exceed(tokens)])

    def _ask_and_store(
        self, bodies: Bodies, tokens: int, store: Store
    ) -> Generator[tuple[str, Completion], None, None]:
        unsaved: dict[str, Entry] = {}
        saved_at = time.monotonic()
        try:
            with closing(self._ask(bodies, tokens)) as asked:
                for key, reply in asked:
                    # An empty reply may be the server's fault, so the next run asks again.
                    if not reply.is_empty:
                        unsaved[self._name(key, reply, tokens)] = _entry(reply)
                    if unsaved and time.monotonic() - saved_at > _SECONDS_PER_SHARD:
                        store.put(unsaved)
                        unsaved, saved_at = {}, time.monotonic()
                    yield key, reply
        finally:
            if unsaved:
                store.put(unsaved)

    def _ask(self, bodies: Bodies, tokens: int) -> Generator[tuple[str, Completion], None, None]:
        """After a failure no new request is made, and those under way are still given."""
        failure: list[InterpError] = []

        def ask(body: dict[str, Any]) -> Completion | None:
            try:
                return None if failure else self._endpoint.ask(body, tokens)
            except InterpError as error:
                failure.append(error)
                return None

        pool = ThreadPoolExecutor(self._spec.concurrency)
        try:
            futures = {pool.submit(ask, body): key for key, body in bodies.items()}
            for future in as_completed(futures):
                if (reply := future.result()) is None:
                    continue
                if TEMPERATURE in reply.refused:
                    self._say_once("the server refuses a temperature of 0, so replies are sampled, not greedy.")
                if self._spec.thinking is False and reply.reasoned:
                    self._say_once("the server does not switch its thinking off, so replies come after reasoning.")
                yield futures[future], reply
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        if failure:
            raise failure[0]

    def _say_once(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            log.warning("%s: %s", self._spec.title, message)


def _is_same_server(
    stored: Mapping[str, Completion], ask: Callable[[list[str]], Iterable[tuple[str, Completion]]], *, sampled: bool
) -> bool:
    """Ask for a few of the `stored` replies again, by their keys. Neighbours are taken, to cover a unit's conditions.

    A server has changed if it has another name for its model, or keeps giving one other reply. A reply that varies
    from try to try shows nothing, so most must come again. Only a dated snapshot's name can stand in for them.
    """
    keys = list(stored)
    count = min(_CHECKED, len(keys) // 2 + 1)
    waiting = keys[: count // 2] + keys[count // 2 - count :]
    heard: dict[str, set[str]] = {key: set() for key in waiting}
    for _ in range(_TRIES):
        for key, reply in list(ask(waiting)):
            if not reply.is_empty:
                if reply.model != stored[key].model:
                    return False
                heard[key].add(reply.text)
        waiting = [key for key in waiting if stored[key].text not in heard[key]]
    varies = sampled or any(len(texts) > 1 for texts in heard.values())
    if varies and all(texts and _SNAPSHOT.search(stored[key].model) for key, texts in heard.items()):
        return True
    return len(waiting) < count / 2 and not any(len(heard[key]) == 1 for key in waiting)


def _with_reasoning_opened(replies: Sequence[Completion], thinks: bool | None) -> list[Written]:
    """A server's template may open the reasoning unseen. A reply that is cut off in it then looks like an answer."""
    reasons = thinks or any(has_reasoning(one.text) and after_reasoning(one.text) is not None for one in replies)
    return [
        Written(reply.text, True, REASONING_STARTS[0])
        if reasons and reply.cut_off and after_reasoning(reply.text) == reply.text
        else Written(reply.text, reply.cut_off)
        for reply in replies
    ]


def _entry(reply: Completion) -> Entry:
    about = asdict(reply)
    text, cut_off = about.pop("text"), about.pop("cut_off")
    texts = {"text": text, "about": json.dumps(about)}
    tensors = {name: torch.tensor(list(one.encode()), dtype=torch.uint8) for name, one in texts.items()}
    return tensors | {"cut_off": torch.tensor(cut_off)}


def _completion(entry: Entry) -> Completion:
    about = json.loads(bytes(entry["about"].tolist())) if "about" in entry else {}
    return Completion(bytes(entry["text"].tolist()).decode(), bool(entry["cut_off"]), **about)
