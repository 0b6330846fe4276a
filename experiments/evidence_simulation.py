"""How often useless evidence is called used, and how often useful evidence is found. All data are simulated."""

from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from interp.evaluation.cells import BETTER, LEVEL, Cell, ranking_p
from interp.evaluation.evidence import DONORS, Ladder, swap_row, with_use
from interp.evaluation.wordings import WORDINGS, against_wordings, wording_gains
from interp.study.donors import Ring

# The record separates the classes by so many standard deviations. A wording changes that by enough to move AUROC
# with a standard deviation of about 0.034, as on SmolVLM-500M, and adds noise for each unit.
RECORD, WORDING, NOISE = 0.5, 0.13, 0.3
PREVALENCE = 0.4
OTHERS = ["other", *(f"other#{donor}" for donor in range(2, DONORS + 1))]
# How many questions an image has. "repeated" asks one question four times, and "uneven" has a few very large groups.
DESIGNS = {
    "one": lambda random, n: np.ones(n, int),
    "several": lambda random, n: random.integers(1, 7, n),
    "repeated": lambda random, n: np.full(n, 4),
    "uneven": lambda random, n: random.zipf(2.0, n).clip(max=n // 10),
}


def design(name, n):
    """The units, and for each donor, the row whose evidence each gets in place of its own."""
    groups = np.arange(n).repeat(DESIGNS[name](np.random.default_rng(0), n))[:n]
    units = pd.DataFrame({"subject": [f"u{row:05}" for row in range(n)], "group": groups})
    ring, subjects = Ring(units, 0), units["subject"]
    rows = {
        name: pd.Index(subjects).get_indexer(subjects.map(ring.donors(subjects, donor)))
        for donor, name in enumerate(OTHERS, 1)
    }
    return (units.drop(columns="group") if name == "one" else units), groups, rows, name == "repeated"


def simulate(random, layout, strength, decoy=0.0):
    """Cells by condition. An image sways all its questions alike, whatever their labels, which also go together.

    The own image adds `strength` for a positive unit. A `decoy` makes any image at all sharpen the use of the record.
    """
    units, groups, donors, is_repeated = layout
    n = len(units)

    def by_question():
        return random.normal(size=n)[groups if is_repeated else np.arange(n)]

    def by_image():
        return random.normal(size=n)[groups]

    liability = by_image() + by_question()
    labels = 1.0 * (liability > np.quantile(liability, 1 - PREVALENCE))
    record, sway = by_question(), 0.7 * by_image() + strength * labels

    def worded():
        return record + (RECORD + random.normal(0, WORDING)) * labels + NOISE * by_question()

    mention = worded()
    pictured = mention + decoy * labels
    scores = {"C1": worded(), "C2": mention} | {f"wording {number}": worded() for number in range(WORDINGS)}
    images = {"own": sway} | {name: sway[rows] for name, rows in donors.items()}
    scores |= {name: pictured + image + NOISE * by_question() for name, image in images.items()}
    rows = units.assign(label=labels)
    return {
        name: Cell.of(rows.assign(log_odds=one, p_positive=expit(one), prediction=1.0 * (one > 0)))
        for name, one in scores.items()
    }


def change(cells, *names):
    *before, after = (roc_auc_score(cells[name].labels, cells[name].scores) for name in names)
    row = {"model": "m", "baseline": names[0], "condition": names[-1], "auroc_gain": after - np.mean(before)}
    return pd.DataFrame([row | {"auroc_p": ranking_p(*(cells[name] for name in names))}])


def trial(cells):
    """`better` is the mention against the baseline as two exact prompts, and `beyond_wording` once that is judged."""
    swap, mention = with_use(change(cells, *OTHERS, "own")), change(cells, "C1", "C2")
    is_better = mention["auroc_p"].item() < LEVEL and mention["auroc_gain"].item() > 0
    beyond = False
    if is_better:
        gains = wording_gains(cells["C1"], {name: one for name, one in cells.items() if name.startswith("wording")})
        judged = against_wordings(mention.assign(verdict=BETTER), gains.assign(model="m"), [])
        beyond = judged["verdict"].item() == BETTER
    return {
        "gain": swap["auroc_gain"].item(),
        "used": swap["used"].item(),
        "better": is_better,
        "beyond_wording": beyond,
    }


def trials(count, name, n, strength, decoy=0.0, intervals=0):
    """The first `intervals` runs also give how often the gain's interval covers its mean over all runs."""
    random, layout, found, bounds = np.random.default_rng(1), design(name, n), [], []
    for run in range(count):
        found.append(trial(cells := simulate(random, layout, strength, decoy)))
        if run < intervals:
            bounds.append(swap_row(cells, Ladder("own", "other")))
    means = pd.DataFrame(found).astype(float).mean(skipna=False).to_dict()
    covers = [one["auroc_gain_low"] <= means["gain"] <= one["auroc_gain_high"] for one in bounds]
    return means | {"covers": np.mean(covers) if covers else np.nan}


def main():
    rows = []
    for n in (200, 1772):
        cases = [(name, 0.0, 0.0, 1000) for name in DESIGNS] + [("several", 0.0, 0.5, 1000)]
        cases += [(name, strength, 0.0, 300) for name in ("one", "several") for strength in (0.15, 0.3, 0.5)]
        for name, strength, decoy, runs in cases:
            about = {"units": n, "questions": name, "strength": strength, "decoy": decoy, "runs": runs}
            rows.append(
                about
                | trials(runs, name, n, strength, decoy, intervals=300 * (n == 200 and runs == 1000 and not decoy))
            )
            print(rows[-1], flush=True)
    table = pd.DataFrame(rows).assign(data="simulated")
    table.to_csv(Path(__file__).with_name("results") / "evidence_simulation.csv", index=False, float_format="%.3f")


if __name__ == "__main__":
    main()
