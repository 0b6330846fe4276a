"""The logit lens over the whole vocabulary: what the model would say if it stopped at a layer."""

from collections.abc import Sequence

import pandas as pd
import torch

from interp.errors import InterpError, check_layer
from interp.model.model import Model
from interp.runner.runner import Runner
from interp.scaffold.captured import Captured

# The logits of this many patients are held at once.
_ROWS = 256


def top_tokens(
    model: Model | Runner, captured: Captured, layer: int, contrast: Sequence[str] | None = None, *, count: int = 10
) -> pd.DataFrame:
    """`condition`, `rank`, `token` and `probability`: the mean over the fitting patients, through the lens.

    It reads the captured activations, and runs only the model's final norm and head.
    """
    runner = Runner.of(model, None)
    if runner.fingerprint() != captured.origin.fingerprint:
        raise InterpError("The activations were captured from other weights, or in another dtype, than this model has.")
    check_layer(layer, captured.n_layers)
    if count < 1:
        raise InterpError(f"Ask for at least one token, not {count}.")
    names, rows, patients = captured.pair(contrast, fitting=True)
    found = []
    for name, row in zip(names, rows, strict=True):
        parts = torch.from_numpy(captured.hidden[row, patients, layer]).split(_ROWS)
        mean = torch.stack([runner.model.head.logits(part).softmax(-1).sum(0) for part in parts]).sum(0) / len(patients)
        values, tokens = mean.topk(min(count, len(mean)))
        for rank, (token, value) in enumerate(zip(tokens.tolist(), values.tolist(), strict=True), 1):
            found.append((name, rank, runner.model.chat.tokenizer.decode([token]), value))
    return pd.DataFrame(found, columns=["condition", "rank", "token", "probability"])
