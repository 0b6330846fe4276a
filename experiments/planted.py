"""Run the whole pipeline blind on planted models, and on the same models with nothing planted. All is synthetic."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from planted_model import build

import interp
from interp.stats.vectors import cosine


def planted_trial(study, seed, store):
    """The pipeline gets the model and the study. What was planted is used only to mark its answers."""
    truth = build(study, seed)
    found = interp.run_scaffold(truth.model, study, store=store)
    direction = found.located.direction
    steered = interp.run_steering(truth.model, study, direction, interp.SteerSettings(samples=0), store=store)
    test, located = steered.test, steered.localisation
    top = located.rows("head").nlargest(1, "share").iloc[0]
    row = {
        "writes": truth.writes,
        "reads": truth.reads,
        "effect": test.effect.value,
        "specific": found.null.specific,
        "causal_layer": located.layer,
        "lens_layer": found.lens.layer,
        "head_found": (top["layer"], top["head"]) == (truth.writes, truth.head),
        "cosine": float(cosine(direction.vector, truth.vector)),
        "sufficiency": test.sufficiency.value,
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


def unplanted_trial(study, seed, store):
    """`reacts` counts the irrelevant preambles whose shift has an interval that excludes zero."""
    null = interp.null_test(build(study, seed, planted=False).model, study, store=store)
    others = null.to_frame().query("role == 'irrelevant'")
    return {
        "unplanted_effect": null.shift.value,
        "unplanted_excludes_zero": null.shift.excludes_zero,
        "unplanted_specific": null.specific,
        "unplanted_p": null.p_value,
        "unplanted_reacts": int((others["shift_low"] * others["shift_high"] > 0).sum()),
        "unplanted_null_rms": float(np.sqrt((others["shift"] ** 2).mean())),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, nargs="+", default=range(20))
    parser.add_argument("--out", type=Path, default=Path(__file__).with_name("results") / "planted.csv")
    args, study, rows = parser.parse_args(), interp.load_study("demo"), []
    for seed in args.seeds:
        with tempfile.TemporaryDirectory() as store:
            trials = planted_trial(study, seed, store) | unplanted_trial(study, seed, store)
        rows.append({"data": "synthetic", "seed": seed} | trials)
    table = pd.DataFrame(rows)
    table.to_csv(args.out, index=False, float_format="%.4g")
    print(f"Recovered in {table['recovered'].sum()} of {len(table)} planted models.")
    print(f"A specific effect in {table['unplanted_specific'].sum()} of {len(table)} with nothing planted.")


if __name__ == "__main__":
    main()
