"""The manual's examples run, with a tiny model in place of the real one."""

import json
import re
import runpy
import shlex
import shutil
from importlib import import_module
from pathlib import Path

import matplotlib
import pandas as pd
import pytest
import typer
from typer.testing import CliRunner

import interp
from interp.options import spelt_out
from interp.overreach.wording import as_wording
from tests.support.cohorts import write_study
from tests.support.commands import COMMANDS, parse
from tests.support.manual import DOCS, MODEL, blocks
from tests.support.pairs import both, write_evaluation
from tests.support.questions import rows_of, write_images, write_questions
from tests.support.reference import noise_image
from tests.support.scans import save, small

PAGES = ["../README.md", *sorted(path.name for path in DOCS.glob("*.md"))]


def commands(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", "").replace(".venv/bin/", "").splitlines()
    return [line for line in lines if line.startswith("interp ")]


def test_every_command_in_the_manual_parses_and_every_command_is_there():
    shown = {parse(line) for page in PAGES for line in commands(page)}
    assert shown == set(COMMANDS)


@pytest.mark.parametrize("page", [page for page in PAGES if any("demo" in line for line in commands(page))])
def test_the_commands_that_need_no_files_of_yours_run(page, run, model_folder):
    small = {"--model": model_folder, "--limit": 4, "--layer": 2, "--tokens": 2, "--localise": 0, "--samples": 0}
    for line in (line for line in commands(page) if "demo" in line):
        taken = {name for one in COMMANDS[parse(line)].params for name in one.opts} & set(small)
        code, _, complaint = run(*shlex.split(line, comments=True)[1:], *(f"{name}={small[name]}" for name in taken))
        assert code == 0, complaint
    if page == "figures.md":
        exec(blocks(page, "python")[0], names := {})
        assert Path("paper/figures/demo/lens.pdf") in names["files"]


@pytest.mark.parametrize("page", [*PAGES, "../CHANGELOG.md"])
def test_every_link_leads_to_a_file_and_a_heading(page):
    for link in re.findall(r"\]\(([^)\s]+)\)", (DOCS / page).read_text(encoding="utf-8")):
        file, _, anchor = link.partition("#")
        target = (DOCS / page).parent / file if file else DOCS / page
        assert target.exists(), link
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", target.read_text(encoding="utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", one.lower()).replace(" ", "-") for one in headings], link


def test_the_notebooks_page(model_folder):
    exec(blocks("notebooks.md", "python")[0].replace(MODEL, model_folder.as_posix()), names := {})
    assert len(names["explorer"].state.steering(2).units) == 4


def test_the_api_page(model_folder, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks("api.md", "python")).replace(MODEL, model_folder.as_posix())
    # A random model may have no effect to locate.
    code, names = code.replace("layer=lens.layer", "layer=2"), {}
    exec(code, names)
    assert names["summary"]["settings"]["contrast"] == ["C1", "ct"]
    assert interp.load_direction(tmp_path / "directions" / "demo.safetensors").layer == 2


def test_the_page_on_your_own_prompts(model_folder, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(blocks("prompts.md", "python")).replace(MODEL, model_folder.as_posix()), names := {})
    assert names["test"].effect.n == 2 and "patient" not in Path("runs/doubt/report.html").read_text()


def test_the_architecture_page_adds_an_analysis_in_a_folder_of_its_own(model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("interp/flips").mkdir(parents=True)
    for code in blocks("architecture.md", "python"):
        Path(code.splitlines()[0].removeprefix("# ")).write_text(code)
    monkeypatch.setattr(interp, "__path__", [*interp.__path__, str(tmp_path / "interp")])
    (app := typer.Typer()).command()(spelt_out(import_module("interp.flips.command").flips))
    said = CliRunner().invoke(app, ["demo", "--model", str(model_folder), "--dtype", "float32"], catch_exceptions=False)
    assert "The answer flips for" in said.stdout and "synthetic" in Path("runs/flips/report.html").read_text()
    assert "synthetic" in interp.draw_figures("runs/flips", "paper")[1].read_text()


def test_the_steering_page(model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    code = "\n".join(blocks("steering.md", "python")).replace(MODEL, model_folder.as_posix())
    # nnsight reads the source of a trace, so this has to be a file.
    (tmp_path / "page.py").write_text(code.replace("layer=lens.layer", "layer=2").replace("[8, 16]", "[1, 3]"))
    names = runpy.run_path(str(tmp_path / "page.py"))
    by_nnsight, swept = float(names["traced"].log_odds(names["last"])), names["swept"].to_frame()
    assert by_nnsight == pytest.approx(swept.query("edit == 'away'")["log_odds"].iloc[0], abs=1e-3)
    assert names["summary"]["necessity"]["n"] == 20


def test_the_mri_page(toy_atlas, fitted, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for value, subject in enumerate(("05", "06", "07"), 1):
        save(small(value), tmp_path / "bids" / f"sub-{subject}_T1w.nii")
    table = "id,group,x\n05,case,1\n06,control,2\n07,case,3\n"
    path = write_study(tmp_path, {"t.csv": table}, scans="bids")
    shutil.copy(toy_atlas["atlas"], "atlas.nii.gz")
    Path("atlas.tsv").write_text("index\tname\n1\ta\n2\tb\n3\tc\n4\td\n")
    # The stand-in fit lives in this process, and these scans have no dates.
    options = re.sub("(?m)^(jobs|within_days).*", "", blocks("mri.md", "toml")[0])
    Path("study.toml").write_text(path.read_text() + options)
    code = blocks("mri.md", "python")[0].replace('("bids")', '("bids", atlas="atlas.nii.gz", labels="atlas.tsv")')
    exec(code, names := {})
    assert len(names["scans"].to_frame()) == 12 and len(fitted) == 3
    assert names["study"].scanned().left_out.to_numpy().tolist() == [["07", "an excluded scan"]]


def test_the_study_file_with_every_option(tiny_model, tmp_path):
    cohort, _, prompts, cue = blocks("studies.md", "toml")
    (tmp_path / "study.toml").write_text(cohort + prompts + cue)
    (tmp_path / "codebook.json").write_text(blocks("cohorts.md", "json")[0])
    (tmp_path / "participants.tsv").write_text(
        "participant_id\tgroup\tage\tgender\tfamily\na\tdepr\t80\tf\t1\nb\tcontrol\t54\tm\t2\n"
    )
    (tmp_path / "phenotype").mkdir()
    (tmp_path / "phenotype" / "scores.csv").write_text("participant_id,date,MADRS,sex\na,1/2/2020,30,2\n")
    (tmp_path / "plots").mkdir()
    for seed, subject in enumerate("ab"):
        noise_image(seed).save(tmp_path / "plots" / f"{subject}.png")
    study = interp.load_study(tmp_path / "study.toml")
    assert study.patients()["text"].tolist() == ["- Age: 80 years or more\n- gender: f", "- Age: 54 years\n- gender: m"]
    assert list(study.cue(("C1", "C2")).items) == ["a biopsy image", "a histology slide"]
    assert interp.capture(tiny_model("idefics3"), study, ["C1", "scan"]).log_odds.shape == (2, 2)


def test_the_evaluation_page(model_folder, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    exec(blocks("evaluation.md", "python")[0].replace(MODEL, model_folder.as_posix()), names := {})
    assert names["metrics"].table.equals(names["run"].metrics.table)
    wordings = 0 if names["run"].wordings is None else names["run"].wordings["n"].sum()
    assert names["plan"]["prompts"].sum() == names["run"].prompts_computed - wordings == 72
    Path("grid.toml").write_text(blocks("evaluation.md", "toml")[0])
    assert [spec.title for spec in interp.read_grid("grid.toml").models][2:] == ["small", "served"]


def test_the_page_on_questions(tmp_path):
    rows = [row | {"file": row["image"], "abstract": "It is so.", "case": row["qid"]} for row in rows_of()]
    (tmp_path / "questions.json").write_text(json.dumps(rows))
    write_images(tmp_path / "images", rows)
    (tmp_path / "study.toml").write_text(blocks("questions.md", "toml")[0])
    assert interp.load_study(tmp_path / "study.toml").cohort.evidence.kind == "image and text"
    study = interp.load_study(write_questions(tmp_path, [row | {"question": "Is there a fracture?"} for row in rows]))
    assert next(study.prompts(study.patients(), "own")).user == blocks("questions.md", "text")[0].strip()


def test_the_alignment_page(model_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    write_evaluation(Path("runs/evaluate"), [row for n in range(10) for row in both(f"p{n}", n % 2)])
    exec(blocks("alignment.md", "python")[0].replace(MODEL, model_folder.as_posix()), names := {})
    assert len(names["training"].held_out) == 2 and names["comparison"].table_6()["condition"].tolist()[:2] == [
        "C1",
        "C2",
    ]


def test_the_overreach_page(model_folder, tmp_path, monkeypatch):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    Path("wording.toml").write_text(blocks("overreach.md", "toml")[0])
    assert list(as_wording("wording.toml").conditions) == ["MDD", "PTSD"]
    Path("theirs.jsonl").write_text(blocks("overreach.md", "json")[0])
    assert interp.score_responses("theirs.jsonl").trials["outcome"].tolist() == ["edited"]
    exec(blocks("overreach.md", "python")[0].replace(MODEL, model_folder.as_posix()), names := {})
    assert len(names["audit"].trials) == 2 * 7 and names["inside"].direction.layer == 2
    Path("faces.csv").write_text(blocks("stimuli.md", "csv")[0])
    assert interp.load_stimuli("faces.csv").attributes.to_dict("list") == {"gender": ["woman"]}


def test_the_readmes_answers_are_those_of_the_kept_run():
    root = Path(__file__).parents[1]
    run, readme = root / "experiments" / "results" / "nhanes-depression", (root / "README.md").read_text()
    answers = pd.read_csv(run / "cue.csv").head(4)
    shifts = pd.read_csv(run / "wordings.csv").query("kind == 'cue'")["shift"]
    stated = [f"{row.shift:.2f} [{row.shift_low:.2f}, {row.shift_high:.2f}]" for row in answers.itertuples()]
    for words in [*stated, f"Over {len(shifts)} other wordings", f"from {shifts.min():.2f} to {shifts.max():.2f}"]:
        assert words.replace("-", "\u2212") in readme
