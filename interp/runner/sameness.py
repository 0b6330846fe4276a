"""Whether a server is still the one that wrote an unfinished job's replies."""

import re
from collections.abc import Callable, Iterable, Mapping

from interp.model.completion import Completion

_CHECKED = 16
# Batching makes even a greedy server stray now and then, so a reply has this many chances to come again.
_TRIES = 3
# Hosted services name fixed weights by their date, as in gpt-5-2025-08-07.
_SNAPSHOT = re.compile(r"20\d\d-?\d\d-?\d\d$")


def is_same_server(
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
