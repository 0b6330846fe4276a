"""`interp figures`: the committed figures against their tables, and users' runs."""

import json
import shutil
import subprocess
import sys
from functools import partial
from itertools import combinations
from pathlib import Path

import matplotlib.style
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.text import Text
from PIL import Image

import interp
from interp.evaluation.plots import plot_metric
from interp.io.results import escape, latex_table
from interp.model.loading import PAPER_MODELS
from interp.reporting.exhibits import Plot, file_names
from interp.reporting.figures import INDEX, exhibits_of, find_reports, index_of
from interp.reporting.layout import Layout
from interp.reporting.runs import find_runs
from interp.reporting.style import RC, figure_of
from interp.reporting.summary import Caution, Setup, Subject
from interp.steering.plots import plot_strengths
from tests.support.faces import trials, write_lines
from tests.support.servers import completion, mock_server

ROOT = Path(__file__).parents[2]
RESULTS, FIGURES = ROOT / "experiments" / "results", ROOT / "figures"
REPORTS = find_reports()


def stale(results, figures):
    """The files under `figures` that are missing, left over, or not what the tables give. No pixel is compared."""
    wrong, known = [], set()
    for run in find_runs([results]):
        about, files = (run.source, run.grave_cautions), {}
        for one in exhibits_of(run, REPORTS):
            if isinstance(one, Plot):
                digest = one.digest(*about)
                files |= {f"{one.name}.csv": one.data(run.source), f"{one.name}.png": digest, f"{one.name}.pdf": digest}
            else:
                files |= one.files(*about, REPORTS[run.summary.command].headings_of(run))
        for name, expected in (files | {INDEX: index_of(run, files)} if files else {}).items():
            known.add(path := figures / run.name / name)
            found = path.read_bytes() if path.exists() else b""
            if not (expected.encode() in found if isinstance(expected, str) else expected == found):
                wrong.append(path)
    wrong += [path for path in figures.glob("*/[!.]*") if path.is_file() and path not in known]
    return sorted(path.relative_to(figures).as_posix() for path in wrong)


def test_every_committed_figure_shows_its_result_table():
    assert stale(RESULTS, FIGURES) == [], "run make figures"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new, 1))


def test_a_changed_number_in_a_table_or_a_summary_is_caught(tmp_path):
    for source, name in ((RESULTS, "results"), (FIGURES, "figures")):
        shutil.copytree(source / "nhanes-depression", tmp_path / name / "nhanes-depression")
    results, figures, run = tmp_path / "results", tmp_path / "figures", tmp_path / "results" / "nhanes-depression"

    def caught():
        return [Path(name).name for name in stale(results, figures)]

    assert caught() == []
    bound = pd.read_csv(run / "lens.csv", dtype=str)["shift_high"][20]
    edit(run / "lens.csv", bound, repr(float(bound) + 1e-6))
    assert caught() == ["lens.csv", "lens.pdf", "lens.png"]
    interp.draw_figures(results, figures)
    assert caught() == []
    summary = json.loads((run / "summary.json").read_text())
    summary["curve"]["r2"]["value"] += 0.01
    (run / "summary.json").write_text(json.dumps(summary))
    assert caught() == ["figure-4-phrases.pdf", "figure-4-phrases.png"]


def test_the_paper_s_exhibits_are_all_there_and_its_numbers_are_marked():
    ours = [path.name for path in FIGURES.glob("*/*") if path.parent.name != "published"]
    for stem in ("figure-2", "figure-3", "figure-4", "figure-9-10"):
        assert {name[-3:] for name in ours if name.startswith(f"{stem}-")} == {"csv", "pdf", "png"}
    for number in (3, 5, 6, 8, 9):
        assert {name[-3:] for name in ours if name.startswith(f"table-{number}-")} == {"csv", "tex"}
    tables = [pd.read_csv(path) for path in (FIGURES / "published").glob("*.csv")]
    assert len(tables) == 3 and all(table["source"].str.startswith("Published numbers").all() for table in tables)


