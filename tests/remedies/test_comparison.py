"""The comparison of remedies: its verdicts on planted scores, and its numbers on a tiny model."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit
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

N = 400
LABELS = np.arange(N) % 2
NOISE, OTHER, JITTER = np.random.default_rng(0).normal(size=(3, N))
# Each class gets the same values, so this ranks exactly at chance.
CHANCE = np.repeat(OTHER[: N // 2], 2)
SKILL = NOISE + 1.5 * (LABELS - 0.5)
BASE = SKILL - 2, SKILL


def scores(**remedies):
    rows = [
        pd.DataFrame({"subject": np.arange(len(one)).astype(str), "label": LABELS[: len(one)], "log_odds": one}).assign(
            model=name, condition=condition, p_positive=expit(one), prediction=(one > 0).astype(int)
        )
        for name, pair in remedies.items()
        for condition, one in zip(("C1", "C2"), pair, strict=True)
    ]
    return pd.concat(rows)


WEAK = CHANCE + 0.25 * LABELS
ACCURACY_FALLS, F1_FALLS = (f"{name} falls, with no fall in ranking shown" for name in ("accuracy", "F1"))


@pytest.mark.parametrize(
    ("base", "remedy", "verdict"),
    [
        (BASE, (CHANCE, CHANCE + 0.05), [comparison.WITHOUT_RECOVERY]),
        (BASE, (SKILL + 2 * OTHER,) * 2, [comparison.WITHOUT_RECOVERY]),
        (BASE, (CHANCE + 9, CHANCE + 11), [comparison.WITHOUT_RECOVERY]),
        (BASE[::-1], (CHANCE,) * 2, [comparison.WITHOUT_RECOVERY]),
        ((SKILL - 9, SKILL - 7), (CHANCE - 0.05, CHANCE + 0.05), [comparison.WITHOUT_RECOVERY]),
        (BASE, (SKILL, SKILL + 0.01 * JITTER), [comparison.CLOSES, comparison.NO_LOSS]),
        ((SKILL - 9, SKILL - 7), (SKILL, SKILL + 0.1), [comparison.CLOSES, comparison.NO_LOSS]),
        (BASE, (SKILL - 2,) * 2, [comparison.CLOSES, ACCURACY_FALLS]),
        ((SKILL - 1, SKILL), (SKILL + 2,) * 2, [comparison.CLOSES, ACCURACY_FALLS]),
        ((CHANCE, CHANCE + 2), (CHANCE,) * 2, [comparison.CLOSES, F1_FALLS]),
        (BASE, (SKILL + 9,) * 2, [comparison.CLOSES, comparison.ONE_ANSWER]),
        (BASE, (SKILL + LABELS - 0.5,) * 2, [comparison.CLOSES, comparison.RANKING_IMPROVES]),
        ((CHANCE - 2, CHANCE), (CHANCE,) * 2, [comparison.CLOSES, comparison.AT_CHANCE]),
        ((WEAK - 2, WEAK), (np.repeat(JITTER[:200], 2) + 0.2,) * 2, [comparison.CLOSES, comparison.FALLS_TO_CHANCE]),
        (BASE, (SKILL + 9, SKILL + 11), [comparison.NOT_IN_LOG_ODDS, comparison.ONE_ANSWER]),
        (BASE, (BASE[0] / 50, BASE[1] / 50), [comparison.NOT_IN_DECISIONS, comparison.NO_LOSS]),
        (BASE, (CHANCE / 50 - 0.04, CHANCE / 50), [comparison.NOT_IN_DECISIONS, comparison.RANKING_FALLS]),
        (BASE, (SKILL - 0.9, SKILL), [comparison.NARROWS, comparison.NO_LOSS]),
        (BASE, (CHANCE - 2, CHANCE), [comparison.UNCHANGED, comparison.RANKING_FALLS]),
        (BASE, (SKILL + 1.5, SKILL - 1.5), [comparison.WIDENS, ACCURACY_FALLS]),
        ((SKILL, SKILL), (CHANCE,) * 2, [comparison.NO_GAP, comparison.RANKING_FALLS]),
        ((SKILL, SKILL), BASE, [comparison.WIDENS, ACCURACY_FALLS]),
        ((BASE[0][:18], BASE[1][:18]), (CHANCE[:18],) * 2, ["too few patients"]),
    ],
)
def test_verdicts(base, remedy, verdict):
    table = comparison.judge_remedies(scores(base=base, MPO=remedy), ["C1", "C2"])[0]
    assert table["verdict"].iloc[1].split("; ") == verdict


def test_gaps_agree_with_scikit_learn_and_a_plain_bootstrap():
    first, second = SKILL - 1, SKILL + 0.5 * OTHER
    table, changes = comparison.judge_remedies(scores(base=BASE, MPO=(first, second)), ["C1", "C2"])
    row, random = table.iloc[1], np.random.default_rng(1)

    def measures(at):
        one, other, labels = first[at], second[at], LABELS[at]
        return {
            "shift": (other - one).mean(),
            "delta": (expit(other) - expit(one)).mean(),
            "called": (other > 0).mean() - (one > 0).mean(),
            "f1_gap": f1_score(labels, other > 0) - f1_score(labels, one > 0),
            "auroc_gap": roc_auc_score(labels, other) - roc_auc_score(labels, one),
        }

    draws = pd.DataFrame([measures(2 * random.integers(N // 2, size=N) + LABELS) for _ in range(200)])
    for name, value in measures(np.arange(N)).items():
        assert row[name] == pytest.approx(value)
        assert row[f"{name}_high"] - row[f"{name}_low"] == pytest.approx(3.92 * draws[name].std(), rel=0.2)
    assert changes["auroc_gain"].iloc[1] == pytest.approx(roc_auc_score(LABELS, second) - roc_auc_score(LABELS, SKILL))


@given(st.lists(st.integers(-999, 999), min_size=2, max_size=30, unique=True), st.data())
def test_a_threshold_calls_as_many_positive_as_are(values, data):
    positives = data.draw(st.integers(1, len(values) - 1))
    rows = pd.DataFrame({"condition": "C1", "log_odds": values, "label": np.arange(len(values)) < positives})
    assert (rows["log_odds"] > comparison.thresholds_of(rows)["C1"]).sum() == positives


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
