"""What prompts will cost a model, from its shapes and this machine's speed. No weights are loaded."""

import timeit
from collections.abc import Callable
from contextlib import nullcontext
from functools import cache

import torch
import torch.nn.functional as F
from torch import nn

from interp.model.anatomy import count_weights, outline
from interp.model.chat import Chat
from interp.model.encoded import Encoded
from interp.model.fast.decoding import bytes_per_token
from interp.model.fast.kernels import OneDnnLinear
from interp.model.loading import best_device_map, load_hollow
from interp.model.spec import ModelSpec

# The share of the peak that the tuned pass reaches. In float32 the products are so slow that little else counts.
_EFFICIENCY, _FLOAT32_EFFICIENCY = 0.55, 0.9
# Python's own time in a block, which is what a small batch on a GPU waits for.
_SECONDS_PER_BLOCK = 5e-4


class Cost:
    """All results are in seconds."""

    def __init__(self, spec: ModelSpec) -> None:
        net, processor = load_hollow(spec.model, spec.dtype, spec.revision, spec.trust_remote_code)
        self.outline = shape = outline(net)
        self.chat = Chat(processor, shape, spec.thinking)
        place = spec.device_map if spec.device_map not in (None, "auto") else best_device_map()
        self.device = torch.device("cuda" if place == "auto" else place)
        self._flops, self._bandwidth = _speed(self.device, net.dtype)
        self._blocks = sum(map(count_weights, shape.blocks))
        head = net.get_output_embeddings()
        self._head = count_weights(head)
        language = {*shape.decoder.parameters(), *head.parameters()}
        self._vision = sum(one.numel() for one in net.parameters() if one not in language)

    def reading(self, length: int, new: int) -> float:
        """A prompt, of whose tokens the last `new` are not shared with another."""
        attention = len(self.outline.blocks) * self.outline.config.hidden_size * (2 * length - new)
        return 2 * new * (self._blocks + attention) / self._flops

    def seeing(self, prompt: Encoded) -> float:
        if "pixel_values" not in prompt.extra:
            return 0.0
        config = self.outline.net.config.vision_config
        side = config.patch_size if isinstance(config.patch_size, int) else config.patch_size[0]
        patches = prompt.extra["pixel_values"].numel() / (3 * side**2 * getattr(config, "temporal_patch_size", 1))
        return 2 * self._vision * patches / self._flops

    def writing(self, length: float, tokens: int, batch: int) -> float:
        """One reply's share of a batch. Each step reads all weights once, and every reply's keys and values."""
        weights, itemsize = self._blocks + self._head, self.outline.net.dtype.itemsize
        step = max(2 * weights * batch / self._flops, weights * itemsize / self._bandwidth)
        step += batch * (length + tokens / 2) * bytes_per_token(self.outline) / self._bandwidth
        return tokens * (step + len(self.outline.blocks) * _SECONDS_PER_BLOCK) / batch


@cache
def _speed(device: torch.device, dtype: torch.dtype) -> tuple[float, float]:
    """FLOP/s that a pass can expect, and the bytes a second that can be read."""
    side = 1024 if device.type == "cpu" else 8192
    weight = nn.Parameter(torch.rand(side, side, device=device, dtype=dtype), requires_grad=False)
    large = torch.ones(2**26, device=device)
    with OneDnnLinear() if device.type == "cpu" and dtype == torch.float32 else nullcontext():
        product = _fastest(lambda: F.linear(weight.data, weight)[0, 0])
    efficiency = _FLOAT32_EFFICIENCY if dtype == torch.float32 else _EFFICIENCY
    return efficiency * 2 * side**3 / product, large.nbytes / _fastest(large.sum)


def _fastest(work: Callable[[], torch.Tensor]) -> float:
    return min(timeit.repeat(lambda: work().item(), number=1, repeat=12))
