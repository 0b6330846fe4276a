"""The measure of what half precision does to a shift."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import interp
from interp.scaffold.report import cautions, findings
from tests.support import tiny
from tests.support.reference import LABEL_PAIRS, noise_image, plain_forward


def both_precisions(family, folder):
    """The same weights, which bfloat16 holds exactly, in either dtype."""
    net, processor = tiny.build(family)
    for part in (net.to(torch.bfloat16), processor):
        part.save_pretrained(folder)
    return [interp.load_model(folder, dtype=dtype, device_map="cpu") for dtype in ("bfloat16", "float32")]


@pytest.mark.parametrize("family", ["idefics3", "gemma3", "gpt2"])
def test_a_model_in_half_precision_can_be_read_in_float32(family, tmp_path):
    half, full = both_precisions(family, tmp_path / "model")
    prompts = [interp.Prompt("Patient record: Age: 50")]
    prompts += [interp.Prompt("Look.", images=(noise_image(0),))] * half.chat.takes_images
    got = interp.Runner(half).read(prompts, len(prompts), interp.Answers(*LABEL_PAIRS[0]), float32=True).log_odds
    expected = [plain_forward(full.net, full.processor, one, LABEL_PAIRS[0])["log_odds"] for one in prompts]
    np.testing.assert_allclose(got, expected, atol=1e-4)


def test_a_run_reports_the_gap_between_its_shift_and_float32s(demo, tmp_path):
    settings = interp.Settings(limit=8, layer=2, phrases=["a", "b", "c"])
    half, full = (interp.run_scaffold(model, demo, settings) for model in both_precisions("llama", tmp_path / "model"))
    gap = half.shift.log_odds["all"].value - full.shift.log_odds["all"].value
    assert abs(gap) > 1e-4 and half.rounding == pytest.approx(gap, abs=2e-5) and full.rounding == 0
    said = [{one.kind: one.text for one in cautions(run)} for run in (half, full)]
    assert f"{gap:+.2f} in log-odds" in said[0]["rounding"] and "rounding" not in said[1]

    clear = replace(half.shift.log_odds["all"], value=0.1, low=0.05, high=0.15, n=40)
    small = replace(half, shift=replace(half.shift, log_odds={"all": clear}))
    assert "moves the model towards" in findings(replace(small, rounding=0.01))["Shift"]
    assert "no difference beyond rounding" in findings(replace(small, rounding=0.1))["Shift"]
