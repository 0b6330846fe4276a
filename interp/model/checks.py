"""What is verified on a model before it is used: its lens, and each shortcut against the plain pass."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from interp.errors import InterpError, first_line
from interp.model.anatomy import Anatomy
from interp.model.chat import Chat
from interp.model.edits import ANSWER
from interp.model.encoded import Encoded
from interp.model.fast.decoding import BatchedDecoder
from interp.model.fast.prefix import SharedPrefixPass
from interp.model.head import Head, candidate_heads
from interp.model.hooks import PlacedEdit, Site, stack_layers, watch_residual
from interp.model.passes import PaddedPass, PlainPass, model_inputs

LENS = "last layer's lens equals the logits"
SHARED_PREFIX = "shared prefixes, and sweeps in one pass"
CPU_KERNELS = "oneDNN kernels"
PADDED_BATCHES = "padded batches"
IMAGE_PREFIX = "shared prefixes with images"
BATCHED_REPLIES = "batched generation"
IMAGE_REPLIES = "batched generation after an image"

_TEXT = "The patient is 54 years old, sleeps 6 hours a night, has never smoked, and walks to work every day."


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    detail: str


def tolerance(anatomy: Anatomy) -> float:
    """The relative error that rounding explains. Half precision drifts by 2% over 32 layers."""
    return 1e-4 if anatomy.net.dtype.itemsize >= 4 else 6e-2


def sample_ids(chat: Chat) -> np.ndarray:
    return np.array(chat.tokenizer(_TEXT)["input_ids"][:24])


@torch.no_grad()
def check_lens(anatomy: Anatomy, chat: Chat) -> tuple[Head, Check]:
    """Find the head that reproduces the model's logits from layer L, or refuse the model."""
    refusal = f"{type(anatomy.net).__name__} is refused: its last layer's lens does not equal its logits"
    with watch_residual(anatomy, lambda h: h[0]) as seen:
        inputs = model_inputs(anatomy, Encoded.of_text(sample_ids(chat)))
        logits = anatomy.net(**inputs, use_cache=False).logits[0].float().cpu()
    try:
        if len(seen) != len(anatomy.blocks) + 1:
            raise RuntimeError("its blocks and final norm do not each run once")
        last, some = stack_layers(seen)[:, -1], sample_ids(chat).tolist()
        # Scores take the head for a few tokens alone.
        logits = torch.cat([logits, logits[:, some]], dim=1)
        errors = {}
        for head in candidate_heads(anatomy):
            lens = torch.cat([head.logits(last), head.logits(last, some)], dim=1)
            errors[head] = float((lens - logits).abs().max() / logits.abs().max())
    except Exception as error:  # a module that was taken for the norm or the head may be anything
        raise InterpError(f"{refusal} ({first_line(error)}).") from error
    head = min(errors, key=errors.__getitem__)
    # Only the norm and the head round here, so the bound is tighter than for a whole pass.
    if not errors[head] <= tolerance(anatomy) / 3:
        raise InterpError(f"{refusal} (relative error {errors[head]:.1e}).")
    return head, Check(LENS, True, f"relative error {errors[head]:.1e}")


def check_text_shortcuts(anatomy: Anatomy, chat: Chat) -> list[Check]:
    rope = str(getattr(anatomy.config, "rope_parameters", None) or getattr(anatomy.config, "rope_scaling", ""))
    # These act only past some length, where a short test would not show them.
    if "dynamic" in rope or "longrope" in rope or getattr(anatomy.config, "attn_temperature_tuning", False):
        reason = "its position encoding changes with the length of the batch"
        return [Check(name, False, reason) for name in (SHARED_PREFIX, CPU_KERNELS, PADDED_BATCHES)]
    ids = sample_ids(chat)
    # A fork within a batch, a prompt that shares nothing, and a prefix carried into the next batch.
    rows = [ids, np.r_[ids[:6], ids[:8:-1]], ids[:3:-1], np.r_[ids[:12:-1], ids[:5]]]
    prompts = [Encoded.of_text(row) for row in rows]
    prompts += _with_riders(prompts.pop())
    batches, plain = [prompts[:3], prompts[3:]], PlainPass(anatomy)(prompts)

    shared = _compare(SHARED_PREFIX, SharedPrefixPass(anatomy), batches, plain)
    if not shared.passed:
        kernels = Check(CPU_KERNELS, False, "they need shared prefixes")
        return [shared, kernels, _compare(PADDED_BATCHES, PaddedPass(anatomy), batches, plain)]
    if all(parameter.is_cpu for parameter in anatomy.net.parameters()):
        kernels = _compare(CPU_KERNELS, SharedPrefixPass(anatomy, cpu=True), batches, plain)
    else:
        kernels = Check(CPU_KERNELS, False, "the model is not wholly in CPU memory")
    return [shared, kernels, Check(PADDED_BATCHES, False, "not needed: prompts are packed")]


