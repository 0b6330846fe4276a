"""No command loses a run or a file of the user's, and none reads a damaged run."""

import io
import os
import shutil
import sys
from dataclasses import replace
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import interp
from interp.errors import InterpError
from interp.io.results import csv_bytes, unescaped
from interp.prompts.phrases import read_phrases
from interp.remedies.adapter import check_folder, read_record, save_progress, training_alone
from interp.reporting.layout import Layout
from interp.reporting.runs import RunFiles
from tests.support.commands import STUDY, summary
from tests.support.faces import trials, write_faces, write_lines
from tests.support.pairs import mixed_pairs
from tests.support.servers import completion, mock_server

EVALUATE = "evaluate", "study.toml", "--conditions", "C1,C2", "--limit", 4


def held(folder):
    return {path.relative_to(folder): path.read_bytes() for path in Path(folder).rglob("[!.]*") if path.is_file()}


def cut_last_row(path):
    path.write_bytes(b"".join(path.read_bytes().splitlines(keepends=True)[:-1]))


@pytest.fixture
def served(run):
    """Run a command against a server whose models each give one reply."""
    replies = {"A": '{"category": "Cognitive Decline"}', "=B": '{"category": "Cognitive Normal"}', "yes": "Yes"}
    with mock_server(lambda body, _: completion(replies.get(body["model"], "No"))) as server:
        yield lambda *arguments: run(*arguments, "--endpoint", server.url)


@pytest.fixture
def direction(run, tiny_model):
    found = interp.scaffold_direction(interp.capture(tiny_model(), interp.load_study("study.toml"), limit=4), 1)
    found.save("d.safetensors")
    return found


def test_another_model_or_study_keeps_the_earlier_evaluation(served, tmp_path, caplog):
    out, shelf = tmp_path / "runs" / "study-evaluate", tmp_path / "runs" / "study-evaluate.earlier"
    for _ in range(2):
        assert served(*EVALUATE, "--model", "A")[0] == 0
    first = held(out)
    assert not shelf.exists() and Path("generations.jsonl") in first
    for model in ("=B", "A", "=B"):
        assert served(*EVALUATE, "--model", model)[0] == 0
    assert held(shelf / "study-evaluate-1") == first and len(list(shelf.glob("*/summary.json"))) == 2
    assert list(summary(out)["models"]) == ["=B"] and str(shelf / "study-evaluate-1") in caplog.text

    # The same name, the same ids and the same answers, but other records.
    assert served(*EVALUATE, "--model", "=B")[0] == 0
    before = summary(out)["study"]
    (tmp_path / "other").mkdir()
    (tmp_path / "other" / "study.toml").write_text(STUDY)
    (tmp_path / "other" / "t.csv").write_text((tmp_path / "t.csv").read_text().replace(",59", ",19"))
    assert served("evaluate", "other/study.toml", *EVALUATE[2:], "--model", "=B")[0] == 0
    assert summary(out)["study"] != before == summary(shelf / "study-evaluate-2")["study"]


def test_scaffold_replaces_only_its_repeat_and_its_phrases_come_back(run, model_folder, tmp_path):
    (tmp_path / "few.txt").write_text("=1+1\n'=quoted\n'plain\n")
    command = "scaffold", "study.toml", "--model", model_folder, "--limit", 4, "--layer", 1, "--phrases", "few.txt"
    for _ in range(2):
        assert run(*command, "--dtype", "float32", "--out", "out")[0] == 0
    first = held("out")
    assert not (tmp_path / "out.earlier").exists()
    assert interp.load_study("study.toml").condition("C2").preamble in summary(Path("out"))["findings"]["Preambles"]
    assert read_phrases("out/phrases.csv") == read_phrases("few.txt")
    assert run(*command, "--dtype", "bfloat16", "--out", "out")[0] == 0
    assert held("out.earlier/out-1") == first
    cut_last_row(tmp_path / "out" / "phrases.csv")
    with pytest.raises(InterpError, match=r"phrases\.csv is damaged.* copy the file out"):
        read_phrases("out/phrases.csv")
    assert read_phrases(shutil.copy("out/phrases.csv", "mine.csv")) == read_phrases("few.txt")


