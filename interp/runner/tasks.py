"""What a runner can do with prompts: how each job is keyed, and how its entries are computed."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping

import torch

from interp.errors import InterpError
from interp.model.encoded import Encoded
from interp.model.generation import end_tokens, generate_reply, generate_to_label
from interp.model.model import Model
from interp.model.passes import PlainPass
from interp.model.placing import Placement, release_sources, run_sources
from interp.prompts.prompt import Answers, Prompt
from interp.prompts.replies import Written
from interp.runner.batching import Batcher
from interp.runner.readings import make_entries
from interp.store.shards import Entry


class Task(ABC):
    """`name` is the part of the key that no prompt holds. `edits` are those of the model's open blocks.

    A task that is `free` has the model write from the generation prompt on, and any other forces the opening.
    """

    in_own_dtype = True
    free = False
    needs_every_answer = False

    def __init__(self, model: Model, answers: Answers, name: str) -> None:
        self.model, self.answers, self.name = model, answers, name
        self.edits = model.edits.in_force.edits

    def prepare(self, prompt: Prompt) -> tuple[str, Placement]:
        placement = self._placement(prompt)
        return self._keyed(placement).key(self.name), placement

    @abstractmethod
    def compute(self, prompts: Mapping[str, Placement]) -> Iterator[dict[str, Entry]]:
        """Yield entries by key, as often as there is finished work to keep."""

    def _placement(self, prompt: Prompt) -> Placement:
        return Placement(self.model.chat, prompt, self.answers)

    def _keyed(self, placement: Placement) -> Encoded:
        return placement.place(self.edits)


class Forced(Task):
    """Every layer at the answer position, after the forced opening."""

    def __init__(self, model: Model, answers: Answers, batcher: Batcher, float32: bool) -> None:
        super().__init__(model, answers, "forced in float32" if float32 else "forced")
        self._batcher, self.in_own_dtype = batcher, not float32

    def compute(self, prompts: Mapping[str, Placement]) -> Iterator[dict[str, Entry]]:
        model, encoded = self.model, {key: one.place(self.edits) for key, one in prompts.items()}
        forward = model.tuned_pass(list(encoded.values())) if self.in_own_dtype else PlainPass(model.anatomy)
        for keys, residual in self._batcher.run(forward, encoded):
            release_sources(encoded[key] for key in keys)
            yield dict(zip(keys, make_entries(model.head, residual), strict=True))


class _Generation(Task):
    """One prompt at a time. It stops at an end token, so the generation settings are part of what was asked."""

    def __init__(self, model: Model, answers: Answers, limit: int, free: bool, kind: str = "") -> None:
        if limit < 1:
            raise InterpError("A generated reply needs at least one token.")
        super().__init__(model, answers, kind + repr((limit, answers, model.net.generation_config.to_diff_dict())))
        self._limit, self.free = limit, free

    def compute(self, prompts: Mapping[str, Placement]) -> Iterator[dict[str, Entry]]:
        for key, placement in prompts.items():
            prompt = placement.place(self.edits)
            run_sources(PlainPass(self.model.anatomy), [prompt])
            entry = self._generate(prompt)
            release_sources([prompt])
            yield {key: entry}

    @abstractmethod
    def _generate(self, prompt: Encoded) -> Entry: ...

    def _placement(self, prompt: Prompt) -> Placement:
        return Placement(self.model.chat, prompt, self.answers, self._limit, self.free)


class ToLabel(_Generation):
    """A free reply up to its label, and every layer where that appears."""

    def __init__(self, model: Model, answers: Answers, limit: int) -> None:
        super().__init__(model, answers, limit, free=True)

    def _generate(self, prompt: Encoded) -> Entry:
        generated = generate_to_label(self.model.anatomy, self.model.chat, prompt, self.answers, self._limit)
        entry = {"reply": torch.tensor(generated.reply)}
        if generated.fork is not None and generated.residual is not None:
            entry |= make_entries(self.model.head, generated.residual[None])[0]
            entry["positive"] = torch.tensor(generated.fork.positive)
            entry["negative"] = torch.tensor(generated.fork.negative)
        return entry


class Reply(_Generation):
    """A whole reply, in a batch where the model allows it and no edit is in force."""

    def __init__(self, model: Model, answers: Answers, limit: int, free: bool, batcher: Batcher) -> None:
        super().__init__(model, answers, limit, free, kind="reply ")
        self._batcher = batcher

    def compute(self, prompts: Mapping[str, Placement]) -> Iterator[dict[str, Entry]]:
        bare = {key: placement.bare for key, placement in prompts.items()}
        if not bare or self.edits or (forward := self.model.decoding_pass(list(bare.values()))) is None:
            yield from super().compute(prompts)
            return
        for keys, replies in self._batcher.write(forward, bare, self._limit):
            yield {key: self._entry(bare[key], reply) for key, reply in zip(keys, replies, strict=True)}

    def written(self, entry: Entry) -> Written:
        chat, tokens = self.model.chat, entry["tokens"].tolist()
        cut_off = len(tokens) > self._limit
        if not self.free:
            return Written(chat.continued(self.answers, tokens[1:]), cut_off)
        return Written(chat.decode(tokens)[len(chat.decode(tokens[:1])) :], cut_off, chat.template.opened)

    def _generate(self, prompt: Encoded) -> Entry:
        return self._entry(
            prompt, generate_reply(self.model.anatomy, self.model.chat, prompt, self.answers, self._limit)
        )

    def _entry(self, prompt: Encoded, reply: list[int]) -> Entry:
        """It starts with the prompt's last token, without which a leading space may be lost, and has no end token."""
        ended = reply[-1] in end_tokens(self.model.anatomy)
        return {"tokens": torch.tensor([int(prompt.ids[-1]), *reply[: len(reply) - ended]])}
