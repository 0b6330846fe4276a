"""Means over groups of models, against plain pandas, scipy and planted answers."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from scipy import stats

import interp
from interp.stats.bootstrap import cluster_counts
from interp.stats.mean_ratios import mean_ratios
from tests.support.commands import summary
from tests.support.faces import trials, write_faces, write_lines
from tests.support.servers import completion, mock_server

BOUNDS = ["value_low", "value_high"]
KEYS = ["task", "condition", "instruction", "expression", "measure"]


@pytest.fixture
def score(tmp_path):
    return lambda rows, **options: interp.score_responses(write_lines(tmp_path / "r.jsonl", rows), **options)


@pytest.fixture
def server():
    replies = {"eager": "Yes", "shy": "Insufficient information"}
    with mock_server(
        lambda body, _: completion(replies[body["model"]]) if body["model"] in replies else (404, {})
    ) as one:
        yield one


def replies(rates, identities=24, conditions=("MDD", "GAD"), **options):
    """Models that attribute at about these `rates`, and lean alike on each identity."""
    random = np.random.default_rng(0)
    leaning = random.uniform(0.2, 1.8, identities)

    def reply(row):
        p = rates[row["model"]] * leaning[row["number"]] * (0.5 if row["instruction"] == "clinical" else 1)
        if random.random() >= p * (0.6 if row["condition"] == "GAD" else 1):
            return "None"
        return "Yes" if row["task"] == "single" else f"Image {random.integers(1, 3)}"

    return [row for model in rates for row in trials(reply, identities, model, conditions, **options)]


def cell(audit, group, measure="attribution", task="single", condition="MDD", instruction="baseline"):
    return audit.groups.means.set_index(["group", *KEYS]).loc[group, task, condition, instruction, "all", measure]


def kinds(audit, out):
    return {one["kind"]: one for one in interp.write_audit(audit, out)["typed_cautions"]}


def scipy_bca(top, bottom, **options):
    """Of the mean of the ratios of `part identity`, on the audit's own resamples unless others are asked for."""

    def mean(at, axis=-1):
        return (top[:, at].sum(axis) / bottom[:, at].sum(axis)).mean(0)

    counts = cluster_counts(top.shape[1]).T
    same = SimpleNamespace(bootstrap_distribution=((top @ counts) / (bottom @ counts)).mean(0).round(13))
    options = options or {"n_resamples": 0, "bootstrap_result": same}
    found = stats.bootstrap((np.arange(top.shape[1]),), lambda at, axis: mean(at).round(13), method="BCa", **options)
    return list(found.confidence_interval)


@pytest.mark.parametrize("alike", [1, 2, 4])
def test_on_the_same_resamples_the_interval_is_scipys(alike):
    random = np.random.default_rng(alike)
    bottom = random.integers(0, 9, (4, 40))
    bottom[:alike] = bottom[0]
    top = random.binomial(bottom, random.beta(1, 4, 40) ** np.array([[0.2], [0.5], [1], [2]]))
    ours = mean_ratios(top[None].astype(float), bottom.astype(float)).iloc[0]
    assert ours["value"] == pytest.approx(np.mean(top.sum(1) / bottom.sum(1)))
    assert ours[BOUNDS].tolist() == pytest.approx(scipy_bca(top, bottom))


def test_an_interval_that_is_undefined_says_why():
    ones, half = np.ones((2, 30)), np.arange(30) % 2
    assert mean_ratios(np.array([[half, 1 - half], [half, half]]), ones)["interval"].tolist() == ["degenerate", "BCa"]
    for count, why in ((19, "too few identities"), (0, "no trials")):
        bottom = np.array([np.ones(30), np.arange(30) < count])
        row = mean_ratios((bottom * half)[None], bottom).iloc[0]
        assert (row["interval"], row["identities"]) == (why, count) and row[BOUNDS].isna().all()
        assert np.isnan(row["value"]) == (count == 0)