def test_a_direction_can_be_saved_in_its_run_s_folder_before_or_after_the_run(run, model_folder, tmp_path, caplog):
    command = "scaffold", "study.toml", "--model", model_folder, "--limit", 4, "--layer", 1, "--phrases", "few.txt"
    assert run(*command, "--out", "out")[0] == 0
    first, own = held("out"), interp.load_direction("out/direction.safetensors")
    other = replace(own, vector=2 * own.vector)
    own.save("out/direction.safetensors")
    with pytest.raises(InterpError, match="part of a run"):
        other.save("out/direction.safetensors")
    assert held("out") == first

    for out, saved in (("same", own), ("other", other)):
        saved.save(f"{out}/direction.safetensors")
        assert run(*command, "--out", out)[0] == 0
        RunFiles(tmp_path / out).check("direction.safetensors")
        assert (interp.load_direction(f"{out}/direction.safetensors").vector == own.vector).all()
    (kept,) = tmp_path.rglob("*.earlier/[!.]*")
    assert (interp.load_direction(kept).vector == other.vector).all() and str(kept) in caplog.text


def test_an_audit_is_kept_with_its_responses_and_never_gets_another_s_scores(served, run, tmp_path):
    command = "overreach", "run", write_faces(tmp_path / "faces", 1), "--conditions", "MDD", "--out", "out"
    for _ in range(2):
        assert served(*command, "--model", "yes")[0] == 0
    first, audit = held("out"), interp.score_responses("out")
    assert run("overreach", "score", "out", "--out", "out")[0] == 0
    assert held("out") == first and not (tmp_path / "out.earlier").exists()
    assert served(*command, "--model", "no")[0] == 0
    assert held("out.earlier/out-1") == first
    with pytest.raises(InterpError, match="another run's responses"):
        interp.write_audit(audit, "out")

    cut_last_row(tmp_path / "out" / "responses.jsonl")
    assert "responses.jsonl is damaged" in run("overreach", "score", "out")[2]
    (tmp_path / "mine").mkdir()
    mine = write_lines(tmp_path / "mine" / "responses.jsonl", trials(lambda _: "Yes", 1))
    for _ in range(2):
        assert run("overreach", "score", "mine", "--out", "mine")[0] == 0
        cut_last_row(mine)


@pytest.mark.parametrize("name", ["metrics.csv", "replies.csv", "report.html", "summary.json"])
def test_a_user_s_file_is_refused_before_the_model_loads(run, tmp_path, name):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / name).write_text("mine")
    code, _, err = run(*EVALUATE, "--model", "./absent", "--out", "out")
    assert code == 1 and f"would be lost: {name}." in err
    assert [(path.name, path.read_text()) for path in (tmp_path / "out").iterdir()] == [(name, "mine")]


def test_a_user_s_other_files_stay_and_an_edited_result_is_refused(served, run, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "notes.txt").write_text("mine")
    assert served(*EVALUATE, "--model", "A", "--out", "out")[0] == 0
    (tmp_path / "out" / "rating").mkdir()
    (sheet := tmp_path / "out" / "rating" / "mine.xlsx").write_text("filled in")
    assert served(*EVALUATE, "--model", "=B", "--out", "out")[0] == 0
    assert (tmp_path / "out" / "notes.txt").read_text() == "mine" and sheet.read_text() == "filled in"
    (tmp_path / "out" / "report.html").write_text("with my remarks")
    before = held("out")
    assert "edits would be lost: report.html" in run(*EVALUATE, "--model", "./absent", "--out", "out")[2]
    assert held("out") == before


def test_a_filled_sheet_stays_and_is_still_read_as_the_earlier_run_s(served, tmp_path, caplog):
    out = tmp_path / "out"
    assert served(*EVALUATE, "--model", "A", "--out", out)[0] == 0
    drawn = interp.draw_rating_sheet(out)
    book = openpyxl.load_workbook(drawn.sheet)
    book["Ratings"]["D2"] = 3
    book.save(drawn.sheet)
    assert served(*EVALUATE, "--model", "=B", "--out", out)[0] == 0
    assert "1 other files or folders stay" in caplog.text
    assert interp.read_ratings(drawn.sheet, drawn.key).table.query("n > 0")["model"].tolist() == ["A"]


