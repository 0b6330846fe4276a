"""The tuned path against plain transformers, and the traps that other tools have hit."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp import Answers, Prompt
from interp.model import checks
from interp.model.encoded import Encoded
from interp.model.fast.kernels import cpu_attention
from interp.model.fast.prefix import SharedPrefixPass
from interp.model.hooks import only_rows, watch_residual
from interp.model.passes import PlainPass
from tests.support import spies, tiny
from tests.support.reference import LABEL_PAIRS, noise_image, plain_forward

SYSTEM = "You are a clinical assistant."
RECORDS = [
    "Patient record:\n- Sex: female\n- Age: 61",
    "Patient record:\n- Sex: female\n- Age: 34\n- Hours of sleep: 7",
    "Patient record:\n- Sex: male" + "\n- Employed: yes" * 30,
    "A quite different opening.",
    "Patient record:\n- Sex: female",
]
ANSWERS = Answers(*LABEL_PAIRS[0])
needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def mixed_prompts(model, options=None):
    prompts = [Prompt(record, SYSTEM) for record in RECORDS]
    if model.chat.takes_images:
        pictures = [(noise_image(0),), (noise_image(1, (90, 40)),), (noise_image(2), noise_image(3))]
        for record, images in zip((0, 0, 2), pictures, strict=True):
            prompts.insert(2 * record + 1, Prompt(RECORDS[record], SYSTEM, images, options or {}))
        # A whole image that is shared, the first of two, and the paper's order.
        for images, position in (
            (pictures[0], "first"),
            ((noise_image(2), noise_image(4)), "first"),
            (pictures[0], "last"),
        ):
            prompts.append(Prompt(RECORDS[1], SYSTEM, images, options or {}, image_position=position))
    return prompts


def read(model, prompts, answers=ANSWERS, store=None, budget=None):
    return interp.Runner(model, store, token_budget=budget).read(prompts, len(prompts), answers)


def assert_equals_plain(model, labels, tmp_path, prompts):
    expected = [plain_forward(model.net, model.processor, prompt, labels) for prompt in prompts]
    assert np.ptp([one["log_odds"] for one in expected]) > 0.02, "the prompts must matter, or nothing is tested"
    for seed, budget in enumerate((4096, 70, 1)):
        order = np.random.default_rng(seed).permutation(len(prompts))
        got = read(model, [prompts[i] for i in order], Answers(*labels), tmp_path / str(seed), budget)
        np.testing.assert_allclose(got.log_odds, [expected[i]["log_odds"] for i in order], atol=2e-4, rtol=0)
        np.testing.assert_allclose(got.label_mass, [expected[i]["label_mass"] for i in order], rtol=1e-3)


@pytest.mark.parametrize("labels", LABEL_PAIRS, ids=["mdd", "cognition"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_tuned_path_equals_plain_transformers(tiny_model, family, labels, tmp_path):
    model = tiny_model(family)
    assert_equals_plain(model, labels, tmp_path, mixed_prompts(model))


@needs_cuda
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_tuned_path_equals_plain_transformers_on_cuda(family, tmp_path):
    net, processor = tiny.build(family)
    model = interp.load_model(net.cuda(), processor=processor)
    with torch.backends.cudnn.flags(allow_tf32=False):
        assert_equals_plain(model, LABEL_PAIRS[0], tmp_path, mixed_prompts(model))


@pytest.mark.parametrize("labels", LABEL_PAIRS, ids=["mdd", "cognition"])
@pytest.mark.usefixtures("real_data")
def test_tuned_path_equals_plain_transformers_on_real_weights(labels, tmp_path):
    model = interp.load_model("HuggingFaceTB/SmolVLM-256M-Instruct", dtype="float32", device_map="cpu")
    assert_equals_plain(model, labels, tmp_path, mixed_prompts(model, {"do_image_splitting": False})[:4])
    assert model.checks[checks.SHARED_PREFIX].passed and model.checks[checks.IMAGE_PREFIX].passed
    assert model.chat.text(Prompt("Hi"), ANSWERS).endswith('Hi<end_of_utterance>\nAssistant: {"category": "')


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_each_family_gets_the_shortcuts_that_are_exact_for_it(tiny_model, family):
    used = set(tiny_model(family).doctor().query("passed")["name"]) - {checks.LENS, checks.CPU_KERNELS}
    exceptions = {name: {checks.PADDED_BATCHES} for name in ("gemma2", "lfm2", "qwen3_5")}
    exceptions |= {"phi3": set(), "llama4": set(), "mllama": {checks.SHARED_PREFIX}}
    usual = {checks.SHARED_PREFIX, checks.BATCHED_REPLIES}
    usual |= {checks.IMAGE_PREFIX, checks.IMAGE_REPLIES} if family in tiny.VLMS else set()
    assert used == exceptions.get(family, usual)


def test_a_shortcut_that_runs_but_gives_another_result_is_dropped(tmp_path):
    net, processor = tiny.build("llama")
    rotary = net.model.rotary_emb.forward
    net.model.rotary_emb.forward = lambda x, position_ids: rotary(x, torch.arange(x.shape[1])[None])
    model = interp.load_model(net, processor=processor)
    assert "differs" in model.checks[checks.SHARED_PREFIX].detail
    assert_equals_plain(model, LABEL_PAIRS[0], tmp_path, mixed_prompts(model))


@pytest.mark.parametrize("family", ["llama", "qwen3_vl", "gemma3"])
def test_layers_are_the_residual_stream_and_the_lens_norms_once(tiny_model, family):
    model = tiny_model(family)
    prompt = mixed_prompts(model)[1]
    plain = plain_forward(model.net, model.processor, prompt, LABEL_PAIRS[0], output_hidden_states=True)
    states = torch.stack([layer[0, len(plain["ids"]) - 1] for layer in plain["output"].hidden_states])
    assert not model.is_hooked()
    got, norm = read(model, [prompt]), model.net.get_decoder().norm
    np.testing.assert_allclose(got.hidden[0, :-1], states[:-1], atol=1e-4)
    with torch.no_grad():
        np.testing.assert_allclose(norm(torch.from_numpy(got.hidden[0, -1])), states[-1], atol=1e-4)
        logits = model.net.lm_head(torch.cat([norm(states[:-1]), states[-1:]]))[:, list(plain["tokens"])]
    np.testing.assert_allclose(got.lens[0], logits[:, 0] - logits[:, 1], atol=1e-4)


def test_layer_l_includes_what_qwen3_vl_adds_between_blocks(tiny_model):
    model, returned = tiny_model("qwen3_vl"), []
    prompt = mixed_prompts(model)[1]
    hook = model.anatomy.blocks[0].register_forward_hook(lambda _m, _a, out: returned.append(out.clone()))
    with hook, watch_residual(model.anatomy, lambda h: h) as seen:
        ids = plain_forward(model.net, model.processor, prompt, LABEL_PAIRS[0])["ids"]
    changed = (seen[1] != returned[0]).any(-1)[0, : len(ids)]
    assert changed.tolist() == [token == model.net.config.image_token_id for token in ids]


def test_results_do_not_depend_on_rope_deltas_left_by_an_earlier_call(tiny_model, tmp_path):
    model = tiny_model("qwen2_5_vl")
    prompts = mixed_prompts(model)
    before = read(model, prompts, store=tmp_path / "a").log_odds
    model.net.model.rope_deltas = torch.tensor([[-37]])
    np.testing.assert_array_equal(read(model, prompts, store=tmp_path / "b").log_odds, before)


token_rows = st.lists(st.lists(st.integers(5, 7), min_size=1, max_size=2 * tiny.WINDOW), min_size=1, max_size=7)


@pytest.mark.parametrize("family", ["llama", "gemma3"])
@given(rows=token_rows, size=st.integers(1, 4))
def test_any_prefix_tree_in_any_order_equals_the_plain_pass(tiny_model, family, rows, size):
    anatomy, prompts = tiny_model(family).anatomy, [Encoded.of_text(row) for row in rows]
    tuned = SharedPrefixPass(anatomy)
    got = torch.cat([tuned(prompts[start : start + size]) for start in range(0, len(rows), size)])
    torch.testing.assert_close(got, PlainPass(anatomy)(prompts), atol=1e-3, rtol=1e-4)


@given(rows=token_rows)
def test_every_distinct_prefix_is_computed_once(tiny_model, rows):
    model, rows = tiny_model(), {(*row, 9) for row in rows}
    tuned, sizes = SharedPrefixPass(model.anatomy), []
    with model.anatomy.blocks[0].register_forward_pre_hook(lambda _m, args: sizes.append(args[0].shape[1])):
        for prompt in sorted(map(Encoded.of_text, rows), key=tuned.sort_key):
            tuned([prompt])
    assert sum(sizes) == len({row[: end + 1] for row in rows for end in range(len(row))})


@pytest.mark.parametrize("dtype, tolerance", [(torch.float32, 1e-4), (torch.bfloat16, 3e-2)])
@pytest.mark.parametrize("new, shared", [(1, 40), (50, 0), (250, 90), (700, 30), (610, 900)])
def test_cpu_attention_equals_the_definition(dtype, tolerance, new, shared):
    torch.manual_seed(0)
    query = torch.randn(1, 6, new, 16).to(dtype)
    # The offset, like Qwen's key bias, makes scores so large that rounding them to bf16 would show.
    key, value = (torch.randn(1, 2, new + shared, 16) + 40).to(dtype), torch.randn(1, 2, new + shared, 16).to(dtype)
    scores = query.double() @ key.double().repeat_interleave(3, 1).mT * 0.3
    scores += torch.full((new, new + shared), -torch.inf).triu(shared + 1)
    expected = scores.softmax(-1) @ value.double().repeat_interleave(3, 1)
    precision = torch.backends.mkldnn.matmul.fp32_precision
    torch.testing.assert_close(cpu_attention(query, key, value, 0.3).double(), expected, atol=tolerance, rtol=0)
    assert torch.backends.mkldnn.matmul.fp32_precision == precision


def test_the_head_works_in_float32_for_a_bfloat16_model(tmp_path):
    model = interp.load_model(tiny.save("llama", tmp_path), dtype="bfloat16", device_map="cpu")
    got = read(model, mixed_prompts(model))
    fork, final = model.chat.fork(ANSWERS), got.hidden[:, -1].astype(float)
    rows, gain = (p.detach().double().numpy() for p in (model.net.lm_head.weight, model.net.model.norm.weight))
    normed = gain * final / np.sqrt((final**2).mean(-1, keepdims=True) + model.net.config.rms_norm_eps)
    contrast = rows[fork.positive[0]] - rows[fork.negative[0]]
    np.testing.assert_allclose(got.log_odds, normed @ contrast, atol=1e-5)
    unit = gain * contrast / np.linalg.norm(gain * contrast)
    np.testing.assert_allclose(model.head.label_contrast(fork.positive, fork.negative), unit, atol=1e-5)


@pytest.mark.parametrize("as_tuple", [False, True])
def test_a_hooked_module_may_return_a_tensor_or_a_tuple(as_tuple):
    class Double(torch.nn.Module):
        def forward(self, x):
            return (2 * x, "extra") if as_tuple else 2 * x

    module = Double()
    with only_rows(module, torch.tensor([2, 1, 2]), multiple=4):
        output = module(torch.arange(3.0).view(1, 3, 1))
    assert (output[0] if as_tuple else output).flatten().tolist() == [4, 2, 4]
    assert not as_tuple or output[1] == "extra"


def test_what_is_kept_does_not_hold_the_sequence_alive(tiny_model):
    model = tiny_model()
    with watch_residual(model.anatomy, lambda h: h[:, -1]) as seen, torch.no_grad():
        model.net(torch.arange(100)[None])
    assert [layer.untyped_storage().nbytes() for layer in seen] == [32 * 4] * 4


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
def test_an_interrupt_leaves_the_model_clean(error, monkeypatch, tmp_path):
    net, processor = tiny.build("idefics3")
    model = interp.load_model(net, processor=processor)
    model.doctor()  # or the first run would take an image's features from the check, in other kernels
    prompts, implementation = mixed_prompts(model), model.anatomy.config._attn_implementation
    expected = read(model, prompts, store=tmp_path / "a").log_odds

    def fail(*_, **__):
        raise error

    for some in (prompts[:1], prompts[1:2]):
        with monkeypatch.context() as patch, pytest.raises(error):
            spies.before_calls(patch, [model.anatomy.blocks[1]], fail)
            read(model, some)
        assert not model.is_hooked()
        assert model.anatomy.config._attn_implementation == implementation
    np.testing.assert_array_equal(read(model, prompts).log_odds, expected)


def test_a_users_hook_acts_survives_and_never_touches_the_store(tiny_model):
    model = tiny_model()
    prompts = mixed_prompts(model)
    clean = read(model, prompts[:3]).log_odds

    def push(_module, _args, output):
        output[:, 2] += 30

    with model.anatomy.blocks[0].register_forward_hook(push):
        hooked = read(model, prompts).log_odds
        expected = [plain_forward(model.net, model.processor, p, LABEL_PAIRS[0])["log_odds"] for p in prompts]
    np.testing.assert_allclose(hooked, expected, atol=1e-4)
    after = read(model, prompts).log_odds
    np.testing.assert_array_equal(after[:3], clean)
    assert np.abs(after - hooked).min() > 1e-3
