"""The manual's comparison: MPO trained on NHANES cognition and tested on NHANES depression.

It keeps the aggregate results, which hold no patient's data, and draws their figure.
"""

import argparse
import os
import shutil
from pathlib import Path

import interp
from interp.plots.style import png
from interp.report.folder import COMPARE

ROOT = Path(__file__).parent.parent
RUNS, KEPT = ROOT / "runs", ROOT / "experiments" / "results"
SMALL, LARGER = (
    interp.ModelSpec(f"HuggingFaceTB/SmolVLM-{size}-Instruct", f"SmolVLM-{size}", "float32")
    for size in ("256M", "500M")
)
# The larger model hardly ever cites imaging, so its replies under C2 are not worth their time.
WRITERS = ((SMALL, ["C1", "C2"]), (LARGER, ["C1"]))


def keep(run, files):
    (KEPT / run.name).mkdir(parents=True, exist_ok=True)
    for file in files:
        shutil.copyfile(run / file, KEPT / run.name / file)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds nhanes")
    data = parser.parse_args().data / "nhanes"
    cognition, evaluations = interp.load_study("nhanes-cognition", data), []
    for model, conditions in WRITERS:
        settings = interp.EvalSettings(conditions, limit=480, mode="generated", tokens=128)
        evaluations.append(RUNS / f"nhanes-cognition-{model.name}")
        interp.write_evaluation(interp.run_evaluation(model, cognition, settings), evaluations[-1])

    pairs, adapter = RUNS / "nhanes-cognition-pairs", RUNS / "nhanes-cognition-mpo"
    interp.write_pairs(interp.build_pairs(evaluations, held_out=0.3), pairs)
    keep(pairs, ["summary.json"])
    interp.write_training(interp.train_adapter(LARGER, pairs, adapter, interp.TrainSettings.preset("cpu")))
    keep(adapter, ["summary.json", "log.csv"])

    settings, out = interp.CompareSettings(limit=400, tokens=128), RUNS / "nhanes-depression-compare"
    comparison = interp.compare_remedies(
        os.path.relpath(adapter), interp.load_study("nhanes-depression", data), settings, model=LARGER
    )
    interp.write_comparison(comparison, out)
    keep(out, {"summary.json", *COMPARE.aggregate} - {"report.html"})
    (ROOT / "figures" / "nhanes-depression-mpo-lens.png").write_bytes(png(comparison.plot_lens))


if __name__ == "__main__":
    main()