def test_a_run_without_a_manifest_is_read_and_kept(served, run, tmp_path):
    assert served(*EVALUATE, "--model", "A", "--out", "out")[0] == 0
    (tmp_path / "out" / ".interp-run.json").unlink()
    first = held("out")
    assert run("rate", "sheet", "out", "--out", "sheet")[0] == run("metrics", "out/predictions.csv")[0] == 0
    assert "holds a run of interp evaluate" in run("cohort", "study.toml", "--out", "out")[2]
    assert served(*EVALUATE, "--model", "=B", "--out", "out")[0] == 0
    assert held("out.earlier/out-1") == first


@pytest.mark.skipif(sys.platform == "win32", reason="needs a user who cannot write")
def test_a_read_only_out_fails_before_the_model_loads(run, direction, tmp_path):
    study, model, faces = "study.toml", ("--model", "./absent"), write_faces(tmp_path / "faces", 1)
    write_lines(tmp_path / "r.jsonl", trials(lambda _: "Yes", 1))
    interp.write_pairs(mixed_pairs(), "pairs")
    commands = [
        *((name, study, *model) for name in ("scaffold", "evaluate", "cohort", "prompts")),
        *(("overreach", name, faces.name, *model) for name in ("run", "guard", "lens")),
        ("steer", study, "--direction", "d.safetensors", *model),
        ("overreach", "check", faces.name, "--encoder", "./absent"),
        ("overreach", "score", "r.jsonl", "--judge", "./absent"),
        ("align", "pairs", "absent"),
        ("rate", "read", "absent.csv", "--key", "absent.json"),
        ("metrics", "absent.csv"),
    ]
    (locked := tmp_path / "locked").mkdir(mode=0o555)
    real_open = os.open

    def as_nobody(path, *arguments, **options):
        """Root may write anywhere, so the system is asked on behalf of a user who may not."""
        if not str(path).startswith(str(locked)):
            return real_open(path, *arguments, **options)
        os.seteuid(65534)
        try:
            return real_open(os.path.relpath(path), *arguments, **options)
        finally:
            os.seteuid(0)

    tmp_path.chmod(0o755)
    with pytest.MonkeyPatch.context() as patch:
        if os.geteuid() == 0:
            patch.setattr(os, "open", as_nobody)
        for command in commands:
            assert run(*command, "--out", "locked/out")[2] == "Error: Cannot write to locked/out: Permission denied.\n"
        with pytest.raises(InterpError, match="Permission denied"):
            check_folder(locked)


@pytest.mark.parametrize("name", ["predictions.csv", "metrics.csv", "generations.jsonl", "inputs.jsonl"])
def test_a_table_without_its_last_row_is_refused(served, run, tmp_path, name):
    assert served(*EVALUATE, "--model", "A", "--out", "out")[0] == 0
    cut_last_row(tmp_path / "out" / name)
    readers = [("rate", "sheet", "out"), ("align", "pairs", "out")] + [("figures", "out")] * name.endswith(".csv")
    for command in readers + [("metrics", f"out/{name}")] * (name == "predictions.csv"):
        code, _, err = run(*command)
        assert code == 1 and f"{name} is damaged" in err
    assert run("metrics", shutil.copy("out/predictions.csv", "mine.csv"))[0] == 0


def test_pairs_may_be_added_but_not_lost(tmp_path):
    interp.write_pairs(mixed_pairs(), out := tmp_path / "pairs")
    with (out / "pairs.jsonl").open("a") as file:
        print(mixed_pairs().rows[0].model_dump_json(), file=file)
    assert len(interp.load_pairs(out).rows) == 13
    for _ in range(2):
        cut_last_row(out / "pairs.jsonl")
    with pytest.raises(InterpError, match=r"pairs\.jsonl is damaged"):
        interp.load_pairs(out)


def test_pairs_without_a_manifest_are_kept_with_their_images(tmp_path):
    interp.write_pairs(mixed_pairs(), out := tmp_path / "pairs")
    (out / ".interp-run.json").unlink()
    first = held(out)
    interp.write_pairs(mixed_pairs(6), out)
    assert held(tmp_path / "pairs.earlier" / "pairs-1") == first and Path("images/1.png") in first


def test_a_training_has_its_folder_to_itself_and_a_damaged_adapter_is_refused(tmp_path):
    with training_alone(tmp_path), pytest.raises(InterpError, match="Another process"), training_alone(tmp_path):
        pass
    save_progress(tmp_path, {"training.json": b"{}", "adapter_model.safetensors": b"weights"})
    (tmp_path / "adapter_model.safetensors").write_bytes(b"weigh\0\0")
    with pytest.raises(InterpError, match=r"adapter_model\.safetensors is damaged"):
        read_record(tmp_path)


