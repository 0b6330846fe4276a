"""The shift, l* and the direction on synthetic activations with a planted answer, with no model loaded."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors import safe_open
from safetensors.numpy import save_file
from scipy.special import expit

import interp
from interp import InterpError
from interp.scaffold.lens import step_onset, sustained_onset

LAYERS, WIDTH = 16, 64
LABEL, TRIGGER = np.eye(WIDTH)[:2]


def planted(write=4, read=9, size=1.0, patients=60, seed=0, erratic=()):
    """From `write` on, C2 carries TRIGGER; from `read` on, it also moves the answer by `size`."""
    random, layer = np.random.default_rng(seed), np.arange(LAYERS + 1)
    effect = size * (layer >= read)
    effect[list(erratic)] = size - effect[list(erratic)]
    base = random.normal(size=(patients, LAYERS + 1, WIDTH))
    change = 3 * (layer >= write)[:, None] * TRIGGER + effect[:, None] * LABEL
    hidden = np.stack([base, base + change + random.normal(0, 0.05, base.shape)]).astype(np.float32)
    index = np.arange(patients)
    units = pd.DataFrame({"subject": [f"unit-{i}" for i in index], "label": index % 2, "fitting": index % 4 < 2})
    return interp.Captured(("C1", "C2"), units, hidden, hidden @ LABEL, np.ones((2, patients)), LABEL)


@pytest.mark.parametrize("size", [1.0, -1.0])
def test_l_star_is_the_layer_before_the_answer_moves(size):
    captured = planted(size=size)
    lens = interp.logit_lens(captured)
    table, direction = lens.to_frame(), interp.scaffold_direction(captured, layer=lens.layer)
    assert lens.layer == 8 and table["wins"][8] == 1
    assert direction.unit @ TRIGGER > 0.99 and direction.norm.value == pytest.approx(3, abs=0.05)
    assert abs(direction.cos_label.value) < 0.02
    assert table["cos_label"][16] == pytest.approx(size / 10**0.5, abs=0.02)
    assert table["reliability"][2] < 0.3 and table["reliability"][4] > 0.99


def test_after_an_abrupt_onset_l_star_is_the_onset():
    assert interp.logit_lens(planted(write=9, read=9)).layer == 9


@pytest.mark.parametrize("seed", range(10))
def test_a_late_dip_and_an_early_spike_do_not_move_l_star(seed):
    random = np.random.default_rng(seed)
    dip = int(random.integers(11, 16))
    captured = planted(seed=seed, size=random.choice([-1.0, 1.0]), erratic=(int(random.integers(1, 8)), dip))
    assert interp.logit_lens(captured).layer == 8
    assert interp.logit_lens(captured, rule="sustained").layer == dip


@given(st.lists(st.floats(0, 5), min_size=1, max_size=30), st.sampled_from([-1, 1]))
def test_the_rules_agree_on_a_shift_that_only_grows(steps, sign):
    shift = sign * np.cumsum([0, *steps, 1])
    assert step_onset(shift) == sustained_onset(shift) == np.argmax(np.abs(shift) >= abs(shift[-1]) / 2)


def test_the_literal_rule_takes_the_first_crossing():
    assert interp.logit_lens(planted(erratic=[6]), rule="threshold").layer == 5
    assert interp.logit_lens(planted(), rule="threshold", threshold=0.9).layer is None


def test_with_no_effect_there_is_no_layer_unless_one_is_named():
    captured = planted(size=0.0)
    lens = interp.logit_lens(captured)
    assert lens.layer is None and "no effect to locate" in repr(lens)
    with pytest.raises(InterpError, match="Name a layer"):
        interp.scaffold_direction(captured, layer=lens.layer)
    assert interp.scaffold_direction(captured, layer=5).unit @ TRIGGER > 0.99


@pytest.mark.parametrize("layer", [-1, 17, 2.5])
def test_a_layer_out_of_range_is_refused(layer):
    with pytest.raises(InterpError, match="out of range"):
        interp.scaffold_direction(planted(), layer=layer)


def test_held_out_patients_play_no_part_in_the_lens_or_the_direction():
    captured = planted()
    fitting = captured.units["fitting"].to_numpy()
    hidden = captured.hidden.copy()
    hidden[1, ~fitting] -= 50
    spoiled = replace(captured, hidden=hidden, lens=hidden @ LABEL)
    pd.testing.assert_frame_equal(interp.logit_lens(spoiled).to_frame(), interp.logit_lens(captured).to_frame())
    means = hidden[:, fitting, 8].astype(float).mean(axis=1)
    np.testing.assert_allclose(interp.scaffold_direction(spoiled, 8).vector, means[1] - means[0], atol=1e-6)
    np.testing.assert_allclose(
        interp.scaffold_direction(spoiled, 8, ["C2", "C1"]).vector, means[0] - means[1], atol=1e-6
    )


def test_the_shift_is_paired_per_class_and_leaves_out_replies_with_no_label():
    captured = planted()
    captured.lens[1, captured.labels == 1, -1] += 2
    captured.lens[0, :4] = np.nan
    shift, kept = interp.confidence_shift(captured), captured.log_odds[:, 4:]
    assert shift.delta["all"].n == 56
    assert shift.delta["all"].value == pytest.approx((expit(kept[1]) - expit(kept[0])).mean())
    assert [shift.log_odds[name].value for name in ("positive", "negative")] == pytest.approx([3, 1], abs=0.03)
    assert shift.auroc[2].low > 0


def test_a_direction_saved_with_the_first_fields_alone_opens_and_steers(tiny_model, demo, tmp_path):
    model, path = tiny_model("llama"), tmp_path / "d.safetensors"
    estimate = json.dumps({"value": 1.0, "low": 0.5, "high": 1.5, "n": 20})
    origin = {"model": "tiny", "fingerprint": model.fingerprint(), "seed": 0, "fit": 0.5, "limit": 8, "generate": None}
    metadata = {"format_version": "1", "layer": "2", "contrast": '["C1", "C2"]', "origin": json.dumps(origin)}
    metadata |= {"fitted": '["00ff"]'} | dict.fromkeys(("norm", "reliability", "cos_label"), estimate)
    save_file({"direction": np.arange(32, dtype=np.float32) / 32}, path, metadata)
    direction = interp.load_direction(path)
    assert (direction.layer, direction.method, direction.fitted, direction.norm.high) == (2, "mean", {"00ff"}, 1.5)
    run = interp.run_steering(model, demo, direction, interp.SteerSettings(localise=0, samples=0))
    assert np.isfinite([run.test.necessity.value, run.steering.slope.value]).all() and run.test.effect.n == 4


@pytest.mark.parametrize("method", ["pca", "logistic"])
@pytest.mark.parametrize("size", [1.0, -1.0])
def test_other_estimators_find_the_planted_direction_with_its_sign_and_length(method, size):
    direction = interp.scaffold_direction(
        planted(size=size, patients=4000 if method == "logistic" else 60), 9, method=method
    )
    expected = 3 * TRIGGER + size * LABEL
    assert direction.method == method and direction.unit @ expected / np.linalg.norm(expected) > 0.95
    assert direction.norm.value == pytest.approx(np.linalg.norm(expected), rel=0.05)


@pytest.mark.parametrize(
    "metadata, baseline, cause",
    [
        ({"contrast": '["C1"]'}, np.zeros((17, WIDTH)), "contrast"),
        ({"layer": '"2"'}, np.zeros((17, WIDTH)), "layer"),
        ({"origin": '{"limit": "8"}'}, np.zeros((17, WIDTH)), "origin.limit"),
        ({}, np.zeros((17, 3)), "width"),
        ({}, np.full((17, WIDTH), np.nan), "not finite"),
        (None, np.zeros((17, WIDTH)), "no format_version"),
    ],
)
def test_a_damaged_direction_is_refused_with_the_cause(tmp_path, metadata, baseline, cause):
    direction, path = interp.scaffold_direction(planted(), 8), tmp_path / "d.safetensors"
    direction.save(path)
    with safe_open(path, "numpy") as file:
        changed = {"layer": "8"} if metadata is None else file.metadata() | metadata
    save_file({"direction": direction.vector, "baseline": baseline}, path, changed)
    with pytest.raises(InterpError, match=f"Cannot read .*{cause}"):
        interp.load_direction(path)


def test_a_direction_from_few_patients_opens_without_intervals(tmp_path):
    interp.scaffold_direction(planted(patients=8), 8).save(tmp_path / "d.safetensors")
    assert np.isnan(interp.load_direction(tmp_path / "d.safetensors").norm.low)


def test_a_direction_survives_saving(tmp_path):
    direction, path = interp.scaffold_direction(planted(), 8), tmp_path / "d.safetensors"
    direction.save(path)
    loaded = interp.load_direction(path)
    np.testing.assert_array_equal(loaded.vector, direction.vector)
    np.testing.assert_array_equal(loaded.baseline, direction.baseline)
    arrays = {"vector": None, "baseline": None}
    assert vars(loaded) | arrays == vars(direction) | arrays | {"fitted": None}
    assert direction.was_fitted_on("unit-0") and not direction.was_fitted_on("unit-2")
    assert b"unit-0" not in path.read_bytes()
    with safe_open(path, "numpy") as file:
        metadata = file.metadata()
    assert (metadata["layer"], metadata["format_version"]) == ("8", "2")

    save_file({"direction": direction.vector}, path, metadata | {"format_version": "3"})
    with pytest.raises(InterpError, match="format_version 3"):
        interp.load_direction(path)
    path.write_bytes(b"junk")
    with pytest.raises(InterpError, match="Cannot read"):
        interp.load_direction(path)
