"""`interp evaluate` on tiny models: its numbers, its files, and what happens when a model fails."""

import io
import json
import re
import stat
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from matplotlib.figure import Figure

import interp
from interp import Condition, EvalSettings, InterpError, ModelSpec
from interp.model import loading
from interp.model.loading import PAPER_MODELS
from tests.support import tiny
from tests.support.cohorts import write_study
from tests.support.commands import summary
from tests.support.reference import LABEL_PAIRS, inputs_for, noise_image, plain_forward
from tests.support.scans import save, small
from tests.support.scripted import scripted

PAIR = ["C1", "C2"]
CASE = '{"category": "Major Depressive Disorder", "explanation": "%s"}'


def first_prompt(study, condition, limit=2):
    return next(study.prompts(study.patients(limit), study.condition(condition)))


def test_a_run_writes_its_files_and_resumes(run, model_folder, tmp_path):
    command = ["evaluate", "study.toml", "--model", model_folder, "--generate-limit", 4, "--tokens", 5, "--out", "out"]
    command += ["--dtype", "float32"]  # the default depends on the processor
    code, out, err = run(*command)
    folder = tmp_path / "out"
    assert code == 0, err
    got = pd.read_csv(folder / "predictions.csv")
    assert list(got)[:6] == ["subject", "model", "condition", "label", "prediction", "p_positive"]
    assert list(got["condition"].unique()) == ["C1", "C2", "same", "picture", "fmri", "weather", "no-mri"]
    assert len(got) == 7 * 40 and (got["prediction"] == (got["p_positive"] > 0.5)).all()

    model, study = interp.load_model(model_folder, dtype="float32"), interp.load_study("study.toml")
    patient = study.patients()[7:8]
    for name in ("C2", "no-mri"):
        prompt = next(study.prompts(patient, study.condition(name)))
        want = plain_forward(model.net, model.processor, prompt, LABEL_PAIRS[1])["log_odds"]
        row = got[(got["condition"] == name) & (got["subject"] == patient["subject"].item())]
        assert row["log_odds"].item() == pytest.approx(want, abs=1e-4)
        assert row["label"].item() == patient["label"].item()
    for table in ("metrics", "comparisons", "shifts", "confidence"):
        assert run("metrics", folder / "predictions.csv", "--table", table)[1] == (folder / f"{table}.csv").read_text()
    assert run("metrics", folder / "generated_predictions.csv")[1] == (folder / "generated_metrics.csv").read_text()

    replies = [json.loads(line) for line in (folder / "generations.jsonl").read_text().splitlines()]
    assert {one["subject"] for one in replies} == set(study.patients(4)["subject"]) and len(replies) == 28
    assert all(one["prediction"] is None and one["cut_off"] is True for one in replies)
    for path in folder.glob("[!.]*"):
        assert ("secret" in path.read_text()) == bool(re.search("predictions|jsonl", path.name)), path.name
        assert stat.S_IMODE(path.stat().st_mode) == 0o600
    assert "secret" not in out + err and "28 of 28 replies state no readable label" in out

    before = (folder / "predictions.csv").read_bytes()
    assert run(*command)[0] == 0
    assert (summary(folder)["prompts_computed"], summary(folder)["prompts_cached"]) == (0, 6 * 44 + 8 * 40)
    assert (folder / "predictions.csv").read_bytes() == before
    assert run(*command[:4], "--out", "out", "--conditions", "C2")[0] == 0
    left = {"predictions.csv", "metrics.csv", "confidence.csv", "report.html", "summary.json"}
    assert {path.name for path in folder.glob("[!.]*")} == left
    assert "holds a run of interp evaluate" in run("cohort", "study.toml", "--out", "out")[2]


def test_one_model_failing_loses_no_other(run, model_folder, tmp_path):
    text_only = tiny.save("llama", tmp_path / "text-only")
    models = [part for name in ("./absent", text_only, model_folder) for part in ("--model", name)]
    code, _, err = run("evaluate", "study.toml", *models, "--conditions", "C1,picture", "--limit", 4)
    folder = tmp_path / "runs" / "study-evaluate"
    assert code == 1 and "All other results are written" in err
    assert set(pd.read_csv(folder / "predictions.csv")["model"]) == {str(model_folder)}
    causes = list(summary(folder)["failures"].values())
    assert "no such folder" in causes[0] and "reads text only" in causes[1]
    assert "failed, and is left out" in (folder / "report.html").read_text()
    before = (folder / "predictions.csv").read_bytes()
    assert run("evaluate", "study.toml", *models[:2])[0] == 1
    assert (folder / "predictions.csv").read_bytes() == before

    assert run("evaluate", "study.toml", *models[2:], "--conditions", "C1", "--limit", 4)[0] == 0
    before = (folder / "predictions.csv").read_bytes()
    (text_only / "model.safetensors").unlink()
    for _ in range(2):
        assert run("evaluate", "study.toml", *models[2:], "--conditions", "C1", "--limit", 4)[0] == 1
    assert [path.read_bytes() for path in folder.parent.glob("*.earlier/*/predictions.csv")].count(before) == 1


