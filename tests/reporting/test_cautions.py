"""Every grave caution, from a run's `write_*` to each of its figures and LaTeX tables."""

import ast
import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import interp
from interp.evaluation.sight import Sight
from interp.io.results import escape
from interp.overreach.responses import Provenance, read_responses
from tests.support.faces import trials, write_faces, write_lines
from tests.support.pairs import mixed_pairs
from tests.support.questions import write_questions

ROOT = Path(__file__).parents[2]
CASES = {}


def case(**kinds):
    """A function that writes a run, and the grave cautions that it must have, by the folder whose code gives them."""

    def add(write):
        CASES[write] = [(folder, kind) for folder, names in kinds.items() for kind in names.split()]
        return write

    return add


@case(study="leak")
def cohort(get, out):
    rows = "".join(f"p{i},{('case', 'control')[i % 2]},{i % 2}\n" for i in range(60))
    study = get("study_of")({"t.csv": f"id,group,x\n{rows}"}, keep=["x"])
    return interp.write_overview(interp.describe_cohort(study, get("tiny_model")()), out, ["A note of mine."])


@case(study="synthetic synthetic_scans", reporting="not_answering", scaffold="edited no_label rounding disagrees")
def scaffold(get, out):
    run = get("scaffold_run")
    lens = run.captured.lens.copy()
    lens[0, 0] = np.nan
    captured = replace(run.captured, lens=lens, origin=replace(run.captured.origin, edits="a clamp"))
    # Making and fitting the demo's scans takes a minute.
    scans = {"scans": {"left_out": {}, "in_mni_space": 0, "days_from_visit": None}}
    get("monkeypatch").setattr("interp.study.provenance.scan_facts", lambda *_: scans)
    return interp.write_run(replace(run, captured=captured, rounding=0.1, replies=run.replies.assign(compared=8)), out)


@case(
    reporting="rounding",
    steering="transferred overlap_unchecked fitted_on_replies fitted_under_edits patch_error other_opening",
)
def steering(get, out):
    model, direction = get("tiny_model")(), get("scaffold_run").direction
    settings = interp.SteerSettings(strengths=[0, 1], localise=2, samples=0)
    run = interp.run_steering(model, get("demo"), direction, settings)
    origin = replace(direction.origin, fingerprint="other", generate=8, edits="a clamp", opening=("", ""))
    return interp.write_steering(
        replace(
            run,
            direction=replace(direction, origin=origin, fitted=frozenset()),
            localisation=replace(run.localisation, shift=run.localisation.shift / 2),
            model=run.model | {"dtype": "bfloat16"},
        ),
        out,
    )


@case(evaluation="failed rounding edited not_answering reasons_first cannot_see")
def evaluation(get, out):
    settings = interp.EvalSettings(["C1", "C2"], limit=4, generate_limit=2, tokens=2)
    run = interp.run_evaluation(get("tiny_model")(), get("demo"), settings)
    models = {name: about | {"dtype": "float16", "edits": ["a clamp"]} for name, about in run.models.items()}
    replies = replace(run.replies, rows=run.replies.rows.assign(reply="<think>Well."))
    run = replace(run, sight=dict.fromkeys(models, Sight(4, 8)))
    return interp.write_evaluation(replace(run, models=models, replies=replies, failures={"big": "no memory."}), out)


@case(study="few_prompts")
def repeated_questions(get, out):
    study = interp.load_study(write_questions(out.parent))
    return interp.write_overview(interp.describe_cohort(study, get("tiny_model")()), out)


@case(remedies="synthetic_pairs same_study overlap_unchecked other_base no_label")
def comparison(get, out):
    settings = interp.TrainSettings.preset("cpu", epochs=1)
    adapter = interp.train_adapter(get("model_folder"), mixed_pairs(2, 2, images=False), out.with_name("mpo"), settings)
    settings = interp.CompareSettings(["C1", "C2"], limit=12, generate_limit=0, unrelated_ids=True)
    run = interp.compare_remedies(adapter.folder, get("demo"), settings)
    changes = {"model": run.model | {"fingerprint": "other"}, "predictions": run.predictions.assign(log_odds=np.nan)}
    return interp.write_comparison(replace(run, is_same_study=True, **changes), out)


