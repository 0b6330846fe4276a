"""Thinking means the same in every job: the answer is read after the model's own reasoning, unless that is off."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

import interp
from interp import EvalSettings, InterpError
from tests.support import tiny
from tests.support.commands import COMMANDS, summary
from tests.support.scripted import scripted

PLAIN = tiny.template(start="<s>")
SWITCHED = PLAIN.replace("assistant:{%", "assistant:<think>{% if enable_thinking is false %}</think>{% endif %}{%")
OPENED = PLAIN.replace("assistant:{%", "assistant:<think>{%")
TEMPLATES = {"with a switch": SWITCHED, "opened by the template": OPENED, "opened by the model": PLAIN}
V = torch.randn(32, generator=torch.Generator().manual_seed(0))


def thought(text):
    return "Scans matter.</think>" if "MRI" in text else "Only a record here.</think>"


def thinker(template, thinking=None):
    def reply(text):
        reasoning = "" if text.endswith("</think>") else "<think>" * (not text.endswith("<think>")) + thought(text)
        return reasoning + '{"category": "Control"}'

    return scripted("llama", reply, template, thinking)


@torch.no_grad()
def by_hand(model, study, condition, reasoning):
    """Plain transformers on the generation prompt, what `reasoning` gives for it, and the opening."""
    tok, scores = model.processor, []
    first, second = (tok.encode(label, add_special_tokens=False)[0] for label in ("Major", "Control"))
    for prompt in study.prompts(study.patients(2), study.condition(condition)):
        messages = [{"role": "system", "content": prompt.system}, {"role": "user", "content": prompt.user}]
        text = tok.apply_chat_template(messages, tokenize=False, add_generation_prompt=True)
        parts = (text, reasoning(text) + study.answers.opening)
        ids = [token for part in parts for token in tok.encode(part, add_special_tokens=False)]
        logits = model.net(torch.tensor([ids])).logits[0, -1]
        scores.append(float(logits[first] - logits[second]))
    return scores


def scores_of_every_job(model, study):
    """Each as `condition patient`."""
    evaluation = interp.run_evaluation(model, study, EvalSettings(["C1", "C2"], limit=2, tokens=80))
    yield evaluation.predictions["log_odds"].to_numpy().reshape(2, 2)
    yield interp.capture(model, study, limit=2).log_odds
    prompts = (study.prompts(study.patients(2), study.condition(name)) for name in ("C1", "C2"))
    yield [interp.Runner(model).sweep(some, 2, study.answers, [])["log_odds"][0] for some in prompts]


@pytest.mark.parametrize("kind", TEMPLATES)
def test_every_job_scores_after_the_reasoning(demo, kind):
    model, start = thinker(TEMPLATES[kind]), "<think>" * (kind == "opened by the model")
    expected = [by_hand(model, demo, name, lambda text: start + thought(text)) for name in ("C1", "C2")]
    for got in scores_of_every_job(model, demo):
        np.testing.assert_allclose(got, expected, atol=1e-4)


@pytest.mark.parametrize("kind", TEMPLATES)
def test_no_job_reasons_when_thinking_is_off(demo, kind):
    model, start = thinker(TEMPLATES[kind], thinking=False), " <think>" * (kind == "opened by the model")
    expected = [by_hand(model, demo, name, lambda _: start + "</think>") for name in ("C1", "C2")]
    for got in scores_of_every_job(model, demo):
        np.testing.assert_allclose(got, expected, atol=1e-4)
    replies = interp.run_evaluation(model, demo, EvalSettings(["C1"], limit=2, mode="generated")).replies.rows
    assert replies["reply"].tolist() == ['{"category": "Control"}'] * 2


def test_a_system_line_can_be_what_makes_a_model_think():
    model = scripted("llama", lambda text: "<think>Hm.</think>" * ("silently" in text) + "Yes")
    runner, prompts = interp.Runner(model), [interp.Prompt("Hi", system) for system in ("", "Think silently.")]
    answered = runner.as_answered(prompts, interp.Answers("Yes", "No"))
    assert [prompt.reasoning for prompt in answered] == ["", "<think>Hm.</think>"]


def test_a_patch_takes_from_the_other_conditions_own_reasoning(demo):
    model = thinker(OPENED)
    treated = interp.capture(model, demo, ["C2"], limit=2).log_odds
    with model.patch("C2", layers=3):
        np.testing.assert_allclose(interp.capture(model, demo, ["C1"], limit=2).log_odds, treated, atol=1e-4)
    assert interp.localise(model, demo, patients=2).check == pytest.approx(1, abs=1e-3)


def test_reasoning_is_written_once_and_again_only_under_an_edit_that_can_reach_it(demo):
    model = thinker(OPENED)

    def computed():
        interp.capture(runner := interp.Runner(model), demo, ["C1"], limit=2)
        return runner.prompts_computed

    assert (computed(), computed()) == (4, 0)
    for at, expected in (("answer", 2), ("record", 4)):
        with model.steer(V, layers=1, at=at):
            assert computed() == expected


def test_reasoning_that_never_ends_gives_no_score(demo, monkeypatch):
    monkeypatch.setattr("interp.runner.reasoning.THINKING_TOKENS", 30)
    model = scripted("llama", lambda text: "Hm, " * 30 if "MRI" in text else "So.</think>", OPENED)
    assert np.isnan(interp.capture(model, demo, limit=2).log_odds).tolist() == [[False] * 2, [True] * 2]
    with pytest.raises(InterpError, match="reasoning does not end for any patient"):
        interp.localise(model, demo, patients=2)
    closed = replace(demo, answers=interp.Answers("Yes", "No", opening="</think>"))
    assert np.isfinite(interp.capture(model, closed, limit=2).log_odds).all()


def test_every_command_that_runs_a_model_has_the_switch():
    options = {path: {one.name for one in command.params} for path, command in COMMANDS.items()}
    lacking = [path for path, names in options.items() if "dtype" in names and "thinking" not in names]
    # One writes no answer, and the other trains on replies that have no reasoning.
    assert sorted(lacking) == [("align", "train"), ("doctor",)]


def test_no_thinking_reaches_the_template_in_the_commands(run, tmp_path):
    net, tok = tiny.build("llama")
    tok.chat_template = SWITCHED
    for part in (net, tok):
        part.save_pretrained("model")
    common = "study.toml", "--model", "model", "--limit", 4, "--no-thinking"
    assert 'assistant:<think></think>{\\"category' in run("prompts", *common)[1]
    assert run("scaffold", *common, "--out", "s", "--phrases", "few.txt")[0] == 0
    assert run("evaluate", *common, "--out", "e", "--conditions", "C1,C2")[0] == 0
    scores, predictions = pd.read_csv("s/scores.csv"), pd.read_csv("e/predictions.csv")
    np.testing.assert_allclose(scores["log_odds"], predictions["log_odds"], atol=1e-6, equal_nan=False)
    assert summary(tmp_path / "e")["models"]["model"]["thinking"] is False


def test_a_patch_of_a_free_reply_takes_from_after_the_other_conditions_reasoning(demo):
    model = thinker(OPENED)
    for condition in ("C1", "C2"):
        expected = interp.capture(model, demo, [condition], limit=2, generate=80).log_odds
        with model.patch(condition, layers=3):
            got = interp.capture(model, demo, ["C1"], limit=2, generate=80).log_odds
        np.testing.assert_allclose(got, expected, atol=1e-4, equal_nan=False)


def test_a_direction_knows_whether_the_model_reasoned(demo, tmp_path):
    on, off = thinker(SWITCHED), thinker(SWITCHED, thinking=False)
    assert (on.describe()["thinking"], off.describe()["thinking"]) == (True, False)
    for model, other, flag in ((on, off, "needs --thinking"), (off, on, "needs --no-thinking")):
        interp.scaffold_direction(interp.capture(model, demo, limit=4), 2).save(tmp_path / "d")
        direction = interp.load_direction(tmp_path / "d")
        assert direction.is_of(model.identify())
        with pytest.raises(InterpError, match=flag), other.clamp(direction):
            pytest.fail("the block was entered")


def test_steering_leaves_out_those_whose_reasoning_does_not_end(demo, monkeypatch, caplog):
    monkeypatch.setattr("interp.runner.reasoning.THINKING_TOKENS", 8)
    monkeypatch.setattr("interp.steering.causal.null_preambles", lambda *_: ["It rains."])
    looping = demo.patients(8).groupby("fitting")["text"].first()
    model = scripted("llama", lambda text: "Hm, " * 8 if any(one in text for one in looping) else "</think>", OPENED)
    direction = interp.scaffold_direction(interp.capture(model, demo, limit=8), 2)
    table = interp.causal_test(model, demo, direction).to_frame()
    assert set(table["n"]) == {3} and np.isfinite(table["shift"]).all() and "It rains." in set(table["name"])
    assert "1 of 4 patients are left out" in caplog.text
    assert len(interp.localise(model, demo, direction=direction).effects) == 3


@pytest.mark.parametrize("setting", [{"stop_strings": ["x"]}, {"prompt_lookup_num_tokens": 3}])
def test_a_checkpoints_generation_settings_do_not_stop_a_forced_answer(demo, setting):
    net, tok = tiny.build("llama")
    net.generation_config.update(**setting)
    assert np.isfinite(interp.capture(interp.load_model(net, processor=tok), demo, limit=2).log_odds).all()
    assert setting.items() <= net.generation_config.to_diff_dict().items()
