"""The statistics of predictions, against the paper's tables, scikit-learn, scipy and planted answers."""

import io

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve

import interp
from interp import InterpError
from interp.evaluation import cells, predictions
from interp.stats import classification, significance
from tests.support.predictions import cohort, table


def test_the_papers_120_rows(real_data, run):
    paper = pd.read_csv(real_data / "paper" / "tables_9_10.csv")
    assert len(paper) == 120
    for _, rows in paper.groupby("cohort"):
        parts = [
            pd.DataFrame(np.repeat([[1, 1], [1, 0], [0, 1], [0, 0]], [row.tp, row.fn, row.fp, row.tn], axis=0))
            .set_axis(["label", "prediction"], axis=1)
            .assign(model=row.model, condition=row.condition)
            for row in rows.itertuples()
        ]
        pd.concat(parts).rename_axis("subject").to_csv("paper.csv")
        code, out, _ = run("metrics", "paper.csv")
        got = rows.merge(pd.read_csv(io.StringIO(out)), on=["model", "condition"], suffixes=("_paper", ""))
        assert (code, len(got)) == (0, 60)
        for name in ("f1", "precision", "recall", "accuracy"):
            np.testing.assert_allclose(got[name], got[f"{name}_paper"], atol=1e-3, rtol=0)


def test_chance_levels_are_the_papers_and_those_of_guessing():
    levels = classification.chance_levels(701 / 1772)
    assert [round(levels[name], 3) for name in ("f1_chance", "f1_always", "f1_weighted_chance")] == [
        0.396,
        0.567,
        0.522,
    ]
    labels, guesses = np.random.default_rng(0).random((2, 200_000)) < 701 / 1772
    for name, average in (("f1", "binary"), ("f1_macro", "macro"), ("f1_weighted", "weighted")):
        assert levels[f"{name}_chance"] == pytest.approx(sk.f1_score(labels, guesses, average=average), abs=0.005)


ROW = st.tuples(st.integers(0, 1), st.sampled_from([0, 1, None]), st.floats(0, 1).map(lambda p: round(p, 2)))


@given(st.lists(ROW, min_size=1, max_size=40))
def test_metrics_equal_scikit_learns_with_invalid_as_a_third_answer(rows):
    frame = pd.DataFrame([(0, 0, 0.3), (1, 1, 0.3), *rows], columns=["label", "prediction", "p_positive"])
    got = interp.compute_metrics(frame).table.iloc[0]
    labels, said, p = frame["label"], frame["prediction"].fillna(2).astype(int), frame["p_positive"]
    precision, recall, f1, _ = sk.precision_recall_fscore_support(labels, said, labels=[1])
    observed, expected = calibration_curve(labels, p, n_bins=10)
    sizes = np.bincount(np.searchsorted(np.linspace(0, 1, 11)[1:-1], p))
    want = {
        "f1": f1[0],
        "precision": precision[0],
        "recall": recall[0],
        "accuracy": sk.accuracy_score(labels, said),
        "f1_macro": sk.f1_score(labels, said, labels=[0, 1], average="macro"),
        "f1_weighted": sk.f1_score(labels, said, labels=[0, 1], average="weighted"),
        "auroc": sk.roc_auc_score(labels, p),
        "ece": np.average(abs(observed - expected), weights=sizes[sizes > 0]),
        "n": len(frame),
        "invalid": (said == 2).sum(),
    }
    assert got[list(want)].to_dict() == pytest.approx(want)


def test_what_is_undefined_is_empty():
    silent = interp.compute_metrics(pd.DataFrame({"label": [1, 0], "prediction": [0, 0]})).table.iloc[0]
    assert silent["f1"] == 0 and silent[["precision", "auroc", "ece", "f1_low"]].isna().all()
    assert np.isnan(interp.compute_metrics(pd.DataFrame({"label": [1, 1], "p_positive": [0.2, 0.9]})).table["auroc"][0])


