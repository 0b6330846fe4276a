"""Batched generation and the cache of encoded images, against plain `generate`."""

import functools

import numpy as np
import pytest
import torch

import interp
from interp import Answers, Prompt
from interp.model import checks
from interp.model.fast import decoding
from interp.runner import batching
from tests.support import spies, tiny
from tests.support.reference import LABEL_PAIRS, inputs_for, noise_image

ANSWERS = Answers(*LABEL_PAIRS[0])
TOKENS = 20
assert TOKENS > tiny.WINDOW


def prompts_for(model):
    texts = ["Patient record: Age: 50", "Patient record: Age: 51, Sex: female, Employed: yes", "Hours of sleep: 7", "x"]
    prompts = [Prompt(text, "You are a clinical assistant.") for text in texts]
    if model.chat.takes_images:
        images = [noise_image(0), noise_image(1, (50, 90)), noise_image(0)]
        prompts += [Prompt(text, images=(image,)) for text, image in zip(texts, images, strict=False)]
    return prompts


def plain_tokens(net, processor, prompt):
    inputs = {name: value.to(net.device) for name, value in inputs_for(processor, prompt, "").items()}
    return net.generate(**inputs, max_new_tokens=TOKENS, do_sample=False)[0, inputs["input_ids"].shape[1] :].tolist()


def assert_same_as_generate(model, prompts, **options):
    written = interp.Runner(model, **options).write(prompts, len(prompts), ANSWERS, TOKENS, free=True)
    stops = np.atleast_1d(model.net.generation_config.eos_token_id)
    for prompt, got in zip(prompts, written, strict=True):
        tokens = plain_tokens(model.net, model.processor, prompt)
        ended = tokens[-1] in stops
        assert (got.text, got.cut_off) == (model.chat.decode(tokens[:-1] if ended else tokens), not ended)
    return written


def with_early_ends(family, device="cpu"):
    """A random model never stops, so a token that some replies hold becomes an end token."""
    net, processor = tiny.build(family)
    model = interp.load_model(net.to(device), processor=processor)
    prompts = prompts_for(model)
    replies = [plain_tokens(net, processor, prompt) for prompt in prompts]
    spread = {token: len({reply.index(token) if token in reply else -1 for reply in replies}) for token in replies[0]}
    net.generation_config.eos_token_id = [2, max(spread, key=spread.get)]
    return model, prompts


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_replies_are_those_of_generate(family):
    model, prompts = with_early_ends(family)
    written = assert_same_as_generate(model, prompts)
    assert not all(one.cut_off for one in written)
    batched = [checks.BATCHED_REPLIES, *[checks.IMAGE_REPLIES] * model.chat.takes_images]
    assert all(map(model._uses, batched)) == (family not in ("gemma2", "lfm2", "phi3", "qwen3_5", "llama4", "mllama"))
    assert not model.is_hooked()


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
@pytest.mark.parametrize("family", ["qwen2_5_vl", "gemma3"])
def test_replies_on_cuda(family):
    model, prompts = with_early_ends(family, "cuda")
    assert_same_as_generate(model, prompts)
    assert model._uses(checks.BATCHED_REPLIES)


def test_a_batch_is_one_pass_a_token_and_a_shared_prefix_is_computed_once(tiny_model, monkeypatch):
    model = tiny_model("llama")
    model.doctor()
    widths = spies.widths(monkeypatch, model.anatomy.blocks[0])
    prompts = [Prompt("Patient record: " * 40 + str(age)) for age in range(8)]
    interp.Runner(model).write(prompts, 8, ANSWERS, 5, free=True)
    assert widths[1:] == [8] * 5
    assert widths[0] < 2 * len(model.chat.encode_open(prompts[0], 0))


def test_small_batches_and_lack_of_memory_change_nothing(monkeypatch):
    model, prompts = with_early_ends("qwen2_5_vl")
    model.doctor()
    sizes, start = [], decoding._Rows.__init__

    def scarce(self, lengths, *rest):
        sizes.append(len(lengths))
        if len(lengths) > 2:
            raise torch.OutOfMemoryError("out of memory")
        start(self, lengths, *rest)

    monkeypatch.setattr(decoding._Rows, "__init__", scarce)
    monkeypatch.setattr(batching, "_CPU_BYTES", 300 * decoding.bytes_per_token(model.anatomy))
    assert_same_as_generate(model, prompts, token_budget=16)
    assert 2 < sizes[0] < len(prompts)


def test_a_checkpoint_that_bans_tokens_goes_through_generate():
    model, prompts = with_early_ends("llama")
    model.net.generation_config.suppress_tokens = plain_tokens(model.net, model.processor, prompts[0])[:1]
    assert_same_as_generate(model, prompts)


def test_wrong_positions_fail_the_check(monkeypatch):
    model, prompts = with_early_ends("qwen2_5_vl")
    prefill = decoding.BatchedDecoder._prefill
    monkeypatch.setattr(decoding.BatchedDecoder, "_prefill", lambda *args: prefill(*args) * 0)
    assert_same_as_generate(model, prompts)
    assert model._uses(checks.BATCHED_REPLIES)
    assert not model.checks[checks.IMAGE_REPLIES].passed


@pytest.mark.parametrize("family", sorted(tiny.VLMS.keys() - {"mllama"}))
def test_a_repeated_image_is_encoded_once(family, tiny_model, monkeypatch):
    model = tiny_model(family)
    model.doctor()
    calls, owner = [], type(model.net if family == "llama4" else model.net.base_model)
    encode = owner.get_image_features
    counted = functools.wraps(encode)(lambda *args, **kw: calls.append(1) or encode(*args, **kw))
    monkeypatch.setattr(owner, "get_image_features", counted)
    runner, prompts = interp.Runner(model), prompts_for(model)
    runner.write(prompts, len(prompts), ANSWERS, 2, free=True)
    runner.read(prompts, len(prompts), ANSWERS)
    assert len(calls) == 2
    assert "get_image_features" not in vars(model.net.base_model)


def test_encoded_images_do_not_outlive_their_weights(tmp_path):
    net, processor = tiny.build("idefics3")
    model = interp.load_model(net, processor=processor)
    runner, prompts = interp.Runner(model), prompts_for(model)[-1:]
    before = runner.read(prompts, 1, ANSWERS).log_odds
    with torch.no_grad():
        net.model.connector.modality_projection.proj.weight.neg_()
    after = runner.read(prompts, 1, ANSWERS).log_odds
    assert abs(after - before) > 1e-3
    assert after == pytest.approx(interp.Runner(model, tmp_path / "other").read(prompts, 1, ANSWERS).log_odds)