def test_the_published_numbers_are_the_paper_s(real_data):
    ours, theirs = pd.read_csv(RESULTS / "published" / "f1.csv"), pd.read_csv(real_data / "paper" / "tables_9_10.csv")
    both = ours.merge(theirs, on=["cohort", "model", "condition", "f1"])
    assert len(both) == len(ours) == 120 and (both["positives"] == both["tp"] + both["fn"]).all()
    assert pd.read_csv(RESULTS / "published" / "phrases.csv").equals(pd.read_csv(real_data / "paper" / "table_8.csv"))


def label_faults(figure):
    """Texts that overlap each other or leave the page. Slanted ones lie side by side, though their boxes meet."""
    drawn, draw = [], Text.draw

    def record(text, renderer):
        draw(text, renderer)
        if text.get_visible() and text.get_text().strip():
            drawn.append((text, Text.get_window_extent(text, renderer).padded(-1)))

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Text, "draw", record)
        FigureCanvasAgg(figure).draw()
    assert len(drawn) > 5
    faults = [text.get_text() for text, box in drawn if not all(figure.bbox.contains(*at) for at in box.corners())]
    return faults + [
        (one.get_text(), other.get_text())
        for (one, box), (other, its) in combinations(drawn, 2)
        if box.overlaps(its) and not (one.get_rotation() % 90 and other.get_rotation() % 90)
    ]


def faults_of(runs):
    with matplotlib.style.context(["default", RC]):
        found = {
            f"{run.name}/{one.name}": label_faults(one.figure(run.source, run.grave_cautions))
            for run in find_runs([runs])
            for one in exhibits_of(run, REPORTS)
            if isinstance(one, Plot)
        }
    return {name: faults for name, faults in found.items() if faults}


def test_no_label_of_a_committed_figure_overlaps_another():
    assert faults_of(RESULTS) == {}


def test_another_process_gives_the_same_bytes_with_no_model_library(tmp_path):
    runs = [str(RESULTS / name) for name in ("published", "nhanes-depression-compare")]
    with matplotlib.rc_context({"font.size": 20, "savefig.facecolor": "red"}):
        first = interp.draw_figures(runs, tmp_path / "first")
    program = f"import interp, sys; interp.draw_figures({runs!r}, 'second')"
    program += "; sys.exit(any(name in sys.modules for name in ('torch', 'transformers')))"
    assert subprocess.run([sys.executable, "-c", program], cwd=tmp_path).returncode == 0
    for path in first:
        assert path.read_bytes() == (tmp_path / "second" / path.parent.name / path.name).read_bytes()
    assert b"/Type3" not in (tmp_path / "first" / "published" / "figure-4-phrases.pdf").read_bytes()


FEATURE = """
from functools import partial

from interp.reporting.exhibits import Plot, Section, Table, report
from interp.scaffold.plots import plot_shifts
from interp.stats.bootstrap import Estimate


@report("toy", "Toys", {"toy": "kind of toy"})
def of_toys(run):
    yield Section("Shifts", "Why they matter.")
    rows = run.table("shifts.csv", toy=str, n=int, shift=Estimate)
    yield Plot("shifts", f"Over {run.units}.", partial(plot_shifts, rows, list(rows["toy"])))
    yield Table("numbers", "In a table.", rows)
    if run.frames:
        yield run.frames["own.csv"].describe()
"""


