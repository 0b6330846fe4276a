"""The comparison of remedies: its thresholds, and its numbers on a tiny model."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score, roc_auc_score

import interp
from interp import CompareSettings, InterpError, TrainSettings
from interp.remedies import comparison
from interp.remedies.comparison import base_of
from interp.remedies.report import cautions
from tests.support import tiny
from tests.support.commands import STUDY, summary
from tests.support.pairs import mixed_pairs
from tests.support.reference import LABEL_PAIRS, plain_forward


@given(st.lists(st.integers(-999, 999), min_size=2, max_size=30, unique=True), st.data())
def test_a_threshold_calls_as_many_positive_as_are(values, data):
    positives = data.draw(st.integers(1, len(values) - 1))
    rows = pd.DataFrame({"condition": "C1", "log_odds": values, "label": np.arange(len(values)) < positives})
    assert (rows["log_odds"] > comparison.thresholds_of(rows)["C1"]).sum() == positives


@pytest.mark.parametrize("seed", range(3))
def test_a_balanced_sample_gives_the_cohorts_threshold(seed):
    labels = np.arange(40_000) < 4000
    scores = np.random.default_rng(seed).normal(size=len(labels)) + 1.5 * labels
    sample = pd.DataFrame({"condition": "C1", "log_odds": scores, "label": labels})[:8000]
    own, cohort = (comparison.thresholds_of(sample, prevalence)["C1"] for prevalence in (None, 0.1))
    assert (scores > cohort).mean() == pytest.approx(0.1, abs=0.01) and (scores > own).mean() > 0.25
    assert comparison.thresholds_of(sample, 0.5)["C1"] == pytest.approx(own)
    assert np.isnan(comparison.thresholds_of(sample[:10], 0.1)["C1"])


@pytest.fixture(scope="module")
def adapter(model_folder, tmp_path_factory):
    """Trained on six of the study's patients, under other labels and another spelling of their ids."""
    settings = TrainSettings.preset("cpu", learning_rate=0.02, warmup_steps=0)
    pairs = mixed_pairs(6, 2, subject="sub-SECRET{}")
    return interp.train_adapter(model_folder, pairs, tmp_path_factory.mktemp("trained") / "mpo", settings).folder


def test_the_command(run, adapter, model_folder, tmp_path):
    (tmp_path / "t.csv").write_text(
        "id,group,age\n" + "".join(f"secret{i},{'ab'[i % 2]},{20 + i}\n" for i in range(60))
    )
    options = ["--adapter", adapter, "--layer", 2, "--generate-limit", 2, "--tokens", 4, "--dtype", "float32"]
    code, out, err = run("align", "compare", "study.toml", *options, "--conditions", "C1,C2,picture", "--out", "out")
    assert code == 0, err
    folder, study = tmp_path / "out", interp.load_study("study.toml")
    about, got = summary(folder), pd.read_csv(folder / "remedy_predictions.csv")
    unseen = study.patients()[~study.patients()["subject"].isin([f"secret{n}" for n in range(6)])]
    fitting, held_out = unseen[unseen["fitting"]], unseen[~unseen["fitting"]]
    assert about["dropped"] == 6 and "6 of this cohort's 60 patients were trained on" in " ".join(out.split())
    assert got.groupby(["model", "condition"])["subject"].agg(list).tolist() == [list(held_out["subject"])] * 12

    base, tuned = (interp.load_model(one, dtype="float32") for one in (model_folder, adapter))

    def plain(model, patients, condition, **options):
        prompts = study.prompts(patients, study.condition(condition))
        return [plain_forward(model.net, model.processor, one, LABEL_PAIRS[1], **options) for one in prompts]

    def stream(model, condition):
        passes = plain(model, fitting, condition, output_hidden_states=True)
        states = [one["output"].hidden_states[2][0, len(one["ids"]) - 1] for one in passes]
        return sum(states) / len(states), [one["log_odds"] for one in passes]

    (before, _), (after, fitted) = stream(base, "C1"), stream(base, "C2")
    norms = [(after - before).norm(), (stream(tuned, "C2")[0] - stream(tuned, "C1")[0]).norm()]
    norms = list(map(float, norms))
    assert pd.read_csv(folder / "lens.csv").query("layer == 2")["norm"].tolist() == pytest.approx(norms, rel=1e-3)
    positives = fitting["label"].sum()
    threshold = np.mean(sorted(fitted, reverse=True)[positives - 1 : positives + 1])
    passes = plain(base, held_out[:1], "C2")
    want = {"base": passes[0]["log_odds"], "MPO": plain(tuned, held_out[:1], "C2")[0]["log_odds"]}
    want["threshold"] = want["base"] - threshold

    def clamp(_, __, output):
        unit, state = (after - before) / norms[0], output[0, len(passes[0]["ids"]) - 1]
        state += (before - state) @ unit * unit

    with base.anatomy.blocks[1].register_forward_hook(clamp):
        want["ablation"] = plain(base, held_out[:1], "C2")[0]["log_odds"]
    first = got.query("condition == 'C2'").groupby("model")["log_odds"].first()
    assert first.to_dict() == pytest.approx(want, abs=1e-3) and first.sort_values().diff().min() > 0.002

    metrics = pd.read_csv(folder / "metrics.csv").set_index(["remedy", "condition"])
    for key, rows in got.groupby(["model", "condition"]):
        assert metrics.loc[key, "f1"] == pytest.approx(f1_score(rows["label"], rows["log_odds"] > 0))
        assert metrics.loc[key, "auroc"] == pytest.approx(roc_auc_score(rows["label"], rows["log_odds"]))
    assert len(pd.read_csv(folder / "gaps.csv")) == 8 and pd.read_csv(folder / "replies.csv")["n"].tolist() == [2] * 12
    replied = {json.loads(line)["subject"] for line in (folder / "generations.jsonl").read_text().splitlines()}
    assert len(replied) == 2 and replied <= set(held_out["subject"])
    private = {path.name for path in folder.iterdir() if "secret" in path.read_text()}
    assert private == {"remedy_predictions.csv", "generations.jsonl"} and "secret" not in out + err


