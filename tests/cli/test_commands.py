"""The commands, as users run them."""

import json
import re
import subprocess
import sys
from html import unescape

import numpy as np
import pandas as pd
import pytest
import torch
from safetensors import safe_open

import interp
from tests.support.commands import summary


def test_scaffold_writes_its_results_and_a_second_run_computes_nothing(run, model_folder, tmp_path):
    command = ["scaffold", "--model", model_folder, "--dtype", "float32", "--layer", 2, "--phrases", "few.txt"]
    code, said, _ = run(*command)
    out = tmp_path / "runs" / "demo"
    first, scores, phrases = summary(out), pd.read_csv(out / "scores.csv"), pd.read_csv(out / "phrases.csv")
    assert code == 0 and "synthetic" in said and "not answering the question" in said
    assert list(scores) == ["subject", "label", "condition", "log_odds", "p_positive", "label_mass"]
    assert list(phrases)[:4] == ["phrase", "category", "cos", "delta"] and phrases["phrase"][0] == "'=1+1"
    assert pd.read_csv(out / "lens.csv")["layer"].tolist() == [0, 1, 2, 3]
    # C1 and C2 for all; 32 replies; 160 wordings, 4 phrases and their null for 6; 3 pairs of paraphrases for 20.
    assert (first["layer"], first["prompts_computed"], first["prompts_cached"]) == (
        2,
        80 + 32 + 6 * (160 + 4 + 24) + 20 * 6,
        0,
    )
    paired = scores.pivot(index="subject", columns="condition", values="p_positive")
    assert first["delta"]["all"]["value"] == pytest.approx((paired["C2"] - paired["C1"]).mean())
    with safe_open(out / "direction.safetensors", "numpy") as file:
        assert file.metadata()["layer"] == "2" and file.get_tensor("direction").shape == (32,)

    page = (out / "report.html").read_text()
    assert "<script" not in page and "&lt;script&gt;" in page and "synthetic-0" not in page + said
    assert set(re.findall(r'(?:src|href)="(\w+)', page)) == {"data"}
    assert all(sentence in unescape(page) for sentence in first["findings"].values())
    assert first["findings"]["Answer"] in unescape(page[: page.index("<img")])
    assert first["versions"]["torch"] in page and first["model"]["fingerprint"] in page

    assert run(*command, "--out", "again")[0] == 0
    second = summary(tmp_path / "again")
    assert (second["prompts_computed"], second["prompts_cached"]) == (0, first["prompts_computed"])
    for name in ("scores.csv", "lens.csv", "phrases.csv", "report.html"):
        # The page's last part lists a shortcut only if it had something to compute.
        again, before = ((one / name).read_text().partition("How this was run")[0] for one in (tmp_path / "again", out))
        assert again == before


def test_own_conditions_with_images_then_one_with_no_effect(run, model_folder, tmp_path):
    command = ["scaffold", "study.toml", "--model", model_folder, "--phrases", "few.txt", "--out", "out"]
    out = tmp_path / "out"
    code, said, _ = run(*command, "--contrast", "weather,picture", "--limit", 8)
    assert code == 0 and "supports no verdict" in said and summary(out)["specific"] is None
    assert interp.load_direction(out / "direction.safetensors").contrast == ("weather", "picture")

    code, said, _ = run(*command, "--contrast", "C1,same")
    assert code == 0 and "no effect to locate" in said
    assert summary(out)["layer"] is None and "makes no clear difference" in summary(out)["findings"]["Answer"]
    assert not (out / "direction.safetensors").exists() and not (out / "phrases.csv").exists()
    assert [path.name for path in out.iterdir() if b"secret" in path.read_bytes()] == ["scores.csv"]


def test_prompts_are_the_exact_strings_behind_the_scores(run, model_folder):
    model, study = interp.load_model(model_folder, dtype="float32", device_map="cpu"), interp.load_study("study.toml")
    _, listed, _ = run("records", "study.toml", "--limit", 4)
    _, said, _ = run("prompts", "study.toml", "--model", model_folder, "--condition", "C2", "--limit", 4)
    records, prompts = ([json.loads(line) for line in text.splitlines()] for text in (listed, said))
    assert sorted(row["label"] for row in records) == [0, 0, 1, 1]
    assert all(a["subject"] == b["subject"] and a["text"] in b["text"] for a, b in zip(records, prompts, strict=True))
    decline, normal = model.chat.tokenizer.encode(" Decline Normal")
    with torch.no_grad():
        logits = [model.net(**model.chat.tokenizer(row["text"], return_tensors="pt")).logits[0, -1] for row in prompts]
    expected = [float(row[decline] - row[normal]) for row in logits]
    np.testing.assert_allclose(interp.capture(model, study, ["C2"], limit=4).log_odds[0], expected, atol=1e-4)


def test_records_never_overwrite_their_own_table(run, tmp_path):
    before = (tmp_path / "t.csv").read_bytes()
    code, _, complaint = run("records", "study.toml", "--out", "t.csv")
    assert code == 1 and "would overwrite" in complaint and (tmp_path / "t.csv").read_bytes() == before


def test_doctor_shows_the_checks(run, model_folder):
    code, said, _ = run("doctor", model_folder)
    assert code == 0
    assert re.search(
        r"yes +last layer's lens.*\nyes +shared prefixes.*no +padded.*yes +shared prefixes with images", said, re.S
    )


@pytest.mark.parametrize(
    "arguments, cause",
    [
        (["--model", "./nowhere"], "no such folder"),
        (["--model", "not a name"], "Cannot load model 'not a name'"),
        (["--dtype", "int3"], "Unknown dtype"),
        (["nhanes-depresion"], "Did you mean 'nhanes-depression'"),
        (["nhanes-depression"], "needs --data"),
        (["--contrast", "C1,C9"], "Unknown condition 'C9'"),
        (["--contrast", "C1,C1"], "two different conditions"),
        (["--layer", 4], "Layer 4 is out of range"),
        (["--layer", 0, "--limit", 4], "do not differ at layer 0"),
        (["--rule", "best"], "Unknown rule"),
        (["--limit", 0], "too small"),
        (["--limit", 2], "No patients are held out"),
        (["--phrases", "two.txt"], "Too few phrases"),
        (["--phrases", "long.txt", "--limit", 4, "--layer", 1], "more than the model's context"),
        (["--phrases", "phrases.csv", "--out", "."], "would overwrite"),
        (["--limit", "many"], "Invalid value for '--limit'"),
        (["--out", "two.txt"], "Cannot write to two.txt"),
    ],
)
def test_bad_input_gets_one_line_and_a_failing_exit(run, model_folder, tmp_path, arguments, cause):
    (tmp_path / "two.txt").write_text("one\ntwo\ntwo\n")
    (tmp_path / "long.txt").write_text("one\ntwo\n" + "7" * 3000)
    (tmp_path / "phrases.csv").write_text("phrase\none\ntwo\nthree\n")
    code, said, complaint = run("scaffold", "--model", model_folder, *arguments)
    assert code in (1, 2) and said == ""
    assert re.fullmatch(f"Error: .*{cause}.*", complaint.splitlines()[-1])


def test_help_and_records_do_not_load_torch():
    program = "import sys, interp.cli.main, interp; interp.load_study(); sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0
