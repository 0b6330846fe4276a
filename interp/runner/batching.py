"""Run prompts in batches under a budget, which is halved whenever memory runs out."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TypeVar

import torch
from torch import Tensor

from interp.errors import InterpError
from interp.model.decoding import BatchedDecoder, bytes_per_token
from interp.model.encoded import Encoded
from interp.model.head import input_device
from interp.model.passes import PlainPass
from interp.model.placing import run_sources
from interp.model.prefix import SharedPrefixPass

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
        room = reply_room(input_device(forward.anatomy)) // bytes_per_token(forward.anatomy)

        def size(queue: Sequence[Encoded]) -> int:
            longest = 0
            for count, prompt in enumerate(queue):
                longest = max(longest, len(prompt) + limit)
                if count and ((count + 1) * longest > room or count == _MOST_REPLIES):
                    return count
            return len(queue)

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
                        "Use a smaller dtype, more devices or a shorter prompt."
                    ) from None
                self.budget, most = max(self.budget // 2, 1), size // 2
                log.warning("Out of memory: halving the batch to %d prompts.", most)
                continue
            yield keys[:size], result
            del keys[:size], queue[:size]


def reply_room(device: torch.device) -> int:
    """Bytes. On a GPU, half of what tensors leave free."""
    if device.type != "cuda":
        return _CPU_BYTES
    spare = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
    return (torch.cuda.mem_get_info(device)[0] + spare) // 2


def _is_out_of_memory(error: Exception) -> bool:
    message = str(error).lower()
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        phrase in message for phrase in ("out of memory", "allocate memory", "not enough memory", "alloc_failed")
    )