def test_intervals_agree_with_scipys_bootstrap():
    _, labels, scores = cohort(0)
    got = interp.compute_metrics(table(labels, C1=scores)).table.iloc[0]
    classes = scores[labels == 1], scores[labels == 0]
    references = {
        "auroc": lambda a, b, axis: stats.mannwhitneyu(a, b, axis=axis).statistic / (80 * 120),
        "f1": lambda a, b, axis: 2 * (a > 0).sum(axis) / ((a > 0).sum(axis) + (b > 0).sum(axis) + 80),
    }
    for name, statistic in references.items():
        want = stats.bootstrap(classes, statistic, method="percentile", n_resamples=4000, rng=0).confidence_interval
        assert [got[f"{name}_low"], got[f"{name}_high"]] == pytest.approx(list(want), abs=0.008)


@given(st.integers(0, 10**6))
def test_tuned_f1_equals_a_search_by_hand_on_repeated_patients(seed):
    random, labels, scores = cohort(seed, 30)
    scores, folds, counts = scores.round(1), classification.deal_folds(labels, seed), random.integers(1, 3, 30)
    counts[random.integers(30, size=3)] = 0
    y, s, k = (np.repeat(one, counts) for one in (labels, scores, folds))
    said = np.zeros(len(y), dtype=bool)
    for fold in range(5):
        cuts, train = np.unique(s[k != fold])[::-1], k != fold
        f1 = [2 * (y[train] * (s[train] >= cut)).sum() / (y[train].sum() + (s[train] >= cut).sum()) for cut in cuts]
        said[~train] = s[~train] >= cuts[np.argmax(f1)]
    assert classification.tuned_f1(labels, scores, folds, counts[None] * 1.0)[0] == pytest.approx(sk.f1_score(y, said))
    assert np.ptp(np.bincount(folds[labels == 1], minlength=5)) <= 1


@given(st.integers(0, 10**6))
def test_matched_f1_equals_cutting_each_fold_by_hand(seed):
    random, labels, scores = cohort(seed, 40)
    like, folds, said = random.random(40) < 0.4, classification.deal_folds(labels, seed), np.zeros(40, dtype=bool)
    scores[0] = np.nan
    for fold in range(5):
        train = (folds != fold) & ~np.isnan(scores)
        said[folds == fold] = scores[folds == fold] >= np.sort(scores[train])[-like[train].sum()]
    got = classification.matched_f1(labels, scores, like, folds, np.ones((1, 40)))
    assert got[0] == pytest.approx(sk.f1_score(labels, said))


@pytest.mark.parametrize("spread", [1, 0], ids=["noise", "one score for all"])
def test_better_ranking_at_the_same_rate_is_not_credited_to_a_threshold(spread):
    random, labels, _ = cohort(8, 1000, 0.5)
    useless, better = random.normal(size=1000), 0.8 * labels + random.normal(size=1000)
    frame = table(labels, C1=spread * (useless - np.median(useless)), C4=better - np.median(better))
    row = interp.compute_metrics(frame).comparisons.iloc[0]
    # A baseline that calls no one positive reaches the F1 of a guess by its threshold alone.
    assert row["from_threshold"] == pytest.approx(0 if spread else 0.5, abs=0.01)
    assert row["from_ranking_low"] > 0.08


@pytest.mark.parametrize("shift", [9, 1.5, -5])
def test_a_gain_is_not_split_where_nearly_all_get_one_answer(shift):
    _, labels, scores = cohort(9)
    row = interp.compute_metrics(table(labels, C1=scores - 3, C2=scores + 2 * labels + shift)).comparisons.iloc[0]
    assert row["verdict"] == cells.BETTER and np.isfinite(row["f1_gain"])
    assert row.filter(like="from_").isna().all()


