"""Tell a block's attention, heads and MLP by what they do, whatever they are called.

Attention carries a change at the first position to the last ones, and an MLP treats each position alone. A part that
cannot be told for sure is left out, so that it cannot be edited, rather than be taken for another.
"""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from interp.model.calls import Call, first_tensor


@dataclass(frozen=True)
class Parts:
    """Paths within a block, or None where it has no such part. Paths, unlike modules, outlast wrapping by an adapter.

    The outputs of `attention` and `mlp` are what those write. The input of `heads` is `n_heads` outputs side by side.
    """

    attention: str | None = None
    mlp: str | None = None
    heads: str | None = None
    n_heads: int = 0


def find_parts(block: Call, flash_heads: int = 0) -> Parts:
    """`flash_heads` is the number of heads if attention runs in a kernel outside torch, where they cannot be seen."""
    stream, paths = block.inputs[0], {module: path for path, module in block.module.named_modules()}
    # A block that is compiled or checkpointed lies inside a wrapper.
    while len(block.inner) == 1 and _same(block.inner[0].output, block.output):
        block = block.inner[0]
    writers = [call for call in _with_matrices(block) if _are_streams(stream, call.output, *call.inputs[:1])]
    reached = {call: _reached(call, stream) for call in writers if call.inputs}
    attentions = [call for call, rows in reached.items() if rows[len(rows) // 2 :].any()]
    attentions = [call for call in attentions if _count_heads(call)] or attentions
    mlps = [call for call, rows in reached.items() if not rows.any()]

    found: dict[str, Call] = {}
    for name, calls in (("attention", attentions), ("mlp", mlps)):
        if len(calls) == 1 and (write := _write(calls[0], stream)):
            found[name] = write
    heads = (_count_heads(attentions[0]) or flash_heads) if "attention" in found else 0
    if heads and (mixer := _projection(attentions[0])) and _same(mixer.output, found["attention"].output):
        found |= {"heads": mixer} if mixer.inputs[0].shape[-1] % heads == 0 else {}
    return Parts(**{name: paths.get(call.module) for name, call in found.items()}, n_heads=heads * ("heads" in found))


def _same(first: Tensor | None, second: Tensor | None) -> bool:
    """Whether two tensors hold the same values, in whatever shape, dtype and place."""
    if first is None or second is None or first.numel() != second.numel():
        return False
    return first.flatten().equal(second.flatten().to(first))


def _are_streams(stream: Tensor, *values: Any) -> bool:
    """Whether each has a vector of the stream's width at every position."""
    size = stream.numel(), stream.shape[-1:]
    return all(isinstance(one, Tensor) and (one.numel(), one.shape[-1:]) == size for one in values)


def _with_matrices(call: Call) -> list[Call]:
    """The inner calls that are more than a norm, an activation or dropout."""
    return [one for one in call.inner if any(parameter.ndim > 1 for parameter in one.module.parameters())]


def _count_heads(call: Call) -> int:
    return max(one.heads for one in call.walk())


def _reached(call: Call, stream: Tensor) -> Tensor:
    """Put a new token before the prompt, and run the call again. Which of the others' outputs change?

    The new token is NaN, which spreads even through weights that are zero.
    """
    length = stream.shape[1]

    def moved(value: Any) -> Any:
        if not (_are_streams(stream, value) and value.is_floating_point()):
            return value
        rows = value.reshape(length, -1).roll(1, 0)
        rows[0] = torch.nan
        return rows.view(value.shape)

    again = call.module(*map(moved, call.args), **{name: moved(one) for name, one in call.kwargs.items()})
    outputs: list[Any] = [call.output, first_tensor(again)]
    before, after = (one.reshape(length, -1).float() for one in outputs)
    tolerance = 1e-3 if outputs[0].dtype.itemsize >= 4 else 5e-2
    return ~((after[1:] - before[:-1]).norm(dim=-1) <= tolerance * before[:-1].norm(dim=-1))


def _projection(call: Call) -> Call | None:
    """The last layer of a part, which writes its result."""
    last = next(reversed(_with_matrices(call)), None)
    return _projection(last) if last and _count_heads(last) else last


def _write(call: Call, stream: Tensor) -> Call | None:
    """The call whose output is the part's write alone. BLOOM's parts, for one, add the stream to it themselves."""
    streams = [one for one in call.inputs if _are_streams(stream, one)]
    last = _projection(call)
    if last and last.output is not None and _are_streams(stream, last.output):
        for one in streams:
            if one.any() and _same(call.output, last.output.reshape(one.shape).to(one.device) + one):
                return last
    # Whatever takes two streams may add them, as the output layers of BERT's kin do.
    takes_two = (sum(_are_streams(stream, one) for one in inner.inputs) > 1 for inner in call.walk())
    return None if any(takes_two) else call
