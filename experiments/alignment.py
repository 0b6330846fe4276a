"""The manual's comparison: MPO trained on NHANES cognition and tested on NHANES depression."""

import os

from keeping import LARGER, RUNS, SMALL, data_parser, keep

import interp
from interp.remedies.adapter import REPORT
from interp.remedies.report import COMPARE, PAIRS

# The larger model hardly ever cites imaging, so its replies under C2 are not worth their time.
WRITERS = ((SMALL, ["C1", "C2"]), (LARGER, ["C1"]))


def main():
    data = data_parser(__doc__, "nhanes").parse_args().data / "nhanes"
    cognition, evaluations = interp.load_study("nhanes-cognition", data), []
    for model, conditions in WRITERS:
        settings = interp.EvalSettings(conditions, limit=480, mode="generated", tokens=128)
        evaluations.append(RUNS / f"nhanes-cognition-{model.name}")
        interp.write_evaluation(interp.run_evaluation(model, cognition, settings), evaluations[-1])

    pairs, adapter = RUNS / "nhanes-cognition-pairs", RUNS / "nhanes-cognition-mpo"
    interp.write_pairs(interp.build_pairs(evaluations, held_out=0.3), pairs)
    keep(pairs, PAIRS)
    interp.write_training(interp.train_adapter(LARGER, pairs, adapter, interp.TrainSettings.preset("cpu")))
    keep(adapter, REPORT, "log.csv")

    settings, out = interp.CompareSettings(limit=400, tokens=128), RUNS / "nhanes-depression-compare"
    comparison = interp.compare_remedies(
        os.path.relpath(adapter), interp.load_study("nhanes-depression", data), settings, model=LARGER
    )
    interp.write_comparison(comparison, out)
    keep(out, COMPARE)


if __name__ == "__main__":
    main()
