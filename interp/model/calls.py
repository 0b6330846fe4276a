"""A record of which modules one forward pass calls, with what, and in what order."""

from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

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
def recording(net: nn.Module, modules: Iterable[nn.Module], length: int) -> Iterator[Call]:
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
