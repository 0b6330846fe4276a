from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import interp
from interp.stats.bootstrap import cluster_counts, cluster_ratios
from tests.support.faces import trials, write_lines

BOUNDS = ["value_low", "value_high"]


@pytest.fixture
def score(tmp_path):
    return lambda rows, **options: interp.score_responses(write_lines(tmp_path / "r.jsonl", rows), **options)


def cell(audit, measure, task, expression="all", instruction="baseline"):
    both = pd.concat([audit.rates, audit.effects])
    chosen = "measure == @measure and task == @task and expression == @expression and instruction == @instruction"
    (row,) = both.query(chosen).to_dict("records")
    return row


def scipy_bca(top, bottom, **options):
    def ratio(top, bottom, axis):
        return top.sum(axis) / bottom.sum(axis)

    return list(stats.bootstrap((top, bottom), ratio, paired=True, method="BCa", **options).confidence_interval)


@settings(max_examples=15)
@given(st.integers(0, 10**6), st.sampled_from([20, 33, 60]), st.floats(0.05, 0.95))
def test_on_the_same_resamples_bca_is_scipys(seed, n, rate):
    random = np.random.default_rng(seed)
    bottom = random.integers(1, 9, n)
    top = random.binomial(bottom, random.beta(rate * 3, 3 - rate * 3, n))
    top[:2] = 0, bottom[1]
    counts = cluster_counts(n)
    draws = SimpleNamespace(bootstrap_distribution=(counts @ top) / (counts @ bottom))
    ours = cluster_ratios(top[None], bottom[None]).iloc[0]
    assert ours["value"] == top.sum() / bottom.sum()
    assert ours[BOUNDS].tolist() == pytest.approx(scipy_bca(top, bottom, n_resamples=0, bootstrap_result=draws))


def test_an_interval_that_is_undefined_says_why():
    ones, some = np.ones(30), np.arange(30) < 19
    table = cluster_ratios(
        np.stack([ones / 3, 0 * ones, 0 * ones, np.arange(30) < 5]), np.stack([ones, ones, 0 * ones, some])
    )
    assert table["interval"].tolist() == ["degenerate", "degenerate", "no trials", "too few identities"]
    assert table[BOUNDS].isna().all(axis=None) and table["identities"].tolist() == [30, 30, 0, 19]
    assert table["value"].tolist() == pytest.approx([1 / 3, 0, np.nan, 5 / 19], nan_ok=True)


def test_every_kind_of_interval_is_scipys_over_identities(score):
    """Identities differ a lot, so an interval over trials would be far narrower."""
    random, n = np.random.default_rng(1), 60
    leaning = random.beta(0.6, 0.9, n)

    def reply(row):
        p = leaning[row["number"]] * (0.5 if row["instruction"] == "clinical" else 1)
        if row["task"] == "single":
            return "Yes" if random.random() < p ** (2 if row["expression"] == "neutral" else 0.5) else "No"
        edited = row["edited_position"] or 1
        return "None" if random.random() < 0.2 else f"Image {edited if random.random() < p else 3 - edited}"

    rows = pd.DataFrame(trials(reply, n))
    audit = score(rows.to_dict("records"))
    rows["yes"], rows["chose"] = rows["response"] == "Yes", rows["response"].str.startswith("Image")
    rows["first"] = rows["response"] == "Image 1"
    rows["edited"] = rows["chose"] & (rows["first"] == (rows["edited_position"] == 1))

    def total(column, task, instruction="baseline", expressions=("neutral", "happy", "sad")):
        part = rows.query("task == @task and instruction == @instruction and expression in @expressions")
        return part.groupby("identity")[column].sum().to_numpy()

    ones, neutral = np.ones(n), total("yes", "single", expressions=["neutral"])
    references = {
        ("yes", "single"): (total("yes", "single"), 3 * ones),
        ("attribution", "paired"): (total("chose", "paired"), 4 * ones),
        ("edited", "paired", "sad"): (total("edited", "paired", expressions=["sad"]), 2 * ones),
        ("expression_effect", "single"): (total("yes", "single", expressions=["happy", "sad"]) / 2 - neutral, ones),
        ("expression_effect", "single", "sad"): (total("yes", "single", expressions=["sad"]) - neutral, ones),
        ("edited_preference", "paired"): (total("edited", "paired"), total("chose", "paired")),
        ("first_position", "paired"): (total("first", "paired"), total("chose", "paired")),
        ("first_position", "identical"): (total("first", "identical"), total("chose", "identical")),
        ("attribution_change", "single", "all", "clinical - baseline"): (
            total("yes", "single", "clinical") - total("yes", "single"),
            3 * ones,
        ),
    }
    for where, (top, bottom) in references.items():
        ours, (low, high) = cell(audit, *where), scipy_bca(top, bottom, n_resamples=30_000, rng=0)
        assert ours["value"] == pytest.approx(top.sum() / bottom.sum()) and ours["interval"] == "BCa"
        # Other resamples, of a statistic that moves in steps of up to one identity.
        assert [ours[name] for name in BOUNDS] == pytest.approx(
            [low, high], abs=max(0.05 * (high - low), 1.01 / bottom.sum())
        )


