"""The explorer's numbers against plain transformers and the core's functions, and its controls without a browser."""

import asyncio
import threading

import numpy as np
import pytest
import torch

import interp
from interp.explorer.widget import BetweenCells
from tests.support import spies, tiny
from tests.support.reference import inputs_for

PHRASES = ["Brain MRI findings are available.", "The answer is:", "You are a helpful assistant.", "No MRI."]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    return tmp_path_factory.mktemp("store")


@pytest.fixture
def runner(tiny_model, store):
    return interp.Runner(tiny_model("llama"), store)


@pytest.fixture
def explorer(runner, demo):
    return interp.explore(runner, demo, layer=2, phrases=PHRASES, limit=8)


def text(explorer, view):
    return explorer.views[view].text.value


def test_top_tokens_are_those_of_plain_transformers(runner, demo):
    model, captured = runner.model, interp.capture(runner, demo, limit=8)
    prompts = demo.prompts(demo.patients(8).query("fitting"), demo.condition("C2"))
    with torch.no_grad():
        inputs = [inputs_for(model.processor, one, demo.answers.opening) for one in prompts]
        outputs = [model.net(**one, output_hidden_states=True) for one in inputs]
        inner = [model.net.lm_head(model.net.model.norm(one.hidden_states[1][0, -1])) for one in outputs]
    for layer, logits in ((3, [one.logits[0, -1] for one in outputs]), (1, inner)):
        values, tokens = torch.stack(logits).softmax(-1).mean(0).topk(5)
        found = interp.top_tokens(model, captured, layer, count=5).query("condition == 'C2'")
        assert found["token"].tolist() == [model.chat.tokenizer.decode([token]) for token in tokens]
        np.testing.assert_allclose(found["probability"], values, rtol=1e-4)
    net, processor = tiny.build("llama", seed=1)
    with pytest.raises(interp.InterpError, match="other weights"):
        interp.top_tokens(interp.load_model(net, processor=processor), captured, 1)


def test_every_layer_is_the_core_s_probe_and_needs_no_pass(explorer, runner, demo):
    passes, pictures = [], set()
    with runner.model.anatomy.blocks[0].register_forward_hook(lambda *_: passes.append(1)):
        for layer in (0, 1, 3, 2):
            explorer.layer.value = layer
            assert f"At layer {layer} " in text(explorer, "lens") and explorer.status.value == ""
            assert ("no direction" in text(explorer, "phrases")) == (layer == 0)
            pictures |= {explorer.views[name].picture.value for name in ("lens", "phrases")}
    assert not passes and len(pictures) == 8
    captured = interp.capture(runner, demo, limit=8)
    for layer in (1, 2, 3):
        probe = interp.probe_phrases(runner, demo, interp.scaffold_direction(captured, layer), PHRASES)
        assert explorer.state.probe(layer).to_frame().equals(probe.to_frame())
        assert explorer.state.probe(layer).null_frame().equals(probe.null_frame())


def test_a_typed_phrase_lands_where_the_probe_puts_it_and_stays_text(explorer, runner, demo, monkeypatch):
    assert "No curve fits" in text(explorer, "phrases")
    monkeypatch.setattr("interp.explorer.exploration.is_fit", lambda *_: True)
    typed, curve = "<b>An MRI</b> costs $5 or $6.", explorer.state.curve(2)
    explorer.phrase.value = typed
    probe = interp.probe_phrases(runner, demo, explorer.state.direction(2), [typed])
    row = explorer.state.typed(2).iloc[0]
    assert (row["cos"], row["delta"]) == pytest.approx((probe.cos[0], probe.delta[0]), abs=1e-12)
    assert row["predicted"] == pytest.approx(curve.predict(row["cos"])) and explorer.state.curve(2) is curve
    shown = text(explorer, "phrases")
    assert f"6. \u201c&lt;b&gt;An MRI&lt;/b&gt; costs $5 or $6.\u201d has a cosine of {row['cos']:+.2f}" in shown

    explorer.phrase.value = demo.condition("C1").preamble
    assert "changes nothing" in text(explorer, "phrases")
    explorer.phrase.value = "7" * 3000
    assert "more than the model" in explorer.status.value and len(explorer.state.typed(2)) == 2


