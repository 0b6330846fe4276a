"""Run prompts in batches under a budget, which is halved whenever memory runs out."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import TypeVar

import torch
from torch import Tensor

from interp.errors import InterpError
from interp.model.anatomy import Outline, input_device
from interp.model.encoded import Encoded
from interp.model.fast.decoding import BatchedDecoder, bytes_per_token
from interp.model.fast.prefix import SharedPrefixPass
from interp.model.passes import PlainPass
from interp.model.placing import run_sources

# On a CPU, larger batches fall out of the cache and gain nothing.
CPU_TOKENS = 1280
GPU_TOKENS = 16384
# A sweep's prompts cost one token each, but every layer of each is read.
_MOST_PROMPTS = 1024
_MOST_REPLIES = 256
# For the keys and values of a batch of replies. A process that runs out of main memory is killed, not told.
_CPU_BYTES = 2**31

T = TypeVar("T")
log = logging.getLogger(__name__)


class Batcher:
    """Remembers the budget that last worked."""

    def __init__(self, budget: int) -> None:
        self.budget = budget

    def run(self, forward: PlainPass, prompts: Mapping[str, Encoded]) -> Iterator[tuple[list[str], Tensor]]:
        """Yield each batch's keys and its `prompt layer hidden` residuals."""

        def work(batch: Sequence[Encoded]) -> Tensor:
            run_sources(forward, batch)
            return forward(batch)

        return self._batches(forward, prompts, lambda queue: forward.batch_size(queue, self.budget), work)

    def write(
        self, forward: SharedPrefixPass, prompts: Mapping[str, Encoded], limit: int
    ) -> Iterator[tuple[list[str], list[list[int]]]]:
        """Yield each batch's keys and replies."""
        room = _reply_room(forward.anatomy, input_device(forward.anatomy))

        def size(queue: Sequence[Encoded]) -> int:
            longest = accumulate((len(prompt) + limit for prompt in queue[:_MOST_REPLIES]), max)
            return max(sum(count * length <= room for count, length in enumerate(longest, 1)), 1)

        return self._batches(forward, prompts, size, lambda batch: BatchedDecoder(forward, self.budget)(batch, limit))

    def _batches(
        self,
        forward: PlainPass,
        prompts: Mapping[str, Encoded],
        size_of: Callable[[Sequence[Encoded]], int],
        work: Callable[[Sequence[Encoded]], T],
    ) -> Iterator[tuple[list[str], T]]:
        keys = sorted(prompts, key=lambda key: forward.sort_key(prompts[key]))
        queue = [prompts[key] for key in keys]
        most = _MOST_PROMPTS
        while queue:
            size = size_of(queue[:most])
            try:
                result = work(queue[:size])
            except (RuntimeError, MemoryError) as error:
                if not _is_out_of_memory(error):
                    raise
                if size == 1:
                    raise InterpError(
                        f"Out of memory on a single prompt of {len(queue[0]):,} tokens. Finished work is kept. "
                        "Use more devices or a shorter prompt."
                    ) from None
                self.budget, most = max(self.budget // 2, 1), size // 2
                log.warning("Out of memory: halving the batch to %d prompts.", most)
                continue
            yield keys[:size], result
            del keys[:size], queue[:size]


def replies_at_once(shape: Outline, device: torch.device, length: int) -> int:
    """For a prompt and reply of `length` tokens together."""
    return min(max(_reply_room(shape, device) // length, 1), _MOST_REPLIES)


def _reply_room(shape: Outline, device: torch.device) -> int:
    """In tokens. On a GPU, it is half of the memory that tensors leave free."""
    free = _CPU_BYTES
    if device.type == "cuda":
        spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        free = (torch.cuda.mem_get_info(device)[0] + spare) // 2
    return free // bytes_per_token(shape)


def _is_out_of_memory(error: Exception) -> bool:
    message = str(error).lower()
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        phrase in message for phrase in ("out of memory", "allocate memory", "not enough memory", "alloc_failed")
    )