def check_image_prefix(anatomy: Anatomy, prompt: Encoded, *, cpu: bool) -> Check:
    """Run the text before the image, then the image with another ending, and then the prompt on top of both."""
    if not len(pictured := np.flatnonzero(prompt.pixels)) or pictured[-1] == len(prompt) - 1:
        return Check(IMAGE_PREFIX, False, "the image's tokens cannot be told from the text")
    ending = (pictured[-1] + 1 + len(prompt)) // 2
    other = replace(prompt, ids=np.r_[prompt.ids[:ending], prompt.ids[: ending - 1 : -1]], edits=())
    before = [[Encoded.of_text(prompt.ids[: pictured[0]])]] if pictured[0] else []
    batches = [*before, [other], _with_riders(prompt)]
    tuned = SharedPrefixPass(anatomy, cpu=cpu, images=True)
    return _compare(IMAGE_PREFIX, tuned, batches, PlainPass(anatomy)(batches[-1]))


@torch.no_grad()
def check_decoding(forward: SharedPrefixPass, chat: Chat, pictured: Encoded | None = None) -> Check:
    """Decode a few tokens in a batch. The logits of each reply's last step must be those of a plain pass."""
    name, anatomy, ids = IMAGE_REPLIES if pictured else BATCHED_REPLIES, forward.anatomy, sample_ids(chat)
    prompts = [pictured] if pictured else [Encoded.of_text(row) for row in (ids, np.r_[ids[:6], ids[:12:-1]])]
    word, steps = int(ids[-2]), []

    def repeat_word(logits: torch.Tensor) -> list[int]:
        steps.append(logits)
        return [word] * len(logits)

    try:
        BatchedDecoder(forward, len(ids))(prompts, 3, repeat_word)
        inputs = [model_inputs(anatomy, prompt.followed_by([word, word])) for prompt in prompts]
        plain = torch.stack([anatomy.net(**one, use_cache=False, logits_to_keep=1).logits[0, -1] for one in inputs])
        return _verdict(name, anatomy, steps[-1], plain)
    except Exception as error:  # as in `_compare`
        return Check(name, False, first_line(error))


def _with_riders(prompt: Encoded) -> list[Encoded]:
    """The prompt, and the same with large edits at its answer position, as in a sweep."""
    flip = PlacedEdit(Site(0), ANSWER, np.array([len(prompt) - 1]), lambda hidden, _: hidden.flip(-1), digest=1)
    return [replace(prompt, edits=edits) for edits in ((flip,), (replace(flip, site=Site(1), digest=2),), ())]


def _compare(name: str, tuned: PlainPass, batches: Sequence[Sequence[Encoded]], plain: torch.Tensor) -> Check:
    """`plain` is for the last prompts; any before them only lay down a prefix."""
    try:
        result = torch.cat([tuned(batch) for batch in batches])[-len(plain) :]
    except Exception as error:  # whatever a model raises at a shortcut, the plain pass still serves
        return Check(name, False, first_line(error))
    return _verdict(name, tuned.anatomy, result, plain)


def _verdict(name: str, anatomy: Anatomy, result: torch.Tensor, plain: torch.Tensor) -> Check:
    result, plain = result.float(), plain.float()
    worst = float(((result - plain).norm(dim=-1) / plain.norm(dim=-1).clamp_min(1e-12)).max())
    passed = worst <= tolerance(anatomy)
    return Check(name, passed, f"{'equals' if passed else 'differs from'} the plain pass: relative error {worst:.1e}")