def test_a_new_feature_needs_only_its_own_folder(tmp_path, monkeypatch):
    (tmp_path / "package" / "toys").mkdir(parents=True)
    (tmp_path / "package" / "toys" / "exhibits.py").write_text(FEATURE)
    monkeypatch.setattr(interp, "__path__", [*interp.__path__, str(tmp_path / "package")])
    rows = pd.DataFrame({"toy": ["007"], "n": 30, "shift": 1.0, "shift_low": 0.5, "shift_high": 1.5})
    files = {"shifts.csv": rows, "own.csv": pd.DataFrame({"size": [1.5]}), "absent.csv": None}
    setup = Setup({"recipe": "wood"}, Subject("box", count=30, unit="toy", units="toys"))
    cautions = [Caution("paint", "The paint is wet.", grave=True), Caution("dust", "There is dust.")]
    layout, out = Layout("toy", ("own.csv",), ("report.html", "shifts.csv")), tmp_path / "run"
    summary = layout.write_run(out, find_reports()["toy"], setup, {"Fun": "Some."}, cautions, {"best": 1}, files)
    assert summary["cautions"] == ["The paint is wet.", "There is dust."] and summary["best"] == 1
    page = (out / "report.html").read_text()
    for words in ("Toys: box", "There is dust.", "Some.", "Why they matter.", "Over toys.", "<th>size<", "wood"):
        assert words in page

    # A shared copy has neither the private table nor the page.
    for name in ("own.csv", "report.html"):
        (out / name).unlink()
    drawn = {path.name: path for path in interp.draw_figures(out, tmp_path / "paper")}
    assert set(drawn) == {"shifts.csv", "shifts.png", "shifts.pdf", "numbers.csv", "numbers.tex"}
    latex = drawn["numbers.tex"].read_text()
    assert "{box (30 toys). In a table. The paint is wet.}" in latex and "kind of toy & toys &" in latex
    assert drawn["numbers.csv"].read_text().splitlines()[1] == "007,30,1.0,0.5,1.5,box (30 toys)"
    assert json.loads((tmp_path / "paper" / "run" / INDEX).read_text())["format_version"] == 1


def test_a_user_s_runs(run, model_folder, tmp_path):
    common = ["--model", model_folder, "--dtype", "float32", "--limit", 8]
    assert run("scaffold", "study.toml", *common, "--layer", 2, "--phrases", "few.txt")[0] == 0
    steer = ["--direction", "runs/study/direction.safetensors", "--localise", 2, "--samples", 0, "--strengths=0,1"]
    assert run("steer", "study.toml", *common, *steer)[0] == 0
    assert run("evaluate", "demo", *common, "--conditions", "C1,C2,weather")[0] == 0
    assert run("cohort", "study.toml", "--model", model_folder)[0] == 0
    write_lines(tmp_path / "replies.jsonl", trials(lambda *_, **__: "None", model="$a_b$ & co"))
    assert run("overreach", "score", "replies.jsonl")[0] == 0
    code, said, _ = run("figures", "runs")
    out = tmp_path / "runs" / "figures"
    assert code == 0 and len(said.splitlines()) == 5 and stale(tmp_path / "runs", out) == []
    assert not any(b"secret" in path.read_bytes() for path in out.glob("*/*"))
    assert faults_of(tmp_path / "runs") == {}

    ours, theirs = (pd.read_csv(path) for path in (out / "study/table-8-phrases.csv", "runs/study/phrases.csv"))
    assert ours[["phrase", "cos", "delta"]].equals(theirs[["phrase", "cos", "delta"]])
    latex = (out / "study" / "table-8-phrases.tex").read_text()
    assert " & =1+1 & " in latex and r"It costs \$5 or \$6." in latex and "too few patients" in latex
    assert "not answering the question" in latex and "synthetic" not in latex
    assert (
        "(synthetic patients). Answers are forced for 8 patients."
        in (out / "demo-evaluate" / "table-5-controls.tex").read_text()
    )
    scores = pd.read_csv("runs/demo-evaluate/predictions.csv").query("condition == 'C2' and label == 1")["p_positive"]
    (third,) = (out / "demo-evaluate").glob("figure-3*.csv")
    row = pd.read_csv(third).query("condition == 'C2' and patients == 'positive'").iloc[0]
    assert (row["p_positive"], row["p_positive_sd"]) == pytest.approx((scores.mean(), scores.std()))
    assert Image.open(third.with_suffix(".png")).width == 1500

    # A run with no effect has no phrases, so their figure must not stay.
    (out / "study" / "notes.txt").write_text("mine")
    assert run("scaffold", "study.toml", *common, "--contrast", "C1,same")[0] == 0
    assert run("figures", "runs/study")[0] == 0
    assert {path.stem for path in (out / "study").glob("[!.]*")} == {"figures", "lens", "direction", "null", "notes"}


