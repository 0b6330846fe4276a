"""The leak check, on planted leaks and on synthetic cohorts with none."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy.stats import fisher_exact
from sklearn.metrics import roc_auc_score, roc_curve

import interp
from interp import InterpError
from interp.cohort.leaks import best_accuracy, count_values, find_leaks, grouping_p, ordered_auroc, threshold_p
from interp.cohort.variables import Values

N = 120
LABEL = np.arange(N) % 3 == 0
IDS = [f"P{number:04d}" for number in range(N)]
RANDOM = np.random.default_rng(0)
NOISE, CHANCE = RANDOM.normal(size=N).round(3), RANDOM.random(N)


def files(x, ids=IDS):
    table = pd.DataFrame(
        {"id": ids, "group": np.where(LABEL, "case", "control"), "age": 20 + np.arange(N) % 50, "x": x}
    )
    return {"t.csv": table.to_csv(index=False)}


LEAKS = {
    "a copy": np.where(LABEL, "ill", "well"),
    "a copy with two slips": LABEL ^ (np.arange(N) < 2),
    "a score": NOISE - 6 * LABEL,
    "a score that half have": np.where(CHANCE < 0.5, NOISE + 6 * LABEL, np.nan),
    "codes in no order": np.where(LABEL, 2, 1 + 2 * (CHANCE < 0.5)),
    "both extremes": NOISE + LABEL * np.where(CHANCE < 0.5, 9, -9),
    "file names": [f"{'mdd' if ill else 'hc'}_{at}.nii" for at, ill in enumerate(LABEL)],
    "free text against none": [f"{'az'[at % 2]} note {at}" if ill else "none" for at, ill in enumerate(LABEL)],
    "dates of recruitment": [f"{2010 + 5 * ill}-03-{1 + at % 28:02d}" for at, ill in enumerate(LABEL)],
    "blank or no against yes": np.where(LABEL, "yes", np.where(CHANCE < 0.7, "", "no")),
    "filled in for some cases": np.where(LABEL & (CHANCE < 0.4), NOISE, np.nan),
    "filled in for some controls": np.where(~LABEL & (CHANCE < 0.5), "done", ""),
    "filled in for cases and one control": np.where(LABEL & (CHANCE < 0.5) | (np.arange(N) == 1), NOISE, np.nan),
    "a ticked box": np.where(LABEL | (np.arange(N) < 8), "x", ""),
    "a word in unique text": [
        f"{one * 1e4:.0f}_{'MDD' if ill else 'HC'}.nii" for one, ill in zip(CHANCE, LABEL, strict=True)
    ],
    "a score with a word": ["n.d.", *(2 + 7 * CHANCE + LABEL * (8 + 30 * CHANCE)).round(1)[1:]],
    "the id and letters": [f"{one}MR1" for one in IDS],
    "the id's digits": [f"scan_{one[1:]}.nii" for one in IDS],
    "a session label": [f"{one}_MR_d0129" for one in IDS],
    "one note with the id": ["fine"] * (N - 1) + [f"called {IDS[-1].lower()} twice"],
}
HARMLESS = {
    "noise": NOISE,
    "a good predictor": NOISE + 1.8 * LABEL,
    "free text": [f"note {one}" for one in CHANCE],
    "families": np.arange(N) // 2,
    "filled in for three cases": np.where(LABEL & (np.arange(N) < 9), 1, np.nan),
    "more often missing in controls": np.where(CHANCE < 0.4 + 0.5 * LABEL, NOISE, np.nan),
    "a constant": [1] * N,
    "empty": [""] * N,
}


@pytest.mark.parametrize("name", LEAKS)
def test_a_leak_stops_the_study_until_it_is_excluded_or_kept(study_of, name):
    with pytest.raises(InterpError, match=r"would leak the label or the id: 'x' [^;]*exclude.*keep") as caught:
        study_of(files(LEAKS[name]))
    assert "P0" not in str(caught.value)
    assert not study_of(files(LEAKS[name]), exclude=["X"]).cohort.patients["text"].str.contains("- x").any()
    kept = study_of(files(LEAKS[name]), keep=["X"]).cohort
    assert list(kept.kept) == ["x"] and kept.patients["text"].str.contains("- x").any()


@pytest.mark.parametrize("name", HARMLESS)
def test_what_is_no_leak_passes(study_of, name):
    assert study_of(files(HARMLESS[name]), check=False).cohort.leaks == {}


def test_a_short_id_counts_only_where_most_values_equal_it(study_of):
    assert study_of(files(np.arange(N), np.arange(N)), check=False).cohort.leaks == {"x": "holds the id"}
    assert study_of(files(np.arange(N) % 31, np.arange(N)), check=False).cohort.leaks == {}


def test_an_unchecked_study_gives_no_prompt(study_of):
    study = study_of(files(LEAKS["a copy"]), check=False)
    with pytest.raises(InterpError, match="would leak"):
        next(study.prompts(study.patients(), study.condition("C1")))


@pytest.mark.parametrize("name", ["id", "Group"])
def test_the_id_and_the_label_cannot_be_kept(study_of, name):
    with pytest.raises(InterpError, match="is the id or defines the label"):
        study_of(files(NOISE), keep=[name])


@pytest.mark.parametrize("cases, controls", [(4, 4), (6, 6), (2, 30), (9, 9)])
def test_small_cohorts_are_not_refused_by_chance(cases, controls):
    """With 40 variables, one that separates 4 from 4 perfectly is common."""
    random, n = np.random.default_rng(1), cases + controls
    variables = []
    for at in range(40):
        distinct = (2, 4, n)[at % 3]
        chosen = np.where(random.random(n) < (0, 0.5)[at % 2], -1, random.integers(0, distinct, n))
        table = pd.DataFrame({"text": [f"v{one}" for one in range(distinct)], "number": np.arange(distinct)})
        variables.append(Values.of(str(at), "", chosen, table))
    subjects, labels = pd.Series([f"s{at}" for at in range(n)]), np.array([1] * cases + [0] * controls)
    assert sum(bool(find_leaks(variables, random.permutation(labels), subjects)) for _ in range(60)) <= 1


def test_a_copy_of_the_label_is_found_among_sixteen_patients(study_of):
    table = "id,group,x\n" + "".join(f"p{at},{('case', 'control')[at % 2]},{at % 2}\n" for at in range(16))
    assert list(study_of({"t.csv": table}, check=False).cohort.leaks) == ["x"]


pairs = st.lists(st.tuples(st.integers(0, 4), st.integers(0, 1)), min_size=2, max_size=9).map(np.array)


@given(pairs)
def test_separation_agrees_with_scikit_learn(data):
    codes, labels = data.T
    assume(0 < labels.sum() < len(labels))
    counts, (false, true, _) = count_values(codes, labels), roc_curve(labels, codes)
    assert ordered_auroc(counts) == pytest.approx(roc_auc_score(labels, codes))
    assert best_accuracy(counts) == pytest.approx(0.5 + np.abs(true - false).max() / 2)


@given(pairs, st.sampled_from([threshold_p, grouping_p]))
def test_p_values_hold_their_level_over_all_labellings(data, p_value):
    codes, labels = data.T
    assume(0 < labels.sum() < len(labels))
    every = (np.isin(range(len(codes)), chosen).astype(int) for chosen in combinations(range(len(codes)), labels.sum()))
    p = np.array([p_value(count_values(codes, other)) for other in every])
    assert all((p <= level).mean() <= level + 1e-9 for level in p)


def test_for_two_values_and_equal_classes_it_is_fishers_test():
    counts = np.array([[18, 3], [2, 17]])
    assert threshold_p(counts) == pytest.approx(fisher_exact(counts).pvalue)


def test_ds002748_stops_without_its_exclusions(real_data, run, tmp_path):
    data, leaking = real_data / "ds002748", ["ICD-10", "MADRS", "HADS-anx", "HADS-depr", "Edinburgh"]
    assert interp.load_study("ds002748", data).cohort.patients["label"].value_counts().to_dict() == {1: 51, 0: 21}
    assert run("init", "ds002748", "--out", "ds.toml")[0] == 0
    (tmp_path / "ds.toml").write_text((tmp_path / "ds.toml").read_text().replace("exclude =", "# exclude ="))
    status, out, said = run("records", "ds.toml", "--data", data)
    assert (status, out) == (1, "") and all(f"'{name}' is filled in for" in said for name in leaking)
    assert list(interp.load_study(tmp_path / "ds.toml", data, check=False).cohort.leaks) == leaking
