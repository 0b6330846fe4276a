"""The README's run of interp scaffold, in bfloat16, and its shift and lens again in float32."""

from keeping import LARGER, RUNS, data_parser, keep

import interp
from interp.report.scaffold.files import SCAFFOLD


def main():
    study = interp.load_study("nhanes-depression", data_parser(__doc__, "nhanes").parse_args().data / "nhanes")
    run = interp.run_scaffold(interp.load_model(LARGER.model, dtype="bfloat16"), study, interp.Settings(limit=100))
    exact = interp.capture(LARGER.load(), study, limit=100)
    interp.write_run(run, out := RUNS / study.name)
    kept = keep(out, SCAFFOLD)
    interp.confidence_shift(exact).to_frame().to_csv(kept / "shift_float32.csv", index=False)
    interp.logit_lens(exact).to_frame().to_csv(kept / "lens_float32.csv", index=False)


if __name__ == "__main__":
    main()
