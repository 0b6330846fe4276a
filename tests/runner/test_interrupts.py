"""An interrupt at any line leaves the model clean, and finished work in the store."""

import ast
import dis
import functools
import random
import sys
from collections import Counter
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import numpy as np
import pytest
import torch
from filelock import FileLock

import interp
from interp.store.shards import Store
from tests.support import tiny
from tests.support.reference import inputs_for, noise_image

POINTS = 4
VECTOR = np.linspace(-1, 1, 32)
PICTURED = "record+drawing"
_LAYERS = tuple(str(Path(interp.__file__).with_name(name)) for name in ("model", "runner", "store"))


def capture(runner, study, condition):
    return interp.capture(runner, study, ["C2", condition], limit=2).hidden


def steered(runner, study, condition):
    with runner.model.steer(VECTOR, layers=[1, 3]):
        return capture(runner, study, condition)


def sweep(runner, study, condition):
    edits = {"steer": runner.model.steer(VECTOR, layers=1), "patch": runner.model.patch("C2", layers=2, head=0)}
    return interp.sweep_edits(runner, study, edits, condition, limit=4).to_frame()["log_odds"].to_numpy()


def replies(runner, study, condition):
    return interp.generate_replies(runner, study, condition, tokens=3, limit=2)["reply"].tolist()


def steered_replies(runner, study, condition):
    with runner.model.steer(VECTOR, layers=1):
        return replies(runner, study, condition)


@functools.cache
def _finally_lines(file):
    blocks = [node.finalbody for node in ast.walk(ast.parse(Path(file).read_bytes())) if isinstance(node, ast.Try)]
    return {line for block in blocks if block for line in range(block[0].lineno, block[-1].end_lineno + 1)}


@functools.cache
def _unguardable(code):
    """Offsets at which no signal is handled, or at which a `with` block has ended and its `__exit__` comes next."""
    steps = list(dis.get_instructions(code))
    return {
        step.offset
        for at, step in enumerate(steps)
        if step.opname in ("NOP", "PUSH_EXC_INFO")
        or (step.opname, step.argval) == ("SWAP", 2)
        or [(one.opname, one.argval) for one in steps[at : at + 3]] == [("LOAD_CONST", None)] * 3
    }


def _is_cleaning_up(frame):
    """Python cannot protect that from an interrupt."""
    while frame.f_code.co_filename != __file__ and frame.f_back:
        file = frame.f_code.co_filename
        if frame.f_code.co_name == "__exit__" or (file.startswith(_LAYERS) and frame.f_lineno in _finally_lines(file)):
            return True
        frame = frame.f_back
    return False


@contextmanager
def visiting(stop=None):
    """Count the visits to each line of ours and of a module's `forward`. `stop` is a line and a visit to interrupt."""
    visits = Counter()

    def line(frame, event, _):
        if event == "line" and frame.f_lasti not in _unguardable(frame.f_code) and not _is_cleaning_up(frame):
            visits[place := (frame.f_code.co_filename, frame.f_lineno)] += 1
            if stop == (place, visits[place]):
                raise KeyboardInterrupt
        return line

    def call(frame, *_):
        return line if frame.f_code.co_filename.startswith(_LAYERS) or frame.f_code.co_name == "forward" else None

    before = sys.gettrace()
    sys.settrace(call)
    try:
        yield visits
    finally:
        sys.settrace(before)


def state_of(model):
    modules = [
        (list(one._forward_hooks), list(one._forward_pre_hooks), [name for name, v in vars(one).items() if callable(v)])
        for one in model.net.modules()
    ]
    return {
        "modules": modules,
        "attention": [one.config._attn_implementation for one in model.net.modules() if hasattr(one, "config")],
        "fingerprint": model.fingerprint(),
        "edits": (model.edits.in_force.edits, model.edits._paused),
        "torch": (torch.is_grad_enabled(), torch._C._len_torch_function_stack()),
        "precision": (torch.backends.mkldnn.matmul.fp32_precision, torch.backends.cudnn.conv.fp32_precision),
        "weights": list(map(id, model.net.parameters())),
    }


@pytest.mark.parametrize(
    ("job", "family", "condition", "dtype", "hooked"),
    [
        (capture, "llama", "C1", torch.bfloat16, False),
        (capture, "qwen2_5_vl", PICTURED, torch.float32, False),
        (steered, "llama", "C1", torch.float32, True),
        (steered, "idefics3", PICTURED, torch.bfloat16, False),
        (sweep, "llama", "C1", torch.float32, False),
        (sweep, "qwen2_5_vl", PICTURED, torch.bfloat16, False),
        (replies, "llama", "C1", torch.bfloat16, False),
        (replies, "qwen2_5_vl", PICTURED, torch.float32, False),
        (steered_replies, "qwen2_5_vl", PICTURED, torch.float32, False),
    ],
)
def test_an_interrupt_at_any_line(job, family, condition, dtype, hooked, demo, tmp_path, monkeypatch):
    net, processor = tiny.build(family)
    # The hooked model computes in float32 from weights in half precision.
    model = interp.load_model(net.to(torch.bfloat16 if hooked else dtype), processor=processor, dtype=dtype)
    stores = (tmp_path / str(n) for n in count())
    if hooked:
        model.anatomy.blocks[0].register_forward_hook(lambda _module, _args, output: output * 1.5)
    prompt = interp.Prompt("Classify.", images=(noise_image(0),) if model.chat.takes_images else ())
    inputs, checks, stored, put = inputs_for(processor, prompt, ""), dict(model.checks), set(), Store.put
    monkeypatch.setattr(Store, "put", lambda self, entries: (put(self, entries), stored.update(entries)))

    def fresh_runner():
        """With an empty store, and with the checks still to run that wait for the first image or reply."""
        stored.clear()
        model.checks = dict(checks)
        return interp.Runner(model, next(stores), token_budget=64)

    expected, logits = job(fresh_runner(), demo, condition), net(**inputs).logits
    before, runner = state_of(model), fresh_runner()
    with visiting() as visits:
        job(runner, demo, condition)

    seeded, rounding = random.Random(0), 1e-4 if dtype == torch.float32 else 0.2
    for place in seeded.sample(sorted(visits), POINTS):
        runner = fresh_runner()
        # A notebook keeps the traceback, so no cleaning up may wait for its frames to be collected.
        with pytest.raises(KeyboardInterrupt) as _kept, visiting((place, seeded.randint(1, visits[place]))):
            job(runner, demo, condition)
        assert state_of(model) == before, place
        assert torch.equal(net(**inputs).logits, logits), place
        assert runner._bar is None and runner._fingerprint is None, place
        for lock in runner.store.glob("*/*/locks/[!.]*"):
            FileLock(lock).acquire(blocking=False).lock.release()

        finished, runner.computed = set(stored), set()
        again = job(runner, demo, condition)
        assert finished <= runner.cached - runner.computed, place
        # What is left runs in other batches, and so with other rounding.
        assert np.ravel(again).tolist() == pytest.approx(np.ravel(expected).tolist(), abs=rounding), place
