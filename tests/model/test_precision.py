"""Default numbers are float32's, on all hardware, with no more memory for weights than the checkpoint has."""

import json
import logging
from functools import partial

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file, save_file

import interp
from interp import Answers, Prompt
from interp.model import loading as devices
from interp.model import precision as half_weights
from tests.support import spies, tiny
from tests.support.reference import LABEL_PAIRS, noise_image, plain_forward

ANSWERS = Answers(*LABEL_PAIRS[0])
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def saved(family, folder, dtype=torch.bfloat16):
    net, processor = tiny.build(family)
    for weight in net.parameters():
        weight.data = weight.data.to(dtype)
    for part in (net, processor):
        part.save_pretrained(folder)
    return folder


@pytest.fixture
def as_on_a_gpu(monkeypatch):
    """Weights are loaded the way they are for a GPU, onto the CPU."""

    def load(folder, **options):
        with monkeypatch.context() as patch:
            patch.setattr("interp.model.loading.is_cpu_only", lambda _: False)
            return interp.load_model(folder, **{"device_map": "cpu"} | options)

    return load


def prompts_for(model):
    texts = ["Patient record: Age: 50", "Patient record: Sex: female" + "\n- Employed: yes" * 9]
    return [*map(Prompt, texts), *[Prompt("Look.", images=(noise_image(0),))] * model.chat.takes_images]


def assert_is_float32(model, full, store):
    prompts, runner = prompts_for(model), interp.Runner(model, store)
    expected = [plain_forward(full.net, full.processor, one, LABEL_PAIRS[0])["log_odds"] for one in prompts]
    np.testing.assert_allclose(runner.read(prompts, len(prompts), ANSWERS).log_odds, expected, atol=2e-4, rtol=0)
    assert model.describe()["dtype"] == "float32" and model.fingerprint() == full.fingerprint()


def weight_bytes(model):
    return sum(one.nbytes for one in model.net.parameters())


def test_a_half_precision_checkpoint_runs_in_float32_on_a_cpu(tmp_path):
    model = interp.load_model(saved("llama", tmp_path), device_map="cpu")
    assert model.net.dtype == model.dtype == torch.float32
    assert interp.load_model(tmp_path, dtype="bfloat16", device_map="cpu").describe()["dtype"] == "bfloat16"


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_weights_stay_in_half_precision_and_give_the_float32_models_numbers(family, as_on_a_gpu, tmp_path):
    folder = saved(family, tmp_path / "model", torch.float16 if family == "gpt2" else torch.bfloat16)
    model, full = as_on_a_gpu(folder), interp.load_model(folder, device_map="cpu")
    assert_is_float32(model, full, tmp_path / "a")
    prompts = prompts_for(model)
    ours, theirs = (
        [
            reply.text
            for reply in interp.Runner(one, tmp_path / name).write(prompts, len(prompts), ANSWERS, 4, free=True)
        ]
        for name, one in (("a", model), ("b", full))
    )
    assert ours == theirs
    assert weight_bytes(model) < 0.51 * weight_bytes(full)
    assert model.doctor()["passed"].tolist() == full.doctor()["passed"].tolist()


@needs_cuda
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_default_on_cuda_is_float32_in_half_the_memory(family, tmp_path):
    folder = saved(family, tmp_path / "model")
    model, full = interp.load_model(folder), interp.load_model(folder, device_map="cpu")
    assert model.device.type == "cuda" and weight_bytes(model) < 0.51 * weight_bytes(full)
    assert_is_float32(model, full, tmp_path / "store")


@pytest.mark.parametrize("kept", ["linear_attn.A_log", "weight"], ids=["a few tensors", "nearly all"])
def test_what_a_checkpoint_holds_in_float32_is_not_rounded(kept, as_on_a_gpu, tmp_path):
    path = saved("qwen3_5", tmp_path / "model") / "model.safetensors"
    exact = load_file(tiny.save("qwen3_5", tmp_path / "exact") / "model.safetensors")
    save_file(load_file(path) | {name: one for name, one in exact.items() if name.endswith(kept)}, path)
    assert json.loads((path.parent / "config.json").read_text())["dtype"] == "bfloat16"
    model, full = as_on_a_gpu(path.parent), interp.load_model(path.parent, device_map="cpu")
    assert_is_float32(model, full, tmp_path / "store")
    assert (weight_bytes(model) < 0.6 * weight_bytes(full)) == (kept != "weight")


def test_a_checkpoint_in_shards_with_offloaded_layers(as_on_a_gpu, tmp_path):
    net, processor = tiny.build("llama")
    net.bfloat16().save_pretrained(tmp_path, max_shard_size="20kB")
    processor.save_pretrained(tmp_path)
    places = dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], "cpu")
    places |= dict.fromkeys(["model.layers.1", "model.layers.2", "model.norm", "lm_head"], "disk")
    model = as_on_a_gpu(tmp_path, device_map=places)
    assert model.net.lm_head.weight.is_meta and model.net.dtype == torch.bfloat16
    assert_is_float32(model, interp.load_model(tmp_path, device_map="cpu"), tmp_path / "store")


