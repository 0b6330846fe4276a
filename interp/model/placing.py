"""Put edits on a prompt's tokens, and fetch what its patches take from other prompts."""

import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import xxhash
from torch import Tensor

from interp.errors import InterpError
from interp.model.chat import Chat
from interp.model.edits import ANSWER, EVERYWHERE, IMAGE, Edit, Patch
from interp.model.encoded import Encoded
from interp.model.hooks import PlacedEdit, Site
from interp.prompts.prompt import Answers, Prompt


class Placement:
    """One prompt, ready to take edits. Its opening is forced unless `free`; `room` tokens may be generated after it."""

    def __init__(self, chat: Chat, prompt: Prompt, answers: Answers, room: int = 0, free: bool = False) -> None:
        self._chat, self._prompt, self.answers, self._room, self._free = chat, prompt, answers, room, free
        self.bare = chat.encode_open(prompt, room) if free else chat.encode(prompt, answers, room)
        self._spans: dict[str, np.ndarray] = {}
        self._sources: dict[tuple[str, bool], _Source] = {}

    @property
    def nbytes(self) -> int:
        """Of the pixels that it holds, its patches' included."""
        own = sum(value.nbytes for value in self.bare.extra.values())
        return own + sum(source.placement.nbytes for source in self._sources.values())

    def positions(self, at: str) -> np.ndarray:
        """The tokens that `at` names. A free reply's answer position is not known before it is written."""
        if at in (ANSWER, EVERYWHERE, IMAGE) and at in self._prompt.spans:
            raise InterpError(f"at={at!r} has a meaning of its own, so the prompt's span needs another name.")
        if at == ANSWER:
            return np.arange(len(self.bare) - (not self._free), len(self.bare))
        if at == EVERYWHERE:
            return np.arange(len(self.bare) + self._room)
        if at not in self._spans:
            self._spans[at] = self._chat.span(self._prompt, None if self._free else self.answers, self.bare, at)
        return self._spans[at]

    def place(self, edits: Iterable[Edit]) -> Encoded:
        return replace(self.bare, edits=tuple(map(self._place, edits)))

    def _place(self, edit: Edit) -> PlacedEdit:
        positions, key = self.positions(edit.at), f"{edit.operation.key} {edit.site} {edit.at}"
        if not isinstance(patch := edit.operation, Patch):
            return PlacedEdit(edit.site, edit.at, positions, patch, xxhash.xxh3_64_intdigest(key.encode()))
        source = self._source(patch.condition, free=self._free and edit.at != ANSWER)
        positions, theirs = positions[positions < len(self.bare)], source.placement.positions(edit.at)
        if len(positions) != len(theirs) and edit.at != ANSWER:
            raise InterpError(
                f"Cannot patch {edit.at!r} from {patch.condition}: it has {len(theirs)} tokens there and "
                f"{len(positions)} in the prompt that is patched. A patch needs as many on both sides."
            )
        source.wanted[edit.site, edit.at] = theirs
        digest = xxhash.xxh3_64_intdigest(f"{key} {source.key} {theirs[:1]}".encode())
        return PlacedEdit(edit.site, edit.at, positions, _Copy(source, (edit.site, edit.at), patch.head), digest)

    def _source(self, condition: str, free: bool) -> "_Source":
        if (condition, free) not in self._sources:
            if self._prompt.under is None:
                raise InterpError("A patch needs prompts that come from a study or from paired_prompts.")
            prompt = self._prompt.under(condition)
            # A free prompt stops before any reasoning, as this one does.
            prompt = replace(prompt, reasoning=self._prompt.reasoning) if free else prompt
            placement = Placement(self._chat, prompt, self.answers, free=free)
            self._sources[condition, free] = _Source(placement)
        return self._sources[condition, free]


class _Source:
    """A prompt that patches take from. It is run only if they are, and its activations are not stored."""

    def __init__(self, placement: Placement) -> None:
        self.placement, self.key = placement, placement.bare.key("source")
        self.wanted: dict[tuple[Site, str], np.ndarray] = {}
        self.values: dict[tuple[Site, str], Tensor] = {}

    def run(self, forward: Callable[[Sequence[Encoded]], object]) -> None:
        values: dict[tuple[Site, str], Tensor] = {}

        def keep(name: tuple[Site, str], hidden: Tensor, _which: np.ndarray) -> Tensor:
            values[name] = hidden
            return hidden

        # A digest that nothing else has keeps these positions from being skipped as a shared prefix.
        reads = (
            PlacedEdit(*name, where, partial(keep, name), secrets.randbits(64)) for name, where in self.wanted.items()
        )
        forward([replace(self.placement.bare, edits=tuple(reads))])
        self.values = values


@dataclass(frozen=True, repr=False, eq=False)
class _Copy:
    source: _Source
    name: tuple[Site, str]
    head: tuple[int, int]

    def __call__(self, hidden: Tensor, which: np.ndarray) -> Tensor:
        index, width = self.head[0], hidden.shape[-1] // self.head[1]
        columns = slice(index * width, (index + 1) * width)
        hidden[:, columns] = self.source.values[self.name][which, columns]
        return hidden


def _sources(prompts: Iterable[Encoded]) -> dict[_Source, None]:
    changes = (edit.change for prompt in prompts for edit in prompt.edits)
    return dict.fromkeys(change.source for change in changes if isinstance(change, _Copy))


def run_sources(forward: Callable[[Sequence[Encoded]], object], prompts: Iterable[Encoded]) -> None:
    """Make the prompts' patches ready. The same `forward` as theirs gives the same rounding."""
    for source in _sources(prompts):
        if not source.values:
            source.run(forward)


def release_sources(prompts: Iterable[Encoded]) -> None:
    for source in _sources(prompts):
        source.values = {}