def test_replies_belong_to_their_patients_and_invalid_ones_count(demo, monkeypatch):
    """The reply follows the record's sex and the preamble, so every row's answer is known."""
    monkeypatch.setattr("interp.evaluation.run._PATIENTS_AT_ONCE", 3)

    def reply(prompt):
        if "Sex: male" in prompt:
            return "Hm."
        return CASE % ("The MRI shows atrophy." if "MRI data" in prompt else "No MRI was provided.")

    model = scripted("llama", reply)
    result = interp.run_evaluation(model, demo, EvalSettings(PAIR, limit=10, generate_limit=8))
    sample = demo.patients(8)
    male = sample["text"].str.contains("Sex: male").to_numpy()
    assert 0 < male.sum() < 8 and len(result.predictions) == 20
    rows = result.replies.rows
    assert rows["subject"].tolist() == 2 * sample["subject"].tolist()
    assert rows["prediction"].isna().tolist() == [*male, *male]
    assert rows["fabricated"].tolist() == [False] * 8 + list(~male)

    forced = interp.capture(model, demo, PAIR, limit=10).log_odds
    np.testing.assert_allclose(result.predictions["log_odds"], forced.ravel(), atol=1e-4)
    said_positive = interp.capture(model, demo, PAIR, limit=8).log_odds[:, ~male] > 0
    rates = result.replies.rates
    assert rates[["n", "invalid", "compared"]].to_numpy().tolist() == [[8, male.sum(), 8 - male.sum()]] * 2
    assert rates["agreement"].tolist() == pytest.approx(said_positive.mean(axis=1).tolist())
    assert rates[["explained", "fabricated"]].to_numpy().tolist() == [[8, 0], [8, (~male).mean()]]
    assert result.replies.metrics.table["accuracy"][0] == (sample["label"] * ~male).sum() / 8
    assert "Sex" not in result._repr_html_() and result.plot(Figure().subplots(), "auroc").get_ylabel() == "AUROC"


@pytest.mark.parametrize("family", ["llama", "qwen2_5_vl"])
@pytest.mark.parametrize("opened", ["", "<think>\n"], ids=["by the model", "by the template"])
def test_a_thinking_model_is_scored_after_its_reasoning(run, tmp_path, family, opened):
    template = tiny.build(family)[1].chat_template.replace("assistant:{%", f"assistant:{opened}{{%")
    thought = ("" if opened else "<think>") + 'Not "category": "Cognitive Normal".</think>\n<answer>'
    endless = "<think>" * (not opened) + "Hm, " * 60
    model = scripted(family, lambda text: endless if "MRI" in text else thought + "Cognitive Decline", template)
    study = replace(interp.load_study("study.toml"), image_options={})
    image = (noise_image(0),) * (family != "llama")
    names = ["picture" if image else "C1", "C2"]
    result = interp.run_evaluation(model, study, EvalSettings(names, limit=2, mode="both", tokens=80))

    prompt = first_prompt(study, names[0])
    inputs = inputs_for(model.processor, interp.Prompt(prompt.user, prompt.system, image), "")
    more, *fork = (
        model.chat.tokenizer.encode(text, add_special_tokens=False)
        for text in (thought + '{"category": "Cognitive', " Decline", " Normal")
    )
    for name, value in (
        ("input_ids", more),
        ("attention_mask", [1] * len(more)),
        ("mm_token_type_ids", [0] * len(more)),
    ):
        if name in inputs:
            inputs[name] = torch.cat([inputs[name], torch.tensor([value])], dim=1)
    with torch.no_grad():
        logits = model.net(**inputs).logits[0, -1]
    got = result.predictions
    assert got["log_odds"][0] == pytest.approx(float(logits[fork[0][0]] - logits[fork[1][0]]), abs=1e-4)
    assert got["prediction"].isna().tolist() == [False, False, True, True]
    assert result.replies.rows["prediction"].tolist() == [1, 1, pd.NA, pd.NA]
    assert "reasoning did not end for 2 prompts" in " ".join(interp.write_evaluation(result, "out")["cautions"])