def test_an_adapter_on_half_precision_weights(as_on_a_gpu, tmp_path):
    folder = saved("qwen2_5_vl", tmp_path / "model")
    config = LoraConfig(r=2, target_modules=["q_proj", "o_proj"], modules_to_save=["lm_head"], init_lora_weights=False)
    tuned = get_peft_model(interp.load_model(folder, device_map="cpu").net, config)
    tuned.base_model.model.lm_head.modules_to_save["default"].weight.data.mul_(1.001)
    tuned.save_pretrained(adapter := tmp_path / "adapter", save_embedding_layers=False)
    assert_is_float32(as_on_a_gpu(adapter), interp.load_model(adapter, device_map="cpu"), tmp_path / "store")


@pytest.mark.parametrize("family", ["gemma3", "qwen2_5_vl"])
def test_a_model_that_came_in_half_precision_gives_float32s_numbers_and_stays_as_it_is(family, demo, tmp_path):
    full = interp.load_model(saved(family, tmp_path / "model"), device_map="cpu")
    net, processor = tiny.build(family)
    # Casting also rounds the rotary frequencies, and Gemma's embedding scale.
    before = [*net.bfloat16().parameters(), *net.buffers()]
    model, prompts = interp.load_model(net, processor=processor), prompts_for(full)
    got, expected = (interp.Runner(one).read(prompts, 3, ANSWERS).log_odds for one in (model, full))
    np.testing.assert_allclose(got, expected, atol=2e-4)
    assert all(one is other for one, other in zip(before, [*net.parameters(), *net.buffers()], strict=True))

    traced = interp.to_nnsight(model, demo)
    with traced.model.trace(**next(traced.prompts("C1", 2)).inputs):
        last = traced.layers[-1].input[0, -1].save()
    assert float(traced.log_odds(last)) == pytest.approx(interp.capture(full, demo, limit=2).log_odds[0, 0], abs=2e-4)


def test_no_large_weight_is_widened_whole(monkeypatch):
    monkeypatch.setattr(half_weights, "_MOST_WIDENED", 2000)
    table, sizes = torch.randn(500, 32).bfloat16(), []

    wide, ids = torch.nn.Parameter(half_weights.Widened(table), requires_grad=False), torch.tensor([[3, 7]])
    with monkeypatch.context() as patch, torch.no_grad():
        patch.setattr(torch.Tensor, "float", lambda one: sizes.append(one.numel()) or one.to(torch.float32))
        got = torch.nn.functional.linear(torch.nn.functional.embedding(ids, wide), wide)
    torch.testing.assert_close(got, table.float()[ids] @ table.float().T)
    assert 1000 <= max(sizes) <= 2000


def test_tf32_and_autocast_are_off_while_the_model_runs_and_back_afterwards(tiny_model, monkeypatch, request):
    model, seen = tiny_model("qwen2_5_vl"), set()
    kernels = torch.backends.cudnn.conv, torch.backends.cuda.matmul, torch.backends.mkldnn.matmul

    def state():
        return (*(one.fp32_precision for one in kernels), torch.is_autocast_enabled("cpu"))

    for kernel, precision in zip(kernels, ("tf32", "tf32", "bf16"), strict=True):
        request.addfinalizer(partial(setattr, kernel, "fp32_precision", kernel.fp32_precision))
        kernel.fp32_precision = precision
    spies.before_calls(
        monkeypatch, [model.net.model.visual.patch_embed, model.net.lm_head], lambda _: seen.add(state())
    )
    with torch.autocast("cpu"):
        interp.Runner(model).read(prompts_for(model), 3, ANSWERS)
        assert state() == ("tf32", "tf32", "bf16", True)
    assert seen == {("ieee", "ieee", "ieee", False)}


@pytest.mark.parametrize("driver, hidden, is_told", [(True, False, True), (True, True, False), (False, False, False)])
def test_a_gpu_that_torch_cannot_drive_is_named(driver, hidden, is_told, tmp_path, monkeypatch, caplog):
    if driver:
        (tmp_path / "nvidia-smi").touch(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "" if hidden else "0")
    for backend in (torch.cuda, torch.backends.mps):
        monkeypatch.setattr(backend, "is_available", lambda: False)
    devices._tell_of_an_idle_gpu.cache_clear()
    with caplog.at_level(logging.WARNING):
        assert devices.best_device_map() == "cpu"
    assert ("cannot use it, so the model runs on the CPU" in caplog.text) == is_told


def test_torchs_older_switches_can_be_read_while_the_model_runs(tiny_model, request):
    request.addfinalizer(partial(torch.set_float32_matmul_precision, torch.get_float32_matmul_precision()))
    torch.set_float32_matmul_precision("high")
    with tiny_model().computing():
        assert not (torch.backends.cuda.matmul.allow_tf32 or torch.backends.cudnn.allow_tf32)
    assert torch.backends.cuda.matmul.allow_tf32 and torch.backends.cudnn.allow_tf32
