"""The README's run of interp scaffold."""

from keeping import LARGER, RUNS, data_parser, keep

import interp
from interp.scaffold.report import SCAFFOLD


def main():
    study = interp.load_study("nhanes-depression", data_parser(__doc__, "nhanes").parse_args().data / "nhanes")
    run = interp.run_scaffold(LARGER.load(), study, interp.Settings(limit=100))
    interp.write_run(run, out := RUNS / study.name)
    keep(out, SCAFFOLD)


if __name__ == "__main__":
    main()
