"""Many edits of each prompt, stored as one entry: their scores only, and all on one computed prefix."""

from collections.abc import Iterator, Mapping, Sequence

import torch
from torch import Tensor

from interp.model.edit_blocks import Edits
from interp.model.encoded import Encoded
from interp.model.head import log_odds
from interp.model.model import Model
from interp.model.placing import Placement, release_sources
from interp.prompts.prompt import Answers
from interp.runner.batching import Batcher
from interp.runner.readings import check_finite
from interp.runner.tasks import Task
from interp.store.shards import Entry

MAX_EDITS = 20_000
# The logits of this many edits are held at once.
_ROWS = 256


class Sweep(Task):
    """The unedited prompt comes first. It runs beside the others, so that their differences share its rounding."""

    needs_every_answer = True

    def __init__(self, model: Model, answers: Answers, batcher: Batcher, edits: Sequence[Edits], cost: bool) -> None:
        self._variants = [(), *(one.edits for one in edits)]
        self._batcher, self._cost, self._fork = batcher, cost, model.chat.fork(answers)
        shape = [len(model.edits.in_force.edits), *map(len, self._variants)]
        super().__init__(model, answers, f"sweep {shape} {self._fork.positive} {self._fork.negative} {cost}")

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
            scores = self._score(torch.stack([last[name] for name in rows]))
            yield {key: {measure: values[[rows[name] for name in names]] for measure, values in scores.items()}}

    def _score(self, residual: Tensor) -> Entry:
        """From `edit hidden` at the last layer."""
        head, labels = self.model.head, [*self._fork.positive, *self._fork.negative]
        scores = {"log_odds": log_odds(head.logits(residual, labels).double(), len(self._fork.positive))}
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
