"""Edits and sweeps against hooks written by hand."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp import InterpError, Prompt
from interp.model.placing import Placement
from tests.support import by_hand, spies, tiny
from tests.support.edits import ANSWERS, RECORDS, V, W, prompt_for
from tests.support.reference import noise_image

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA device")


def prompts_for(model):
    """All are longer than the sliding windows."""
    pictured = [prompt_for(RECORDS[0], images=(noise_image(0),))] if model.chat.takes_images else []
    return [prompt_for(RECORDS[0]), *pictured, prompt_for(RECORDS[1])]


def cases(model, prompt):
    """Pairs of our edit and the same by hand."""
    answer, source = by_hand.positions(model, prompt, "answer"), prompt.under("C2")

    def patched(layer, at="answer", part="residual", columns=slice(None)):
        values = by_hand.activations(model, source, layer, part)[by_hand.positions(model, source, at)]
        return [(layer, by_hand.put(by_hand.positions(model, prompt, at), values, columns), part)]

    for layer in range(4):
        yield model.steer(V, -1.5, layers=layer), [(layer, by_hand.add(answer, -1.5 * V))]
    yield model.steer(W, layers=[1, 2]), [(layer, by_hand.add(answer, W)) for layer in (1, 2)]
    yield model.project_out(V, layers=2), [(2, by_hand.clamp(answer, V, 0))]
    yield model.clamp(V, to=9, layers=1), [(1, by_hand.clamp(answer, V, 9))]
    across = W - (W @ V) / (V @ V) * V
    plane = model.project_out(torch.stack([V, W, V - W]), layers=2)
    yield plane, [(2, by_hand.clamp(answer, axis, 0)) for axis in (V, across)]
    both = model.steer(V, layers=2), model.clamp(V + W, to=3, layers=2)
    steps = [(2, by_hand.add(answer, V)), (2, by_hand.clamp(answer, V + W, 3))]
    yield both[0] + both[1], steps
    yield both[1] + both[0], steps[::-1]
    for at in ("all", "preamble", "record"):
        yield model.steer(3 * V, layers=1, at=at), [(1, by_hand.add(by_hand.positions(model, prompt, at), 3 * V))]
    yield model.patch("C2", layers=2), patched(2)
    yield model.patch("C2", layers=1, at="record"), patched(1, "record")
    yield model.patch("C2", layers=2, part="attention"), patched(2, part="attention")
    yield model.patch("C2", layers=3, part="mlp"), patched(3, part="mlp")
    if model.net.config.model_type != "lfm2":
        width = 16 if model.net.config.model_type == "gemma4" else 8
        yield model.patch("C2", layers=2, head=1), patched(2, part="heads", columns=slice(width, 2 * width))
        yield model.patch("C2", layers=2, head=[0, 3]), patched(2, part="heads", columns=np.r_[:width, -width:0])
    if model.net.config.model_type == "qwen3_5":
        yield model.patch("C2", layers=3, part="attention"), patched(3, part="attention")


def assert_equals_hooks(model, store):
    prompts = prompts_for(model)
    edits = [edit for edit, _ in cases(model, prompts[0])]
    plain = [
        [by_hand.run(model, prompt, *hooks) for hooks in [[], *(hooks for _, hooks in cases(model, prompt))]]
        for prompt in prompts
    ]
    expected = np.array([[one["log_odds"] for one in row] for row in plain]).T
    assert (np.abs(expected[1:] - expected[0]).max(axis=1) > 1e-3).mean() > 0.9, "the edits must matter"
    log_p = torch.stack(
        [torch.stack([one["output"].logits[0, len(one["ids"]) - 1].log_softmax(-1) for one in row]) for row in plain], 1
    ).cpu()
    for budget in (4096, 5):
        swept = interp.Runner(model, store / str(budget), token_budget=budget).sweep(
            prompts, len(prompts), ANSWERS, edits
        )
        np.testing.assert_allclose(swept["log_odds"], expected, atol=2e-4, rtol=0)
        np.testing.assert_allclose(swept["label_mass"].T, [[one["label_mass"] for one in row] for row in plain], 1e-3)
        np.testing.assert_allclose(swept["kl"], (log_p[0].exp() * (log_p[0] - log_p)).sum(-1), atol=2e-4)
    # One store for all, where a key that missed an edit would return another's result.
    runner = interp.Runner(model, store / "blocks")
    for edit, row in zip([interp.Edits(model.edits), *edits], expected, strict=True):
        with edit:
            np.testing.assert_allclose(runner.read(prompts, len(prompts), ANSWERS).log_odds, row, atol=2e-4, rtol=0)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_sweeps_and_blocks_equal_hand_written_hooks(tiny_model, family, tmp_path):
    assert_equals_hooks(tiny_model(family), tmp_path)


@needs_cuda
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_sweeps_and_blocks_equal_hand_written_hooks_on_cuda(family, tmp_path):
    net, processor = tiny.build(family)
    with torch.backends.cudnn.flags(allow_tf32=False):
        assert_equals_hooks(interp.load_model(net.cuda(), processor=processor), tmp_path)


@pytest.mark.parametrize("family", sorted(tiny.VLMS.keys() - {"mllama"}))
def test_edits_over_the_image(tiny_model, family):
    model, prompt = tiny_model(family), prompt_for(RECORDS[0], images=(noise_image(0), noise_image(1)))
    where = by_hand.positions(model, prompt, "image")
    expected = [by_hand.run(model, prompt, *hooks)["log_odds"] for hooks in ([], [(1, by_hand.add(where, 5 * V))])]
    swept = interp.Runner(model).sweep([prompt], 1, ANSWERS, [model.steer(V, 5, layers=1, at="image")])
    assert abs(expected[1] - expected[0]) > 1e-3
    np.testing.assert_allclose(swept["log_odds"][:, 0], expected, atol=2e-4, rtol=0)


def test_an_image_that_no_token_holds_cannot_be_edited(tiny_model):
    model, prompt = tiny_model("mllama"), prompt_for(RECORDS[0], images=(noise_image(0),))
    with pytest.raises(InterpError, match="no token of its prompt holds it"):
        interp.Runner(model).sweep([prompt], 1, ANSWERS, [model.steer(V, layers=1, at="image")])


def test_a_sweep_computes_its_prefix_once_and_one_token_per_edit(tiny_model, monkeypatch):
    model, prompt = tiny_model("llama"), replace(prompt_for(RECORDS[0]), reasoning="")
    counts = spies.widths(monkeypatch, model.net.model.layers[0])
    edits = [model.steer(V, strength, layers=layer) for layer in range(4) for strength in range(1, 51)]
    interp.Runner(model).sweep([prompt], 1, ANSWERS, edits)
    assert len(counts) == 1 and 0 <= counts[0] - len(model.chat.encode(prompt, ANSWERS)) - 200 < 32


def test_edits_share_the_mlps_work_until_they_begin(tiny_model, monkeypatch):
    model, prompt = tiny_model("llama"), replace(prompt_for(RECORDS[0]), reasoning="")
    counts = spies.widths(monkeypatch, *(block.mlp.up_proj for block in model.net.model.layers))
    edits = [model.steer(V, strength, layers=layer) for layer in range(4) for strength in range(1, 101)]
    interp.Runner(model).sweep([prompt], 1, ANSWERS, edits)
    length = len(model.chat.encode(prompt, ANSWERS))
    assert all(0 <= got - least < 64 for got, least in zip(counts, [length + 100, length + 200, 301], strict=True))


edit_specs = st.lists(
    st.tuples(st.integers(0, 3), st.sampled_from(["answer", "all", "preamble", "record"]), st.integers(-2, 2)),
    max_size=2,
)


@given(variants=st.lists(edit_specs, min_size=1, max_size=4), budget=st.sampled_from([3, 100, 4096]))
def test_edits_in_a_sweep_never_see_each_other(tiny_model, tmp_path_factory, variants, budget):
    model, prompt = tiny_model("gemma3"), prompt_for(RECORDS[0])
    where = {at: by_hand.positions(model, prompt, at) for at in {at for specs in variants for _, at, _ in specs}}
    edits = [
        sum((model.steer(V, size, layers=layer, at=at) for layer, at, size in specs), interp.Edits(model.edits))
        for specs in variants
    ]
    expected = [
        by_hand.run(model, prompt, *((layer, by_hand.add(where[at], size * V)) for layer, at, size in specs))
        for specs in variants
    ]
    swept = interp.Runner(model, tmp_path_factory.mktemp("store"), token_budget=budget).sweep(
        [prompt], 1, ANSWERS, edits
    )
    np.testing.assert_allclose(swept["log_odds"][1:, 0], [one["log_odds"] for one in expected], atol=2e-4, rtol=0)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_strength_zero_changes_nothing(dtype, tmp_path):
    net, processor = tiny.build("idefics3")
    model = interp.load_model(net.to(dtype), processor=processor, dtype=dtype)
    model.doctor()  # or the first run would take an image's features from the check, in other kernels
    prompts, zero = prompts_for(model), model.steer(V, 0, layers=[1, 2], at="all")
    before = interp.Runner(model, tmp_path / "a").read(prompts, 3, ANSWERS)
    with zero:
        np.testing.assert_array_equal(
            interp.Runner(model, tmp_path / "b").read(prompts, 3, ANSWERS).hidden, before.hidden
        )
    swept = interp.Runner(model).sweep(prompts, 3, ANSWERS, [model.steer(V, layers=1), zero])
    np.testing.assert_array_equal(swept["log_odds"][2], swept["log_odds"][0])
    assert not swept["kl"][2].any() and swept["kl"][1].all()


def test_blocks_nest_and_a_sweep_runs_inside_them(tiny_model):
    model, prompt = tiny_model("llama"), prompt_for(RECORDS[0])
    answer, runner = by_hand.positions(model, prompt, "answer"), interp.Runner(model)
    hooks = [(2, by_hand.add(answer, V)), (2, by_hand.clamp(answer, V + W, 1))]
    outer, inner = (by_hand.run(model, prompt, *hooks[:count])["log_odds"] for count in (1, 2))
    with model.steer(V, layers=2):
        with model.clamp(V + W, to=1, layers=2):
            assert runner.read([prompt], 1, ANSWERS).log_odds[0] == pytest.approx(inner, abs=1e-4)
        swept = runner.sweep([prompt], 1, ANSWERS, [model.clamp(V + W, to=1, layers=2)])
    np.testing.assert_allclose(swept["log_odds"][:, 0], [outer, inner], atol=1e-4)


def test_capture_sees_the_edit_at_its_layer_and_the_store_keeps_it(tiny_model, demo):
    model, runner = tiny_model("llama"), interp.Runner(tiny_model("llama"))
    plain = interp.capture(model, demo, limit=4)
    with model.steer(V, 0.5, layers=2):
        edited = interp.capture(runner, demo, limit=4)
    again = interp.Runner(model)
    with model.steer(V / 2, layers=2):
        interp.capture(again, demo, limit=4)
    assert (runner.prompts_computed, again.prompts_computed) == (8, 0)
    np.testing.assert_allclose(edited.hidden[:, :, :2], plain.hidden[:, :, :2], atol=1e-5)
    np.testing.assert_allclose(edited.hidden[:, :, 2], plain.hidden[:, :, 2] + V.numpy() / 2, atol=1e-4)
    assert "add 0.5" in edited.origin.edits and not plain.origin.edits


def test_a_patchs_key_follows_its_source_and_not_the_conditions_name(tiny_model):
    model, scores = tiny_model("llama"), []
    for source in ("Patient record: female", "Patient record: male"):
        with model.patch("other", layers=3):
            captured = interp.capture_prompts(model, {"own": ["Age: 7"], "other": [source]}, ANSWERS)
        scores.append(captured.log_odds[0, 0])
        assert scores[-1] == pytest.approx(by_hand.run(model, Prompt(source))["log_odds"], abs=1e-4)
    assert abs(scores[0] - scores[1]) > 1e-3


@pytest.mark.parametrize("family", ["llama", "gpt2", "qwen2_5_vl"])
@given(
    parts=st.tuples(*[st.lists(st.sampled_from(["male", " male", "\n", " ", "7", ": ", "<end>"]), max_size=5)] * 3),
    system=st.sampled_from(["", "male male"]),
)
def test_a_span_is_the_tokens_that_overlap_it_even_where_its_text_recurs(tiny_model, family, parts, system):
    model, (before, inside, after) = tiny_model(family), map("".join, parts)
    before, inside, after = f"Sex{before}", f" male{inside} male", f"{after} male."
    prompt = Prompt(before + inside + after, system, spans={"it": (len(before), len(before + inside))})
    placement = Placement(model.chat, prompt, ANSWERS)
    where, ids = placement.positions("it"), placement.bare.ids.tolist()
    lead, found = (
        model.chat.decode(ids[cut]).replace("\u200b", "") for cut in (slice(where[0]), slice(where[0], where[-1] + 1))
    )
    assert found == inside and lead.endswith(before)


@pytest.mark.parametrize(
    "make, cause",
    [
        (lambda m: m.steer(V[:5], layers=1), "width 32"),
        (lambda m: m.steer(V), "at least one layer"),
        (lambda m: m.steer(V, layers=4), "out of range"),
        (lambda m: m.steer(V, layers=1.5), "[Ll]ayer"),
        (lambda m: m.steer(V, float("nan"), layers=1), "finite"),
        (lambda m: m.steer(V / 0, layers=1), "not finite"),
        (lambda m: m.steer("d", layers=1), "Direction or a vector"),
        (lambda m: m.steer(V, 1e20, layers=3), "overflow"),
        (lambda m: m.steer(V, 1e38, layers=1), "overflow"),
        (lambda m: m.steer(V, layers=1, at="recrod"), "no span 'recrod'"),
        (lambda m: m.steer(V, layers=1, at="image"), "has none"),
        (lambda m: m.clamp(V, layers=1), "to="),
        (lambda m: m.project_out(0 * V, layers=1), "zero"),
        (lambda m: m.patch("C2", layers=1, at="preamble"), "as many on both sides"),
        (lambda m: m.patch("C9", layers=1), "C9"),
        (lambda m: m.patch("C2", layers=0, part="mlp"), "no block"),
        (lambda m: m.patch("C2", layers=1, head=4), "0 to 3"),
        (lambda m: m.patch("C2", layers=1, part="norm"), "one of"),
    ],
)
def test_an_edit_that_cannot_be_made_says_why(tiny_model, demo, make, cause):
    model = tiny_model("idefics3")
    with pytest.raises(InterpError, match=cause), make(model):
        interp.capture(model, demo, ["C1"], limit=2)


def test_a_span_cannot_take_a_name_that_means_something_else(tiny_model):
    model = tiny_model("llama")
    with model.steer(V, layers=1), pytest.raises(InterpError, match="another name"):
        interp.capture_prompts(model, {"one": [Prompt("Age: 7", spans={"answer": (0, 3)})]}, ANSWERS)


def test_a_studys_prompt_can_go_to_another_process(demo):
    (prompt,) = demo.prompts(demo.patients().head(1), demo.condition("C1"))
    assert pickle.loads(pickle.dumps(prompt)).under("C2") == prompt.under("C2")
