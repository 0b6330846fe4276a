"""Time capture against the paper's recipe, a plain forward pass and nnsight; then measure peak memory.

The prompts are synthetic: random words, of an exact length, whose first 100 tokens are common. Every method
runs in this process on the same weights, in turns, since a shared machine's speed drifts. interp starts each
turn from text and an empty store; the others are handed token ids, and write nothing to disk.
"""

import argparse
import json
import platform
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path

import numpy as np
import torch

import interp

COMMON = 100
NEW_TOKENS = 64
ANSWERS = interp.Answers("Major Depressive Disorder", "Control")
# Tokens per prompt, and prompts per turn for the recipe and for everything else.
SIZES = {400: (2, 24), 2000: (1, 4)}


def synthetic_prompts(model, lengths):
    tokenizer, random = model.chat.tokenizer, np.random.default_rng(0)
    words = [word for word in map(tokenizer.decode, range(1000, 9000)) if word[:1] == " " and word[1:].isalpha()]
    words = [word for word in words if len(tokenizer.encode(word, add_special_tokens=False)) == 1]

    def encode(parts):
        return model.chat.encode(interp.Prompt("Read" + "".join(parts)), ANSWERS).ids

    first, second = encode(words[:1]), encode(words[1:2])
    header = int(np.argmax(first != second))
    common = list(random.choice(words, COMMON - header))
    prompts = []
    for own_word, length in zip(random.permutation(words), lengths, strict=False):
        parts = [*common, own_word, *random.choice(words, length - len(first) - len(common))]
        assert len(encode(parts)) == length
        prompts.append(interp.Prompt("Read" + "".join(parts)))
    return prompts


def ours(model, prompts):
    with tempfile.TemporaryDirectory() as store:
        return torch.from_numpy(interp.Runner(model, store).read(prompts, len(prompts), ANSWERS).hidden[:, -2])


@torch.no_grad()
def recipe(model, ids):
    options = {"do_sample": False, "output_scores": True, "output_hidden_states": True, "return_dict_in_generate": True}
    outputs = (
        model.net.generate(
            input_ids=row,
            attention_mask=torch.ones_like(row),
            min_new_tokens=NEW_TOKENS,
            max_new_tokens=NEW_TOKENS,
            **options,
        )
        for row in ids.split(1)
    )
    return torch.cat([output.hidden_states[0][-2][:, -1].cpu() for output in outputs])


@torch.no_grad()
def plain(model, ids):
    options = {"output_hidden_states": True, "use_cache": False, "logits_to_keep": 1}
    return torch.cat([model.net(input_ids=row, **options).hidden_states[-2][:, -1].cpu() for row in ids.split(1)])


@torch.no_grad()
def with_nnsight(traced, path, ids, batch):
    """Equal lengths need no padding, and the trace stops before the head."""
    blocks, results = traced.get(path), []
    for rows in ids.split(batch):
        layers = []
        with traced.trace(input_ids=rows, attention_mask=torch.ones_like(rows), use_cache=False) as tracer:
            for block in blocks:
                layers.append(block.output[:, -1].cpu().clone())
            tracer.stop()
        results.append(layers[-2])
    return torch.cat(results)


def timed(work):
    start = time.perf_counter()
    result = work()
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter() - start, result


def matmul_peak(model):
    """The best rate, in FLOP/s, that any backend sustains on a large product for half a second."""
    size = 2048 if model.device.type == "cpu" else 8192
    x = torch.randn(size, size, device=model.device).to(model.net.dtype)
    products = [lambda: x @ x.T]
    if model.device.type == "cpu":
        weight = torch.ops.mkldnn._reorder_linear_weight(x, size)
        products.append(lambda: torch.ops.mkldnn._linear_pointwise(x, weight, None, "none", [], ""))
    rates = []
    for product in products:
        product()
        seconds = []
        while sum(seconds) < 0.5:
            seconds.append(timed(product)[0])
        rates.append(2 * size**3 / statistics.mean(seconds))
    return max(rates)