def test_each_class_s_mean_probability_and_its_interval_agree_with_scipy():
    _, labels, log_odds = cohort(0, 300)
    found = interp.compute_metrics(table(labels, C1=log_odds + labels)).confidence.set_index("patients")
    for name, label in (("positive", 1), ("negative", 0)):
        p, row = expit(log_odds + labels)[labels == label], found.loc[name]
        assert (row["n"], row["p_positive"], row["p_positive_sd"]) == pytest.approx((len(p), p.mean(), p.std(ddof=1)))
        interval = stats.bootstrap([p], np.mean, method="percentile", rng=0).confidence_interval
        assert (row["p_positive_low"], row["p_positive_high"]) == pytest.approx(interval, abs=0.003)


def test_a_moved_threshold_is_told_from_better_ranking():
    random, labels, scores = cohort(2, 400)
    useless = random.normal(size=400)
    planted = {"C1": scores - 2.5, "moved": 2 * scores, "better": scores + 2 * labels - 2.5, "same": scores - 2.5}
    frame = pd.concat([table(labels, **planted, worse=useless), table(labels, "wrong", C1=-scores, chance=useless)])
    got = interp.compute_metrics(frame).comparisons.set_index("condition")
    assert got["verdict"].to_dict() == {
        "moved": "F1 up, no change in ranking shown",
        "better": cells.BETTER,
        "same": cells.NO_CHANGE,
        "worse": cells.WORSE,
        "chance": cells.NOT_ABOVE_CHANCE,
    }
    moved, better = got.loc["moved"], got.loc["better"]
    assert moved["f1_gain"] == moved["from_threshold"] > 0.4
    assert moved[["from_ranking", "from_ranking_low", "from_ranking_high", "auroc_gain"]].tolist() == [0] * 4
    assert better["from_ranking_low"] > 0.15
    assert better["from_ranking"] + better["from_threshold"] == pytest.approx(better["f1_gain"])
    np.testing.assert_allclose(got["f1_p_holm"], significance.holm(got["f1_p"].to_numpy()))


def test_table_3_and_the_framing_share():
    random, labels, scores = cohort(3)
    planted = {"C1": scores - 2, "C2": scores - 1, "C3": scores, "C4": scores + random.normal(size=200), "C5": scores}
    result = interp.compute_metrics(table(labels, **planted))
    pairs = list(result.comparisons["condition"] + "-" + result.comparisons["baseline"])
    assert pairs == ["C2-C1", "C3-C1", "C4-C1", "C5-C1", "C3-C2", "C4-C2", "C4-C5"]
    got = result.shifts.set_index(["baseline", "condition", "patients"]).loc["C1", "C2", "positive"]
    part, whole = ((expit(planted[name]) - expit(planted["C1"]))[labels == 1] for name in ("C2", "C4"))
    want = [part.mean(), part.std(ddof=1), part.mean() / whole.mean()]
    assert got[["delta", "delta_sd", "framing_share"]].tolist() == pytest.approx(want)
    assert got["delta_high"] - got["delta_low"] == pytest.approx(2 * 1.96 * stats.sem(part), rel=0.1)
    assert result.shifts["framing_share"].notna().sum() == 3

    other = interp.compute_metrics(table(labels, **planted), baseline="c2").shifts
    assert other["framing_share"].dropna().tolist() == result.shifts["framing_share"].dropna().tolist()

    planted["C4"] = planted["C1"] + np.resize([0.1, -0.1], 200)
    assert interp.compute_metrics(table(labels, **planted)).shifts["framing_share"].isna().all()


def test_few_patients_get_points_and_no_verdict():
    _, labels, scores = cohort(4, 100, 0.09)
    result = interp.compute_metrics(table(labels, C1=scores, C2=scores + 9 * labels))
    assert result.table["auroc"][1] == 1 and result.table.filter(like="_low").isna().all(axis=None)
    assert result.comparisons["verdict"].tolist() == [cells.TOO_FEW]


