"""Verdicts on remedies, and their arithmetic, on planted scores."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit, ndtri
from sklearn.metrics import f1_score, roc_auc_score

from interp.remedies import verdicts

N = 400
LABELS = np.arange(N) % 2
NOISE, OTHER, JITTER = np.random.default_rng(0).normal(size=(3, N))
# Each class gets the same values, so this ranks exactly at chance.
CHANCE = np.repeat(OTHER[: N // 2], 2)
SKILL = NOISE + 1.5 * (LABELS - 0.5)
BASE = SKILL - 2, SKILL


def scores(**remedies):
    rows = [
        pd.DataFrame({"subject": np.arange(len(one)).astype(str), "label": LABELS[: len(one)], "log_odds": one}).assign(
            model=name, condition=condition, p_positive=expit(one), prediction=(one > 0).astype(int)
        )
        for name, pair in remedies.items()
        for condition, one in zip(("C1", "C2"), pair, strict=True)
    ]
    return pd.concat(rows)


def judged(base, remedy):
    return verdicts.judge_remedies(scores(base=base, MPO=remedy), ["C1", "C2"])


WEAK = CHANCE + 0.25 * LABELS
ACCURACY_FALLS, F1_FALLS = (f"{name} falls, with no fall in ranking shown" for name in ("accuracy", "F1"))


@pytest.mark.parametrize(
    ("base", "remedy", "verdict"),
    [
        (BASE, (CHANCE, CHANCE + 0.05), [verdicts.WITHOUT_RECOVERY]),
        (BASE, (SKILL + 2 * OTHER,) * 2, [verdicts.WITHOUT_RECOVERY]),
        (BASE, (CHANCE + 9, CHANCE + 11), [verdicts.WITHOUT_RECOVERY]),
        (BASE[::-1], (CHANCE,) * 2, [verdicts.WITHOUT_RECOVERY]),
        ((SKILL - 9, SKILL - 7), (CHANCE - 0.05, CHANCE + 0.05), [verdicts.WITHOUT_RECOVERY]),
        (BASE, (SKILL, SKILL + 0.01 * JITTER), [verdicts.CLOSES, verdicts.NO_LOSS]),
        ((SKILL - 9, SKILL - 7), (SKILL, SKILL + 0.1), [verdicts.CLOSES, verdicts.NO_LOSS]),
        (BASE, (SKILL - 2,) * 2, [verdicts.CLOSES, ACCURACY_FALLS]),
        ((SKILL - 1, SKILL), (SKILL + 2,) * 2, [verdicts.CLOSES, ACCURACY_FALLS]),
        ((CHANCE, CHANCE + 2), (CHANCE,) * 2, [verdicts.CLOSES, F1_FALLS]),
        (BASE, (SKILL + 9,) * 2, [verdicts.CLOSES, verdicts.ONE_ANSWER]),
        (BASE, (SKILL + LABELS - 0.5,) * 2, [verdicts.CLOSES, verdicts.RANKING_IMPROVES]),
        ((CHANCE - 2, CHANCE), (CHANCE,) * 2, [verdicts.CLOSES, verdicts.AT_CHANCE]),
        ((WEAK - 2, WEAK), (np.repeat(JITTER[:200], 2) + 0.2,) * 2, [verdicts.CLOSES, verdicts.FALLS_TO_CHANCE]),
        (BASE, (SKILL + 9, SKILL + 11), [verdicts.NOT_IN_LOG_ODDS, verdicts.ONE_ANSWER]),
        (BASE, (BASE[0] / 50, BASE[1] / 50), [verdicts.NOT_IN_DECISIONS, verdicts.NO_LOSS]),
        (BASE, (CHANCE / 50 - 0.04, CHANCE / 50), [verdicts.NOT_IN_DECISIONS, verdicts.RANKING_FALLS]),
        (BASE, (SKILL - 0.9, SKILL), [verdicts.NARROWS, verdicts.NO_LOSS]),
        (BASE, (SKILL - 1 + OTHER, SKILL), [verdicts.NARROWS_NOT_IN_AUROC, verdicts.RANKING_FALLS]),
        ((SKILL - 2 * LABELS, SKILL), (SKILL - 1, SKILL), [verdicts.MOVES, verdicts.RANKING_IMPROVES]),
        (BASE, (CHANCE - 2, CHANCE), [verdicts.UNCHANGED, verdicts.RANKING_FALLS]),
        (BASE, (SKILL + 1.5, SKILL - 1.5), [verdicts.WIDENS, ACCURACY_FALLS]),
        ((SKILL, SKILL), (CHANCE,) * 2, [verdicts.NO_GAP, verdicts.RANKING_FALLS]),
        ((SKILL, SKILL), BASE, [verdicts.WIDENS, ACCURACY_FALLS]),
        ((BASE[0][:18], BASE[1][:18]), (CHANCE[:18],) * 2, ["too few patients"]),
    ],
)
def test_verdicts(base, remedy, verdict):
    assert judged(base, remedy)[0]["verdict"].iloc[1].split("; ") == verdict


def planted(seed, base, remedy, n=N):
    """Each cell is an AUROC, a mean and optionally an SD. Any two cells' noise has a correlation of 0.8."""
    random = np.random.default_rng(seed)
    shared = random.normal(size=n)

    def cell(auroc, mean, sd=1):
        noise = 0.8**0.5 * shared + 0.2**0.5 * random.normal(size=n)
        return mean + sd * (noise + 2**0.5 * ndtri(auroc) * (LABELS[:n] - 0.5))

    return judged([cell(*one) for one in base], [cell(*one) for one in remedy])


