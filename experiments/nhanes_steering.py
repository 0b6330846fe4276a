"""The steering page's run."""

from keeping import LARGER, RUNS, data_parser, keep

import interp
from interp.steering.report import STEER


def main():
    study = interp.load_study("nhanes-depression", data_parser(__doc__, "nhanes").parse_args().data / "nhanes")
    model = LARGER.load()
    captured = interp.capture(model, study, limit=100)
    direction = interp.scaffold_direction(captured, interp.logit_lens(captured).layer)
    interp.write_steering(interp.run_steering(model, study, direction), out := RUNS / "nhanes-depression-steer")
    keep(out, STEER)


if __name__ == "__main__":
    main()