def test_conditions_are_compared_on_the_patients_that_they_share():
    _, labels, scores = cohort(5)
    frame = table(labels, C1=scores, C2=scores)
    frame.loc[250:259, ["prediction", "p_positive"]] = np.nan
    result = interp.compute_metrics(frame.drop(range(200, 230)))
    assert result.table[["n", "invalid", "scored"]].to_numpy().tolist() == [[200, 0, 200], [170, 10, 160]]
    row = result.comparisons.iloc[0]
    assert (row["n"], row["auroc_gain"], result.shifts["n"][0]) == (170, 0, 160)
    assert row["f1_gain"] < 0 and row["from_ranking"] == 0 and result.table["f1_tuned"].notna().all()


def test_log_odds_rank_where_probabilities_saturate():
    _, labels, scores = cohort(6)
    frame = table(labels, C1=scores + 50).assign(log_odds=scores + 50)
    assert interp.compute_metrics(frame).table["auroc"][0] == pytest.approx(sk.roc_auc_score(labels, scores))


def test_a_file_as_people_save_it_gives_the_same_numbers(run, tmp_path):
    _, labels, scores = cohort(7, 40)
    clean = table(labels, C1=scores, C2=-scores)
    clean.loc[3, "prediction"] = np.nan
    clean.to_csv("clean.csv", index=False)
    names = {1: "MDD", 0: "control"}
    messy = clean.sample(frac=1, random_state=0).sort_values("condition").rename(columns=str.upper)
    messy = messy.assign(LABEL=messy["LABEL"].map(names), PREDICTION=messy["PREDICTION"].map(names).fillna("invalid"))
    messy["CONDITION"] = messy["CONDITION"].str.lower()
    messy = messy.rename(columns={"P_POSITIVE": "P (positive)"})
    text = messy.to_csv(sep=";", decimal=",", index=False, lineterminator="\r\n")
    (tmp_path / "messy.csv").write_bytes(f"My results\r\n\r\n{text}\r\n;;;;;\r\n".encode("utf-16"))
    for which in ("metrics", "comparisons", "shifts"):
        want = run("metrics", "clean.csv", "--table", which)
        assert want[0] == 0 and want[1].count("\n") > 1
        assert run("metrics", "messy.csv", "--table", which, "--positive", "mdd") == want
    assert want[1].startswith("model,baseline,condition")
    assert run("metrics", "clean.csv")[1].startswith("model,condition,f1,precision,recall,accuracy,auroc")
    assert run("metrics", "clean.csv", "--out", "clean.csv")[0] == 1


@pytest.mark.parametrize(
    "text, message",
    [
        ("subject,label\nsecret,1", "needs the columns"),
        ("subject,label,prediction\n", "no predictions"),
        ("subject,label,prediction\nsecret,,1", "line 2, column 'label': it is empty"),
        ("subject,label,prediction\nsecret,2,1", "give --positive"),
        ("subject,label,prediction\nsecret,1,0.7", "column 'prediction': it is neither"),
        ("subject,label,p_positive\nsecret,1,70", "a probability lies from 0 to 1"),
        ("subject,label,p_positive\nsecret,1,secret", "not a number"),
        ("subject,label,p_positive,log_odds\nsecret,1,0.9,-2", "natural logarithm"),
        ("subject,label,prediction\nsecret,1,1\nSECRET,1,0", "line 3, column 'subject': the patient comes twice"),
        ("subject,condition,label,prediction\nsecret,a,1,1\nsecret,b,0,0", "another label"),
        ("subject,model,label,prediction\nsecret,a,1,1\nother,,0,0", "column 'model': it is empty"),
        ("label,prediction\n" + "1,1\n" * 4, "past the limit"),
    ],
)
def test_bad_files_are_refused_by_place(tmp_path, monkeypatch, text, message):
    monkeypatch.setattr(predictions, "MAX_PATIENTS", 3)
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(InterpError, match=message) as error:
        interp.compute_metrics(tmp_path / "p.csv")
    assert "secret" not in str(error.value).lower()
