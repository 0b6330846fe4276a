"""The steering page's runs, with d and with the cue direction."""

from keeping import LARGER, RUNS, data_parser, keep

import interp
from interp.steering.report import STEER


def main():
    study = interp.load_study("nhanes-depression", data_parser(__doc__, "nhanes").parse_args().data / "nhanes")
    model = LARGER.load()
    found = interp.run_scaffold(model, study, interp.Settings(limit=100))
    # Patching does not depend on the direction, so it is run once.
    brief = interp.SteerSettings(layers=[found.cue_direction.layer], localise=0, samples=0)
    for name, direction, settings in (("steer", found.direction, None), ("steer-cue", found.cue_direction, brief)):
        out = RUNS / f"nhanes-depression-{name}"
        interp.write_steering(interp.run_steering(model, study, direction, settings), out)
        keep(out, STEER)


if __name__ == "__main__":
    main()