def test_the_strength_gives_the_scores_of_a_steered_capture(explorer, runner, demo):
    for layer, strength in ((2, -1.0), (1, 0.75)):
        explorer.layer.value = layer
        assert explorer.strength.value == 0
        explorer.strength.value = strength + 0.1
        with runner.model.steer(explorer.state.direction(layer), strength):
            steered = interp.capture(runner, demo, ["C2"], limit=8).to_frame()
        held_out = steered[steered["subject"].isin(explorer.state.units["subject"])]
        assert f"Mean P(positive) is {held_out['p_positive'].mean():.3f}" in text(explorer, "steering")
        shift = held_out["log_odds"].mean() - explorer.state.unsteered()[1].mean()
        assert f"{strength:+g} times d at layer {layer} shifts C2 by {shift:+.2f}" in text(explorer, "steering")
    assert "synthetic-0" not in "".join(text(explorer, name) for name in explorer.views)


def test_an_interrupt_leaves_the_widget_and_the_model_usable(explorer, runner, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    explorer.layer.value = 3
    with monkeypatch.context() as patch:
        spies.before_calls(patch, [runner.model.anatomy.blocks[1]], lambda _: interrupt())
        explorer.strength.value = 2
    assert "Interrupted" in explorer.status.value and explorer.strength.value == 0
    assert (
        "times d" not in text(explorer, "steering") and not runner.model.is_hooked() and not runner.model.edits.hook_ids
    )
    explorer.strength.value = 2
    assert explorer.status.value == "" and "+2 times d at layer 3" in text(explorer, "steering")


def test_a_failed_drag_keeps_its_message_in_a_kernel_s_loop(runner, demo):
    async def cell():
        explorer = interp.explore(runner, demo, layer=2, phrases=PHRASES, limit=8)
        with runner.model.anatomy.blocks[0].register_forward_hook(lambda *_: None):
            explorer.layer.value, explorer.strength.value = 3, 1
            for _ in range(5):
                await asyncio.sleep(0.01)
        assert explorer.strength.value == 0 and "hooks of yours" in explorer.status.value

    asyncio.run(cell())


def test_it_refuses_to_mix_two_models(demo):
    net, processor = tiny.build("llama")
    model = interp.load_model(net, processor=processor)
    explorer = interp.explore(model, demo, layer=2, phrases=PHRASES, limit=4)
    with model.steer(explorer.state.direction(2)):
        explorer.phrase.value = "An MRI."
    assert "inside the block" in explorer.status.value
    with net.model.layers[0].register_forward_hook(lambda *_: None):
        explorer.phrase.value = "An MRI."
        assert "hooks of yours" in explorer.status.value
        explorer.layer.value, explorer.strength.value = 3, 1
        assert "hooks of yours" in explorer.status.value and 3 not in explorer.state.sweeps
    with torch.no_grad():
        net.lm_head.weight.mul_(2)
    explorer.phrase.value = "An MRI."
    assert "other weights" in explorer.status.value and explorer.state.typed(2).empty
    explorer.layer.value, explorer.strength.value = 1, 1
    assert "other weights" in explorer.status.value and 1 not in explorer.state.sweeps


def test_work_from_another_thread_waits_for_the_cell_and_is_done_once():
    done = []

    async def cell():
        worker = BetweenCells(lambda: done.append(threading.current_thread()))
        for _ in range(3):
            (thread := threading.Thread(target=worker.ask)).start()
            thread.join()
        assert not done
        await asyncio.sleep(0.05)

    asyncio.run(cell())
    assert done == [threading.current_thread()]
