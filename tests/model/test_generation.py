"""Reading the label in a free reply."""

import numpy as np
import pytest
import torch

import interp
from interp import Answers, InterpError, Prompt
from interp.prompts.replies import find_label
from tests.support import tiny
from tests.support.reference import LABEL_PAIRS, inputs_for, noise_image
from tests.support.scripted import scripted

MDD = Answers(*LABEL_PAIRS[0])


@pytest.mark.parametrize(
    "reply, rest",
    [
        ('{"category": "Control", "explanation": "x"}', 'Control", "explanation": "x"}'),
        ('```json\n{\n  "category" : "Major Depressive Disorder"', 'Major Depressive Disorder"'),
        ("{'category': 'control'}", "control'}"),
        ("**Category:** Control\n", "Control\n"),
        (" Control.", "Control."),
        ('<think>"category": "Major Depressive Disorder"?</think>{"category": "Control"}', 'Control"}'),
        ('Major Depressive Disorder or Control? {"category": "Control"}', 'Control"}'),
        ('{"category": "<|begin_of_box|>Control<|end_of_box|>"}', 'Control<|end_of_box|>"}'),
        ('<think>"category": "Control"', None),
        ('[THINK]"category": "Control"[/THINK]Unsure.', None),
        ('{"category": "Control, Major Depressive Disorder"}', None),
        ("Category: Control, Major Depressive Disorder\n", None),
        ("Classify the patient as Major Depressive Disorder or Control.", None),
        ('{"category": "Major Depressive Disorder or Control"}', None),
        ('{"category": "Not Major Depressive Disorder"}', None),
        ('{"category": "Controlled"}', None),
        ('{"category": "Major Dep', None),
        ("", None),
    ],
)
def test_a_label_counts_only_where_it_is_the_answer(reply, rest):
    found = find_label(reply, MDD, finished=True)
    assert (found and reply[found[0] :]) == rest


def test_an_unfinished_reply_may_still_go_on():
    assert find_label('{"category": "Control', MDD, finished=False) is None
    assert find_label('{"category": "control"', MDD, finished=False)[1].positive == ("major depressive disorder",)


@pytest.mark.parametrize("family", [*tiny.VLMS, "llama"])
@pytest.mark.parametrize(
    "labels, before, after, tokens",
    [
        (LABEL_PAIRS[0], ' Sure. {"category": "', 'Control", "explanation": "', ("Major", "Control")),
        (LABEL_PAIRS[1], ' {"category": "Cognitive', ' Decline"}', (" Decline", " Normal")),
    ],
    ids=["mdd", "cognition"],
)
def test_the_reading_is_that_of_the_step_where_the_label_appears(family, labels, before, after, tokens):
    model = scripted(family, before + after)
    prompt = Prompt("Patient record: Age: 50", images=(noise_image(0),) if model.chat.takes_images else ())
    got = interp.Runner(model).read([prompt], 1, Answers(*labels), generate=40)

    with torch.no_grad():
        logits = model.net(**inputs_for(model.processor, prompt, before[1:]), use_cache=False).logits[0, -1]
    ids = [model.chat.tokenizer.encode(token, add_special_tokens=False)[0] for token in tokens]
    assert got.log_odds[0] == pytest.approx(float(logits[ids[0]] - logits[ids[1]]), abs=1e-4)
    assert got.label_mass[0] == pytest.approx(float(logits.softmax(-1)[ids].sum()), rel=1e-3)
    assert not model.is_hooked()


def test_a_reply_with_no_label_is_counted_and_never_scored(demo):
    runner = interp.Runner(scripted("llama", " Major Depressive Disorder or Control"))
    captured = interp.capture(runner, demo, limit=4, generate=20)
    assert captured.means()["no_label"].tolist() == [4, 4]
    assert captured.to_frame()["p_positive"].isna().all()
    with pytest.raises(InterpError, match="8 of 8 replies state no label"):
        interp.logit_lens(captured)
    again = interp.Runner(runner.model)
    interp.capture(again, demo, limit=4, generate=20)
    assert again.prompts_computed == 0
    assert np.isfinite(interp.capture(again, demo, limit=4).log_odds).all()


def test_a_generated_run_equals_a_forced_one_when_the_model_writes_the_opening(demo):
    model = scripted("llama", ' {"category": "Control"}')
    forced, generated = (
        interp.run_scaffold(model, demo, interp.Settings(limit=4, generate=tokens, phrases=["a", "b", "c"], layer=2))
        for tokens in (None, 20)
    )
    assert forced.prompts_computed - generated.prompts_computed == 8, "the free replies that check forced scores"
    np.testing.assert_allclose(generated.probe.cos, forced.probe.cos, atol=1e-3)
    np.testing.assert_allclose(generated.cue.rows["shift"], forced.cue.rows["shift"], atol=1e-3)