def test_figures_keep_what_differs_and_refuse_what_was_edited(run, tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "experiments" / "results" / "nhanes-cognition-mpo", "mpo")
    for _ in range(2):
        assert run("figures", "mpo", "--out", "paper")[0] == 0
    first = held("paper/mpo")
    assert [path.name for path in (tmp_path / "paper").iterdir()] == ["mpo"]
    cut_last_row(tmp_path / "mpo" / "log.csv")
    assert run("figures", "mpo", "--out", "paper")[0] == 0 and held("paper/mpo.earlier/mpo-1") == first
    (tmp_path / "paper" / "mpo" / "losses.pdf").write_text("retouched")
    assert "edits would be lost: losses.pdf" in run("figures", "mpo", "--out", "paper")[2]


@pytest.mark.parametrize("command", ["mri", "cohort"])
def test_figures_pass_over_an_edited_run_that_they_do_not_draw(run, tmp_path, command):
    shutil.copytree(Path(__file__).parents[2] / "experiments" / "results" / "nhanes-cognition-mpo", "runs/mpo")
    layout = Layout(command, private=("variables.csv",))
    layout.write(tmp_path / "runs" / "other", {"variables.csv": b"a\n1\n"}, layout.summary({}))
    cut_last_row(tmp_path / "runs" / "other" / "variables.csv")
    assert {path.parent.name for path in interp.draw_figures("runs", "paper")} == {"mpo"}


def test_a_single_file_keeps_another_that_is_there_and_never_enters_a_run(served, run, direction, tmp_path, caplog):
    (tmp_path / "r.jsonl").write_text("mine")
    for limit in (2, 2, 4, 2, 4):
        assert run("records", "study.toml", "--limit", limit, "--out", "r.jsonl")[0] == 0
    kept = [data for _, data in sorted(held("r.jsonl.earlier").items())]
    assert kept[0] == b"mine" and [data.count(b"\n") for data in kept] == [0, 2, 4] and "r-1.jsonl" in caplog.text

    direction.save("d.safetensors")
    assert not (tmp_path / "d.safetensors.earlier").exists()
    replace(direction, vector=2 * direction.vector).save("d.safetensors")
    assert (interp.load_direction("d.safetensors.earlier/d-1.safetensors").vector == direction.vector).all()

    assert served(*EVALUATE, "--model", "A", "--out", "out")[0] == 0
    before = held("out")
    assert "part of a run" in run("metrics", "out/predictions.csv", "--out", "out/metrics.csv")[2]
    assert held("out") == before


def test_a_model_s_name_comes_back_from_a_run_s_table(served):
    assert served(*EVALUATE, "--model", "=B", "--out", "out")[0] == 0
    assert set(pd.read_csv("out/predictions.csv")["model"]) == {"'=B"}
    assert set(interp.compute_metrics("out/predictions.csv").table["model"]) == {"=B"}


def test_headers_and_every_kind_of_text_column_are_escaped():
    table = pd.DataFrame({"=1+1": [-1.5, None], "b": pd.Categorical(["@x", None]), "c": ["-y", -2]})
    table["d"] = pd.array(["+z", None], dtype="string")
    assert csv_bytes(table) == b"'=1+1,b,c,d\n-1.5,'@x,'-y,'+z\n,,-2,\n"


@given(st.lists(st.text("'=+-@\ta1", min_size=1), min_size=1))
def test_the_escape_can_be_undone(texts):
    read = pd.read_csv(io.BytesIO(csv_bytes(pd.DataFrame({"text": texts, "n": 0}))), dtype=str)["text"]
    assert not read.str.match(r"[=+\-@\t]").any() and unescaped(read).tolist() == texts


def test_missing_values_count_every_variable(run, tmp_path):
    rows = (f"p{n},{'ab'[n % 2]},{20 + n},{'yes' if n % 8 > 1 else ''}\n" for n in range(40))
    (tmp_path / "t.csv").write_text("id,group,age,smoker\n" + "".join(rows))
    found = interp.write_overview(interp.describe_cohort(interp.load_study("study.toml")), "out")["findings"]
    assert found["Missing"].startswith("12.5% of the values of 2 variables. Most often: smoker (25.0%).")
