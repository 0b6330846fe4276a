"""The swap of evidence, the wordings and the cohort's prevalence, against scikit-learn and in simulation."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.special import expit
from sklearn import metrics as sk

import interp
from interp import InterpError
from interp.evaluation import cells, wordings
from interp.evaluation.evidence import with_use
from interp.stats import significance
from interp.study.donors import Ring
from tests.support.predictions import cohort, table


def questions(random, images=50, each=4):
    """Each image has one label and one sway, for all its questions: the worst case for a test over questions."""
    groups = np.arange(images).repeat(each)
    return groups, 1.0 * (groups % 5 < 2), lambda: random.normal(size=images)[groups]


def test_the_parts_add_up_and_agree_with_scikit_learn():
    random, labels, base = cohort(0, 300)
    scores = {"C1": base, "C2": base + 0.7, "other": base + 1 + random.normal(size=300)}
    scores["own"] = scores["other"] + 1.5 * labels
    frame = table(labels, **scores).assign(log_odds=np.concatenate(list(scores.values())))
    metrics, area = interp.compute_metrics(frame), {name: sk.roc_auc_score(labels, x) for name, x in scores.items()}
    (test,), parts = metrics.evidence.to_dict("records"), metrics.parts.set_index("part")
    assert test["used"] is True and test["auroc_gain"] == pytest.approx(area["own"] - area["other"])
    assert parts[["from", "to"]].to_numpy().tolist() == [["C1", "C2"], ["C2", "other"], ["other", "own"], ["C1", "own"]]
    for row in parts.to_dict("records"):
        before, after = scores[row["from"]], scores[row["to"]]
        assert row["auroc"] == pytest.approx(area[row["to"]] - area[row["from"]])
        assert (row["delta"], row["shift"]) == pytest.approx(
            ((expit(after) - expit(before)).mean(), (after - before).mean())
        )
    assert parts["delta_share"].sum() == pytest.approx(1) and np.isnan(parts.loc["whole", "delta_share"])
    framing = metrics.shifts.query("condition == 'C2' and patients == 'all'")["framing_share"].item()
    assert parts.loc["mention", "delta_share"] == pytest.approx(framing)


@pytest.mark.parametrize("each", [1, 4])
@pytest.mark.parametrize("strength, decoy, least, most", [(0, 0, 0, 0.06), (0, 1, 0, 0.06), (0.8, 0, 0.25, 1)])
def test_the_verdict_with_no_effect_a_decoy_and_a_weak_effect(each, strength, decoy, least, most):
    """The decoy is an image that sharpens the use of the record, whoever it shows."""
    random, used = np.random.default_rng(0), []
    groups, labels, sway = questions(random, 200 // each, each)
    units = pd.DataFrame({"subject": np.arange(200).astype(str), "group": groups})
    donors = np.array([units["subject"].map(Ring(units, 0).donors(units["subject"], n)) for n in range(1, 5)], int)
    for _ in range(300):
        record = sway() + (0.5 + decoy) * labels
        sways = sway() + strength * labels
        own, other = record + sways, record + sways[donors]
        gain = sk.roc_auc_score(labels, own) - stats.mannwhitneyu(other[:, labels == 1], other[:, labels == 0], axis=1)[
            0
        ].mean() / (80 * 120)
        p = significance.auroc_test(labels, other, own, groups if each > 1 else None)
        used.append(with_use(pd.DataFrame({"auroc_gain": [gain], "auroc_p": [p]}))["used"].item())
    assert least <= np.mean(used) <= most


@pytest.mark.parametrize("test", [significance.auroc_test, significance.f1_test, significance.accuracy_test])
def test_tests_hold_their_level_only_with_their_groups(test):
    random, found = np.random.default_rng(1), []
    groups, labels, sway = questions(random, 40, 6)
    for _ in range(400):
        pair = [labels + sway() for _ in range(2)]
        pair = pair if test is significance.auroc_test else [1.0 * (one > 0.5) for one in pair]
        found.append([test(labels, *pair, groups) < 0.05, test(labels, *pair) < 0.05])
    grouped, alone = np.mean(found, axis=0)
    assert grouped <= 0.07 and alone > 0.25


def test_asking_each_question_four_times_narrows_no_interval():
    random, labels, scores = cohort(3, 120)
    other = scores + random.normal(size=120)
    once = interp.compute_metrics(table(labels, own=scores, other=other))
    frame = table(labels.repeat(4), own=scores.repeat(4), other=other.repeat(4))
    again = interp.compute_metrics(frame.assign(group=np.tile(np.arange(120).repeat(4), 2)))
    for name, column in (("evidence", "auroc_gain"), ("table", "f1"), ("shifts", "delta")):
        widths = [getattr(one, name).eval(f"{column}_high - {column}_low").iloc[0] for one in (once, again)]
        assert 0.85 < widths[1] / widths[0] < 1.3, name


def test_several_donors_are_averaged_and_narrow_the_interval():
    random, labels, base = cohort(0, 300)
    others = {name: base + random.normal(size=300) for name in ("other", "other#2", "other#3", "other#4")}
    scores = {"C1": base, "C2": base, "own": base + random.normal(size=300) + 0.3 * labels} | others
    several = interp.compute_metrics(frame := table(labels, **scores))
    one = interp.compute_metrics(frame[~frame["condition"].str.contains("#")])
    (test,), areas = several.evidence.itertuples(), [sk.roc_auc_score(labels, x) for x in others.values()]
    got = test.donors, test.auroc_other, test.auroc_other_least, test.auroc_other_most
    assert got == pytest.approx((4, np.mean(areas), min(areas), max(areas)))
    parts = several.parts.set_index("part")
    assert parts.loc["content", "auroc"] == pytest.approx(sk.roc_auc_score(labels, scores["own"]) - np.mean(areas))
    assert parts.loc["presence", "delta"] == pytest.approx(expit(list(others.values())).mean() - expit(base).mean())
    widths = [x.evidence.eval("auroc_gain_high - auroc_gain_low").item() for x in (several, one)]
    assert widths[0] < 0.9 * widths[1] and several.table.equals(one.table)
    assert stats.norm.isf(test.auroc_p / 2) == pytest.approx(test.auroc_gain / (widths[0] / 3.92), rel=0.1)


def test_few_images_give_no_verdict_however_many_questions():
    groups, labels, sway = questions(np.random.default_rng(0), 15, 20)
    frame = table(labels, own=sway() + 3 * labels, other=sway()).assign(group=np.tile(groups, 2))
    (test,) = interp.compute_metrics(frame).evidence.to_dict("records")
    assert test["used"] is None and np.isnan(test["auroc_gain_low"])


def test_a_column_that_calls_the_classes_groups_is_no_grouping():
    _, labels, scores = cohort(0)
    frame = table(labels, C1=scores)
    named = frame.assign(group=np.where(labels, "case", "control"))
    pd.testing.assert_frame_equal(interp.compute_metrics(named).table, interp.compute_metrics(frame).table)


def test_answers_without_scores_are_ranked_by_balanced_accuracy():
    random, labels, scores = cohort(0)
    own, other = scores - 0.5, random.normal(size=200)
    (test,) = interp.compute_metrics(
        table(labels, own=own, other=other).drop(columns="p_positive")
    ).evidence.itertuples()
    assert (test.ranked_by, test.used) == ("answers", True)
    assert test.auroc_own == pytest.approx(sk.balanced_accuracy_score(labels, own > 0))


def test_refusing_the_wrong_image_is_use_of_it():
    random, labels, _ = cohort(0)
    frame = table(labels, C1=random.normal(size=200), C2=-np.ones(200), own=labels - 0.5, other=labels - 0.5)
    refuses = frame["condition"].isin(["C2", "other"]) & (random.random(800) < 0.6)
    metrics = interp.compute_metrics(
        frame.drop(columns="p_positive").assign(prediction=frame["prediction"].mask(refuses))
    )
    (test,) = metrics.evidence.itertuples()
    assert (test.n, test.used) == (200, True) and set(metrics.parts["n"]) == {200}
    assert metrics.parts.set_index("part").loc["content", "auroc"] == pytest.approx(test.auroc_gain)


def test_a_donor_says_nothing_of_the_label_where_the_ill_have_more_images():
    groups = np.arange(300).repeat(np.where(np.arange(300) % 2, 10, 1))
    units = pd.DataFrame({"subject": [f"u{row}" for row in range(len(groups))], "group": groups})
    labels = pd.Series(groups % 2, units["subject"])
    donors = (units["subject"].map(Ring(units, seed).donors(units["subject"])) for seed in range(20))
    assert np.mean([sk.roc_auc_score(labels, labels[one]) for one in donors]) == pytest.approx(0.5, abs=0.02)


def test_many_models_are_corrected_together():
    tests = pd.DataFrame({"auroc_gain": [0.1, 0.1, -0.2, 0.1], "auroc_p": [0.001, 0.03, 0.001, np.nan]})
    assert with_use(tests)["used"].tolist() == [True, True, False, None]
    assert with_use(tests.assign(auroc_p=[0.001, 0.03, 0.5, 0.5]))["used"].tolist() == [True, False, False, False]


@pytest.mark.parametrize("gain, least, most", [(0, 0, 0.06), (0.15, 0.85, 1)])
def test_a_change_of_ranking_must_exceed_what_wordings_do(gain, least, most):
    """Each wording moves AUROC with an SD of 0.034, and there are so many patients that every change is significant."""
    random, runs = np.random.default_rng(0), 500
    changes = gain + random.normal(0, 0.034, runs)
    rows = pd.DataFrame({"model": range(runs), "baseline": "C1", "condition": "C2", "auroc_gain": changes})
    rows = rows.assign(auroc_p=1e-300, verdict=np.where(changes > 0, cells.BETTER, cells.WORSE))
    tried = pd.DataFrame({"model": np.arange(runs).repeat(8), "auroc_gain": random.normal(0, 0.034, runs * 8)})
    assert least <= (wordings.against_wordings(rows, tried, [])["verdict"] != wordings.AS_WORDING).mean() <= most
    assert wordings.against_wordings(rows, tried, [{"C1", "C2"}])["verdict"].equals(rows["verdict"])


def test_the_cohorts_figures_are_those_of_the_cohort_itself():
    """A cohort with each negative nine times over has, unweighted, what the balanced sample has when weighted."""
    _, labels, scores = cohort(0, 200, 0.5)
    (row,) = interp.compute_metrics(table(labels, C1=scores - 0.5), prevalence=0.1).table.to_dict("records")
    truth, values = (one.repeat(np.where(labels, 1, 9)) for one in (labels, scores - 0.5))
    for name, score in {"f1": sk.f1_score, "precision": sk.precision_score, "accuracy": sk.accuracy_score}.items():
        assert row[f"{name}_cohort"] == pytest.approx(score(truth, values > 0))
        assert row[f"{name}_cohort_low"] < row[f"{name}_cohort"] < row[f"{name}_cohort_high"]
    assert (row["f1_chance_cohort"], row["f1_always_cohort"]) == pytest.approx((0.1, 0.2 / 1.1))
    best = max(sk.f1_score(truth, values >= cut) for cut in scores - 0.5)
    assert sk.f1_score(truth, values > row["threshold_cohort"] - 1e-9) == pytest.approx(best)
    assert row["threshold_cohort"] > row["threshold"]
    with pytest.raises(InterpError, match="between 0 and 1"):
        interp.compute_metrics(table(labels, C1=scores), prevalence=10)


@given(st.lists(st.integers(0, 12), min_size=2, max_size=40), st.integers(0, 9), st.randoms())
def test_a_donor_is_from_another_group_whoever_else_is_asked(groups, seed, random):
    units = pd.DataFrame({"subject": [f"u{row}" for row in range(len(groups))], "group": groups})
    donors = Ring(units, seed).donors(units["subject"])
    if len(set(groups)) == 1:
        assert donors is None
        return
    group_of, few = dict(units.to_numpy()), random.sample(list(donors), 2)
    assert all(group_of[one] != group_of[donor] for one, donor in donors.items()) and len(donors) == len(groups)
    assert Ring(units[::-1], seed).donors(few) == {one: donors[one] for one in few}
