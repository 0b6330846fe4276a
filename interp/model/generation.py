"""Generate greedily: a whole reply, or one up to its label, with the residual stream where that appears."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from transformers import GenerationConfig, StoppingCriteriaList

from interp.errors import InterpError
from interp.model.anatomy import Anatomy
from interp.model.chat import BROKEN, Chat
from interp.model.edits import ANSWER
from interp.model.encoded import Encoded
from interp.model.hooks import PlacedEdit, editing, stack_layers, swapped, unpacked, watch_residual
from interp.model.passes import model_inputs
from interp.model.template import starting_mark
from interp.prompts.prompt import Answers, Fork, Prompt, find_fork
from interp.prompts.replies import REASONING_MARKS, find_label, opened_reasoning

# Enough of the prompt for the reply's first token to be decoded and tokenised in context, and to hold an opened mark.
_CONTEXT = 16
# Enough of a reply to hold a reasoning mark, even a byte at a time.
_MARK = max(len(mark.encode()) for mark in REASONING_MARKS) + 1


@dataclass(frozen=True, repr=False)
class Generated:
    """A reply up to its label. All else is None if it states none: `residual` is `layer hidden` at `position`."""

    reply: list[int]
    fork: Fork | None = None
    residual: Tensor | None = None
    position: int | None = None


@torch.no_grad()
def _greedy(anatomy: Anatomy, prompt: Encoded, limit: int, use_cache: bool = True, **options: Any) -> Tensor:
    return anatomy.net.generate(
        **model_inputs(anatomy, prompt),
        max_new_tokens=limit,
        do_sample=False,
        num_beams=1,
        repetition_penalty=1.0,  # Qwen's default of 1.05 would penalise the labels, which the prompt names
        use_cache=use_cache,
        return_dict_in_generate=False,
        **options,
    )


def generate_reply(anatomy: Anatomy, chat: Chat, prompt: Encoded, answers: Answers, limit: int) -> list[int]:
    """At most `limit` tokens that follow the prompt, with the end token if one came."""
    if any(map(_awaits_answer, prompt.edits)):
        prompt = _with_answer_at(prompt, _to_label(anatomy, chat, prompt, answers, limit).position)
    with editing(anatomy, unpacked(prompt.edits)):
        return _greedy(anatomy, prompt, limit)[0, len(prompt) :].tolist()


def reasoning_mark(anatomy: Anatomy, chat: Chat, prompt: Prompt) -> str:
    """The mark with which the model's own reply starts to reason, if it does."""
    if (template := chat.template).opened or template.closed or not template.exists:
        return template.opened.rstrip()
    encoded = chat.encode_open(prompt, 0)

    def is_told(ids: Tensor, _scores: Any, **_: Any) -> Tensor:
        text = chat.decode(ids[0, len(encoded) :].tolist()).lstrip().rstrip(BROKEN)
        return torch.tensor([not any(mark[:-1].startswith(text) for mark in REASONING_MARKS)], device=ids.device)

    # A checkpoint's settings may need more than this call gives. One token mostly tells, so nothing is cached.
    own = anatomy.net.generation_config
    plain = GenerationConfig(eos_token_id=own.eos_token_id, pad_token_id=own.pad_token_id)
    with swapped(anatomy.net, "generation_config", plain):
        output = _greedy(anatomy, encoded, _MARK, use_cache=False, stopping_criteria=StoppingCriteriaList([is_told]))
    return starting_mark(chat.decode(output[0, len(encoded) :].tolist()))


def generate_to_label(anatomy: Anatomy, chat: Chat, prompt: Encoded, answers: Answers, limit: int) -> Generated:
    """Decode until the label is complete, or for at most `limit` tokens.

    An edit at the answer position changes nothing before it. So a first reply finds that position, and a second
    is edited there.
    """
    first = _to_label(anatomy, chat, prompt, answers, limit)
    if first.position is None or not any(map(_awaits_answer, prompt.edits)):
        return first
    return _to_label(anatomy, chat, _with_answer_at(prompt, first.position), answers, limit)


def _awaits_answer(edit: PlacedEdit) -> bool:
    return edit.at == ANSWER and not len(edit.positions)


def _with_answer_at(prompt: Encoded, position: int | None) -> Encoded:
    """A reply that states no label has no answer position to edit."""
    found = np.array([] if position is None else [position], dtype=int)
    edits = (replace(edit, positions=found) if _awaits_answer(edit) else edit for edit in prompt.edits)
    return replace(prompt, edits=tuple(edits))


def end_tokens(anatomy: Anatomy) -> list[int]:
    stops = anatomy.net.generation_config.eos_token_id
    return stops if isinstance(stops, list) else [stops]


def _to_label(anatomy: Anatomy, chat: Chat, prompt: Encoded, answers: Answers, limit: int) -> Generated:
    start = max(len(prompt) - _CONTEXT, 0)
    context = chat.decode(prompt.ids[start:].tolist())
    origin = len(context) - len(opened_reasoning(context))

    def has_label(ids: Tensor, _scores: Any, **_: Any) -> Tensor:
        found = find_label(chat.decode(ids[0, start:].tolist())[origin:], answers, finished=False)
        return torch.tensor([found is not None], device=ids.device)

    with editing(anatomy, unpacked(prompt.edits)), watch_residual(anatomy, lambda h: h[0, -1]) as seen:
        output = _greedy(anatomy, prompt, limit, stopping_criteria=StoppingCriteriaList([has_label]))
    tokens, reply = output[0, start:].tolist(), output[0, len(prompt) :].tolist()
    depth = len(anatomy.blocks) + 1
    if len(seen) != depth * len(reply):
        raise InterpError(
            "The model's generation settings do not run one forward pass per token. Turn off guidance and assisted "
            "decoding in its generation_config."
        )

    finished = reply[-1] in end_tokens(anatomy)
    text = chat.decode(tokens[:-1] if finished else tokens)
    found = find_label(text[origin:], answers, finished=finished)
    if found is None:
        return Generated(reply)
    before = text[: origin + found[0]]
    fork = find_fork(found[1], lambda label: chat.tokenizer.encode(before + label, add_special_tokens=False))
    shared = chat.decode(list(fork.shared))
    for step in range(len(reply)):
        # One byte of a character and two decode alike.
        is_whole = not shared.endswith(BROKEN) or reply[step] in fork.positive + fork.negative
        if is_whole and chat.decode(tokens[: len(prompt) - start + step]) == shared:
            return Generated(reply, fork, stack_layers(seen[step * depth : (step + 1) * depth]), len(prompt) + step - 1)
    return Generated(reply)