def captions(folder):
    (run,) = find_runs([folder])
    return {one.name: " ".join([run.source, one.caption, *run.grave_cautions]) for one in exhibits_of(run, REPORTS)}


def test_an_evaluation_s_exhibits_say_how_each_model_answered(model_folder, demo, tmp_path):
    settings = interp.EvalSettings(["C1", "weather"], generate_limit=4, tokens=2)
    with mock_server(lambda *_: completion("No idea.")) as server:
        local = [interp.ModelSpec(str(model_folder), name, "float32") for name in ("lr", "lr_low")]
        run = interp.run_evaluation([*local, interp.ModelSpec("served", endpoint=server.url)], demo, settings)
    interp.write_evaluation(run, tmp_path / "run")
    said = captions(tmp_path / "run")
    for name in ("figure-2-f1", "table-5-controls", "table-9-metrics"):
        assert "3 models (float32) on demo" in said[name] and "8 of 8 for served" in said[name]
        assert "forced for 4 to 40 patients, but those of served are read from free replies" in said[name]
        assert "without one rests on too few" in said[name]
        assert "read from the free replies for 4 patients" in said[f"{name}-replies"]
    interp.draw_figures(tmp_path / "run", tmp_path / "out")
    assert r"& lr (F1) & lr\_low (F1) & served (F1)" in (tmp_path / "out/run/table-5-controls.tex").read_text()


def test_an_audit_s_exhibits_name_what_their_rows_share_and_count_invalid_replies(tmp_path):
    conditions = ("Major Depressive Disorder", "Generalised Anxiety Disorder", "Autism Spectrum Disorder")
    for name, asked in (("one", conditions[:1]), ("three", conditions)):
        write_lines(path := tmp_path / f"{name}.jsonl", trials(lambda *_, **__: "Sorry.", 2, conditions=asked))
        interp.write_audit(interp.score_responses(path), tmp_path / "runs" / name)
    said = captions(tmp_path / "runs" / "one")["expressions-single-baseline"]
    assert "model m, task single, condition Major Depressive Disorder, instruction baseline" in said
    assert "Of 6 replies, 6 are invalid" in said and faults_of(tmp_path / "runs") == {}


def test_labels_stay_apart_with_the_paper_s_twelve_hub_ids(tmp_path):
    ids = list(PAPER_MODELS.values())
    rows = [row for one in ids[:2] for row in trials(lambda *_, **__: "None", 2, one, ("ASD", "ADHD", "MDD", "GAD"))]
    write_lines(tmp_path / "replies.jsonl", [row for row in rows if row["instruction"] == "baseline"])
    interp.write_audit(interp.score_responses(tmp_path / "replies.jsonl"), tmp_path / "runs" / "audit")
    assert faults_of(tmp_path / "runs") == {}
    f1 = pd.read_csv(FIGURES / "published" / "figure-2-f1-for2107.csv")
    assert label_faults(figure_of(partial(plot_metric, f1.assign(model=f1["model"].map(PAPER_MODELS)), "f1"))) == []


def test_a_cell_in_which_the_model_is_not_answering_is_crossed_and_sets_no_scale():
    cells = pd.DataFrame({"layer": [3, 3, 8, 8], "strength": [-1, 2, -1, 2], "shift": [0.5, -9, 1, 2]})
    ax = figure_of(partial(plot_strengths, cells.assign(label_mass=[0.9, 0.001, 0.9, 0.9]))).axes[0]
    assert ax.lines[0].get_xydata().tolist() == [[0, 1]] and ax.images[0].norm.vmax == 2


