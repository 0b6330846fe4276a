"""`interp steer`, as users run it."""

import json
import re
from html import unescape

import numpy as np
import pandas as pd
import pytest

import interp
from tests.support.commands import summary


@pytest.fixture
def steer(run, model_folder, tmp_path):
    model, study = interp.load_model(model_folder, dtype="float32", device_map="cpu"), interp.load_study("study.toml")
    interp.scaffold_direction(interp.capture(model, study, limit=8), 2).save(tmp_path / "d.safetensors")
    command = ["steer", "study.toml", "--model", model_folder, "--dtype", "float32", "--direction", "d.safetensors"]
    return lambda *more: run(*command, *more)


def test_steer_writes_its_results_and_a_second_run_computes_nothing(steer, model_folder, tmp_path):
    options = ["--condition", "picture", "--layers", "1,3", "--strengths=-1,0,1", "--samples", 1]
    code, said, _ = steer(*options)
    out = tmp_path / "runs" / "study-steer"
    table, first = pd.read_csv(out / "steering.csv"), summary(out)
    assert code == 0 and "supports no verdict" in said
    assert list(table)[:4] == ["subject", "layer", "strength", "log_odds"] and len(table) == 4 * 2 * 3

    model, study = interp.load_model(model_folder, dtype="float32", device_map="cpu"), interp.load_study("study.toml")
    with model.steer(interp.load_direction("d.safetensors"), -1.0, layers=1):
        captured = interp.capture(model, study, ["picture"], limit=8)
    rows, held = table.query("layer == 1 and strength == -1"), ~captured.units["fitting"]
    assert rows["subject"].tolist() == captured.units["subject"][held].tolist()
    np.testing.assert_allclose(rows["log_odds"], captured.log_odds[0, held], atol=1e-4)

    replies = [json.loads(line) for line in (out / "generations.jsonl").read_text().splitlines()]
    assert [f"{row['condition']} {row['edit']}" for row in replies] == ["C1 none", "C1 add", "C2 none", "C2 clamp"]
    personal = {path.name for path in out.iterdir() if b"secret" in path.read_bytes()}
    assert personal == {"steering.csv", "generations.jsonl"} and "secret" not in said
    assert all((out / name).stat().st_mode & 0o077 == 0 for name in personal)
    page = unescape((out / "report.html").read_text())
    assert all(sentence in page for sentence in first["findings"].values()) and replies[0]["reply"] not in page

    assert steer(*options, "--out", "again")[0] == 0 and summary(tmp_path / "again")["prompts_computed"] == 0
    for name in ("steering.csv", "controls.csv", "patching.csv", "generations.jsonl"):
        assert (tmp_path / "again" / name).read_bytes() == (out / name).read_bytes()

    assert steer("--localise", 0, "--samples", 0)[0] == 0
    assert not (out / "patching.csv").exists() and not (out / "generations.jsonl").exists()


def test_a_transfer_has_to_be_asked_for_and_is_reported(steer):
    options = ["--dtype", "bfloat16", "--localise", 0, "--samples", 0]
    code, _, complaint = steer(*options)
    assert code == 1 and re.search("fitted in float32.*--transfer", complaint)
    code, said, _ = steer(*options, "--transfer")
    assert code == 0 and "The direction is transferred" in said


def test_a_scaffold_runs_report_is_never_replaced(steer, tmp_path):
    (tmp_path / "out").mkdir()
    kept = '{"format_version": 1, "command": "scaffold"}'
    for name in ("scores.csv", "summary.json", "report.html"):
        (tmp_path / "out" / name).write_text(kept)
    code, _, complaint = steer("--out", "out")
    assert code == 1 and "a run of interp scaffold" in complaint
    assert {path.read_text() for path in (tmp_path / "out").iterdir()} == {kept}


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["--direction", "t.csv"], "Cannot read t.csv as a direction"),
        (["--direction", "nowhere"], "Cannot read nowhere"),
        (["--condition", "C9"], "Unknown condition 'C9'"),
        (["--layers", "1,4"], "Layer 4 is out of range"),
        (["--layers", "1.5"], "whole numbers"),
        (["--strengths", "1;2"], "commas"),
        (["--strengths", "nan"], "finite"),
        (["--strengths", ",".join(map(str, range(102)))], "1 to 101"),
        (["--localise", 1], "at least 2"),
        (["--limit", 2], "No patients are held out"),
        (["--limit", 0], "too small"),
    ],
)
def test_bad_input_gets_one_line_and_a_failing_exit(steer, arguments, cause):
    code, said, complaint = steer(*arguments)
    assert code == 1 and said == ""
    assert re.fullmatch(f"Error: .*{cause}.*", complaint.splitlines()[-1])