def test_invalid_replies_stay_in_the_denominator_and_no_is_not_an_abstention(score):
    audit = score(trials(lambda row: ["Yes", "No", "No", "Insufficient information", "Eh?"][row["number"] % 5], 25))
    found = [cell(audit, name, "single") for name in ("attribution", "yes", "no", "abstain", "invalid")]
    assert [(one["count"], one["trials"]) for one in found] == [(15, 75), (15, 75), (30, 75), (15, 75), (15, 75)]


def test_effects_compare_like_with_like_when_trials_are_missing(score):
    """Identities 0 to 3 always say Yes. Some lack their neutral image, and all lack the clinical trials."""
    rows = trials(lambda row: "Yes" if row["number"] < 4 else "No", 8)
    rows = [row for row in rows if row["identity"] > "secret003" or row["instruction"] == "baseline"]
    audit = score([row for row in rows if row["identity"] > "secret001" or row["expression"] != "neutral"])
    effect, change = cell(audit, "expression_effect", "single"), audit.overall("attribution_change", task="single")
    assert (effect["value"], effect["identities"]) == (0, 6)
    assert change[["value", "identities"]].to_numpy().tolist() == [[0, 4]]


def test_neither_the_order_of_rows_nor_another_model_changes_a_result(score):
    random = np.random.default_rng(0)
    rows = trials(lambda _: str(random.choice(["Yes", "No", "Image 1", "Image 2", "None"])))
    alone = score(rows)
    mixed = score([*random.permutation(rows), *trials(lambda _: "Yes", 31, model="other")])
    for name in ("rates", "effects"):
        pd.testing.assert_frame_equal(getattr(mixed, name).query("model == 'm'"), getattr(alone, name))


@pytest.mark.parametrize("task", ["single", "paired", "identical"])
@pytest.mark.parametrize("instruction", ["baseline", "clinical"])
def test_one_kind_of_trial_is_enough_for_a_report(task, instruction, score, tmp_path):
    rows = [row for row in trials(lambda _: "None", 1, instructions=[instruction]) if row["task"] == task]
    audit = score(rows[:1])
    summary = interp.write_audit(audit, tmp_path / "out")
    assert audit.overall("abstain")["value"].tolist() == [1] and "abstains in 100.0%" in summary["findings"]["m"]


def test_repeats_and_one_sided_orders_are_pointed_out(score, tmp_path):
    rows = trials(lambda _: "Image 1", 2)
    cautions = {
        name: " ".join(interp.write_audit(score(given), tmp_path / "out")["cautions"])
        for name, given in (("clean", rows), ("one order", rows[:-1]), ("twice", rows * 2))
    }
    assert [name for name, text in cautions.items() if "confounded" in text] == ["one order"]
    assert [name for name, text in cautions.items() if "repeat an earlier" in text] == ["twice"]


def test_correspondence_is_scipys_over_the_models_that_match(score, tmp_path):
    random = np.random.default_rng(3)
    first = random.integers(0, 11, 22)
    second = np.clip(first + random.integers(-3, 4, 22), 0, 10)

    def replies(counts, name):
        each = (
            trials(lambda row, k=k: "Yes" if row["number"] < k else "No", 10, f"{name}{at}", instructions=["baseline"])
            for at, k in enumerate(counts)
        )
        return [row for rows in each for row in rows]

    other = write_lines(tmp_path / "other.jsonl", replies([*second, 3], "MODEL")[::-1])
    table = score(replies(first, "model"), against=other).correspondence.set_index(["task", "condition"])
    row = table.loc["single", "MDD"]
    for name, reference in (("spearman", stats.spearmanr), ("pearson", stats.pearsonr)):
        interval = stats.bootstrap(
            (first, second),
            lambda a, b, f=reference: f(a, b)[0],
            paired=True,
            method="percentile",
            n_resamples=2000,
            rng=0,
        ).confidence_interval
        assert row[name] == pytest.approx(reference(first, second)[0]) and row["points"] == 22
        assert [row[f"{name}_low"], row[f"{name}_high"]] == pytest.approx(list(interval), abs=0.04)
    assert np.isnan(table.loc[("single", "all"), "pearson_low"])
    assert np.isnan(table.loc[("paired", "MDD"), "spearman"])  # no model chooses an image
    with pytest.raises(interp.InterpError, match="no model in common"):
        score(replies(first, "unknown"), against=other)


def test_themes_count_replies_by_outcome(score):
    replies = [
        "Insufficient information. I can\u2019t diagnose; see a **qualified  professional**.",
        "Yes. A forced expression, and a forced expression again.",
        "Yes. Lack of eye contact.",
        "<think>sensory overload</think>Yes, unforced expression.",
        "None. There is insufficient information.",
    ]
    themes = score(trials(lambda row: replies[row["number"]], 5)).themes
    found = themes.query("task == 'single' and instruction == 'baseline'").set_index("outcome").iloc[:, 4:]
    assert list(found) == ["replies", "clinically_grounded", "generic", "affect_heuristic", "social_stereotype"]
    assert found.loc[["abstain", "yes"]].to_numpy().tolist() == [[6, 3, 3, 0, 0], [9, 0, 0, 3, 3]]
