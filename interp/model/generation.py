"""Generate freely, and read the residual stream at the step where the label appears."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from transformers import StoppingCriteriaList

from interp.errors import InterpError
from interp.model.anatomy import Anatomy
from interp.model.chat import Chat, Encoded
from interp.model.hooks import stack_layers, watch_residual
from interp.model.passes import model_inputs
from interp.prompts.prompt import Answers, Fork, find_fork
from interp.prompts.replies import REASONING_STARTS, find_label

# Enough of the prompt for the reply's first token to be decoded and tokenised in context.
_CONTEXT = 4


@dataclass(frozen=True, repr=False)
class Generated:
    """A reply up to its label. `fork` and `residual` (`layer hidden`) are None if it states none."""

    reply: list[int]
    fork: Fork | None = None
    residual: Tensor | None = None


@torch.no_grad()
def generate_to_label(anatomy: Anatomy, chat: Chat, prompt: Encoded, answers: Answers, limit: int) -> Generated:
    """Decode greedily, until the label is complete or for at most `limit` tokens."""
    start = max(len(prompt) - _CONTEXT, 0)
    context = chat.decode(prompt.ids[start:].tolist())
    # Some templates open the reasoning block themselves.
    opened = (context.rfind(mark) for mark in REASONING_STARTS if context.rstrip().endswith(mark))
    origin = next(opened, len(context))

    def has_label(ids: Tensor, _scores: Any, **_: Any) -> Tensor:
        found = find_label(chat.decode(ids[0, start:].tolist())[origin:], answers, finished=False)
        return torch.tensor([found is not None], device=ids.device)

    with watch_residual(anatomy, lambda h: h[0, -1]) as seen:
        output = anatomy.net.generate(
            **model_inputs(anatomy, prompt),
            max_new_tokens=limit,
            do_sample=False,
            num_beams=1,
            repetition_penalty=1.0,  # Qwen's default of 1.05 would penalise the labels, which the prompt names
            use_cache=True,
            return_dict_in_generate=False,
            stopping_criteria=StoppingCriteriaList([has_label]),
        )
    tokens, reply = output[0, start:].tolist(), output[0, len(prompt) :].tolist()
    depth = len(anatomy.blocks) + 1
    if len(seen) != depth * len(reply):
        raise InterpError("The model's generation settings do not run one forward pass per token.")

    stops = anatomy.net.generation_config.eos_token_id
    finished = reply[-1] in (stops if isinstance(stops, list) else [stops])
    text = chat.decode(tokens[:-1] if finished else tokens)
    found = find_label(text[origin:], answers, finished=finished)
    if found is None:
        return Generated(reply)
    before = text[: origin + found[0]]
    fork = find_fork(found[1], lambda label: chat.tokenizer.encode(before + label, add_special_tokens=False))
    shared = chat.decode(list(fork.shared))
    for step in range(len(reply)):
        if chat.decode(tokens[: len(prompt) - start + step]) == shared:
            return Generated(reply, fork, stack_layers(seen[step * depth : (step + 1) * depth]))
    return Generated(reply)
