"""What a runner can do with prompts: how each task is keyed, computed and read from its stored entries."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from interp.errors import InterpError
from interp.model.edits import Edits
from interp.model.encoded import Encoded
from interp.model.generation import end_tokens, generate_reply, generate_to_label
from interp.model.head import Head, log_odds
from interp.model.model import Model
from interp.model.passes import PlainPass
from interp.model.placing import Placement, release_sources, run_sources
from interp.prompts.prompt import Answers, Fork, Prompt
from interp.prompts.replies import Written
from interp.runner.batching import Batcher
from interp.store.shards import Entry


@dataclass(frozen=True, repr=False)
class Readings:
    """Per prompt, at the answer position. A generated reply with no label is NaN throughout.

    hidden: `prompt layer hidden`, for the layers asked for.
    lens: `prompt layer`, those layers' log-odds through the logit lens.
    """

    hidden: np.ndarray
    lens: np.ndarray
    log_odds: np.ndarray
    label_mass: np.ndarray

    @classmethod
    def blank(cls, prompts: int, layers: int, width: int) -> "Readings":
        return cls(
            np.full((prompts, layers, width), np.nan, dtype=np.float32),
            np.full((prompts, layers), np.nan),
            np.full(prompts, np.nan),
            np.full(prompts, np.nan),
        )

    def fill(self, rows: list[int], head: Head, entry: Entry, fork: Fork, layers: Sequence[int]) -> None:
        """Read one entry into `rows`. A generated reply brings its own fork, or nothing if it states no label."""
        if "residual" not in entry:
            return
        positive, negative = fork.positive, fork.negative
        if "positive" in entry:
            positive, negative = tuple(entry["positive"].tolist()), tuple(entry["negative"].tolist())
        # All layers are always read, so that a score never depends on which were asked for.
        logits = head.logits(entry["residual"], [*positive, *negative]).double()
        lens = log_odds(logits, len(positive))
        self.hidden[rows] = entry["residual"][list(layers)].float().numpy()
        self.lens[rows] = lens[list(layers)].numpy()
        self.log_odds[rows] = float(lens[-1])
        self.label_mass[rows] = float(torch.exp(logits[-1].logsumexp(-1) - entry["log_total"]).clamp_max(1))


def check_finite(residual: Tensor, scores: Tensor) -> None:
    # A norm whose squares overflow gives zeros, and so scores that look fine.
    if not (residual.float().square().sum(-1).isfinite().all() and scores.isfinite().all()):
        raise InterpError(
            f"The model's activations overflow in {residual.dtype}. Use bfloat16 or float32, and no huge edit."
        )


def make_entries(head: Head, residual: Tensor) -> list[Entry]:
    """What is stored of `prompt layer hidden`. With the softmax's denominator, any labels can be read later."""
    log_total = head.logits(residual[:, -1]).logsumexp(-1)
    check_finite(residual, log_total)
    return [{"residual": one, "log_total": total} for one, total in zip(residual, log_total, strict=True)]


class Task(ABC):
    """`edits` are those of the model's open blocks.

    A task that is `free` has the model write from the generation prompt on, and any other forces the opening.
    """

    in_own_dtype = True
    free = False
    needs_every_answer = False

    def __init__(self, model: Model) -> None:
        self.model, self.edits = model, model.edits.in_force.edits

    def prepare(self, prompt: Prompt) -> tuple[str, Placement]:
        placement = self._placement(prompt)
        return self._keyed(placement).key(self._name(placement.answers)), placement

    @abstractmethod
    def _name(self, answers: Answers) -> str:
        """The part of a key that the prompt's tokens do not hold."""

    @abstractmethod
    def compute(self, prompts: Mapping[str, Placement]) -> Iterator[dict[str, Entry]]:
        """Yield entries by key, as often as there is finished work to keep."""

    def _placement(self, prompt: Prompt) -> Placement:
        return Placement(self.model.chat, prompt, prompt.scored_on)

    def _keyed(self, placement: Placement) -> Encoded:
        return placement.place(self.edits)


class Forced(Task):
    """Every layer at the answer position, after the forced opening."""

    def __init__(self, model: Model, batcher: Batcher, float32: bool) -> None:
        super().__init__(model)
        self._batcher, self.in_own_dtype = batcher, not float32

    def _name(self, answers: Answers) -> str:
        return "forced" if self.in_own_dtype else "forced in float32"

    def compute(self, prompts: Mapping[str, Placement]) -> Iterator[dict[str, Entry]]:
        model, encoded = self.model, {key: one.place(self.edits) for key, one in prompts.items()}
        forward = model.tuned_pass(list(encoded.values())) if self.in_own_dtype else PlainPass(model.anatomy)
        for keys, residual in self._batcher.run(forward, encoded):
            release_sources(encoded[key] for key in keys)
            yield dict(zip(keys, make_entries(model.head, residual), strict=True))


class _Generation(Task):
    """One prompt at a time. It stops at an end token, so the generation settings are part of what was asked."""

    def __init__(self, model: Model, limit: int, free: bool, kind: str = "") -> None:
        if limit < 1:
            raise InterpError("A generated reply needs at least one token.")
        super().__init__(model)
        self._limit, self.free, self._kind = limit, free, kind
        self._settings = model.net.generation_config.to_diff_dict()

    def _name(self, answers: Answers) -> str:
        return self._kind + repr((self._limit, answers, self._settings))

    def compute(self, prompts: Mapping[str, Placement]) -> Iterator[dict[str, Entry]]:
        for key, placement in prompts.items():
            prompt = placement.place(self.edits)
            run_sources(PlainPass(self.model.anatomy), [prompt])
            entry = self._generate(prompt, placement.answers)
            release_sources([prompt])
            yield {key: entry}

    @abstractmethod
    def _generate(self, prompt: Encoded, answers: Answers) -> Entry: ...

    def _placement(self, prompt: Prompt) -> Placement:
        return Placement(self.model.chat, prompt, prompt.scored_on, self._limit, self.free)


