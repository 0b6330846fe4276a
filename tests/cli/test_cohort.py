"""`interp init` and `interp cohort`, on synthetic tables."""

import json
import tomllib

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import transformers
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold

import interp
from interp import options
from interp.cohort.guessing import guess_sides
from tests.support.cohorts import texts, write_study
from tests.support.commands import summary


def synthetic(n=300):
    random = np.random.default_rng(0)
    ill = random.random(n) < 0.3
    return pd.DataFrame(
        {
            "id": [f"secret{number:03d}" for number in range(n)],
            "group": np.where(ill, "case", "control"),
            "score": np.where(random.random(n) < 0.1 + 0.2 * ill, np.nan, (random.normal(size=n) - ill).round(1)),
            "site": np.where(random.random(n) < 0.2 + 0.5 * ill, "m", random.choice(["a", "z"], n)),
            "$noise$ <b>": random.choice([f"k{at}" for at in range(40)], n),
        }
    )


def test_the_overview_agrees_with_plain_scikit_learn(study_of):
    table = synthetic()
    overview = interp.describe_cohort(study_of({"t.csv": table.to_csv(index=False)}))
    rows, ill, has = overview.to_frame().set_index("variable"), table["group"] == "case", table["score"].notna()
    assert rows.loc["score", "auroc"] == pytest.approx(roc_auc_score(ill[has], -table["score"][has]))
    assert rows.loc["score", ["higher_in", "n"]].tolist() == ["negative", has.sum()]
    assert rows.loc["score", ["missing_positive", "missing_negative"]].tolist() == pytest.approx(
        [1 - has[ill].mean(), 1 - has[~ill].mean()]
    )
    # Alphabetical order would give 0.5 for the site, and fitting 40 categories in-sample over 0.7 for the noise.
    assert rows.loc["site", "auroc"] == pytest.approx(roc_auc_score(ill, table["site"] == "m"), abs=0.04)
    assert rows.loc["$noise$ <b>", "auroc"] < 0.6

    scores = np.zeros(len(table))
    for train, test in StratifiedKFold(5, shuffle=True, random_state=0).split(table, ill):
        numbers = pd.DataFrame({"score": table["score"].fillna(table["score"][train].mean()), "absent": 1.0 * ~has})
        numbers = (numbers - numbers.loc[train].mean()) / numbers.loc[train].std(ddof=0)
        x = np.column_stack([numbers, pd.get_dummies(table.iloc[:, 3:])])
        scores[test] = LogisticRegression(class_weight="balanced").fit(x[train], ill[train]).decision_function(x[test])
    assert overview.auroc.value == pytest.approx(roc_auc_score(ill, scores), abs=1e-3)
    assert overview.f1.value == pytest.approx(f1_score(ill, scores > 0), abs=5e-3)
    assert "secret" not in overview._repr_html_()


def test_the_baseline_learns_nothing_from_noise(study_of):
    table = synthetic(100).iloc[:, :2].join(pd.DataFrame(np.random.default_rng(0).normal(size=(100, 60)).round(2)))
    area = interp.describe_cohort(study_of({"t.csv": table.to_csv(index=False)})).auroc
    assert area.low < 0.5 < area.high


def test_interp_cohort(run, tmp_path, model_folder):
    table = synthetic()
    table.loc[[0, 1, 2], "group"] = ["", "other", "other"]
    study = write_study(tmp_path, {"t.csv": table.to_csv(index=False)})
    status, out, said = run("cohort", study, "--model", model_folder)
    folder, cases = tmp_path / "runs" / "study-cohort", (table["group"] == "case").sum()
    assert status == 0 and f"297 patients: {cases} Ill" in out and "1 with no label, 2 with another label" in out
    assert pd.read_csv(folder / "dropped.csv").to_numpy().tolist() == [
        ["secret000", "no label"],
        ["secret001", "another label"],
        ["secret002", "another label"],
    ]
    patients, tokenizer = (
        interp.load_study(study).cohort.patients,
        transformers.AutoTokenizer.from_pretrained(model_folder),
    )
    patients = patients.assign(tokens=[len(tokenizer.tokenize(text)) for text in patients["text"]])
    counted = pd.read_csv(folder / "tokens.csv", index_col=["label", "tokens"])["n"]
    assert counted.to_dict() == patients.groupby(["label", "tokens"]).size().to_dict()
    assert summary(folder)["tokens"][0]["median"] == patients.query("label == 1")["tokens"].median()
    page = (folder / "report.html").read_text()
    assert page.count("<img") == 3 and "<b>" not in page
    assert "secret" not in out + said + "".join(
        path.read_text() for path in folder.iterdir() if path.name != "dropped.csv"
    )
    assert "holds a run of interp cohort" in run("scaffold", study, "--out", folder)[2]


