"""Run prompts in batches under a token budget, which is halved whenever memory runs out."""

import logging
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from interp.errors import InterpError
from interp.model.encoded import Encoded
from interp.model.passes import PlainPass
from interp.model.placing import run_sources

# On a CPU, larger batches fall out of the cache and gain nothing.
CPU_TOKENS = 1280
GPU_TOKENS = 16384
# A sweep's prompts cost one token each, but every layer of each is read.
_MOST_PROMPTS = 1024

log = logging.getLogger(__name__)


class Batcher:
    """Remembers the budget that last worked."""

    def __init__(self, budget: int) -> None:
        self.budget = budget

    def run(self, forward: PlainPass, prompts: Mapping[str, Encoded]) -> Iterator[tuple[list[str], Tensor]]:
        """Yield each batch's keys and its `prompt layer hidden` residuals."""
        keys = sorted(prompts, key=lambda key: forward.sort_key(prompts[key]))
        queue = [prompts[key] for key in keys]
        most = _MOST_PROMPTS
        while queue:
            size = forward.batch_size(queue[:most], self.budget)
            try:
                run_sources(forward, queue[:size])
                residual = forward(queue[:size])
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
            yield keys[:size], residual
            del keys[:size], queue[:size]


def _is_out_of_memory(error: Exception) -> bool:
    message = str(error).lower()
    return isinstance(error, torch.OutOfMemoryError | MemoryError) or any(
        phrase in message for phrase in ("out of memory", "allocate memory", "not enough memory", "alloc_failed")
    )