def test_the_cuts_and_the_bounds_are_reported(adapter, model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "study.toml").write_text(STUDY)
    rows = "".join(f"p{i},{'ab'[i % 5 > 0]},{20 + i}\n" for i in range(150))
    (tmp_path / "t.csv").write_text("id,group,age\n" + rows)
    study = interp.load_study("study.toml")
    found = interp.compare_remedies(adapter, study, CompareSettings(["C1", "C2"], limit=56, generate_limit=0))
    about, sample = interp.write_comparison(found, "out"), study.patients(56)
    fitting = study.among(sample["subject"][sample["fitting"]])
    fitted = interp.run_evaluation(model_folder, fitting, interp.EvalSettings(["C1", "C2"])).predictions
    assert about["cohort_thresholds"] == found.cohort_thresholds
    assert found.cohort_thresholds == pytest.approx(comparison.thresholds_of(fitted, 0.2), abs=1e-5)
    for name, cut in found.cohort_thresholds.items():
        assert cut > about["thresholds"][name]
        assert f"{cut:+.2f} under {name}" in about["findings"]["Cuts"].partition("0.200")[2]
    loss = pd.read_csv("out/gaps.csv").set_index("remedy")["max_auroc_loss"]
    assert loss["threshold"] == 0 and f"a loss of at most {loss['MPO']:.3f} in AUROC" in about["findings"]["MPO"]
    assert "loss of AUROC, at most" in (tmp_path / "out" / "report.html").read_text()


def test_the_training_study_and_unrelated_ids(run, adapter, tmp_path):
    same = STUDY.replace("Cognitive Decline", "major depressive disorder").replace("Cognitive Normal", "Control")
    (tmp_path / "study.toml").write_text(same)
    study, quick = interp.load_study("study.toml"), CompareSettings(["C1", "same"], limit=12, generate_limit=0)
    with pytest.raises(InterpError, match=r"trained on this study.* 6 of its ids"):
        interp.compare_remedies(adapter, study, quick)
    found = interp.compare_remedies(adapter, study, replace(quick, same_study=True))
    said = " ".join(interp.write_comparison(found, "out")["cautions"])
    assert found.dropped == 6 and "plain fine-tuning" in said and "nothing was ablated" in said
    assert list(found.table_6())[1::3] == ["base", "MPO", "threshold"] and "secret" not in found._repr_html_()
    assert interp.compare_remedies(adapter, study, replace(quick, unrelated_ids=True)).dropped == 0


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_another_base_is_named(adapter, demo, tmp_path, dtype):
    for part in tiny.build("idefics3", seed=1):
        part.save_pretrained(tmp_path / "other")
    settings = CompareSettings(["C1", "C2"], limit=12, generate_limit=0)
    for model, is_other in ((tmp_path / "other", True), (None, False)):
        found = interp.compare_remedies(adapter, demo, settings, model=base_of(adapter, model, dtype=dtype))
        assert any("the one that was trained" in one.text for one in cautions(found)) == is_other
        assert any("rounding moves all answers" in one.text for one in cautions(found)) == (dtype == "bfloat16")


def test_refusals(run, adapter, model_folder):
    for options, message in (
        (["--adapter", model_folder], "no telling who was trained on"),
        (["--adapter", adapter, "--conditions", "C1"], "at least two conditions"),
        (["--adapter", adapter, "--conditions", "C1,C9"], "Unknown condition"),
        (["--adapter", adapter, "--same-study", "--unrelated-ids"], "cannot both"),
        (["--adapter", adapter, "--limit", 2], "each need both classes"),
        (["--adapter", adapter, "--layer", 9], "out of range"),
        (["--adapter", adapter, "--model", adapter], "no adapter of its own"),
    ):
        code, _, err = run("align", "compare", "study.toml", *options)
        assert code == 1 and message in err


def test_a_study_among_some_patients(demo):
    everyone = demo.patients().set_index("subject")
    part = demo.among(everyone.index[:30]).among(everyone.index[::3])
    assert list(part.patients()["subject"]) == list(everyone.index[:30:3])
    sample = part.patients(4)
    assert sample["label"].sum() == 2 and list(sample["fitting"]) == list(everyone["fitting"][sample["subject"]])
