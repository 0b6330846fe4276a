"""Time a sweep of edits on one synthetic prompt of 400 tokens against one nnsight forward pass per edit.

The two take turns: the whole sweep, then a part of nnsight's edits, until nnsight has run every edit. interp starts
each turn from text and an empty store, hashes the weights, and also gives each edit's label mass and KL. nnsight is
handed token ids, and computes the head at the answer position alone.
"""

import argparse
import json
import statistics
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
import torch
from benchmark import ANSWERS, setting, synthetic_prompts, timed

import interp

TOKENS = 400
STRENGTHS = (-2.0, -1.0, -0.5, 0.25, 0.5, 1.0, 2.0)


def ours(model, prompt, vector, grid):
    with tempfile.TemporaryDirectory() as store:
        edits = [model.steer(vector, strength, layers=layer) for layer, strength in grid]
        return interp.Runner(model, store).sweep([prompt], 1, ANSWERS, edits)["log_odds"][1:, 0]


@torch.no_grad()
def with_nnsight(traced, ids, vector, grid):
    scores = []
    for layer, strength in grid:
        with traced.model.trace(input_ids=ids, attention_mask=torch.ones_like(ids), use_cache=False, logits_to_keep=1):
            hidden = traced.layers[layer].input
            hidden[0, -1] += strength * vector.to(hidden)
            logits = traced.head.output[0, -1].save()
        scores.append(float(logits[traced.positive[0]] - logits[traced.negative[0]]))
    return scores


def measure(model, turns):
    (prompt,), traced = synthetic_prompts(model, [TOKENS]), interp.to_nnsight(model, interp.load_study("demo"))
    ids = torch.from_numpy(model.chat.encode(prompt, ANSWERS).ids).long()[None].to(model.device)
    vector = torch.randn(model.anatomy.config.hidden_size, generator=torch.Generator().manual_seed(0))
    grid = [(layer, strength) for layer in range(1, model.n_layers + 1) for strength in STRENGTHS]
    with_nnsight(traced, ids, vector, grid[:1])

    sweeps, forwards, traces = [], [], np.empty(len(grid))
    for turn in range(turns):
        seconds, swept = timed(partial(ours, model, prompt, vector, grid))
        sweeps.append(seconds)
        seconds, traces[turn::turns] = timed(partial(with_nnsight, traced, ids, vector, grid[turn::turns]))
        forwards.append(seconds)
    return {
        "tokens": ids.shape[1],
        "edits": len(grid),
        "sweep_seconds": [round(seconds, 3) for seconds in sweeps],
        "nnsight_seconds": round(sum(forwards), 1),
        "speedup": round(sum(forwards) / statistics.median(sweeps), 1),
        "largest_difference_in_log_odds": float(np.abs(swept - traces).max()),
        "range_of_log_odds": float(np.ptp(traces)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-500M-Instruct")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--turns", type=int, default=7)
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results") / "benchmark_sweep.json")
    args = parser.parse_args()
    model = interp.load_model(args.model, dtype=args.dtype)
    args.out.write_text(json.dumps(setting(model) | measure(model, args.turns), indent=2) + "\n")
    print(args.out.read_text())


if __name__ == "__main__":
    main()
