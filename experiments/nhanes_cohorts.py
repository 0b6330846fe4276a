"""The overviews of both NHANES studies, for the lengths of their records."""

from keeping import LARGER, RUNS, data_parser, keep

import interp
from interp.overview.report import COHORT


def main():
    data = data_parser(__doc__, "nhanes").parse_args().data / "nhanes"
    for name in ("nhanes-depression", "nhanes-cognition"):
        overview = interp.describe_cohort(interp.load_study(name, data), LARGER.model)
        interp.write_overview(overview, out := RUNS / f"{name}-cohort")
        keep(out, COHORT)


if __name__ == "__main__":
    main()
