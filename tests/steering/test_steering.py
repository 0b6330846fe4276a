"""The causal test, the map and patching: against hooks written by hand, and on a model with a planted answer."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from planted import cue_trial, null_size, planted_trial
from planted_model import MRI, build
from sklearn.metrics import roc_auc_score

import interp
from interp import InterpError
from interp.steering.causal import control_directions
from interp.steering.patching import Localisation
from tests.support import by_hand

LIMIT = 12


@pytest.fixture(scope="module")
def fitted(tiny_model, demo, tmp_path_factory):
    captured = interp.capture(tiny_model("llama"), demo, limit=LIMIT, store=tmp_path_factory.mktemp("store"))
    return interp.scaffold_direction(captured, 2)


def prompts(study, condition, fitting=False):
    patients = study.patients(LIMIT)
    return list(study.prompts(patients[patients["fitting"] == fitting], study.condition(condition)))


def scores(model, study, condition, change=None, layer=2):
    """Held-out log-odds by hand. `change` takes the answer position."""

    def score(prompt):
        hooks = [(layer, change(by_hand.positions(model, prompt, "answer")))] if change else []
        return by_hand.run(model, prompt, *hooks)["log_odds"]

    return np.array([score(prompt) for prompt in prompts(study, condition)])


def state(model, prompt, layer=2):
    return by_hand.activations(model, prompt, layer)[by_hand.positions(model, prompt, "answer")]


def test_sufficiency_necessity_and_cost_equal_the_same_by_hand(tiny_model, demo, fitted):
    model = tiny_model("llama")
    means = [torch.cat([state(model, one) for one in prompts(demo, name, True)]).mean(0) for name in ("C1", "C2")]
    d = means[1] - means[0]
    c1, c2 = scores(model, demo, "C1"), scores(model, demo, "C2")
    added = scores(model, demo, "C1", lambda at: by_hand.add(at, d))
    clamped = scores(model, demo, "C2", lambda at: by_hand.clamp(at, d, means[0] @ d / d.norm()))

    test = interp.causal_test(model, demo, fitted)
    assert test.sufficiency.value == pytest.approx((added - c1).mean() / (c2 - c1).mean(), abs=1e-3)
    assert test.necessity.value == pytest.approx((c2 - clamped).mean() / (c2 - c1).mean(), abs=1e-3)
    labels = test.treated.units["label"]
    change = roc_auc_score(labels, clamped) - roc_auc_score(labels, c2)
    assert test.estimate("clamp", "auroc_change").value == pytest.approx(change)
    kinds = test.to_frame().query("edit == 'add'")["control"].value_counts().to_dict()
    singles = dict.fromkeys(["direction", "label contrast", "without label contrast"], 1)
    assert kinds == {"random": 24, "irrelevant": 24, "estimator": 2} | singles


def test_controls_have_ds_norm_and_are_what_they_are_called(tiny_model, demo, fitted):
    model = tiny_model("llama")
    captured = interp.capture(model, demo, limit=LIMIT)
    controls = control_directions(interp.Runner(model), demo, fitted, captured)
    named = {one.name: one.vector / fitted.norm.value for one in controls}
    np.testing.assert_allclose([np.linalg.norm(vector) for vector in named.values()], 1, rtol=1e-5)

    positive, negative = by_hand.run(model, prompts(demo, "C1")[0])["tokens"]
    label = (model.net.lm_head.weight[positive] - model.net.lm_head.weight[negative]) * model.net.model.norm.weight
    label = (label / label.norm()).detach().numpy()
    effect = (captured.log_odds[1] - captured.log_odds[0])[captured.units["fitting"]].mean()
    assert effect < 0 and named["label contrast"] @ label == pytest.approx(-1, abs=1e-5)
    assert named["d without label contrast"] @ label == pytest.approx(0, abs=1e-5)

    other = next(one.name for one in controls if one.kind == "irrelevant")
    study = demo.with_conditions(other=other)
    expected = interp.scaffold_direction(interp.capture(model, study, ["C1", "other"], limit=LIMIT), 2).unit
    np.testing.assert_allclose(named[other], expected, atol=1e-4)


def test_the_map_adds_the_same_d_at_each_layer_and_predicts_from_the_probe(tiny_model, demo, fitted):
    model, d = tiny_model("llama"), torch.from_numpy(fitted.vector)
    steering = interp.steering_map(model, demo, fitted, "C1", layers=[3, 1], strengths=[2, 0, -1])
    table = steering.to_frame()
    assert len(table) == 6 * 2 * 3 and set(table["layer"]) == {1, 3}
    for (layer, strength), rows in table.groupby(["layer", "strength"]):
        expected = scores(model, demo, "C1", lambda at, s=strength: by_hand.add(at, s * d), layer)
        np.testing.assert_allclose(rows["log_odds"], expected, atol=2e-4)
    dose, slope = steering.dose(), interp.probe_phrases(model, demo, fitted).fit_projection().slope.value
    assert set(dose["layer"]) == {2} and dose["strength"].tolist() == [-1, 0, 2]
    np.testing.assert_allclose(dose["predicted"], slope * float(d.norm()) * dose["strength"], rtol=1e-4)


def test_patching_gives_shares_of_the_effect_and_marks_the_last_layer_as_a_check(tiny_model, demo, fitted):
    model = tiny_model("llama")
    located = interp.localise(model, demo, direction=fitted)
    c1, c2, expected = scores(model, demo, "C1"), scores(model, demo, "C2"), []
    for layer in range(4):
        patched = [
            by_hand.run(
                model, own, (layer, by_hand.put(by_hand.positions(model, own, "answer"), state(model, other, layer)))
            )
            for own, other in zip(prompts(demo, "C1"), prompts(demo, "C2"), strict=True)
        ]
        expected.append((np.mean([one["log_odds"] for one in patched]) - c1.mean()) / (c2 - c1).mean())
    np.testing.assert_allclose(located.rows()["share"], expected, atol=1e-3)
    assert located.layer == np.argmax(np.array(expected) >= 0.5) and located.check == pytest.approx(1, abs=1e-4)
    assert located.to_frame().query("role == 'check'")[["at", "layer"]].to_numpy().tolist() == [["answer", 3]]
    assert len(located.rows("head")) == 3 * 4


def test_under_another_split_no_fitted_patient_is_scored(tiny_model, demo, fitted):
    study = replace(demo, split=demo.split.model_copy(update={"seed": 5}))
    held = study.patients(LIMIT).query("not fitting")["subject"]
    unseen = {subject for subject in held if not fitted.was_fitted_on(subject)}
    run = interp.run_steering(tiny_model("llama"), study, fitted, interp.SteerSettings(layers={1}, samples=6))
    assert len(unseen) < len(held) and run.localisation.effect.n == len(unseen)
    for table in (run.test.baseline.units, run.test.treated.units, run.steering.to_frame(), run.generations):
        assert set(table["subject"]) == unseen


def test_the_prediction_is_for_the_study_in_hand(tiny_model, demo, fitted):
    swapped = replace(demo, answers=interp.Answers(demo.answers.negative, demo.answers.positive))
    slope = interp.probe_phrases(tiny_model("llama"), swapped, fitted).fit_projection().slope.value
    assert interp.steering_map(tiny_model("llama"), swapped, fitted, layers=[2]).slope.value == pytest.approx(slope)


def test_localisation_and_sweeps_take_the_directions_contrast_and_sample(tiny_model, demo, fitted):
    model = tiny_model("llama")
    located = interp.localise(model, demo, direction=replace(fitted, contrast=("C1", "weather")))
    np.testing.assert_allclose(located.effects, scores(model, demo, "weather") - scores(model, demo, "C1"), atol=1e-4)
    assert len(interp.sweep_edits(model, demo, {"away": model.steer(fitted, -1)}).units) == LIMIT // 2


def test_a_causal_layer_on_the_edge_wins_half_of_the_resamples():
    patches = pd.DataFrame({"at": "answer", "part": "residual", "layer": range(3), "head": None})
    edge = 0.501 + np.linspace(-0.3, 0.3, 40)
    located = Localisation(("C1", "C2"), patches, -np.stack([0 * edge, edge, np.ones(40)]), -np.ones(40), 0)
    assert located.layer == 1 and located.wins == pytest.approx(0.5, abs=0.06)


def test_the_findings_state_the_tables_numbers(tiny_model, demo, fitted, tmp_path):
    run = interp.run_steering(tiny_model("llama"), demo, fitted, interp.SteerSettings(layers={1, 2}, samples=0))
    found = interp.write_steering(run, tmp_path / "out")["findings"]
    shares = pd.read_csv(tmp_path / "out" / "controls.csv").set_index(["name", "edit"])["share"]
    record = pd.read_csv(tmp_path / "out" / "patching.csv").query("at == 'record'")["share"]
    assert f"reproduces {shares['d', 'add']:.0%} of" in found["Sufficiency"]
    assert f"removes {shares['d', 'clamp']:.0%} of" in found["Necessity"]
    assert f"Subtracting d removes {shares['d', 'subtract']:.0%}" in found["Necessity"]
    assert f"contrast vector is {fitted.cos_label.value:+.2f}" in found["Label contrast"]
    assert f"from {record.min():.0%} at" in found["Causal layer"]


def test_with_no_effect_there_is_no_share_and_no_causal_layer(tiny_model, demo, fitted, tmp_path):
    study = demo.with_conditions(same=demo.condition("C1"))
    direction = replace(fitted, contrast=("C1", "same"))
    run = interp.run_steering(tiny_model("llama"), study, direction, interp.SteerSettings(samples=0))
    summary = interp.write_steering(run, tmp_path / "out")
    assert summary["causal_layer"] is None and summary["necessity"]["value"] is None
    assert "no share" in summary["findings"]["Effect"] and "Necessity" not in summary["findings"]
    assert run.localisation is None and interp.localise(tiny_model("llama"), study, direction=direction).layer is None


def test_an_analysis_refuses_to_run_inside_another_edit(tiny_model, demo, fitted):
    model = tiny_model("llama")
    with model.steer(fitted), pytest.raises(InterpError, match="inside the block"):
        interp.causal_test(model, demo, fitted)


def test_the_pipeline_recovers_a_planted_effect_blind(demo, tmp_path):
    row = planted_trial(demo, 0, tmp_path)
    assert row["causal_layer"] == row["writes"] <= row["lens_layer"] <= row["reads"] and row["head_found"]
    assert row["cosine"] >= 0.95 and row["necessity"] >= 0.9 and row["others_clamped"] < 0.1 and row["specific"]


def test_a_model_that_reacts_to_any_wording_shows_no_specific_effect(demo, tmp_path):
    row = cue_trial(demo, 0, 0, MRI, tmp_path)
    assert null_size(demo, 0, tmp_path) > 0.03 and abs(row["exact"]) > 0.01 and row["specific"] is False


def test_the_planted_model_is_what_it_claims(demo):
    """By plain transformers, against the same weights with no writing head."""
    planted, unplanted = build(demo, 1), build(demo, 1, effect=0)
    (prompt,) = demo.prompts(demo.patients().head(1), demo.condition("C2"))
    ids = torch.from_numpy(planted.model.chat.encode(prompt, demo.answers).ids).long()[None]
    with torch.no_grad():
        states = [one.model.net(ids, output_hidden_states=True).hidden_states for one in (planted, unplanted)]
    written = [float((a - b)[0, -1].numpy() @ planted.vector) for a, b in zip(*states, strict=True)]
    assert not any(written[: planted.writes]) and written[planted.writes] == pytest.approx(1, abs=0.1)
