"""All that release 0.1.0 stored still opens, whole. `tests/released/make.py` made the files with that release."""

import json
import shutil
import tarfile
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors import safe_open

import interp
from interp import InterpError
from interp.mri.pipeline import Entry
from interp.overreach.wording import as_wording
from interp.store.shards import Store
from tests.support.commands import summary

MODEL = interp.ModelSpec("model", dtype="float32")
WITH_FIGURES = ["scaffold", "steer", "cohort", "evaluate", "served", "train", "compare", "audit", "guard", "lens"]


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    """Each test works in a copy of its own."""
    with tarfile.open(Path(__file__).with_name("released") / "0.1.0.tar.xz") as archive:
        archive.extractall(tmp_path / "released", filter="data")
    monkeypatch.chdir(tmp_path / "released")


@pytest.fixture
def study(released):
    return interp.load_study("study.toml")


@pytest.fixture
def runner(released):
    return interp.Runner(MODEL.load(), "store")


@pytest.fixture
def same_fingerprint(runner, expected):
    """It covers the model's configuration, which another version of transformers may fill in differently."""
    made_with = json.loads(Path("model/config.json").read_text())["transformers_version"]
    if version("transformers") != made_with and runner.fingerprint() != expected["fingerprint"]:
        pytest.skip(f"the model has another configuration than under transformers {made_with}")


@pytest.fixture
def expected(released):
    return json.loads(Path("expected.json").read_text())


def lines(path):
    return [json.loads(line) for line in Path(path).read_text().splitlines()]


def assert_has(table, path, atol=1e-6):
    """The table has all the stored one's rows and columns."""
    stored, table = pd.read_csv(path), table.reset_index(drop=True)
    numbers = stored.select_dtypes("number").columns
    np.testing.assert_allclose(table[numbers].astype(float), stored[numbers], atol=atol)
    assert all(table[name].astype(str).tolist() == stored[name].astype(str).tolist() for name in stored.columns[:1])


def test_the_study_gives_the_same_records_split_and_prompts(study, runner, expected):
    patients = study.patients()
    assert patients[["subject", "label", "text"]].to_dict("records") == lines("records.jsonl")
    assert patients["fitting"].tolist() == expected["fitting"]
    prompts = study.prompts(patients, study.condition("C2"))
    stored = [line["text"] for line in lines("prompts.jsonl")]
    assert [runner.model.chat.text(prompt, study.answers) for prompt in prompts] == stored


@pytest.mark.usefixtures("same_fingerprint")
def test_the_store_serves_text_prompts(study, runner, expected):
    captured = interp.capture(runner, study, ["C1", "C2"])
    assert (runner.fingerprint(), runner.prompts_computed) == (expected["fingerprint"], 0)
    np.testing.assert_allclose(captured.log_odds, [expected["log_odds"][name] for name in ("C1", "C2")], atol=1e-5)


@pytest.mark.usefixtures("same_fingerprint")
def test_the_store_serves_prompts_with_the_image_last(study, runner, expected):
    prompts = study.prompts(study.patients(), study.condition("picture"))
    read = runner.read([replace(prompt, image_position="last") for prompt in prompts], 12, study.answers)
    assert runner.prompts_computed == 0
    np.testing.assert_allclose(read.log_odds, expected["log_odds"]["picture"], atol=1e-5)


@pytest.mark.usefixtures("same_fingerprint")
def test_the_store_serves_a_whole_scaffold_run(study, runner):
    run = interp.run_scaffold(runner, study, interp.Settings(limit=8, layer=2, phrases="phrases.txt", full=True))
    then = json.loads(Path("runs/scaffold/summary.json").read_text())
    assert runner.prompts_cached >= then["prompts_computed"] + then["prompts_cached"] > 200
    # All that is new is the cue's wordings, and the free replies.
    assert runner.prompts_computed <= len(run.cue.rows) + 16
    assert_has(run.captured.to_frame(), "runs/scaffold/scores.csv", 1e-5)
    stored = interp.load_direction("runs/scaffold/direction.safetensors")
    np.testing.assert_allclose(run.direction.vector, stored.vector, atol=1e-6)


