"""Greedy generation for many prompts at once, on top of their shared prefixes.

The prompts go through the tuned pass, which hands over each one's keys and values. Then each step is one packed
row with a token from every reply that is still open, so nothing is padded and a reply that ends costs nothing more.
"""

from collections.abc import Callable, Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from interp.model.anatomy import Anatomy, Outline
from interp.model.encoded import Encoded
from interp.model.fast.kernels import MaskRule, OneDnnLinear, attending_through
from interp.model.fast.prefix import SharedPrefixPass
from interp.model.generation import end_tokens
from interp.model.passes import model_inputs

# From the logits of the open replies, `row token`, to their next tokens.
Choose = Callable[[Tensor], list[int]]
# Settings that greedy decoding does not read, or that `generate` is told to override.
_HARMLESS = frozenset(
    {"bos_token_id", "eos_token_id", "pad_token_id", "decoder_start_token_id", "transformers_version"}
    | {"do_sample", "temperature", "top_k", "top_p", "min_p", "typical_p", "num_beams", "repetition_penalty"}
    | {"max_length", "max_new_tokens", "use_cache", "cache_implementation", "output_attentions", "output_hidden_states"}
)


def is_plainly_greedy(anatomy: Anatomy) -> bool:
    """Whether `generate` would take the likeliest token at each step: no banned words, and no method of its own."""
    settings = {name for name in anatomy.net.generation_config.to_diff_dict() if not name.startswith("_")}
    return settings <= _HARMLESS and "generate" not in vars(anatomy.net)


def bytes_per_token(shape: Outline) -> int:
    """Of keys and values, over all layers. Gemma 4's layers differ in the number and the width of their heads."""
    config, width = shape.config, 0
    layers = config.per_layer_config if getattr(config, "is_heterogeneous", False) else [config] * len(shape.blocks)
    for layer in layers:
        heads = getattr(layer, "num_key_value_heads", None) or layer.num_attention_heads
        width += heads * (getattr(layer, "head_dim", None) or layer.hidden_size // layer.num_attention_heads)
    return 2 * width * shape.net.dtype.itemsize


class _Rows:
    """Keys and values as `row head position dim` per layer. The open replies are the first `len(lengths)` rows."""

    def __init__(self, lengths: Sequence[int], room: int, n_layers: int) -> None:
        self.lengths, self.n_layers, self.calls = list(lengths), n_layers, 0
        self._shape = len(lengths), max(lengths) + room
        self._layers: dict[int, tuple[Tensor, ...]] = {}
        self._filled = [0] * n_layers

    def keep(self, layer: int, *paths: Tensor) -> None:
        """Take the next prompt's keys and values, as `1 head position dim`."""
        if layer not in self._layers:
            rows, length = self._shape
            self._layers[layer] = tuple(one.new_zeros(rows, one.shape[1], length, one.shape[3]) for one in paths)
        for kept, path in zip(self._layers[layer], paths, strict=True):
            kept[self._filled[layer], :, : path.shape[2]] = path[0]
        self._filled[layer] += 1

    def attend(self, query: Tensor, key: Tensor, value: Tensor, rule: MaskRule, scale: float) -> Tensor:
        """Each row's newest token, the last of its `lengths`, attends to that row alone."""
        count, longest, device = len(self.lengths), max(self.lengths), query.device
        keys, values = (kept[:count, :, :longest] for kept in self._layers[self.calls])
        self.calls += 1
        newest = torch.tensor(self.lengths, device=device) - 1
        for kept, new in ((keys, key), (values, value)):
            kept[torch.arange(count, device=device), :, newest] = rearrange(new, "1 head row dim -> row head dim")
        sees = torch.arange(longest, device=device) <= newest[:, None]
        if not rule.is_causal:
            for row, length in enumerate(self.lengths):
                sees[row, :length] = rule.mask(1, length, device)[0, 0, 0]
        # The heads that share keys take the place of positions, so that the keys are read once.
        grouped = rearrange(query, "1 (group head) row dim -> row group head dim", group=key.shape[1])
        attended = F.scaled_dot_product_attention(grouped, keys, values, attn_mask=sees[:, None, None], scale=scale)
        return rearrange(attended, "row group head dim -> 1 row (group head) dim")

    def close(self, row: int) -> None:
        """The last open row takes the place of one that has ended."""
        last, length = len(self.lengths) - 1, self.lengths[-1]
        if row != last:
            for kept in (one for pair in self._layers.values() for one in pair):
                kept[row, :, :length] = kept[last, :, :length]
        _swap_out(self.lengths, row)


def _likeliest(logits: Tensor) -> list[int]:
    return logits.argmax(-1).tolist()


class BatchedDecoder:
    """`budget` is that of the tuned pass, in tokens. Prompts should be in its order, and carry no edits."""

    def __init__(self, forward: SharedPrefixPass, budget: int) -> None:
        self.anatomy, self._forward, self._budget = forward.anatomy, forward, budget

    @torch.no_grad()
    def __call__(self, prompts: Sequence[Encoded], limit: int, choose: Choose = _likeliest) -> list[list[int]]:
        """At most `limit` tokens after each prompt, with the end token if one came."""
        replies: list[list[int]] = [[] for _ in prompts]
        rows = _Rows([len(prompt) for prompt in prompts], limit, len(self.anatomy.blocks))
        offsets, stops = self._prefill(prompts, rows), end_tokens(self.anatomy)
        # The first step takes each prompt's last token again, so that every token is chosen by the same code.
        order, tokens = list(range(len(prompts))), [int(prompt.ids[-1]) for prompt in prompts]
        kernels = OneDnnLinear() if self._forward.cpu else nullcontext()
        for _ in range(limit):
            inputs = model_inputs(self.anatomy, Encoded.of_text(tokens))
            positions = np.array(rows.lengths) - 1 + offsets[order]
            inputs["position_ids"] = torch.from_numpy(positions)[None].to(inputs["input_ids"].device)
            with kernels, attending_through(self.anatomy, rows):
                tokens = choose(self.anatomy.net(**inputs, use_cache=False).logits[0])
            for row in reversed(range(len(order))):
                replies[order[row]].append(tokens[row])
                if tokens[row] in stops:
                    rows.close(row)
                    _swap_out(order, row)
                    _swap_out(tokens, row)
            if not order:
                break
            rows.lengths = [length + 1 for length in rows.lengths]
        return replies

    def _prefill(self, prompts: Sequence[Encoded], rows: _Rows) -> np.ndarray:
        """Returns how far each prompt's position ids are from its token count: M-RoPE numbers an image in 2D."""
        offsets, done = np.zeros(len(prompts), dtype=int), 0

        def note_offset(_decoder: nn.Module, _args: Any, kwargs: dict[str, Any]) -> None:
            if prompts[done].extra and (positions := kwargs.get("position_ids")) is not None:
                offsets[done] = int(positions.flatten()[-1]) + 1 - len(prompts[done])

        with self.anatomy.decoder.register_forward_pre_hook(note_offset, with_kwargs=True):
            while done < len(prompts):
                size = 1 if prompts[done].extra else self._forward.batch_size(prompts[done:], self._budget)
                self._forward(prompts[done : done + size], keep=rows.keep)
                done += size
        return offsets


def _swap_out(items: list[int], index: int) -> None:
    items[index] = items[-1]
    items.pop()