def test_a_leak_is_shown_and_then_stops_interp_cohort(run, tmp_path, monkeypatch):
    monkeypatch.setattr(options, "DEFAULT_MODEL", "./not-here")
    study = write_study(tmp_path, {"t.csv": synthetic().assign(dx=lambda rows: rows["group"]).to_csv(index=False)})
    status, out, said = run("cohort", study, "--out", "o")
    assert status == 1 and "'dx' separates" in said and "There are no token lengths" in out
    assert list(summary(tmp_path / "o")["leaks"]) == ["dx"] and not (tmp_path / "o" / "tokens.csv").exists()
    assert "Cannot load" in run("cohort", study, "--model", "./not-here")[2]
    study.write_text(study.read_text().replace("[task]", 'keep = ["dx"]\n[task]'))
    status, out, _ = run("cohort", study, "--out", "o")
    assert status == 0 and "the study keeps 'dx'" in out


def test_a_cohort_of_two_has_no_baseline(study_of, tmp_path):
    overview = interp.describe_cohort(study_of({"t.csv": "id,group,x,y\na,case,1,\nb,control,2,\n"}))
    assert interp.write_overview(overview, tmp_path)["baseline"]["auroc"]["value"] is None


def test_init_drafts_a_study_that_loads(run, tmp_path):
    rows = [
        f"{n:03d};{day};{('HC', 'MDD')[n % 2]};{1 + n % 3 % 2};{999 if n == 3 else 60 + n + day},0;{n if n % 2 else ''}"
        for n in range(40)
        for day in (9, 10)
    ]
    text = "\n".join(["Export;;", "", 'Subject ID;Visit day;Diagnosis;sex;weight;"onset ""age"""', *rows])
    (tmp_path / "data.csv").write_text(text, encoding="utf-16")
    status, out, said = run("init", "data.csv", "--out", "drafts/mine.toml")
    assert status == 0 and out.split() == ["drafts/mine.toml", "drafts/mine-codebook.json"]
    assert all(
        note in said
        for note in ("'Subject ID' for the id", "'MDD' for the positive", "999 in 'weight'", "Levels of 'sex'")
    )
    study = interp.load_study(tmp_path / "drafts" / "mine.toml")
    assert study.cohort.patients["label"].tolist() == [0, 1] * 20
    assert [texts(study)[subject] for subject in ("001", "003")] == ["- sex: 2\n- weight: 71", "- sex: 1"]
    assert tomllib.loads((tmp_path / "drafts" / "mine.toml").read_text())["cohort"]["exclude"] == ['onset "age"']

    (tmp_path / "drafts" / "mine.toml").unlink()
    status, _, said = run("init", "data.csv", "--out", "drafts/mine.toml")
    assert status == 1 and "would be lost" in said and not (tmp_path / "drafts" / "mine.toml").exists()


def test_init_does_not_guess_which_class_is_ill(run, tmp_path):
    status, _, said = run("init", "t.csv", "--out", "one.toml")
    assert status == 0 and "Fill in positive and negative, from 'a', 'b'" in said
    assert "list the label column's values" in run("records", "one.toml")[2]
    assert run("init", "t.csv", "--out", "two.toml", "--positive", "b")[0] == 0
    assert json.loads(run("records", "two.toml")[1].splitlines()[0]) == {
        "subject": "secret0",
        "label": 0,
        "text": "- age: 20",
    }
    assert "Did you mean 'group'" in run("init", "t.csv", "--out", "three.toml", "--label", "grop")[2]
    assert "secret" not in run("init", "t.csv", "--out", "three.toml", "--label", "id")[2]