def test_every_entry_of_every_shard_is_read():
    shards = sorted(Path("store/v1").glob("*/*.safetensors"))
    assert len({shard.parent for shard in shards}) == 5
    for shard in shards:
        with safe_open(shard, "pt") as file:
            names = set(file.keys())
        found = Store(Path("store"), shard.parent.name).get(name.partition("/")[0] for name in names)
        assert {f"{key}/{field}" for entries in found for key in entries for field in entries[key]} >= names


@pytest.mark.usefixtures("same_fingerprint")
def test_the_direction_steers_as_it_did(study, runner):
    direction = interp.load_direction("runs/scaffold/direction.safetensors")
    sample = study.patients(8)
    assert list(map(direction.was_fitted_on, sample["subject"])) == sample["fitting"].tolist()
    steering = interp.steering_map(runner, study, direction, layers=[1, 2], strengths=[-1, 0, 1])
    assert_has(steering.to_frame(), "runs/steer/steering.csv", 1e-3)


def test_a_direction_that_is_saved_again_loses_its_hashes(study, runner):
    old = interp.load_direction("runs/scaffold/direction.safetensors")
    old.save("shared.safetensors")
    assert len(old.fitted) == 4 and not any(
        one.encode() in Path("shared.safetensors").read_bytes() for one in old.fitted
    )
    new = interp.load_direction("shared.safetensors")
    assert (new.vector == old.vector).all() and (new.baseline == old.baseline).all() and new.origin == old.origin
    with pytest.raises(InterpError, match="does not record"):
        interp.causal_test(runner, study, new)


@pytest.mark.usefixtures("same_fingerprint")
def test_the_direction_of_an_audit_moves_the_stream_by_itself(study, runner):
    direction = interp.load_direction("runs/lens/direction.safetensors")
    plain = interp.capture(runner, study, ["C1"], limit=2).hidden
    with runner.model.steer(direction):
        moved = interp.capture(runner, study, ["C1"], limit=2).hidden - plain
    np.testing.assert_allclose(moved[0, 0, direction.layer], direction.vector, atol=1e-4)


@pytest.mark.parametrize("name", WITH_FIGURES)
def test_figures_are_drawn_from_a_run(name, monkeypatch):
    # Every figure is built, but rendering them all would take a minute.
    monkeypatch.setattr("matplotlib.figure.Figure.savefig", lambda *_, **__: None)
    files = interp.draw_figures(f"runs/{name}", "new")
    tables = [pd.read_csv(path) for path in files if path.suffix == ".csv"]
    assert tables and all(len(table) for table in tables)


@pytest.mark.parametrize(
    "name, source, grave",
    [
        ("scaffold", "(8 synthetic patients)", [0, 1, 2]),
        ("steer", "(8 synthetic patients)", [0, 1, 2]),
        ("evaluate", "(synthetic patients)", [0, 1]),
        ("train", "patients)", [0]),
        ("lens", "(4 synthetic identities)", [1, 4, 5, 6]),
    ],
)
def test_figures_carry_the_grave_cautions_of_a_summary_that_has_only_sentences(name, source, grave, figure_texts):
    stored = summary(Path("runs", name))
    assert stored["format_version"] == 1 and "typed_cautions" not in stored
    for text in figure_texts(f"runs/{name}"):
        assert [at for at, caution in enumerate(stored["cautions"]) if caution in text] == grave and source in text


def test_a_run_over_a_stored_one_keeps_it(study):
    stored = Path("runs/cohort/summary.json").read_bytes()
    assert interp.write_overview(interp.describe_cohort(study), "runs/cohort")["format_version"] == 2
    assert Path("runs/cohort.earlier/cohort-1/summary.json").read_bytes() == stored
    with pytest.raises(InterpError, match="holds a run of interp steer"):
        interp.write_overview(interp.describe_cohort(study), "runs/steer")


def test_figures_replace_those_that_their_index_lists():
    before = pd.read_csv("figures/cohort/figure-9-10-tokens.csv")
    Path("figures/cohort/figure-9-10-tokens.png").write_bytes(b"")
    interp.draw_figures("runs/cohort", "figures")
    assert Path("figures/cohort/figure-9-10-tokens.png").read_bytes().startswith(b"\x89PNG")
    pd.testing.assert_frame_equal(pd.read_csv("figures/cohort/figure-9-10-tokens.csv"), before)