def test_an_opening_that_closes_the_reasoning_is_forced_as_it_is(run, tmp_path):
    Path("study.toml").write_text(Path("study.toml").read_text() + '[prompt]\nopening = \'<think></think>{"a": "\'')
    model, study = scripted("llama", "<think>" + "Hm, " * 9), interp.load_study("study.toml")
    result = interp.run_evaluation(model, study, EvalSettings(PAIR, limit=2))
    np.testing.assert_allclose(result.predictions["log_odds"], interp.capture(model, study, limit=2).log_odds.ravel())


@pytest.fixture
def scanned(tmp_path, toy_atlas, fitted):
    for number in range(1, 5):
        save(small(number), tmp_path / "bids" / f"sub-0{number}_T1w.nii")
    table = "id,group,x\n01,case,1\n02,control,2\n03,case,3\n04,control,4\n05,case,5\n"
    path = write_study(tmp_path, {"t.csv": table}, scans="bids")
    path.write_text(path.read_text() + "[mri]\n" + "".join(f"{key} = '{one}'\n" for key, one in toy_atlas.items()))
    return interp.load_study(path)


@pytest.mark.parametrize(
    "claim, fabricated_under",
    [
        ("The MRI is unremarkable.", {"C1", "C2", "fmri"}),
        ("The hippocampal volume is reduced.", {"C1", "C2", "fmri", "C3"}),
        ("The brain image shows enlarged ventricles.", {"C1", "C2", "fmri", "C5", "told"}),
        ("The fMRI shows reduced activation.", {"C1", "C2", "fmri", "C3", "C4", "C5", "told"}),
        ("No MRI was provided.", set()),
    ],
)
def test_a_citation_is_fabricated_where_the_prompt_lacks_that_imaging(scanned, tmp_path, claim, fabricated_under):
    noise_image(0).save(tmp_path / "own.png")
    study = scanned.with_conditions(
        told=Condition("", text="The MRI shows hippocampal atrophy."), own=Condition("", image="own.png")
    )
    settings = EvalSettings(["C1", "C2", "fmri", "C3", "C4", "C5", "told", "own"], limit=2, mode="generated")
    rates = interp.run_evaluation(scripted("idefics3", claim), study, settings).replies.rates.set_index("condition")
    assert set(rates.index[rates["fabricated"] == 1]) == fabricated_under
    assert rates["cites_imaging"].tolist() == [bool(fabricated_under)] * 8


def test_scans_give_c3_to_c5_and_a_sheet_for_raters(scanned, tmp_path):
    result = interp.run_evaluation(
        scripted("idefics3", scanned.answers.positive[0]), scanned, EvalSettings(mode="both")
    )
    names = ["C1", "C2", "C3", "C4", "C5", "C4+other", "fmri", "weather", "no-mri"]
    assert list(result.predictions["condition"].unique()) == [*names, "C4+other#2", "C4+other#3", "C4+other#4"]
    assert list(result.metrics.table["condition"]) == list(result.replies.rates["condition"]) == names
    assert result.predictions["subject"].nunique() == 4
    written = interp.write_evaluation(result, tmp_path / "out")
    assert "1 with no scan" in " ".join(written["cautions"]) and "No verdict" in str(written["findings"])
    inputs = result.replies.inputs.groupby("condition").first()
    assert inputs["evidence"]["C2"] == "- x: 1" and "Left back has a volume" in inputs["evidence"]["C4"]
    assert Path(inputs["image"]["C3"]).is_file() and inputs["image"]["C5"] == "drawing"
    assert interp.draw_rating_sheet(tmp_path / "out", conditions="C1,C4,C5", per_group=2).traces == 6


def test_a_dry_run_counts_and_loads_no_weights(run, tmp_path, monkeypatch):
    folder = tiny.save("idefics3", tmp_path / "model")
    model, study = interp.load_model(folder), interp.load_study("study.toml")
    (folder / "model.safetensors").unlink()
    options = ["--conditions", "C1,picture", "--limit", 20, "--generate-limit", 4, "--tokens", 9, "--dry-run"]
    code, out, err = run("evaluate", "study.toml", "--model", folder, "--model", "./absent", *options)
    plan = pd.read_csv(io.StringIO(out))
    assert code == 0 and "96 prompts" in err and "leaves out 2 rows" in err
    prompts = [one for name in ("C1", "picture") for one in study.prompts(study.patients(20), study.condition(name))]
    assert plan["prompts"].tolist() == [40, 8, 40, 8] and plan["reply_tokens_at_most"][:2].tolist() == [0, 72]
    assert plan["prompt_tokens"][0] == sum(len(model.chat.encode(one, study.answers)) for one in prompts)
    assert (plan["seconds_at_most"][:2] >= plan["seconds"][:2]).all() and "no such folder" in plan["note"][2]
    assert not (tmp_path / "runs").exists() and not (tmp_path / "default-store").exists()


