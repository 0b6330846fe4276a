"""A pair as the batch that TRL's `DPOTrainer` takes.

TRL's own collators would tokenise differently from an evaluation: they let a record's text pass for control tokens,
and know nothing of a study's image options.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from interp.alignment.pairs import Pair, Pairs
from interp.model.encoded import PER_TOKEN
from interp.model.generation import end_tokens
from interp.model.model import Model


class Collator:
    """Takes one `{"row": n}`, a place in `rows`. The batch is the chosen sequence and the rejected one."""

    def __init__(self, model: Model, pairs: Pairs, rows: Sequence[Pair], processor: Mapping[str, Any] | None) -> None:
        self._chat, self._dtype = model.chat, model.dtype
        self._end = model.chat.end_of_turn(end_tokens(model.anatomy))
        self._pairs, self._rows, self._processor = pairs, rows, processor

    def check(self) -> None:
        """Raise now, not hours into training, for the pairs that are likeliest to be too long or to be refused."""
        sizes = [len(row.system + row.prompt) + max(len(row.chosen), len(row.rejected)) for row in self._rows]
        by_size = sorted(range(len(sizes)), key=sizes.__getitem__)
        for row in {(self._rows[row].condition, bool(self._rows[row].image)): row for row in by_size}.values():
            self([{"row": row}])

    def __call__(self, examples: Sequence[Mapping[str, Any]]) -> dict[str, Tensor]:
        (example,) = examples
        pair = self._rows[example["row"]]
        prompt, replies = self._chat.encode_replies(self._pairs.prompt(pair, self._processor), pair.replies, self._end)
        both = [prompt.followed_by(reply) for reply in replies]
        ids = pad_sequence([torch.from_numpy(one.ids).long() for one in both], True, self._end)
        positions = torch.arange(ids.shape[1])
        attended = positions < torch.tensor([[len(one)] for one in both])
        batch = {
            "row": torch.tensor([example["row"]]),
            "input_ids": ids,
            "attention_mask": attended.long(),
            "completion_mask": (attended & (positions >= len(prompt))).long(),
        }
        for name, value in prompt.extra.items():
            if name in PER_TOKEN:
                batch[name] = pad_sequence([one.extra[name][0] for one in both], batch_first=True)
            else:
                batch[name] = torch.cat([value, value]).to(self._dtype if value.is_floating_point() else None)
        return batch