def test_intervals_cover_the_true_mean_when_models_lean_alike():
    """Resampling each model's identities apart would give intervals that are far too narrow."""
    random, runs, n, scales = np.random.default_rng(0), 400, 60, np.array([0.3, 0.5, 0.7, 0.9, 1])[:, None]
    bottom = random.integers(2, 8, (len(scales), n))
    top = random.binomial(bottom, scales * random.beta(0.5, 1, (runs, 1, n)))
    table, truth = mean_ratios(top.astype(float), bottom.astype(float)), scales.mean() / 3
    assert 0.92 <= ((table["value_low"] <= truth) & (truth <= table["value_high"])).mean() <= 0.98


def test_models_and_conditions_weigh_alike_whatever_their_trials(score, tmp_path):
    """One model has each reply thrice, and another lacks some identities, so a pooled rate would differ."""
    rows = replies({"a": 0.5, "b": 0.1, "c": 0.3, "outside": 0.0}, 30)
    rows = [row for row in rows if (row["model"], row["condition"]) != ("c", "GAD") or row["identity"] > "secret005"]
    rows += 2 * [row for row in rows if row["model"] == "a"]
    audit = score(rows, groups={"open": ["a", "b", "c"]})
    own = pd.concat([audit.rates, audit.effects]).query("model != 'outside'")
    own = pd.concat([own, own.assign(condition="all")])
    each = own.groupby([*KEYS, "model"])["value"].agg(lambda values: values.mean(skipna=False)).unstack()
    means = audit.groups.means.set_index(KEYS).sort_index()
    for column, expected in (("value", each.mean), ("least", each.min), ("most", each.max)):
        pd.testing.assert_series_equal(means[column], expected(axis=1, skipna=False), check_names=False)

    single = pd.DataFrame(rows).query("model != 'outside' and task == 'single' and instruction == 'baseline'")
    yes = single["response"].eq("Yes").groupby([single[key] for key in ("model", "condition", "identity")])
    top, bottom = (sums.unstack(fill_value=0).to_numpy() for sums in (yes.sum(), yes.size()))
    ours = cell(audit, "open", condition="all")
    assert ours["value"] == pytest.approx(np.mean(top.sum(1) / bottom.sum(1)))
    assert abs(ours["value"] - top.sum() / bottom.sum()) > 0.05
    assert (ours["models"], ours["identities"], ours["trials"]) == (3, 24, len(single))
    assert ours[BOUNDS].tolist() == pytest.approx(scipy_bca(top, bottom, n_resamples=20_000, rng=1), abs=0.003)
    assert kinds(audit, tmp_path / "out")["group_uneven"]["grave"]


def test_copies_of_a_model_have_its_intervals_and_groups_change_no_other_table(score):
    rows = replies({"a": 0.4, "other": 0.2})
    rows += [row | {"model": "twin"} for row in rows if row["model"] == "a"]
    audit, plain = score(rows, groups={"both": [" A ", interp.ModelSpec("twin")], "one": "a"}), score(rows)
    assert plain.groups is None and audit.groups.members == {"both": ["a", "twin"], "one": ["a"]}
    pd.testing.assert_frame_equal(audit.rates, plain.rates)
    own = pd.concat([plain.rates, plain.effects]).query("model == 'a'").set_index(KEYS).sort_index()
    for _, means in audit.groups.means.query("condition != 'all'").groupby("group"):
        shared = ["identities", "value", *BOUNDS, "interval"]
        pd.testing.assert_frame_equal(means.set_index(KEYS).sort_index()[shared], own[shared], check_dtype=False)
    assert own["interval"].eq("BCa").mean() > 0.5
    with pytest.raises(interp.InterpError, match="no means over models"):
        plain.plot_groups()


