"""No prompt is computed twice, and nothing finished is lost."""

import errno
import os
import signal
import stat
import subprocess
import sys

import numpy as np
import pytest
import torch

import interp
from interp import Answers, InterpError, Prompt
from interp.model.checks import CPU_KERNELS
from interp.model.fast.prefix import SharedPrefixPass
from interp.store.private import write_private
from tests.support import spies, tiny
from tests.support.reference import noise_image
from tests.support.stores import PROMPTS, run, shards


def test_a_second_run_reads_the_same_numbers_without_a_forward_pass(tiny_model, tmp_path, monkeypatch):
    model = tiny_model()
    first, counts = run(model, tmp_path, PROMPTS + PROMPTS[:2])
    assert counts == (12, 0)
    passes = spies.widths(monkeypatch, model.anatomy.blocks[0])
    second, counts = run(model, tmp_path, PROMPTS[::-1])
    assert counts == (0, 12) and not passes
    np.testing.assert_array_equal(second.hidden[::-1], first.hidden[:12])
    np.testing.assert_array_equal(second.log_odds[::-1], first.log_odds[:12])
    np.testing.assert_array_equal(first.log_odds[12:], first.log_odds[:2])


def test_other_labels_at_the_same_position_reuse_the_activations(tiny_model, tmp_path):
    first, _ = run(tiny_model(), tmp_path)
    swapped, counts = run(tiny_model(), tmp_path, answers=Answers("Control", "Major Depressive Disorder"))
    assert counts == (0, 12)
    np.testing.assert_allclose(swapped.log_odds, -first.log_odds, atol=1e-6)


def test_windows_do_not_change_results(tiny_model, tmp_path, monkeypatch):
    whole, _ = run(tiny_model(), tmp_path / "a", PROMPTS * 2)
    monkeypatch.setattr("interp.runner.runner._WINDOW_PROMPTS", 5)
    windowed, counts = run(tiny_model(), tmp_path / "b", PROMPTS * 2)
    assert counts == (12, 0)
    np.testing.assert_allclose(windowed.log_odds, whole.log_odds, atol=1e-5)


@pytest.mark.parametrize(
    "change",
    [
        lambda net: net.model.layers[1].mlp.up_proj.weight.data[3, 5].add_(1e-3),
        lambda net: net.to(torch.bfloat16),
        lambda net: setattr(net.config, "rms_norm_eps", 0.1),
    ],
    ids=["one weight", "dtype", "config"],
)
def test_a_model_that_changes_after_loading_gets_new_keys(change, tmp_path):
    net, processor = tiny.build("llama")
    model = interp.load_model(net, processor=processor)
    run(model, tmp_path)
    change(net)
    assert run(model, tmp_path)[1] == (12, 0)


def test_shortcuts_are_checked_again_in_a_new_dtype(tmp_path):
    net, processor = tiny.build("llama")
    model = interp.load_model(net, processor=processor)
    before = model.checks[CPU_KERNELS]
    net.bfloat16()
    run(model, tmp_path)
    halved = interp.load_model(net, processor=processor, dtype="bfloat16")
    assert model.checks[CPU_KERNELS] == halved.checks[CPU_KERNELS] != before


def test_the_same_weights_share_keys_wherever_they_are_saved(tmp_path):
    first, second = (interp.load_model(tiny.save("llama", tmp_path / name), dtype="float32") for name in "ab")
    run(first, tmp_path / "store")
    assert run(second, tmp_path / "store")[1] == (0, 12)


def test_pixels_are_part_of_the_key(tiny_model, tmp_path):
    prompts = [Prompt("Look.", images=(noise_image(seed),)) for seed in (0, 1, 0)]
    read, counts = run(tiny_model("idefics3"), tmp_path, prompts)
    assert counts == (2, 0)
    assert read.log_odds[0] == read.log_odds[2] != read.log_odds[1]


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data[:-9] + bytes([data[-9] ^ 1]) + data[-8:],
        lambda data: data[: len(data) // 2],
        lambda data: b"",
        lambda data: data[:8] + b"?" + data[9:],
    ],
    ids=["one bit", "truncated", "empty", "header"],
)
def test_a_damaged_shard_is_recomputed(tiny_model, tmp_path, damage, caplog):
    first, _ = run(tiny_model(), tmp_path, budget=1)
    victim = shards(tmp_path)[0]
    victim.write_bytes(damage(victim.read_bytes()))
    second, counts = run(tiny_model(), tmp_path)
    assert counts == (1, 11) and "damaged" in caplog.text
    np.testing.assert_allclose(second.log_odds, first.log_odds, atol=1e-5)
    assert run(tiny_model(), tmp_path)[1] == (0, 12)


