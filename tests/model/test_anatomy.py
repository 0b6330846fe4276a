"""A model's parts are found by what they do, and changes that no weight shows are noticed."""

import functools

import numpy as np
import pytest
import torch
import transformers as tf

import interp
from interp import Answers, InterpError, Prompt
from tests.support import by_hand, tiny
from tests.support.reference import LABEL_PAIRS, plain_forward

ANSWERS = Answers(*LABEL_PAIRS[0])
PROMPTS = {"plain": ["Age: 61"], "cued": ["A scan is given. Age: 61"]}
SMALL = {"hidden_size": 32, "initializer_range": 0.2}
OTHERS = {
    "bloom": lambda tok: tf.BloomConfig(vocab_size=len(tok), n_layer=2, n_head=4, **SMALL),
    "mpt": lambda tok: tf.MptConfig(vocab_size=len(tok), n_layers=2, n_heads=4, **SMALL),
    "falcon": lambda tok: tf.FalconConfig(vocab_size=len(tok), num_hidden_layers=2, num_attention_heads=4, **SMALL),
    "minicpm3": lambda tok: tf.MiniCPM3Config(
        **tiny.text_config(tok, num_key_value_heads=4, dim_model_base=8, initializer_range=0.2)
    ),
    "gemma4_text": lambda tok: tf.Gemma4TextConfig(
        **tiny.text_config(tok, head_dim=8, vocab_size_per_layer_input=len(tok) + 8, hidden_size_per_layer_input=8)
    ),
    "llama4_text": lambda tok: tf.Llama4TextConfig(
        **tiny.text_config(tok, num_local_experts=2, head_dim=8, intermediate_size_mlp=48, initializer_range=0.2)
    ),
}


def other(family):
    tok = tiny.tokenizer(adds_bos=True)
    torch.manual_seed(0)
    return tf.AutoModelForCausalLM.from_config(OTHERS[family](tok)), tok


def scores(model):
    return interp.capture_prompts(model, PROMPTS, ANSWERS).log_odds[:, 0]


def expected(net, processor):
    return [plain_forward(net, processor, Prompt(text), LABEL_PAIRS[0])["log_odds"] for (text,) in PROMPTS.values()]


@pytest.mark.parametrize("family", [*OTHERS, "gpt_neox", "gpt2", "qwen3_5", "gemma4"])
def test_a_blocks_parts_and_its_input_make_up_its_output(family):
    net, processor = other(family) if family in OTHERS else tiny.build(family)
    model = interp.load_model(net, processor=processor)
    plain, cued = (interp.capture_prompts(model, PROMPTS, ANSWERS).hidden[row, 0, 2] for row in (0, 1))
    np.testing.assert_allclose(scores(model), expected(net, processor), atol=1e-4)

    def patched(*edits):
        with functools.reduce(lambda a, b: a + b, edits):
            return interp.capture_prompts(model, PROMPTS, ANSWERS).hidden[0, 0, 2]

    stream, mlp = model.patch("cued", layers=1), model.patch("cued", layers=2, part="mlp")
    for attention in ({"part": "attention"}, {"head": range(4)}):
        np.testing.assert_allclose(patched(stream, model.patch("cued", layers=2, **attention), mlp), cued, atol=1e-3)
    assert min(np.abs(patched(stream, mlp) - one).max() for one in (plain, cued)) > 1e-2


@pytest.mark.parametrize(
    "family, part, projection",
    [
        ("bloom", "mlp", "transformer.h.1.mlp.dense_4h_to_h"),
        ("bloom", "attention", "transformer.h.1.self_attention.dense"),
        ("mpt", "mlp", "transformer.blocks.1.ffn.down_proj"),
    ],
)
def test_a_part_that_writes_nothing_restores_nothing(family, part, projection):
    net, tok = other(family)
    for weight in net.get_submodule(projection).parameters():
        weight.data.zero_()
    model = interp.load_model(net, processor=tok)
    plain, cued = scores(model)
    with model.patch("cued", layers=2, part=part):
        assert abs(cued - plain) > 1e-2 and scores(model)[0] == pytest.approx(plain, abs=1e-5)


def test_names_and_order_decide_nothing():
    net, tok = tiny.build("llama")
    net.model.unused_norm = torch.nn.LayerNorm(32)
    for block in net.model.layers:
        block.attn, block.feed_forward = torch.nn.Linear(32, 32), torch.nn.Linear(32, 32)
    anatomy = interp.load_model(net, processor=tok).anatomy
    assert anatomy.norm is net.model.norm and anatomy.head is net.lm_head
    assert {(one.attention, one.mlp, one.heads, one.n_heads) for one in anatomy.parts} == {
        ("self_attn", "mlp", "self_attn.o_proj", 4)
    }


def test_localisation_patches_every_part_that_a_block_has(tiny_model, demo):
    def layers(family):
        table = interp.localise(tiny_model(family), demo, patients=2).to_frame()
        return table.query("part != 'residual'").groupby("part")["layer"].apply(list).to_dict()

    assert layers("gpt_neox") == {"attention": [1, 2, 3], "mlp": [1, 2, 3], "head": [1] * 4 + [2] * 4 + [3] * 4}
    assert layers("qwen3_5") == {"attention": [1, 2, 3], "mlp": [1, 2, 3], "head": [2] * 4}