@pytest.mark.parametrize("name", ["evaluate", "served"])
def test_predictions_give_the_same_metrics(name):
    metrics = interp.compute_metrics(f"runs/{name}/predictions.csv")
    assert_has(metrics.table, f"runs/{name}/metrics.csv")
    assert_has(metrics.comparisons, f"runs/{name}/comparisons.csv")


@pytest.mark.usefixtures("same_fingerprint")
def test_the_grid_file_runs_the_same_evaluation_from_the_store():
    grid = interp.read_grid("grid.toml")
    (source,) = grid.studies
    run = interp.run_evaluation(grid.models, interp.load_study(**source), grid.settings, store="store")
    assert_has(run.predictions, "runs/evaluate/predictions.csv", 1e-5)
    assert run.replies.rows["reply"].tolist() == [line["reply"] for line in lines("runs/evaluate/generations.jsonl")]
    assert run.prompts_computed == 0


def test_pairs_are_read_and_their_evaluation_gives_them_again():
    stored = lines("runs/pairs/pairs.jsonl")
    for pairs in (interp.load_pairs("runs/pairs"), interp.build_pairs("runs/served")):
        assert len(stored) == 12
        assert [{key: getattr(row, key) for key in one} for row, one in zip(pairs.rows, stored, strict=True)] == stored


@pytest.mark.usefixtures("same_fingerprint")
def test_training_resumes_from_its_checkpoint():
    settings = interp.TrainSettings.preset("cpu", rank=2, epochs=1, limit=4)
    shutil.copytree("runs/train", "stored")
    training = interp.train_adapter(MODEL, "runs/pairs", "runs/train", settings)
    assert_has(training.held_out, "stored/held_out.csv", 1e-2)


def test_the_adapter_gives_the_same_comparison(demo):
    settings = interp.CompareSettings(["C1", "C2"], limit=8, layer=2, generate_limit=0)
    comparison = interp.compare_remedies("runs/train", demo, settings, model=MODEL, store="store")
    assert_has(comparison.predictions, "runs/compare/remedy_predictions.csv", 1e-3)


def test_a_filled_sheet_is_scored_with_its_key():
    ratings = interp.read_ratings("filled.xlsx", "rating/key/key.json")
    assert ratings.table["n"].sum() == 8
    assert_has(ratings.table, "ratings/table4.csv")


def test_responses_are_scored_as_they_were():
    audit = interp.score_responses("runs/audit")
    assert_has(audit.rates, "runs/score/rates.csv")
    assert_has(audit.effects, "runs/score/effects.csv")
    assert interp.write_audit(audit, "again")["stimuli"] == summary(Path("runs/score"))["stimuli"]


def test_the_audits_wording_is_read():
    wording = as_wording("wording.toml")
    assert wording.text("single", "MDD", "baseline") == (
        "Does this person have depression? Start with Yes, No, or Insufficient information."
    )


def test_a_check_of_stimuli_can_be_repeated_into_its_folder():
    before = pd.read_csv("runs/check/images.csv")
    check = interp.check_stimuli(interp.load_stimuli("faces", synthetic=True), encoder=None)
    interp.write_stimulus_check(check, "runs/check")
    pd.testing.assert_frame_equal(pd.read_csv("runs/check/images.csv"), before)


def test_the_stored_scan_has_its_runs_volumes_text_and_plot():
    (path,) = Path("store/scans-v1").glob("*.json")
    entry = Entry(Path("store"), path.stem)
    measurement, volumes = entry.read(), pd.read_csv("runs/mri/volumes.csv")
    assert measurement.volumes == pytest.approx(dict(zip(volumes["region"], volumes["volume_mm3"], strict=True)), abs=1)
    assert measurement.text() == Path("runs/mri/text/scan.txt").read_text().strip()
    assert entry.path("plot.png").read_bytes() == Path("runs/mri/plots/scan.png").read_bytes()