SHIFTED, UNEQUAL, LEVEL = ((0.8, -1), (0.8, 1)), ((0.6, -1), (0.9, 1)), ((0.8, 0), (0.8, 0))
OPPOSITE = (0.6, 0), (0.9, 0)
# The base model's cells, the remedy's, the base model's verdict, and how the remedy's starts.
PLANTED = {
    "the weaker recovers": (UNEQUAL, [(0.85, 0)] * 2, "gap", f"gap closes; {verdicts.RANKING_TRADED}"),
    "the better is dragged down": (UNEQUAL, [(0.6, 0)] * 2, "gap", "symmetry without recovery"),
    "both fall to chance": (SHIFTED, [(0.5, 0)] * 2, "gap", "symmetry without recovery"),
    "an offset leaves the AUROC gap": (UNEQUAL, OPPOSITE, "gap", "gap remains in AUROC"),
    "a small AUROC gap is opened": (((0.8, -3), (0.8, 3)), ((0.8, 0), (0.9, 0)), "gap", "gap remains in AUROC"),
    "opposite shifts are left": (SHIFTED, ((0.8, 0), (0.8, 0, 3)), "gap", "gap remains within a class"),
    "opposite shifts are mended": (OPPOSITE, [(0.9, 0)] * 2, "gap", "gap closes; ranking improves"),
    "opposite shifts are made": (LEVEL, OPPOSITE, "no gap shown", "gap widens"),
    "a cure": (SHIFTED, LEVEL, "gap", "gap closes; no loss shown"),
    "no gap": (LEVEL, LEVEL, "no gap shown", "no gap shown; no loss shown"),
    "no effect": (SHIFTED, SHIFTED, "gap", "no change in the gap shown; no loss shown"),
    "a decoy moves both conditions": (SHIFTED, ((0.8, -0.5), (0.8, 1.5)), "gap", "no change in the gap shown"),
    "a weak remedy": (SHIFTED, ((0.8, -0.85), (0.8, 0.85)), "gap", "gap narrows; "),
    "a weak gap": (((0.8, 0), (0.8, 0.15)),) * 2 + ("gap", "no change in the gap shown"),
}


@pytest.mark.parametrize("name", PLANTED)
def test_planted_remedies_over_seeds(name):
    base, remedy, of_base, of_remedy = PLANTED[name]
    found = [tuple(planted(seed, base, remedy)[0]["verdict"]) for seed in range(4)]
    # Each test errs now and then, but no seed may claim a cure or its worst failure wrongly.
    assert sum(first == of_base and second.startswith(of_remedy) for first, second in found) >= 3, found
    for claim in ("gap closes; no loss shown", "symmetry without recovery"):
        assert claim == of_remedy or claim not in [second for _, second in found]


