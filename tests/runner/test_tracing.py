"""nnsight on the loaded weights."""

import numpy as np
import pytest
import torch

import interp
from tests.support import tiny


def assert_trace_agrees(model, study, layer):
    """A steered trace, and a patched one, against a sweep."""
    direction = interp.scaffold_direction(interp.capture(model, study, limit=4), layer)
    edits = {"away": model.steer(direction, -1.0), "record": model.patch("C1", layers=layer // 2, at="record")}
    swept = interp.sweep_edits(model, study, edits, "C2", limit=4)
    traced, got = interp.to_nnsight(model, study), []
    for source, prompt in zip(traced.prompts("C1", limit=4), traced.prompts("C2", limit=4), strict=True):
        if prompt.fitting:
            continue
        with torch.no_grad():
            with traced.model.trace(**source.inputs):
                record = traced.layers[layer // 2].input[0, source.spans["record"]].save()
            with traced.model.trace(**prompt.inputs):
                last = traced.layers[-1].input[0, prompt.answer].save()
            with traced.model.trace(**prompt.inputs):
                traced.layers[layer].input[0, prompt.answer] -= torch.from_numpy(direction.vector)
                steered = traced.head.output[0, -1].save()
            with traced.model.trace(**prompt.inputs):
                traced.layers[layer // 2].input[0, prompt.spans["record"]] = record
                patched = traced.head.output[0, -1].save()
        scores = [logits[traced.positive[0]] - logits[traced.negative[0]] for logits in (steered, patched)]
        got.append([float(score) for score in (traced.log_odds(last), *scores)])
    assert (np.abs(swept.shift).max(axis=1) > 2e-3).all(), "the edits must matter"
    np.testing.assert_allclose(np.transpose(got), swept.log_odds, atol=2e-4, rtol=0)
    assert not model.is_hooked()


@pytest.mark.parametrize("family", ["idefics3", "qwen2_5_vl", "llama"])
def test_a_trace_agrees_with_a_sweep(family, demo):
    net, processor = tiny.build(family)
    assert_trace_agrees(interp.load_model(net, processor=processor), demo, 2)


@pytest.mark.usefixtures("real_data")
def test_a_trace_agrees_with_a_sweep_on_real_weights(demo):
    model = interp.load_model("HuggingFaceTB/SmolVLM-256M-Instruct", dtype="float32", device_map="cpu")
    assert_trace_agrees(model, demo, 20)


def test_the_weights_are_shared_and_the_store_still_serves(demo):
    net, processor = tiny.build("idefics3")
    model = interp.load_model(net, processor=processor)
    interp.capture(model, demo, limit=2)
    traced, runner = interp.to_nnsight(model, demo), interp.Runner(model)
    assert traced.head.weight is net.lm_head.weight
    interp.capture(runner, demo, limit=2)
    assert runner.prompts_computed == 0
