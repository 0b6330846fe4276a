"""Time batched generation against plain `generate`, one prompt at a time, and compare their text.

The prompts are those of 32 NHANES patients under C2, with the tables in $INTERP_TEST_DATA/nhanes. Replies are free, and
end where the model ends them. interp runs before, between and after the two halves of the plain run, since a shared
machine's speed drifts. It starts each turn from text and an empty store; `generate` is handed token ids.
"""

import json
import os
import platform
import statistics
import tempfile
import time
from importlib.metadata import version
from pathlib import Path

import torch

import interp

MODEL, PATIENTS, TOKENS = "HuggingFaceTB/SmolVLM-500M-Instruct", 32, 128
RESULT = Path(__file__).parent / "results" / "benchmark_generation.json"


def ours(model, prompts, answers):
    start = time.perf_counter()
    with tempfile.TemporaryDirectory() as store:
        written = interp.Runner(model, store).write(prompts, len(prompts), answers, TOKENS, free=True)
    return time.perf_counter() - start, [one.text for one in written]


def plain(model, prompts):
    rows = [torch.tensor(model.chat.encode_open(one, TOKENS).ids, device=model.device).long()[None] for one in prompts]
    start = time.perf_counter()
    outputs = [
        model.net.generate(input_ids=row, attention_mask=torch.ones_like(row), max_new_tokens=TOKENS, do_sample=False)
        for row in rows
    ]
    return time.perf_counter() - start, [out[0, row.shape[1] :] for row, out in zip(rows, outputs, strict=True)]


def main():
    study = interp.load_study("nhanes-depression", Path(os.environ["INTERP_TEST_DATA"]) / "nhanes")
    model = interp.load_model(MODEL, dtype="float32")
    prompts = list(study.prompts(study.patients(PATIENTS), study.condition("C2")))
    turns, halves = [ours(model, prompts, study.answers)], []
    for half in (prompts[: PATIENTS // 2], prompts[PATIENTS // 2 :]):
        halves.append(plain(model, half))
        turns.append(ours(model, prompts, study.answers))
    replies = [reply for _, half in halves for reply in half]
    texts = [model.processor.decode(reply, skip_special_tokens=True) for reply in replies]
    seconds, plain_seconds = statistics.median(one for one, _ in turns), sum(one for one, _ in halves)
    result = {
        "model": MODEL,
        "dtype": "float32",
        "device": str(model.device),
        "threads": torch.get_num_threads(),
        "cpu": f"{platform.machine()} {torch.backends.cpu.get_cpu_capability()}",
        "versions": {name: version(name) for name in ("torch", "transformers")},
        "patients": PATIENTS,
        "mean_prompt_tokens": round(statistics.mean(len(model.chat.encode_open(one, 0)) for one in prompts)),
        "mean_reply_tokens": round(statistics.mean(map(len, replies))),
        "token_limit": TOKENS,
        "interp_seconds": [round(one, 1) for one, _ in turns],
        "generate_seconds": round(plain_seconds, 1),
        "times_faster": round(plain_seconds / seconds, 2),
        "same_text": min(sum(a == b for a, b in zip(got, texts, strict=True)) for _, got in turns),
    }
    RESULT.write_text(json.dumps(result, indent=2) + "\n")
    print(json.dumps(result, indent=2))


if __name__ == "__main__":
    main()