def test_init_copies_the_labels_of_an_spss_file(tmp_path):
    table = pd.DataFrame({"Proband": [1, 2, 3], "Group": [2, 1, 1], "q": [1, 4, 7], "s": [1, 2, 2]})
    labels = {"Group": {1: "Healthy control", 2: "Depression"}, "q": {1: "no", 7: "yes"}, "s": {1: "m", 2: "f"}}
    pyreadstat.write_sav(table, tmp_path / "t.sav", column_labels={"q": "First item"}, variable_value_labels=labels)
    study_file, codebook = interp.draft_study(tmp_path / "t.sav", tmp_path / "study.toml").files
    codebook.write_text(codebook.read_text().replace('"m"', '"male"'))
    study = interp.load_study(study_file)
    assert (study.answers.positive, study.answers.negative) == (("Depression",), ("Healthy control",))
    assert study.cohort.patients.iloc[0].tolist() == ["1", 1, "- First item: 1 (1 = no, 7 = yes)\n- s: male"]


def test_init_on_folders_of_records(tmp_path):
    for name in ("mdd/1.txt", "controls/2.txt"):
        (tmp_path / "r" / name).parent.mkdir(parents=True)
        (tmp_path / "r" / name).write_text("Age: 50")
    (study,) = interp.draft_study(tmp_path / "r", tmp_path / "study.toml").files
    assert interp.load_study(study).cohort.patients["label"].tolist() == [1, 0]


def test_init_on_a_bids_folder_finds_the_built_in_study(real_data, tmp_path):
    drafted = interp.load_study(interp.draft_study(real_data / "ds002748", tmp_path).files[0])
    assert drafted.cohort.patients.equals(interp.load_study("ds002748", real_data / "ds002748").cohort.patients)


def test_init_takes_no_measurement_for_the_visit(run, tmp_path):
    rows = "".join(
        f"p{n},{visit},{('control', 'case')[n * visit % 2]},{9 - visit},7\n" for n in range(4) for visit in (0, 1)
    )
    (tmp_path / "v.csv").write_text("Export,of,Monday\nid,visit,group,steps_per_day,w\n" + rows)
    assert "'visit' for the visit" in run("init", "v.csv", "--out", "a.toml")[2]
    (tmp_path / "v.csv").write_text("id,visit,group,weight_at_visit,w\n" + rows)
    assert "order them differently" in run("init", "v.csv", "--out", "b.toml")[2]


def test_init_shows_no_id(run, tmp_path):
    (tmp_path / "bare.csv").write_text("OAS39001,case,50\nOAS39002,control,60\n")
    for number in range(3):
        (tmp_path / "people" / f"OAS3900{number}").mkdir(parents=True)
        (tmp_path / "people" / f"OAS3900{number}" / "notes.txt").write_text("Age: 50")
    for source in ("bare.csv", "people"):
        status, _, said = run("init", source, "--out", "a.toml")
        assert status == 1 and "OAS" not in said


@pytest.mark.parametrize(
    "values, sides",
    [
        (["Demented", "Nondemented"], (["Demented"], ["Nondemented"])),
        (["AD", "Normal pressure hydrocephalus"], ([], [])),
    ],
)
def test_only_a_plain_name_makes_a_class_the_healthy_one(values, sides):
    assert guess_sides({one: one for one in values}, [], []) == sides


def test_init_leaves_a_value_that_may_be_true_to_the_user(tmp_path):
    (tmp_path / "t.csv").write_text("id,group,age\na,case,21\nb,control,25\nc,case,77\n")
    draft = interp.draft_study(tmp_path / "t.csv", tmp_path)
    assert json.loads(draft.files[1].read_text())["age"]["Missing"] == []
    assert any("does not load yet" in note and "the value 77" in note for note in draft.notes)