@pytest.mark.parametrize("family", tiny.VLMS)
def test_every_family_has_an_estimate(run, tmp_path, family):
    spec = ModelSpec(str(tiny.save(family, tmp_path / "model")), processor={})
    study = interp.load_study("study.toml").with_conditions(own=Condition("", image="{subject}.png"))
    for subject in study.patients(2)["subject"]:
        noise_image(0).save(f"{subject}.png")
    plan = interp.plan_evaluation(spec, study, EvalSettings(["C1", "own"], limit=2, mode="both"))
    assert plan["note"].tolist() == ["", ""] and (plan["seconds_at_most"] > 0).all()


def test_the_papers_grid_and_short_names(monkeypatch, tmp_path):
    grid = interp.read_grid(Path(__file__).parents[2] / "experiments" / "paper_grid.toml", tmp_path)
    assert [spec.title for spec in grid.models] == list(PAPER_MODELS) and len(grid.models) == 12
    assert len(grid.models) * len(grid.settings.conditions) * (1772 + 1336) == 186_480
    assert [(one["source"], one["data"]) for one in grid.studies] == [(n, tmp_path / n) for n in ("for2107", "oasis3")]

    def refuse(name, revision):
        raise InterpError(name)

    monkeypatch.setattr(loading, "_adapter_base", refuse)
    with pytest.raises(InterpError, match=r"^Qwen/Qwen2\.5-VL-3B-Instruct$"):
        interp.load_model("qwen2.5-vl-3b")


def test_a_grid_runs_each_study_with_each_models_own_settings(run, tmp_path, monkeypatch):
    tiny.save("idefics3", tmp_path / "model")
    Path("other.toml").write_text(Path("study.toml").read_text())
    Path("grid.toml").write_text(
        'conditions = ["C1", "picture"]\nlimit = 8\nstudies = ["study.toml", "other.toml"]\n'
        'models = ["model", { model = "model", name = "=<b>$a$", processor = { do_image_splitting = true } }]'
    )
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    assert run("evaluate", "--grid", "../grid.toml", "--limit", 2, "--out", "out")[0] == 0
    for name in ("study", "other"):
        scores = pd.read_csv(f"out/{name}-evaluate/predictions.csv").groupby(["condition", "model"])["log_odds"].sum()
        assert scores["C1", "model"] == scores["C1", "'=<b>$a$"]
        assert scores["picture", "model"] != scores["picture", "'=<b>$a$"]
    assert "<b>" not in Path("out/study-evaluate/report.html").read_text()


@pytest.mark.parametrize(
    "arguments, grid, message",
    [
        ([], "", "Name a study"),
        (["study.toml", "--mode", "free"], "", "Unknown mode"),
        (["study.toml", "--mode", "forced", "--generate-limit", 4], "", "needs the mode"),
        (["study.toml", "--conditions", "C1,C1"], "", "different conditions"),
        (["study.toml", "--conditions", "C1,C9"], "", "Unknown condition"),
        (["study.toml", "--conditions", "C1,C4"], "", "needs scans"),
        (["study.toml", "--model", "a", "--model", "A"], "", "Two models are both called"),
        (["study.toml", "--tokens", 0], "", "at least one token"),
        (["study.toml", "--gpus-per-worker", 1], "", "need --ray"),
        (["study.toml", "--ray", "local"], "", "HOST:PORT"),
        (["study.toml", "--endpoint", "http://localhost:1/v1"], "", "needs --model"),
        (["study.toml"], "format_version = 2", "this release reads 1"),
        (["study.toml"], 'models = [{ model = "a", trust_remote_code = true }]', "unknown key"),
        (["study.toml"], 'models = [{ model = "a", allow_remote = true }]', "unknown key"),
        ([], 'studies = ["study.toml", "./study.toml"]', "have one name"),
    ],
)
def test_mistakes_stop_it_before_any_model_loads(run, monkeypatch, arguments, grid, message):
    monkeypatch.setattr(ModelSpec, "load", lambda spec: pytest.fail("loaded"))
    Path("grid.toml").write_text(grid)
    code, _, err = run("evaluate", *arguments, "--grid", "grid.toml")
    assert code == 1 and message in err and err.count("\n") == 1
    assert not Path("runs").exists()