def test_a_full_disk_is_a_clear_error_and_loses_nothing(tiny_model, tmp_path, monkeypatch):
    def sync(_descriptor):
        if len(shards(tmp_path)) == 3:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(InterpError, match="is full"):
        patch.setattr(os, "fsync", sync)
        run(tiny_model(), tmp_path, budget=1)
    assert not list(tmp_path.rglob("*.partial"))
    assert run(tiny_model(), tmp_path)[1] == (9, 3)


WORKER = """
import os, signal, sys, time, interp
from pathlib import Path
from interp.store.shards import Store
from tests.support.stores import run
folder, store, mode = sys.argv[1], Path(sys.argv[2]), sys.argv[3]
model, put = interp.load_model(folder, dtype="float32"), Store.put
def slow_put(self, entries):
    put(self, entries)
    if mode == "die" and len(list(store.rglob("*.safetensors"))) == 5:
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.05)
Store.put = slow_put
(store / f"ready-{mode}").touch()
for _ in range(6000):
    if mode == "die" or len(list(store.glob("ready-*"))) == 2:
        break
    time.sleep(0.01)
read, counts = run(model, store, budget=1)
print(counts[0], *read.log_odds)
"""


def worker(request, *arguments):
    command = [sys.executable, "-c", WORKER, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, cwd=request.config.rootpath)


def test_a_killed_run_resumes(model_folder, tmp_path, request):
    with worker(request, model_folder, tmp_path, "die") as process:
        assert process.wait(120) == -signal.SIGKILL
    assert run(interp.load_model(model_folder, dtype="float32"), tmp_path)[1] == (7, 5)


def test_two_processes_share_a_store_and_the_work(model_folder, tmp_path, request):
    processes = [worker(request, model_folder, tmp_path, name) for name in "ab"]
    first, second = (process.communicate(timeout=180)[0].split() for process in processes)
    assert int(first[0]) + int(second[0]) == 12
    assert first[1:] == second[1:] and len(first) == 13


@pytest.mark.parametrize("error", [torch.OutOfMemoryError("CUDA"), RuntimeError("can't allocate memory")])
def test_the_batch_is_halved_when_memory_runs_out(tiny_model, tmp_path, monkeypatch, error):
    model, sizes = tiny_model(), []
    expected, _ = run(model, tmp_path / "a")
    call = SharedPrefixPass.__call__

    def counted(self, batch):
        sizes.append(len(batch))
        return call(self, batch)

    def fails_midway(_):
        if sizes[-1] > 3:
            raise error

    monkeypatch.setattr(SharedPrefixPass, "__call__", counted)
    spies.before_calls(monkeypatch, model.anatomy.blocks[-1:], fails_midway)
    got, _ = run(model, tmp_path / "b", budget=10_000)
    assert sizes == [12, 6, 3, 3, 3, 3]
    np.testing.assert_allclose(got.log_odds, expected.log_odds, atol=1e-5)

    spies.before_calls(monkeypatch, model.anatomy.blocks[:1], lambda _: torch.empty(2**60, dtype=torch.uint8))
    with pytest.raises(InterpError, match="Out of memory on a single prompt"):
        run(model, tmp_path / "c")


def test_overflow_is_refused_and_not_stored(tmp_path):
    net, processor = tiny.build("llama")
    model = interp.load_model(net, processor=processor)
    net.model.layers[1].mlp.down_proj.weight.data[0] = torch.inf
    with pytest.raises(InterpError, match="overflow"):
        run(model, tmp_path)
    assert not shards(tmp_path)


def test_the_store_and_per_patient_files_are_private_and_ignored(tiny_model, tmp_path):
    subprocess.run(["git", "init", "-q", tmp_path], check=True)
    (tmp_path / ".gitignore").write_text("mine.txt")
    for name in ("mine.txt", "tracked.txt"):
        (tmp_path / name).touch()
    run(tiny_model(), tmp_path)
    write_private(tmp_path / "scores [1].csv", b"secret")
    write_private(tmp_path / "new" / "scores.csv", b"secret")
    private = [tmp_path / "v1", *(tmp_path / "v1").rglob("*"), tmp_path / "new", tmp_path / "scores [1].csv"]
    assert all(stat.S_IMODE(path.stat().st_mode) & 0o077 == 0 for path in private)
    status = subprocess.check_output(["git", "status", "--porcelain", "-uall"], cwd=tmp_path, text=True)
    assert status.splitlines() == ["?? .gitignore", "?? tracked.txt"]
