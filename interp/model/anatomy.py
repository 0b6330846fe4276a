"""Find a model's decoder blocks, final norm and head through general accessors."""

from dataclasses import dataclass
from typing import Any

from torch import nn

from interp.errors import InterpError


@dataclass(frozen=True, repr=False, eq=False)
class Anatomy:
    """The parts of a transformers model. `config` is the language model's own."""

    net: Any
    config: Any
    decoder: nn.Module
    blocks: tuple[nn.Module, ...]
    norm: nn.Module
    head: nn.Module


def dissect(net: Any) -> Anatomy:
    """A best guess. The lens check on load is what proves it right."""
    decoder, head = net.get_decoder(), net.get_output_embeddings()
    config = getattr(decoder, "config", None) or net.config.get_text_config()
    depth = getattr(config, "num_hidden_layers", None)
    stacks = [part for part in decoder.children() if isinstance(part, nn.ModuleList) and len(part) == depth]
    norms = [part for part in decoder.children() if "norm" in type(part).__name__.lower()]
    if net.config.is_encoder_decoder or not stacks or not norms or head is None:
        raise InterpError(
            f"{type(net).__name__} is not a decoder with a stack of blocks, a final norm and a language-model "
            "head, so it has no logit lens."
        )
    return Anatomy(net, config, decoder, tuple(stacks[0]), norms[-1], head)