def test_an_edit_falls_on_its_token_where_later_blocks_get_only_the_last(tiny_model):
    """Gemma 4 does so when it generates."""
    model, prompt = tiny_model("gemma4"), Prompt("Patient record: Age: 50")
    vector = 9 * torch.randn(32, generator=torch.Generator().manual_seed(0))
    with model.steer(vector, layers=3):
        (reply,) = interp.Runner(model).write([prompt], 1, ANSWERS, 1, free=False)
    answer = by_hand.positions(model, prompt, "answer")
    tokens = [
        int(by_hand.run(model, prompt, *edits)["output"].logits[0, answer[0]].argmax())
        for edits in ([], [(3, by_hand.add(answer, vector))])
    ]
    assert tokens[0] != tokens[1] and reply.text == ANSWERS.opening + model.chat.decode(tokens[1:])


@pytest.mark.parametrize("family", ["gemma4", "qwen3_5", "llama4", "mllama"])
def test_a_dry_run_needs_no_weights(family, demo, tmp_path):
    plan = interp.plan_evaluation(str(tiny.save(family, tmp_path)), demo, interp.EvalSettings(["C1"], 2, "both"))
    assert plan["note"].tolist() == ["", ""] and (plan["prompt_tokens"] > 200).all()


@pytest.mark.parametrize("how", ["wrapped", "in place", "by block"])
def test_a_compiled_model_that_has_run_gives_the_plain_numbers(how):
    net, tok = tiny.build("llama")
    reference, given = expected(net, tok), net
    if how == "wrapped":
        given = torch.compile(net, backend="eager")
    elif how == "in place":
        net.compile(backend="eager")
    else:
        net.model.layers[1] = torch.compile(net.model.layers[1], backend="eager")
    with torch.no_grad():
        given(input_ids=torch.arange(4, 9)[None], use_cache=False)
    model = interp.load_model(given, processor=tok)
    np.testing.assert_allclose(scores(model), reference, atol=1e-4)
    assert not model.is_hooked() and [one.n_heads for one in model.anatomy.parts] == [4] * 3


def doubled(forward):
    return functools.wraps(forward)(lambda *args, **kwargs: 2 * forward(*args, **kwargs))


@pytest.mark.parametrize(
    "change",
    [
        lambda mlp: (mlp, "forward", doubled(mlp.forward)),
        lambda mlp: (mlp.up_proj, "forward", mlp.gate_proj.forward),
        lambda mlp: (type(mlp), "forward", doubled(type(mlp).forward)),
        lambda mlp: (type(mlp), "forward", lambda _self, hidden: hidden),
        lambda mlp: (mlp, "act_fn", torch.nn.ReLU()),
        lambda mlp: (mlp, "__class__", type("Own", (type(mlp),), {"forward": lambda _self, hidden: hidden})),
    ],
    ids=[
        "on the module",
        "by another module's",
        "wrapped on the class",
        "on the class",
        "a swapped activation",
        "a subclass",
    ],
)
def test_a_replaced_forward_is_noticed_like_a_hook(change, monkeypatch):
    net, tok = tiny.build("llama")
    model = interp.load_model(net, processor=tok)
    before = scores(model)
    with monkeypatch.context() as patch:
        patch.setattr(*change(net.model.layers[1].mlp))
        np.testing.assert_allclose(scores(model), expected(net, tok), atol=1e-4)
        assert np.abs(scores(model) - before).max() > 1e-3
    runner = interp.Runner(model)
    assert scores(runner).tolist() == before.tolist() and runner.prompts_computed == 0


def test_nnsight_hides_no_replaced_forward_and_is_none_itself(demo):
    for is_replaced in (False, True):
        net, tok = tiny.build("llama")
        if is_replaced:
            net.model.layers[1].mlp.forward = doubled(net.model.layers[1].mlp.forward)
        interp.to_nnsight(model := interp.load_model(net, processor=tok), demo)
        assert model.is_hooked() == is_replaced


def test_a_vector_that_needs_a_gradient_gets_it(tiny_model):
    model, ids = tiny_model("llama"), torch.arange(4, 12)[None]
    ours, theirs = (torch.linspace(-1, 1, 32).requires_grad_() for _ in range(2))
    for edit, vector in (
        (model.steer(ours, 2, layers=1), ours),
        (by_hand.hooked(model.net, 1, by_hand.add([7], 2 * theirs)), theirs),
    ):
        with edit:
            model.net(ids).logits[0, -1, 5].backward(inputs=[vector])
    assert theirs.grad.abs().max() > 1e-3
    torch.testing.assert_close(ours.grad, theirs.grad)
    with model.steer(ours, layers=1):
        assert np.isfinite(scores(model)).all()


def test_arrays_and_heads_that_an_edit_cannot_take_are_named_for_what_they_are(tiny_model):
    model = tiny_model("llama")
    with pytest.raises(InterpError, match="one direction, not an array of 2"):
        model.steer(np.ones((2, 32)), layers=1)
    with pytest.raises(InterpError, match=r"shape \(32, 2\).*give rows"):
        model.project_out(np.ones((32, 2)), layers=1)
    with pytest.raises(InterpError, match="Head 9 is out of range: layer 1 has heads 0 to 3"):
        model.patch("cued", layers=1, head=[2, 9])