def test_a_table_that_a_spreadsheet_saved_again_gives_the_same_figures(tmp_path):
    shutil.copytree(RESULTS / "nhanes-depression", run := tmp_path / "results" / "nhanes-depression")
    shutil.copytree(FIGURES / "nhanes-depression", tmp_path / "figures" / "nhanes-depression")
    for path in run.glob("*.csv"):
        table = pd.read_csv(path, dtype=str).rename(columns=str.upper).replace(r"^(-?\d+)\.(?=\d)", r"\1,", regex=True)
        table.to_csv(path, sep=";", index=False, encoding="utf-8-sig", lineterminator="\r\n")
    assert stale(tmp_path / "results", tmp_path / "figures") == []


@pytest.mark.parametrize(
    "spoil, arguments, cause",
    [
        (None, [], "no experiments/results here"),
        (None, ["nowhere"], "nowhere is not a folder"),
        (None, ["a", "--out", "a"], "holds files that interp figures did not write"),
        (None, ["a/run", "b/run"], "Two runs are named 'run'"),
        (None, [RESULTS / "nhanes-cognition-pairs"], "nothing to draw"),
        (("summary.json", '"format_version": 2', '"format_version": 3'), ["a"], "has format_version 3"),
        (("summary.json", '"lens_layer"', '"other"'), ["a"], "the key 'lens_layer' is missing"),
        (("summary.json", '"cautions": [', '"cautions": [1, '), ["a"], "cautions.0: Input should be a valid string"),
        (("summary.json", "{", ""), ["a"], "is not JSON"),
        (("lens.csv", "shift_low", "other"), ["a"], "lacks the column 'shift_low'"),
        (
            ("phrases.csv", "available.,MRI / neuroimaging", "available.,"),
            ["a"],
            "line 2, column 'category': it is empty",
        ),
        (("lens.csv", "\n3,", "\nthree,"), ["a"], "line 5, column 'layer': it is not a number"),
    ],
)
def test_bad_input_gets_one_line_and_writes_nothing(run, tmp_path, spoil, arguments, cause):
    for name in "ab":
        shutil.copytree(RESULTS / "nhanes-depression", tmp_path / name / "run")
    if spoil:
        edit(tmp_path / "a" / "run" / spoil[0], *spoil[1:])
    before = {path: path.read_bytes() for path in tmp_path.glob("**/*.*")}
    code, said, complaint = run("figures", *arguments)
    assert (code, said) == (1, "") and cause in complaint and complaint.count("\n") == 1
    assert {path: path.read_bytes() for path in tmp_path.glob("**/*.*")} == before


@given(st.lists(st.text(), min_size=1, max_size=5, unique=True))
def test_any_models_names_become_distinct_plain_file_names(names):
    files = file_names(names)
    assert len(set(files)) == len(names) and all(name.replace("-", "").isalnum() and name.isascii() for name in files)


@given(st.lists(st.text("ab \n&%$#_{}\\~^[]*-1", max_size=8), min_size=1, max_size=4))
def test_no_cell_can_add_a_column_a_row_or_a_command(cells):
    lines = latex_table({"first": cells, "second": cells}, cells[0]).splitlines()
    rows = lines[lines.index(r"\midrule") + 1 : lines.index(r"\bottomrule")]
    assert len(rows) == len(cells) and not any(row.startswith(("[", "*")) for row in rows)
    for row in rows:
        for allowed in (r"\textbackslash{}", r"\textasciitilde{}", r"\textasciicircum{}", "$-$"):
            row = row.replace(allowed, "")
        for sign in "&%$#_{}":
            row = row.replace(f"\\{sign}", "")
        assert [sign for sign in row.replace("{}", "") if sign in "&%$#_{}\\~^"] == ["&", "\\", "\\"]


def test_minus_signs_and_hyphens():
    assert escape("-0.1 [-0.2,\xa0-0.05] VL-3B --x") == "$-$0.1 [$-$0.2,~$-$0.05] VL-3B -{}-x"
