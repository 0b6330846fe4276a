"""The model's own opening, on random models whose free replies are scripted."""

from dataclasses import replace

import numpy as np
import pytest

import interp
from tests.support.scripted import scripted

QUICK = interp.Settings(limit=16, layer=2, quick=True)
LABELS = "Control", "Major Depressive Disorder"


def follower(demo, opening, ending="\nThat is all."):
    """A model whose reply has this opening, and then the label that it gives the higher score there."""
    plain, said = scripted("llama", ""), {}
    study = demo.with_opening(opening, ending[:1])
    for name, scores in zip(("C1", "C2"), interp.capture(plain, study).log_odds, strict=True):
        said |= {
            one.user: LABELS[int(x > 0)] for one, x in zip(study.prompts(study.patients(), name), scores, strict=True)
        }
    return scripted(
        "llama", lambda prompt: opening + next(x for text, x in said.items() if f"{text}<" in prompt) + ending
    )


@pytest.mark.parametrize("opening", ["category: ", '```json\n{"category": "', ""])
def test_a_run_uses_and_records_the_opening_that_agrees_better(opening, demo, tmp_path):
    model = follower(demo, opening, '"}' if '"' in opening else "\n")
    run = interp.run_scaffold(model, demo, QUICK)
    assert run.data.answers.opening == opening == run.direction.origin.opening[0]
    used, default = (
        run.replies.query(f"opening == '{x}'")[["agreeing", "compared"]].sum() for x in ("used", "default")
    )
    assert used["agreeing"] == used["compared"] == 16 > default["agreeing"]
    summary = interp.write_run(run, tmp_path)
    assert (summary["prompt"]["opening"], summary["prompt"]["opening_from"]) == (opening, "model")
    assert "16 agree" in summary["findings"]["Replies"] and "disagrees" not in str(summary["typed_cautions"])


def test_a_direction_brings_its_opening_to_analyses_but_not_to_edits(demo, tmp_path, caplog):
    model = follower(demo, "category: ")
    run = interp.run_scaffold(model, demo, QUICK)
    run.direction.save(tmp_path / "d.safetensors")
    direction, held = interp.load_direction(tmp_path / "d.safetensors"), ~run.captured.units["fitting"]
    own = np.diff(run.captured.log_odds[:, held], axis=0).mean()
    assert interp.causal_test(model, demo, direction).effect.value == pytest.approx(own, abs=1e-4)
    assert interp.localise(model, demo, direction=direction).effect.value == pytest.approx(own, abs=1e-4)
    default = interp.capture(model, demo, limit=16).log_odds
    with model.steer(direction, 1e-9):
        np.testing.assert_allclose(interp.capture(model, demo, limit=16).log_odds, default, atol=1e-4)
    assert "interp.own_opening" in caplog.text and abs(np.diff(default[:, held], axis=0).mean() - own) > 1e-2


def test_a_studys_own_opening_is_kept_and_its_disagreement_is_a_caution(demo, tmp_path):
    scores = interp.capture(scripted("llama", ""), demo, limit=16).log_odds
    model = scripted("llama", f"category: {LABELS[int(np.median(scores) < 0)]}\n")
    run = interp.run_scaffold(model, replace(demo, opening_from="study"), QUICK)
    assert run.data.answers == demo.answers and run.direction.origin.opening is None
    assert "do not describe what the model says" in " ".join(interp.write_run(run, tmp_path)["cautions"])


@pytest.mark.parametrize(
    "reply",
    [
        "I cannot say.",
        "Major Depressive Disorder or Control.",
        "- Hours of sleep: 7. category: Control",
        "The patient is Control.",
        lambda prompt: f"Record {hash(prompt)}: the patient is Control.",
    ],
)
def test_no_label_an_echo_a_records_words_or_half_a_sentence_is_no_opening(reply, demo):
    assert interp.own_opening(scripted("llama", reply), demo) is demo


def test_an_opening_after_which_the_labels_cannot_be_told_apart_is_passed_over(demo):
    study = replace(demo, answers=interp.Answers("Control group", "Control"))
    assert interp.own_opening(scripted("llama", "category: Control"), study) is study


def test_a_low_label_mass_comes_with_the_tokens(tiny_model, demo):
    model = tiny_model()
    captured = interp.capture(model, demo, limit=2)
    logits = model.net.lm_head(model.net.model.norm(model.net.lm_head.weight.new_tensor(captured.hidden[0, :, -1])))
    best = model.chat.tokenizer.decode([int(logits.softmax(-1).mean(0).argmax())])
    assert (
        "'Major' against 'Control'" in captured.preferred["C1"] and f"tokens are {best!r} (" in captured.preferred["C1"]
    )