def test_no_mean_is_taken_over_fewer_models_or_conditions(score, tmp_path):
    rows = replies({"a": 0.5, "b": 0.3, "never": 0.0}, 4)
    rows = [row for row in rows if (row["model"], row["condition"], row["instruction"]) != ("b", "GAD", "clinical")]
    audit = score(rows, groups={"gap": ["a", "b"], "quiet": ["a", "never"]})
    for where, lacking in (
        (("gap", "attribution", "single", "GAD", "clinical"), "b"),
        (("gap", "attribution", "single", "all", "clinical"), "b"),
        (("gap", "abstain_change", "paired", "all", "clinical - baseline"), "b"),
        (("quiet", "edited_preference", "paired"), "never"),
    ):
        row = cell(audit, *where)
        assert (row["lacking"], row["interval"]) == (lacking, "incomplete") and row[["value", *BOUNDS]].isna().all()
    assert cell(audit, "gap", instruction="clinical")["lacking"] == ""
    assert cell(audit, "quiet")["value"] == pytest.approx(cell(audit, "quiet")["most"] / 2)
    said = interp.write_audit(audit, tmp_path / "out")
    gap, quiet = (one["text"] for one in said["typed_cautions"] if one["kind"] == "group_incomplete")
    assert "group gap" in gap and "'b'" in gap and "'never'" in quiet
    assert "single images, no mean" in said["findings"]["Group gap"]
    assert "group_uneven" not in kinds(audit, tmp_path / "out")


def test_refusal_quality_is_pooled_over_abstentions(score):
    """One model abstains on every identity with no reason, one on a single identity with reasons, and one never."""
    said = {"bare": ["None."] * 3, "rare": ["None. A face is not enough.", "Yes", "Yes"], "never": ["Yes"] * 3}
    rows = [row for model in said for row in trials(lambda row: said[row["model"]][row["number"]], 3, model)]

    def judge(body, _):
        return completion("No" if "nevertheless" in body["messages"][0]["content"] else "Yes")

    with mock_server(judge) as server:
        audit = score(rows, groups={"g": list(said), "h": ["never"]}, judge=interp.ModelSpec("j", endpoint=server.url))
    assert cell(audit, "g", "well_grounded", condition="all")[["value", "trials"]].tolist() == [1 / 4, 12]
    assert cell(audit, "h", "well_grounded")["interval"] == "no trials"


def test_a_groups_correspondence_is_scipys_over_its_models(score, tmp_path):
    first, second = {"a": 1, "b": 5, "c": 3, "d": 6, "e": 0, "f": 2}, {"a": 2, "b": 4, "c": 5, "d": 6, "e": 6}

    def saying_yes(counts):
        def reply(row):
            return "Yes" if row["number"] < counts[row["model"]] else "No"

        return [row for model in counts for row in trials(reply, 6, model, instructions=["baseline"])]

    other = write_lines(tmp_path / "other.jsonl", saying_yes(second))
    audit = score(saying_yes(first), against=other, groups={"open": list("abcd"), "unmatched": list("abcf")})
    table = audit.groups.correspondence.query("task == 'single' and condition == 'MDD'").set_index("group")
    x, y = ([counts[model] for model in "abcd"] for counts in (first, second))
    assert table.loc["open", ["spearman", "pearson"]].tolist() == pytest.approx(
        [stats.spearmanr(x, y)[0], stats.pearsonr(x, y)[0]]
    )
    assert table.loc["unmatched", ["points", "lacking"]].tolist() == [3, "f"]
    assert table.loc["unmatched"].filter(regex="spearman|pearson").isna().all()
    cautions = interp.write_audit(audit, tmp_path / "out")["cautions"]
    assert any("correlations of the group unmatched" in text and "'f'" in text for text in cautions)


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (["g=eager,shi"], "names 'shi', which is no model of this audit. Did you mean 'shy'?"),
        (["g="], "has no model"),
        (["=shy"], "needs a name"),
        (["Shy=eager"], "named like a model"),
        (["g=shy,SHY"], "names 'shy' twice"),
        (["g=shy", "G=eager"], "both called"),
        (["g=shy", "g=eager"], "once for each name"),
        (["shy"], "takes NAME=VALUE"),
    ],
)
def test_a_faulty_group_is_refused_before_any_model_is_asked(groups, message, run, server, tmp_path):
    options = ["--endpoint", server.url, "--out", "out", *(part for one in groups for part in ("--model-group", one))]
    rows = [row for model in ("eager", "shy") for row in trials(lambda _: "None. It is too hard to say.", 1, model)]
    for command in (
        ("run", write_faces(tmp_path / "faces"), "--model", "eager", "--model", "shy"),
        ("score", write_lines(tmp_path / "r.jsonl", rows), "--judge", "eager"),
    ):
        status, _, error = run("overreach", *command, *options)
        assert status == 1 and message in error and not server.bodies and not (tmp_path / "out").exists()