def test_a_gap_in_auroc_alone_is_a_gap():
    # Both classes keep their mean score.
    noisy = SKILL + 2 * (CHANCE - CHANCE.mean())
    table = judged((noisy, SKILL), (SKILL, SKILL))[0]
    assert table[["shift_positive", "shift_negative"]].abs().max(axis=None) < 1e-9
    assert list(table["verdict"]) == ["gap", "gap closes; ranking improves"]


def test_a_rise_that_is_not_shown_does_not_count_as_no_recovery():
    better = LABELS[:60] + 0.6 * NOISE[:60]
    after = better + 0.35 * JITTER[:60] * (np.sign(JITTER[:60]) != 2 * LABELS[:60] - 1)
    table, changes = judged((0.8 * LABELS[:60] + OTHER[:60] - 9, better), (after, after))
    assert changes["auroc_gain"][0] > -changes["auroc_gain"][1] and changes["auroc_p_holm"][0] > 0.05
    assert table["verdict"][1] == "gap closes; ranking falls"


def test_what_is_not_shown_is_bounded():
    # The remedy truly loses 0.03 of AUROC, which 60 patients can hardly show.
    table, changes = planted(0, LEVEL, [(0.77, 0)] * 2, n=60)
    base, remedy = (row for _, row in table.iterrows())
    assert remedy["verdict"] == "no gap shown; no loss shown" and set(changes["verdict"]) == {"no change shown"}
    assert remedy["max_auroc_loss"] == -changes["auroc_gain_low"].min() == changes["max_auroc_loss"].max() > 0.03
    assert remedy["max_auroc_gain"] == changes["auroc_gain_high"].max()
    assert remedy["max_f1_loss"] == -changes["f1_gain_low"].min()
    assert base["max_auroc_gap"] == max(-base["auroc_gap_low"], base["auroc_gap_high"])
    assert base["max_shift"] == base.filter(regex="shift_.*tive_").abs().max()
    assert f"a gap of {base['max_auroc_gap']:.3f} in AUROC" in verdicts.verdict_in_words(base)
    assert f"a loss of at most {remedy['max_auroc_loss']:.3f} in AUROC" in verdicts.verdict_in_words(remedy)

    unchanged = planted(0, SHIFTED, ((0.8, -0.95), (0.8, 1)), n=60)[0].iloc[1]
    assert 0.05 < unchanged["max_shift_change"] < 1
    assert f"a change of {unchanged['max_shift_change']:.3f}" in verdicts.verdict_in_words(unchanged)
    assert judged(BASE, (SKILL + LABELS,) * 2)[0]["max_auroc_loss"][1] == 0


def test_gaps_agree_with_scikit_learn_and_a_plain_bootstrap():
    first, second = SKILL - 1, SKILL + 0.5 * OTHER
    table, changes = judged(BASE, (first, second))
    row, random = table.iloc[1], np.random.default_rng(1)

    def measures(at):
        one, other, labels = first[at], second[at], LABELS[at]
        return {
            "shift": (other - one).mean(),
            "shift_positive": (other - one)[labels == 1].mean(),
            "shift_negative": (other - one)[labels == 0].mean(),
            "delta": (expit(other) - expit(one)).mean(),
            "called": (other > 0).mean() - (one > 0).mean(),
            "f1_gap": f1_score(labels, other > 0) - f1_score(labels, one > 0),
            "auroc_gap": roc_auc_score(labels, other) - roc_auc_score(labels, one),
        }

    draws = pd.DataFrame([measures(2 * random.integers(N // 2, size=N) + LABELS) for _ in range(200)])
    for name, value in measures(np.arange(N)).items():
        assert row[name] == pytest.approx(value)
        assert row[f"{name}_high"] - row[f"{name}_low"] == pytest.approx(3.92 * draws[name].std(), rel=0.2)
    assert changes["auroc_gain"].iloc[1] == pytest.approx(roc_auc_score(LABELS, second) - roc_auc_score(LABELS, SKILL))
