"""What holds inside an edit's block, for generation and direct calls, and what is left after it."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import interp
from interp import InterpError
from interp.prompts.paired import subject_digest
from tests.support import by_hand, spies, tiny
from tests.support.edits import ANSWERS, RECORDS, V, prompt_for
from tests.support.reference import inputs_for
from tests.support.scripted import scripted


def hooks_on(net):
    return [(list(module._forward_hooks), list(module._forward_pre_hooks)) for module in net.modules()]


@pytest.fixture
def fitted(tiny_model, demo):
    return interp.scaffold_direction(interp.capture(tiny_model("llama"), demo, limit=12), 2)


@pytest.mark.parametrize("error", [KeyboardInterrupt, ZeroDivisionError])
@pytest.mark.parametrize("job", ["capture", "sweep", "replies", "direct"])
def test_no_hook_survives_an_exception_or_an_interrupt(job, error, demo, monkeypatch):
    net, processor = tiny.build("llama")
    model, prompt = interp.load_model(net, processor=processor), prompt_for(RECORDS[0])
    expected, before = by_hand.run(model, prompt)["log_odds"], hooks_on(net)
    jobs = {
        "capture": lambda: interp.capture(model, demo, limit=2),
        "sweep": lambda: interp.sweep_edits(model, demo, {"head": model.patch("C2", layers=3, head=0)}, limit=4),
        "replies": lambda: interp.generate_replies(model, demo, limit=2),
        "direct": lambda: by_hand.run(model, prompt),
    }

    def fail(*_, **__):
        assert hooks_on(net) != before
        raise error

    with monkeypatch.context() as patch, pytest.raises(error):
        spies.before_calls(patch, [net.model.layers[1].mlp], fail)
        with model.steer(V, layers=[0, 3]), model.project_out(V, layers=2, at="all"):
            jobs[job]()
    assert hooks_on(net) == before and not model.edits.in_force.edits
    assert by_hand.run(model, prompt)["log_odds"] == expected
    assert interp.Runner(model).read([prompt], 1, ANSWERS).log_odds[0] == pytest.approx(expected, abs=1e-4)


def test_a_users_hook_acts_inside_a_block_and_outlives_it():
    net, processor = tiny.build("llama")
    model, prompt = interp.load_model(net, processor=processor), prompt_for(RECORDS[0])
    answer = by_hand.positions(model, prompt, "answer")
    with by_hand.hooked(net, 1, by_hand.add(answer, V)):
        expected, before = by_hand.run(model, prompt, (3, by_hand.add(answer, -V)))["log_odds"], hooks_on(net)
        with model.steer(V, -1, layers=3):
            assert interp.Runner(model).read([prompt], 1, ANSWERS).log_odds[0] == pytest.approx(expected, abs=1e-4)
        assert hooks_on(net) == before


def test_a_users_hook_before_the_final_norm_acts_once():
    net, processor = tiny.build("llama")
    model, prompt = interp.load_model(net, processor=processor), prompt_for(RECORDS[0])
    with net.model.norm.register_forward_pre_hook(lambda _, args: (args[0] + V,)):
        expected = by_hand.run(model, prompt)["log_odds"]
        assert interp.Runner(model).read([prompt], 1, ANSWERS).log_odds[0] == pytest.approx(expected, abs=1e-4)


def test_a_users_hook_after_the_final_norm_acts_too():
    net, processor = tiny.build("llama")
    model, prompt = interp.load_model(net, processor=processor), prompt_for(RECORDS[0])
    plain = by_hand.run(model, prompt)["log_odds"]
    with net.model.norm.register_forward_hook(lambda _, __, output: output + V):
        expected = by_hand.run(model, prompt)["log_odds"]
        assert interp.Runner(model).read([prompt], 1, ANSWERS).log_odds[0] == pytest.approx(expected, abs=1e-4)
    assert abs(expected - plain) > 1e-2


@pytest.mark.parametrize("change", ["renamed", "unused", "compiled in"])
def test_a_torch_that_keeps_its_hooks_elsewhere_is_refused(monkeypatch, change):
    class Identity(torch.nn.Identity):
        """A module of such a torch."""

        def register_forward_hook(self, hook):
            if change == "renamed":
                handle = super().register_forward_hook(hook)
                del self._forward_hooks
                return handle
            return (elsewhere if change == "unused" else super()).register_forward_hook(hook)

        def register_forward_pre_hook(self, hook):
            if change == "compiled in":
                self.forward = hook
            return super().register_forward_pre_hook(hook)

    (net, processor), elsewhere = tiny.build("llama"), torch.nn.Module()
    monkeypatch.setattr(torch.nn, "Identity", Identity)
    with pytest.raises(InterpError, match="keeps hooks where interp cannot see them"):
        interp.load_model(net, processor=processor)
    assert not torch.nn.modules.module._global_forward_hooks


@pytest.mark.parametrize("at", ["answer", "all"])
def test_a_direct_call_of_the_network_is_edited(tiny_model, at):
    model, prompt = tiny_model("llama"), prompt_for(RECORDS[0])
    plain = by_hand.run(model, prompt, (2, by_hand.add(by_hand.positions(model, prompt, at), V)))
    with model.steer(V, layers=2, at=at), torch.no_grad():
        logits = model.net(torch.tensor([plain["ids"]])).logits[0, -1]
    assert float(logits[plain["tokens"][0]] - logits[plain["tokens"][1]]) == pytest.approx(plain["log_odds"], abs=1e-4)


def test_a_direct_call_that_cannot_be_edited_rightly_is_refused(tiny_model):
    model, ids = tiny_model("llama"), torch.tensor([[5, 6, 0], [5, 6, 7]])
    with model.steer(V, layers=1), pytest.raises(InterpError, match="Pad left"):
        model.net(input_ids=ids, attention_mask=(ids > 0).long())
    with model.steer(V, layers=1), pytest.raises(InterpError, match="Pad left"):
        model.net(ids, (ids > 0).long())
    for edit in (model.steer(V, layers=1, at="record"), model.patch("C2", layers=1)):
        with edit, pytest.raises(InterpError, match="needs to know the prompt"):
            model.net(input_ids=ids)


@pytest.mark.parametrize("family", ["llama", "gemma3", "qwen2_5_vl"])
@pytest.mark.parametrize("at", ["answer", "all", "record"])
def test_generation_equals_decoding_by_hand_with_no_cache(tiny_model, family, at):
    model, prompt = tiny_model(family), prompt_for(RECORDS[0])
    start, tokenizer = by_hand.run(model, prompt)["ids"], model.chat.tokenizer
    where, ids = slice(None) if at == "all" else by_hand.positions(model, prompt, at), list(start)
    with by_hand.hooked(model.net, 1, by_hand.add(where, 3 * V)), torch.no_grad():
        while len(ids) < len(start) + 8 and ids[-1] != tokenizer.eos_token_id:
            ids.append(int(model.net(input_ids=torch.tensor([ids]), use_cache=False).logits[0, -1].argmax()))
    runner = interp.Runner(model)
    (unedited,) = runner.write([prompt], 1, ANSWERS, 8, free=False)
    with model.steer(V, 3, layers=1, at=at):
        (edited,) = runner.write([prompt], 1, ANSWERS, 8, free=False)
    assert edited.text == '{"category": "' + tokenizer.decode(ids[len(start) :]).removesuffix("<end>") != unedited.text


def test_a_free_reply_is_edited_where_its_labels_part():
    reply = ' Hours of sleep: 7 {"category": "'
    model, prompt = scripted("llama", reply + 'Control"}'), prompt_for(RECORDS[0])
    ids = inputs_for(model.processor, prompt, "")["input_ids"][0].tolist()
    ids += model.chat.tokenizer.encode(reply, add_special_tokens=False)
    with by_hand.hooked(model.net, 1, by_hand.add([-1], V)), torch.no_grad():
        logits = model.net(torch.tensor([ids])).logits[0, -1]
    positive, negative = by_hand.run(model, prompt)["tokens"]
    runner = interp.Runner(model)
    unedited = runner.read([prompt], 1, ANSWERS, generate=30).log_odds[0]
    with model.steer(V, layers=1):
        edited = runner.read([prompt], 1, ANSWERS, generate=30).log_odds[0]
    assert edited == pytest.approx(float(logits[positive] - logits[negative]), abs=1e-4)
    assert abs(edited - unedited) > 0.01


def test_a_clamp_goes_to_the_baselines_mean_over_the_fitting_patients(tiny_model, demo, fitted):
    model = tiny_model("llama")
    plain = interp.capture(model, demo, ["C1"], limit=12)
    means = plain.hidden[0, plain.units["fitting"]].mean(axis=0) @ fitted.unit
    with model.clamp(fitted, layers=[1, 2]):
        clamped = interp.capture(model, demo, ["C2"], limit=12).hidden[0] @ fitted.unit
    np.testing.assert_allclose(clamped[:, 1:3], np.tile(means[1:3], (12, 1)), atol=1e-4)


def test_another_models_direction_is_refused_with_the_reason_unless_transferred(demo, fitted):
    net, processor = tiny.build("llama", seed=1)
    other = interp.load_model(net, processor=processor)
    with pytest.raises(InterpError, match=r"other weights.*transfer=True"), other.steer(fitted):
        pytest.fail("the block was entered")
    with pytest.raises(InterpError, match="other weights"):
        interp.sweep_edits(other, demo, {"away": other.steer(fitted, -1)}, limit=12)
    with pytest.raises(InterpError, match="other weights"):
        interp.causal_test(other, demo, fitted)
    assert not any(map(any, hooks_on(net)))

    plain = interp.capture(other, demo, limit=2)
    with other.steer(fitted, transfer=True):
        moved = interp.capture(other, demo, limit=2).hidden - plain.hidden
    np.testing.assert_allclose(moved[0, 0, 2], fitted.vector, atol=1e-4)
    with pytest.raises(InterpError, match="to="):
        other.clamp(fitted, transfer=True)
    with pytest.raises(InterpError, match="cannot be transferred"):
        other.steer(replace(fitted, vector=np.ones(48, dtype=np.float32)), transfer=True)

    halved = interp.load_model(tiny.build("llama")[0].bfloat16(), processor=processor, dtype="bfloat16")
    with pytest.raises(InterpError, match="in float32, and this model is in bfloat16"), halved.steer(fitted):
        pytest.fail("the block was entered")


def test_a_transferred_direction_still_keeps_out_its_fitting_patients(demo, fitted):
    other = interp.load_model(tiny.build("llama", seed=1)[0], processor=tiny.build("llama")[1])
    everyone = replace(fitted, fitted=fitted.fitted | {subject_digest("synthetic-03", 0)})
    swept = interp.sweep_edits(other, demo, {"away": other.steer(everyone, transfer=True)}, limit=40)
    assert len(swept.units) == 19 and "synthetic-03" not in set(swept.units["subject"])


def test_weights_that_change_inside_a_block_are_noticed(demo, fitted):
    net, processor = tiny.build("llama")
    model = interp.load_model(net, processor=processor)
    with model.steer(fitted), pytest.raises(InterpError, match="other weights"):
        net.lm_head.weight.data *= 2
        interp.capture(model, demo, limit=2)


def test_a_baseline_of_another_depth_is_refused(tiny_model, fitted):
    with pytest.raises(InterpError, match="baseline has layers 0 to 1"):
        tiny_model("llama").clamp(replace(fitted, baseline=fitted.baseline[:2]))
