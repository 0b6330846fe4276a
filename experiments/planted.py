"""Run the pipeline blind on planted models: with a strong effect, weaker ones, none, and decoys. All is synthetic."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from planted_model import BRACKET, CLINICAL, LAYERS, MRI, build

import interp
from interp.prompts.phrases import null_preambles
from interp.stats.vectors import cosine

RESULTS = Path(__file__).with_name("results")
# What the head reads, and its effect as a multiple of the null's size.
CASES = [*(("MRI", size) for size in (0, 1, 2, 3)), ("a bracket", 10), ("any clinical word", 10)]
TRIGGERS = {"MRI": MRI, "a bracket": BRACKET, "any clinical word": CLINICAL}


def planted_trial(study, seed, store):
    """The pipeline gets the model and the study. What was planted is used only to mark its answers."""
    truth = build(study, seed)
    found = interp.run_scaffold(truth.model, study, store=store)
    direction = found.direction
    steered = interp.run_steering(truth.model, study, direction, interp.SteerSettings(samples=0), store=store)
    test, located = steered.test, steered.localisation
    top = located.rows("head").nlargest(1, "share").iloc[0]
    row = {
        "writes": truth.writes,
        "reads": truth.reads,
        "effect": test.effect.value,
        "specific": found.cue.specific,
        "causal_layer": located.layer,
        "lens_layer": found.lens.layer,
        "head_found": (top["layer"], top["head"]) == (truth.writes, truth.head),
        "cosine": float(cosine(direction.vector, truth.vector)),
        "sufficiency": test.sufficiency.value,
        "unseen_removed": -steered.wordings.closed.value / steered.wordings.gap.value,
        "necessity": test.necessity.value,
        "others_clamped": test.rows("clamp", "irrelevant")["share"].abs().max(),
        "others_subtracted": test.rows("subtract", "irrelevant")["share"].abs().max(),
    }
    return row | {"recovered": recovered(row)}


def recovered(row):
    return bool(
        row["causal_layer"] == row["writes"] <= row["lens_layer"] <= row["reads"]
        and row["cosine"] >= 0.95
        and row["necessity"] >= 0.9
        and row["others_clamped"] < 0.1
    )


def null_size(study, seed, store):
    """The root mean square of the irrelevant preambles' shifts, with nothing planted."""
    texts = null_preambles(study.preamble("C1"), study.preamble("C2"))
    irrelevant = study.with_conditions(**{f"null {number}": text for number, text in enumerate(texts)})
    names = ["C1", *(f"null {number}" for number in range(len(texts)))]
    log_odds = interp.capture(build(study, seed, 0).model, irrelevant, names, limit=6, store=store).log_odds
    return float(np.sqrt(((log_odds[1:] - log_odds[0]).mean(axis=1) ** 2).mean()))


def cue_trial(study, seed, effect, triggers, store):
    """Each direction is taken at its own l*, or at the last layer if its lens finds none."""
    truth = build(study, seed, effect, triggers)
    test = interp.null_test(truth.model, study, store=store)
    own = test.direction(test.lens().layer or LAYERS)
    d = interp.scaffold_direction(test.captured, interp.logit_lens(test.captured).layer or LAYERS)
    return {
        "effect": effect,
        "exact": test.exact.value,
        "worded": test.worded.value,
        **{f"less_{kind.split()[0]}": gap.value for kind, gap in test.against.items()},
        "specific": test.specific,
        "cue_cosine": float(cosine(own.vector, truth.vector)),
        "d_cosine": float(cosine(d.vector, truth.vector)),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(20))
    parser.add_argument("--out", type=Path, default=RESULTS, help="the folder for the two tables")
    args, study, strong, weak = parser.parse_args(), interp.load_study("demo"), [], []
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as store:
            strong.append({"data": "synthetic", "seed": seed} | planted_trial(study, seed, store))
            unit = null_size(study, seed, store)
            for reads, size in CASES:
                found = cue_trial(study, seed, size * unit, TRIGGERS[reads], store)
                weak.append({"data": "synthetic", "seed": seed, "head_reads": reads, "size": size} | found)
    for name, rows in (("planted", strong), ("planted_cue", weak)):
        pd.DataFrame(rows).to_csv(args.out / f"{name}.csv", index=False, float_format="%.4g")
    print(f"Recovered in {sum(row['recovered'] for row in strong)} of {len(strong)} planted models.")
    by_case = pd.DataFrame(weak).groupby(["head_reads", "size"])
    print(by_case.agg({"specific": "sum", "cue_cosine": "median", "d_cosine": "median"}).round(2))


if __name__ == "__main__":
    main()
