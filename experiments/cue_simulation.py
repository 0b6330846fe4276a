"""How often the cue's intervals cover and its verdict fires, and the same for the curve. All data are simulated."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import interp
from interp.prompts.cue import CUE, RELATED
from interp.scaffold.cue import CueTest, in_frames

# Standard deviations in log-odds: of a frame, an item, a sentence beyond those two, a patient's own reaction to the
# cue, a spelling of it, and the rest. In the first two a sentence has 0.75 in all, as irrelevant ones have on
# SmolVLM-500M.
MEASURED = {"frame": 0, "item": 0, "sentence": 0.75, "patient": 0, "spelling": 0, "noise": 0.2}
ITEMS = {"frame": 0.45, "item": 0.25, "sentence": 0.55, "patient": 0.2, "spelling": 0, "noise": 0.2}
PATIENTS = {"frame": 0.1, "item": 0, "sentence": 0.1, "patient": 0.5, "spelling": 0, "noise": 0.2}
SPELLINGS = ITEMS | {"spelling": 0.5}
# Items differ as much as the built-in controls turned out to on that model.
WIDE = ITEMS | {"frame": 0.35, "item": 0.45, "sentence": 0.45}
OFFSET = -0.9


@cache
def design():
    """The built-in sentences, dealt to 40 patients as in a real run."""
    study = interp.load_study("demo")
    rows, _ = in_frames(study, study.patients(), ("C1", "C2"), interp.Cue().wordings())
    return rows.assign(unit=rows["place"])


def simulate(random, effect, spread, related=0):
    """The cue's spellings share one item's offset, which is part of its `truth`. Related controls may move too."""
    rows = design()
    is_cue = (rows["kind"] == CUE).to_numpy()

    def offsets(name, levels):
        codes = pd.factorize(levels)[0]
        return random.normal(0, spread[name], codes.max() + 1)[codes]

    items = offsets("item", rows["item"].mask(is_cue, CUE))
    shift = OFFSET + offsets("frame", rows["frame"]) + items + offsets("sentence", rows["text"])
    shift += is_cue * (effect + offsets("patient", rows["unit"]) + offsets("spelling", rows["item"])) + related * (
        rows["kind"] == RELATED
    )
    return rows.assign(shift=shift + offsets("noise", rows.index), truth=effect + items[is_cue][0])


def trials(count, effect, spread, related=0):
    random, found = np.random.default_rng(0), []
    for _ in range(count):
        rows = simulate(random, effect, spread, related)
        test, truth = CueTest(("C1", "C2"), None, rows, None, None), rows["truth"][0]
        worded, against = test.worded, test.against[RELATED]
        covers = worded.low < OFFSET + truth < worded.high, against.low < truth - related < against.high
        found.append((test.specific, *covers))
    return dict(zip(("specific", "covers_worded", "covers_against"), np.mean(found, axis=0), strict=True))


def curve_trials(count, a=3.0, b=-1.0):
    """31 phrases on 6 patients. With a = 0 the cosine says nothing."""
    random, found = np.random.default_rng(0), []
    for _ in range(count):
        cos = random.uniform(-0.3, 0.8, (31, 1))
        delta = expit(a * cos + b) - expit(b) + random.normal(0, 0.08, (31, 1)) + random.normal(0, 0.03, (31, 6))
        curve = interp.fit_response_curve(cos.repeat(6, axis=1), delta)
        found.append((curve.is_fit, curve.estimates["a"].low < a < curve.estimates["a"].high))
    return dict(zip(("is_fit", "covers_a"), np.mean(found, axis=0), strict=True))


def main():
    spreads = {"measured": MEASURED, "items": ITEMS, "patients": PATIENTS, "spellings": SPELLINGS, "wide": WIDE}
    cases = [(name, effect, 0) for name in ("measured", "items", "patients") for effect in (0, 1)]
    cases += [("measured", -1, 0), ("measured", 1, 1), ("measured", 0.5, 0), ("spellings", 0, 0)]
    cases += [("wide", effect, 0) for effect in (0, 1, 2)]
    rows = []
    for name, effect, related in cases:
        about = {"spread": name, "effect": effect, "related": related, "runs": 500 if rows else 2000}
        rows.append(about | trials(about["runs"], effect, spreads[name], related))
    rows += [{"spread": "curve", "effect": a, "runs": 60} | curve_trials(60, a) for a in (0, 3)]
    table = pd.DataFrame(rows).assign(data="simulated")
    table.to_csv(Path(__file__).with_name("results") / "cue_simulation.csv", index=False, float_format="%.3f")
    print(table.to_string(index=False))


if __name__ == "__main__":
    main()