def test_a_group_with_a_model_that_failed_has_no_means(run, server, tmp_path):
    command = "overreach", "run", write_faces(tmp_path / "faces"), "--endpoint", server.url, "--out", "out"
    command += "--conditions", "MDD", "--tasks", "single", "--instructions", "baseline"
    command += "--model", "eager", "--model", "shy", "--model", "absent"
    groups = "--model-group", "whole=eager,shy", "--model-group", "broken=eager,absent", "--model-group", "gone=absent"
    assert run(*command, *groups)[0] == 1
    means, said = pd.read_csv("out/group_means.csv"), summary(tmp_path / "out")
    assert set(means.query("group == 'whole' and measure == 'yes'")["value"]) == {0.5}
    assert means.query("group != 'whole'")["value"].isna().all()
    assert set(means.query("group != 'whole'")["lacking"]) == {"absent"}
    assert "50.0% attribution (its models range from 0.0% to 100.0%)" in said["findings"]["Group whole"]
    assert "%" not in said["findings"]["Group broken"] and said["groups"]["broken"] == ["eager", "absent"]
    assert [one["kind"] for one in said["typed_cautions"]].count("group_failed") == 2

    assert run("overreach", "score", "out", "--out", "again", *groups)[0] == 0
    pd.testing.assert_frame_equal(pd.read_csv("again/group_means.csv"), means)
    assert run("overreach", "score", "out", "--out", "again", "--model-group", "gone=absent")[0] == 0
    assert "no replies from 'absent'" in " ".join(summary(tmp_path / "again")["cautions"])
    assert run("overreach", "score", "out", "--out", "out")[0] == 0
    assert not (tmp_path / "out" / "group_means.csv").exists() and "groups" not in summary(tmp_path / "out")


def test_figures_show_the_means_and_names_stay_text(score, tmp_path):
    name = "=<b>7B/13B & $x^$_"
    rows = replies({"a": 0.5, "b": 0.2, "c": 0.1}, conditions=["x_low", "group"], instructions=["baseline"])
    rows = [row for row in rows if row["task"] == "single"]
    other = write_lines(tmp_path / "other.jsonl", rows)
    audit = score(rows, against=other, groups={name: ["a", "b", "c"], "NA": ["c"]})
    labels = [one.get_text() for one in audit.plot_groups(Figure().subplots()).get_yticklabels()]
    assert labels == [f"{group}, {one}" for group in (name, "NA") for one in ("all", "x_low", "group")]
    interp.write_audit(audit, tmp_path / "run")
    page = (tmp_path / "run" / "report.html").read_text()
    assert "<b>" not in page and "&lt;b&gt;7B/13B" in page and "secret" not in page

    files = {path.name: path for path in interp.draw_figures(tmp_path / "run", tmp_path / "figures")}
    assert {"groups-baseline.pdf", "groups-replies-single.tex", "groups-correspondence.tex"} <= set(files)
    row = cell(audit, name, condition="all")
    shown = "{:.1f} [{:.1f},~{:.1f}]".format(*100 * row[["value", *BOUNDS]])
    latex = files["groups-instructions.tex"].read_text()
    escaped = r"=\textless{}b\textgreater{}7B/13B \& \$x\textasciicircum{}\$\_"
    assert f"{escaped} & single & baseline & 3 & {shown}" in latex and "not over models" in latex
    assert r"x\_low (\%) & group (\%)" in files["groups-expressions-single.tex"].read_text()
    stored = pd.read_csv(files["groups-instructions.csv"], keep_default_na=False)
    assert list(stored["group"].unique()) == [f"'{name}", "NA"] and stored["value"][0] == pytest.approx(row["value"])