def decoder_flops(model, length, shared, whole_last_block):
    """Products in the blocks for one prompt: linear layers, and the causal half of attention."""
    config, blocks = model.anatomy.config, model.anatomy.blocks
    per_token = 2 * sum(weight.numel() for weight in blocks[0].parameters() if weight.ndim == 2)
    width = config.num_attention_heads * getattr(config, "head_dim", config.hidden_size // config.num_attention_heads)
    block = per_token * (length - shared) + 2 * width * (length**2 - shared**2)
    return block * (len(blocks) if whole_last_block else len(blocks) - 1)


def compare(model, traced, length, rounds):
    few, many = SIZES[length]
    prompts = synthetic_prompts(model, [length] * many)
    ids = torch.from_numpy(np.stack([model.chat.encode(one, ANSWERS).ids for one in prompts])).long().to(model.device)
    assert int((ids == ids[0]).all(0).int().argmin()) == COMMON
    path = next(name for name, module in model.net.named_modules() if module is model.anatomy.blocks[0])
    nnsight = partial(with_nnsight, traced, path.rpartition(".")[0], ids)
    methods = {"interp": partial(ours, model, prompts), "plain": partial(plain, model, ids)}
    methods |= {f"nnsight, batch {size}": partial(nnsight, size) for size in (1, 2, 4, 8, 24) if size <= many}
    methods |= {"recipe": partial(recipe, model, ids[:few])}

    expected = plain(model, ids).float()
    seconds, peaks = {name: [] for name in methods}, []
    for _ in range(rounds):
        for name, method in methods.items():
            peaks.append(matmul_peak(model))
            elapsed, hidden = timed(method)
            error = (hidden.float() - expected[: len(hidden)]).norm() / expected[: len(hidden)].norm()
            assert error < 0.05, f"{name} computed something else"
            seconds[name].append(elapsed / len(hidden))
            print(f"{length} tokens, {name}: {seconds[name][-1]:.3f} s a prompt", file=sys.stderr)
    median, peak = {name: statistics.median(times) for name, times in seconds.items()}, statistics.median(peaks)
    fastest = min((name for name in median if name.startswith("nnsight")), key=median.get)
    ours_flops = (
        decoder_flops(model, length, 0, False) + (many - 1) * decoder_flops(model, length, COMMON, False)
    ) / many
    return {
        "seconds_per_prompt": {name: round(value, 3) for name, value in median.items()},
        "turns": {name: [round(value, 3) for value in times] for name, times in seconds.items()},
        "speedup": {name: round(median[name] / median["interp"], 2) for name in ("recipe", "plain", fastest)},
        "matmul_peak_gflops": round(peak / 1e9),
        "share_of_peak": {
            "interp": round(ours_flops / median["interp"] / peak, 2),
            "plain": round(decoder_flops(model, length, 0, True) / median["plain"] / peak, 2),
        },
    }


def capture_and_report_peak(model, units):
    """Lengths vary, as in a cohort, so that anything cached per shape would show."""
    prompts = synthetic_prompts(model, np.random.default_rng(0).integers(300, 401, 2 * units))
    with tempfile.TemporaryDirectory() as store:
        interp.capture_prompts(model, {"first": prompts[::2], "second": prompts[1::2]}, ANSWERS, store=store)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    print(round(peak / 2**20))


def setting(model):
    processor = (
        torch.cuda.get_device_name() if model.device.type == "cuda" else torch.cpu.get_capabilities()["cpu_name"]
    )
    return {
        "prompts": "synthetic",
        "model": model.describe(),
        "hardware": f"{processor}, {torch.get_num_threads()} threads, {platform.machine()}",
        "versions": {name: version(name) for name in ("torch", "transformers", "nnsight")},
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolVLM-500M-Instruct")
    parser.add_argument("--dtype", default="auto")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--lengths", type=int, nargs="*", default=list(SIZES), choices=list(SIZES))
    parser.add_argument("--cohorts", type=int, nargs="*", default=[20, 200], help="patients, for peak memory")
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results") / "benchmark.json")
    parser.add_argument("--peak-for", type=int, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.peak_for:
        return capture_and_report_peak(interp.load_model(args.model, dtype=args.dtype), args.peak_for)

    # A process's peak never falls, and a child inherits it: so each cohort gets its own, before anything is loaded.
    command = [sys.executable, __file__, "--model", args.model, "--dtype", args.dtype, "--peak-for"]
    memory = {units: int(subprocess.check_output([*command, str(units)])) for units in args.cohorts}

    from nnsight import TransformersModel

    model = interp.load_model(args.model, dtype=args.dtype)
    traced = TransformersModel(model.net, task="image-text-to-text", processor=model.processor)
    assert not model.is_hooked()
    results = setting(model) | {
        "tokens": {length: compare(model, traced, length, args.rounds) for length in args.lengths},
        "peak_memory_mb_by_patients": memory,
    }
    args.out.parent.mkdir(parents=True, exist_ok=True)
    args.out.write_text(json.dumps(results, indent=2) + "\n")
    return print(args.out.read_text())


if __name__ == "__main__":
    main()
