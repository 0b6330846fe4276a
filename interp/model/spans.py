"""Find the tokens of a stretch of text in what a processor returned."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from interp.errors import InterpError


def locate(tokenizer: Any, text: str, start: int, stop: int, ids: np.ndarray) -> np.ndarray:
    """The positions in `ids` of the tokens that overlap `text[start:stop]`.

    A processor adds special tokens and expands images, so `ids` is not simply `text` tokenised. The stretch's tokens
    are therefore found by their offsets in `text`, and then by their rank among equal runs of tokens.
    """
    if start >= stop:
        return np.arange(0)
    if not tokenizer.is_fast:
        raise InterpError("This model's tokenizer gives no offsets, so spans cannot be found in its prompts.")
    plain = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    tokens, offsets = np.array(plain["input_ids"]), np.array(plain["offset_mapping"])
    inside = np.flatnonzero((offsets[:, 0] < stop) & (offsets[:, 1] > start))
    if len(inside):
        run = tokens[inside[0] : inside[-1] + 1]
        # The tokens stop at the answer position, which is before the text's end.
        earlier, found = _starts(tokens[: inside[-1]], run), _starts(ids, run)
        if len(earlier) < len(found) <= len(_starts(tokens, run)):
            return found[len(earlier)] + np.arange(len(run))
    raise InterpError("A span cannot be found among the prompt's tokens: the processor tokenises it another way.")


def _starts(tokens: np.ndarray, run: np.ndarray) -> np.ndarray:
    if len(tokens) < len(run):
        return np.arange(0)
    windows = sliding_window_view(tokens, len(run))
    return np.array([one for one in np.flatnonzero(windows[:, 0] == run[0]) if (windows[one] == run).all()], dtype=int)
