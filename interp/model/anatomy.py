"""Find a model's blocks, and then its final norm and head by watching a forward pass."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from interp.errors import InterpError
from interp.model.calls import recording
from interp.model.parts import Parts, find_parts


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
    with recording(net, list(net.modules())[1:], len(ids)) as whole:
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
    parts = tuple(find_parts(block, shape.config.num_attention_heads if is_flash else 0) for block in blocks)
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