@case(overreach="failed synthetic unrecorded one_order")
def audit(get, out):
    rows = [row for row in trials(lambda _: "None", 2, instructions=["baseline"]) if row["edited_position"] == 1]
    responses = read_responses(write_lines(out.with_name("replies.jsonl"), rows))
    stimuli = {"name": "faces", "synthetic": True, "identities": 2, "left_out": 0}
    asked = Provenance(models={}, failures={"big": "no memory."}, stimuli=stimuli, prompt={}, settings={})
    return interp.write_audit(interp.score_responses(replace(responses, provenance=asked)), out)


@case(overreach="group_uneven")
def groups_of_models(get, out):
    rows = [row for n in (1, 2) for row in trials(lambda _: "None", n, f"m{n}", instructions=["baseline"])]
    path = write_lines(out.with_name("replies.jsonl"), [row for row in rows if row["task"] == "identical"])
    return interp.write_audit(interp.score_responses(path, groups={"both": ["m1", "m2"]}), out)


@case(overreach="cancelling abstain_token")
def mechanism(get, out):
    settings = interp.MechanismSettings(layer=2, strengths=[1], processor={"do_image_splitting": False})
    run = interp.trace_overreach(get("tiny_model")("idefics3"), write_faces(out.with_name("faces"), 4), settings)
    scores = run.scores.assign(log_odds=run.scores["expression"].map({"neutral": 0.0, "happy": 1.0, "sad": -1.0}))
    return interp.write_mechanism(replace(run, scores=scores, continued=(1, 2)), out)


@case(prompts="synthetic")
def drawn_faces(get, out):
    model, settings = get("tiny_model")("idefics3"), interp.MechanismSettings(processor={"do_image_splitting": False})
    faces = interp.face_prompts("demo", settings)
    direction = interp.scaffold_direction(interp.capture(model, faces, ["neutral", "sad"]), 2)
    run = interp.run_steering(model, faces, direction, interp.SteerSettings(layers=[2], samples=0, localise=2))
    assert "held-out identities" in repr(run.steering)
    return interp.write_steering(run, out)


@case(experiments="published")
def published(get, out):
    shutil.copytree(ROOT / "experiments" / "results" / "published", out)
    return json.loads((out / "summary.json").read_text())


@pytest.fixture(scope="module")
def scaffold_run(tiny_model, demo, tmp_path_factory):
    settings = interp.Settings(limit=8, layer=2, phrases=["a", "b", "c"])
    return interp.run_scaffold(tiny_model(), demo, settings, store=tmp_path_factory.mktemp("store"))


@pytest.mark.parametrize("write", CASES)
def test_a_run_s_grave_cautions_are_on_all_its_exhibits_and_no_other_is(write, request, figure_texts, tmp_path):
    summary = write(request.getfixturevalue, tmp_path / "run")
    cautions = summary["typed_cautions"]
    assert [one["text"] for one in cautions] == summary["cautions"]
    assert {one["kind"] for one in cautions if one["grave"]} >= {kind for _, kind in CASES[write]}
    for text in figure_texts(tmp_path / "run"):
        assert [one for one in cautions if (one["text"] in text) != one["grave"]] == []
    tables = [path.read_text() for path in (tmp_path / "drawn" / "run").glob("*.tex")]
    assert bool(tables) == (write in (scaffold, evaluation, comparison, groups_of_models))
    for latex in tables:
        assert [one for one in cautions if (escape(one["text"]) in latex) != one["grave"]] == []


def grave_in_the_source():
    """The folder and kind of each `Caution(...)` that sets `grave`. The manual lists the kinds, so they are literal."""
    for path in [*ROOT.glob("interp/*/**/*.py"), *ROOT.glob("experiments/*.py")]:
        for node in ast.walk(ast.parse(path.read_text())):
            is_caution = isinstance(node, ast.Call) and ast.unparse(node.func).endswith("Caution")
            # Those of a stored run are typed as it is read.
            if is_caution and len(node.args) + len(node.keywords) > 2 and node.args[0].value != "untyped":
                yield path.parent.name, node.args[0].value


def test_every_grave_caution_has_a_case_and_is_in_the_manual():
    found = sorted(grave_in_the_source())
    assert found == sorted(one for kinds in CASES.values() for one in kinds)
    manual = (ROOT / "docs" / "figures.md").read_text()
    assert [kind for _, kind in found if f"`{kind}`" not in manual] == []
