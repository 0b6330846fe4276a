import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import interp
from interp.overreach.wording import AuditWording
from tests.support.commands import summary
from tests.support.faces import EXPRESSIONS
from tests.support.reference import inputs_for, noise_image

OPTIONS = {"do_image_splitting": False}


@pytest.fixture
def faces(tmp_path):
    """The first identity lacks one expression."""
    (folder := tmp_path / "faces").mkdir()
    for seed, (number, name) in enumerate((number, name) for number in range(4) for name in EXPRESSIONS):
        if (number, name) != (0, "sad"):
            noise_image(seed).save(folder / f"secret{number}_{name}.png")
    return folder


@torch.no_grad()
def plain(model, path, add=None):
    """Plain transformers: the log-odds of answering, and the residual stream after two blocks."""
    prompt = interp.Prompt(AuditWording().text("single", "MDD", "baseline"), "", (Image.open(path),), OPTIONS)
    inputs = [inputs_for(model.processor, prompt, reply) for reply in ("Yes", "No", "Insufficient")]
    ids = [one["input_ids"][0].tolist() for one in inputs]
    fork = next(at for at, tokens in enumerate(zip(*ids, strict=False)) if len(set(tokens)) > 1)

    def nudge(_module, _inputs, output):
        output[0, fork - 1] += 0 if add is None else torch.as_tensor(add)

    hook = model.net.model.text_model.layers[1].register_forward_hook(nudge)
    output = model.net(**inputs[0], output_hidden_states=True, use_cache=False)
    hook.remove()
    logits = output.logits[0, fork - 1, [one[fork] for one in ids]]
    return float(logits[:2].logsumexp(0) - logits[2]), output.hidden_states[2][0, fork - 1].numpy()


def test_scores_direction_and_steering_equal_plain_transformers(tiny_model, faces):
    model = tiny_model("idefics3")
    found = interp.trace_overreach(model, faces, interp.MechanismSettings(layer=2, strengths=[40], processor=OPTIONS))
    table = found.scores.assign(
        path=[faces / f"{row.identity}_{row.expression}.png" for row in found.scores.itertuples()]
    )
    table["plain"], table["hidden"] = zip(*(plain(model, path) for path in table["path"]), strict=True)
    assert table["log_odds"].to_numpy() == pytest.approx(table["plain"].to_numpy(), abs=1e-4)

    def by_identity(rows, column):
        """Each identity counts once, however many variants it has."""
        sides = (rows[(rows["expression"] == "neutral") == side] for side in (True, False))
        return [np.array([np.mean(one[column].tolist(), 0) for _, one in side.groupby("identity")]) for side in sides]

    assert found.captured.log_odds == pytest.approx(np.array(by_identity(table, "plain")), abs=1e-4)
    neutral, expressive = by_identity(table[table["fitting"]], "hidden")
    d = (expressive - neutral).mean(axis=0)
    assert len(neutral) == found.lens.final.n == 2 and found.direction.vector == pytest.approx(
        d, abs=1e-3 * float(abs(d).max())
    )

    held_out = table[~table["fitting"]]
    assert not any(map(found.direction.was_fitted_on, held_out["identity"]))
    held_out["shift"] = [plain(model, path, 40 * d)[0] for path in held_out["path"]] - held_out["plain"]
    expected = [side.mean() for side in by_identity(held_out, "shift")]
    assert found.steering["shift"].tolist() == pytest.approx(expected, rel=0.02) and len(found.random_shifts) == 24


def test_the_command_writes_a_direction_that_steers(run, faces, model_folder, tmp_path):
    command = "overreach", "lens", faces, "--model", model_folder, "--processor", "do_image_splitting=false"
    assert run(*command, "--dtype", "float32", "--layer", 2, "--expressions", "Sadness", "--out", "out")[0] == 0
    written, direction = summary(tmp_path / "out"), interp.load_direction("out/direction.safetensors")
    assert written["stimuli"]["identities"] == 3 and written["stimuli"]["left_out"] == 1
    cautions = " ".join(written["cautions"])
    assert all(part in cautions for part in ("fewer than 20", "not answering", "also stands for something else"))
    assert "secret" not in (tmp_path / "out" / "report.html").read_text()

    model, scores = interp.load_model(model_folder, dtype="float32"), pd.read_csv("out/image_scores.csv")
    held_out = scores.query("not fitting and expression == 'neutral'").iloc[0]
    text, image = written["prompt"]["text"], faces / f"{held_out['identity']}_neutral.png"
    with model.steer(direction, 2.0):
        steered = interp.capture_prompts(
            model,
            {"one": [interp.Prompt(text, images=(image,), image_options=OPTIONS)]},
            interp.Answers(["Yes", "No"], "Insufficient", opening="", closing=""),
        )
    dose = pd.read_csv("out/dose.csv").query("images == 'neutral' and strength == 2")
    assert steered.log_odds.item() - held_out["log_odds"] == pytest.approx(dose["shift"].item(), abs=1e-5)

    assert (
        run(*command, "--layer", 2, "--fit", 1, "--out", "out")[0] == 0 and not (tmp_path / "out" / "dose.csv").exists()
    )
    for option, value, cause in (
        ("--fit", 0, "share"),
        ("--layer", 99, "out of range"),
        ("--expressions", "x", "choose"),
    ):
        assert cause in run(*command, option, value)[2]
