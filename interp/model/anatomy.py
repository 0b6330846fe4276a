"""Find a model's blocks, their attention, heads and MLP, and its final norm and head, by watching a forward pass.

Attention carries a change at the first position to the last ones, and an MLP treats each position alone. A part that
cannot be told for sure is left out, so that it cannot be edited, rather than be taken for another.
"""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from interp.errors import InterpError

_SOFTMAX = (F.softmax, torch.softmax, Tensor.softmax)


@dataclass(repr=False, eq=False)
class Call:
    """One call of a module. `inner` are the calls that it made itself.

    `heads` is the number of attention heads, if it computed softmax attention itself.
    """

    module: nn.Module
    args: tuple[Any, ...] = ()
    kwargs: dict[str, Any] = field(default_factory=dict)
    output: Tensor | None = None
    inner: list["Call"] = field(default_factory=list)
    heads: int = 0

    @property
    def inputs(self) -> list[Tensor]:
        values = (*self.args, *self.kwargs.values())
        return [one for one in values if isinstance(one, Tensor) and one.is_floating_point()]

    def walk(self) -> Iterator["Call"]:
        """This call and all below it, in the order in which they began."""
        yield self
        for call in self.inner:
            yield from call.walk()


def first_tensor(output: Any) -> Tensor | None:
    """A module returns its result alone, or at the head of a tuple."""
    first = output[0] if isinstance(output, tuple) and output else output
    return first if isinstance(first, Tensor) else None


def with_first(output: Any, value: Tensor) -> Any:
    """What a module returned, with another result."""
    return (value, *output[1:]) if isinstance(output, tuple) else value


@contextmanager
def _recording(net: nn.Module, modules: Iterable[nn.Module], length: int) -> Iterator[Call]:
    """Record a pass over one prompt of `length` tokens. Tensors are copied, since models add to them in place."""
    stack = [Call(net)]

    def copied(value: Any) -> Any:
        return value.clone() if isinstance(value, Tensor) else value

    def enter(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        call = Call(module, tuple(map(copied, args)), {name: copied(one) for name, one in kwargs.items()})
        stack[-1].inner.append(call)
        stack.append(call)

    def leave(_module: nn.Module, _args: Any, output: Any) -> None:
        stack.pop().output = copied(first_tensor(output))

    class CountHeads(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            result = func(*args, **(kwargs or {}))
            # Attention sinks add a column to the scores.
            is_scores = func in _SOFTMAX and result.ndim > 2 and result.shape[-2] == length <= result.shape[-1]
            if is_scores or func is F.scaled_dot_product_attention:
                stack[-1].heads = result.shape[:-2].numel()
            return result

    with ExitStack() as hooks, CountHeads():
        for module in modules:
            hooks.enter_context(module.register_forward_pre_hook(enter, with_kwargs=True))
            hooks.enter_context(module.register_forward_hook(leave))
        yield stack[0]


@dataclass(frozen=True)
class Parts:
    """Paths within a block, or None where it has no such part. Paths, unlike modules, outlast wrapping by an adapter.

    The outputs of `attention` and `mlp` are what those write. The input of `heads` is `n_heads` outputs side by side.
    """

    attention: str | None = None
    mlp: str | None = None
    heads: str | None = None
    n_heads: int = 0


def _find_parts(block: Call, flash_heads: int = 0) -> Parts:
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


@dataclass(frozen=True, repr=False, eq=False)
class Outline:
    """What shows without running a model. `decoder` holds the `blocks`, and `config` is the language model's own."""

    net: Any
    config: Any
    decoder: nn.Module
    blocks: tuple[nn.Module, ...]


@dataclass(frozen=True, repr=False, eq=False)
class Anatomy(Outline):
    """`blocks` are those that read text, and each has its `parts`. The head has `vocabulary` outputs."""

    parts: tuple[Parts, ...]
    norm: nn.Module
    head: nn.Module
    vocabulary: int


def outline(net: Any) -> Outline:
    language = net.get_decoder()
    config = (getattr(language, "config", None) or net.config).get_text_config()
    depth = getattr(config, "num_hidden_layers", None)
    stacks = [
        (owner, stack)
        for owner in language.modules()
        for stack in owner.children()
        if isinstance(stack, nn.ModuleList) and len(stack) == depth
    ]
    if net.config.is_encoder_decoder or not stacks or net.get_output_embeddings() is None:
        raise _no_lens(net)
    decoder, stack = max(stacks, key=lambda found: count_weights(found[1]))
    return Outline(net, config, decoder, tuple(stack))


def count_weights(module: nn.Module) -> int:
    return sum(parameter.numel() for parameter in module.parameters())


@torch.no_grad()
def dissect(shape: Outline, ids: list[int]) -> Anatomy:
    """The head is what gives a score for every token after the last block, and the final norm what feeds it.

    The lens check on load is what proves them right.
    """
    net, tokens = shape.net, torch.tensor([ids], device=input_device(shape))
    with _recording(net, list(net.modules())[1:], len(ids)) as whole:
        logits = net(input_ids=tokens, attention_mask=torch.ones_like(tokens), use_cache=False).logits
    if not logits.isfinite().all():
        raise InterpError(f"The model's logits are not finite in {net.dtype}. Try another dtype.")
    calls = list(whole.walk())
    blocks = [call for call in calls if call.module in shape.blocks]
    later = calls[calls.index([*blocks[-1].walk()][-1]) + 1 :] if blocks else []
    head = next((call for call in later if call.output is not None and call.output.shape == logits.shape), None)
    norm = next((call for call in later if head and head.inputs and _is_multiple(call.output, head.inputs[0])), None)
    if head is None or norm is None or blocks[0].inputs[0].shape != (*tokens.shape, shape.config.hidden_size):
        raise _no_lens(net)
    is_flash = "flash" in str(shape.config._attn_implementation)
    parts = tuple(_find_parts(block, shape.config.num_attention_heads if is_flash else 0) for block in blocks)
    called = tuple(dict.fromkeys(block.module for block in blocks))
    return Anatomy(net, shape.config, shape.decoder, called, parts, norm.module, head.module, logits.shape[-1])


def _is_multiple(output: Tensor | None, fed: Tensor) -> bool:
    """MiniCPM scales its final norm's output on the way to the head."""
    if output is None or output.shape != fed.shape:
        return False
    return bool(torch.cosine_similarity(output.to(fed.device).float(), fed.float(), dim=-1).min() > 0.999)


def input_device(shape: Outline) -> torch.device:
    """Where inputs go. If the embedding is offloaded, accelerate moves them from the CPU."""
    device = shape.net.get_input_embeddings().weight.device
    return torch.device("cpu") if device.type == "meta" else device


def _no_lens(net: Any) -> InterpError:
    return InterpError(
        f"{type(net).__name__} is not a decoder with a stack of blocks, a final norm and a language-model head, so it "
        "has no logit lens."
    )