class ToLabel(_Generation):
    """A free reply up to its label, and every layer where that appears."""

    def __init__(self, model: Model, limit: int) -> None:
        super().__init__(model, limit, free=True)

    def _generate(self, prompt: Encoded, answers: Answers) -> Entry:
        generated = generate_to_label(self.model.anatomy, self.model.chat, prompt, answers, self._limit)
        entry = {"reply": torch.tensor(generated.reply)}
        if generated.fork is not None and generated.residual is not None:
            entry |= make_entries(self.model.head, generated.residual[None])[0]
            entry["positive"] = torch.tensor(generated.fork.positive)
            entry["negative"] = torch.tensor(generated.fork.negative)
        return entry


class Reply(_Generation):
    """A whole reply, in a batch where the model allows it and no edit is in force."""

    def __init__(self, model: Model, limit: int, free: bool, batcher: Batcher) -> None:
        super().__init__(model, limit, free, kind="reply ")
        self._batcher = batcher

    def compute(self, prompts: Mapping[str, Placement]) -> Iterator[dict[str, Entry]]:
        bare = {key: placement.bare for key, placement in prompts.items()}
        if not bare or self.edits or (forward := self.model.decoding_pass(list(bare.values()))) is None:
            yield from super().compute(prompts)
            return
        for keys, replies in self._batcher.write(forward, bare, self._limit):
            yield {key: self._entry(bare[key], reply) for key, reply in zip(keys, replies, strict=True)}

    def written(self, entry: Entry, answers: Answers) -> Written:
        chat, tokens = self.model.chat, entry["tokens"].tolist()
        cut_off = len(tokens) > self._limit
        if not self.free:
            return Written(chat.continued(answers, tokens[1:]), cut_off)
        return Written(chat.decode(tokens)[len(chat.decode(tokens[:1])) :], cut_off, chat.template.opened)

    def _generate(self, prompt: Encoded, answers: Answers) -> Entry:
        return self._entry(prompt, generate_reply(self.model.anatomy, self.model.chat, prompt, answers, self._limit))

    def _entry(self, prompt: Encoded, reply: list[int]) -> Entry:
        """It starts with the prompt's last token, without which a leading space may be lost, and has no end token."""
        ended = reply[-1] in end_tokens(self.model.anatomy)
        return {"tokens": torch.tensor([int(prompt.ids[-1]), *reply[: len(reply) - ended]])}


MAX_EDITS = 20_000
# The logits of this many edits are held at once.
_ROWS = 256


class Sweep(Task):
    """The unedited prompt comes first. It runs beside the others, so that their differences share its rounding."""

    needs_every_answer = True

    def __init__(self, model: Model, batcher: Batcher, edits: Sequence[Edits], cost: bool) -> None:
        self._variants = [(), *(one.edits for one in edits)]
        super().__init__(model)
        self._batcher, self._cost = batcher, cost
        self._shape = str([len(self.edits), *map(len, self._variants)])

    def _name(self, answers: Answers) -> str:
        fork = self.model.chat.fork(answers)
        return f"sweep {self._shape} {fork.positive} {fork.negative} {self._cost}"

    def _keyed(self, placement: Placement) -> Encoded:
        return placement.place([*self.edits, *(edit for variant in self._variants for edit in variant)])

    def compute(self, prompts: Mapping[str, Placement]) -> Iterator[dict[str, Entry]]:
        forward = self.model.tuned_pass([placement.bare for placement in prompts.values()])
        for key, placement in prompts.items():
            placed = [placement.place(self.edits + variant) for variant in self._variants]
            names = [str([edit.digest for edit in one.edits]) for one in placed]
            last: dict[str, Tensor] = {}
            for done, residual in self._batcher.run(forward, dict(zip(names, placed, strict=True))):
                last |= zip(done, residual[:, -1].clone(), strict=True)
            release_sources(placed)
            # Equal edits are scored once, so one that changes nothing gives exactly the unedited numbers.
            rows = {name: row for row, name in enumerate(dict.fromkeys(names))}
            scores = self._score(torch.stack([last[name] for name in rows]), self.model.chat.fork(placement.answers))
            yield {key: {measure: values[[rows[name] for name in names]] for measure, values in scores.items()}}

    def _score(self, residual: Tensor, fork: Fork) -> Entry:
        """From `edit hidden` at the last layer."""
        head, labels = self.model.head, [*fork.positive, *fork.negative]
        scores = {"log_odds": log_odds(head.logits(residual, labels).double(), len(fork.positive))}
        check_finite(residual, scores["log_odds"])
        if not self._cost:
            return scores
        mass, kl, unedited = [], [], None
        for part in residual.split(_ROWS):
            log_p = head.logits(part).log_softmax(-1)
            unedited = log_p[0].clone() if unedited is None else unedited
            mass.append(log_p[:, labels].exp().sum(-1).clamp_max(1))
            kl.append((log_p.neg_().add_(unedited) @ unedited.exp()).clamp_min(0))
        return scores | {"label_mass": torch.cat(mass), "kl": torch.cat(kl)}
