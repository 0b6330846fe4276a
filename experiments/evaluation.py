"""The manual's evaluations."""

from keeping import LARGER, SMALL, data_parser, keep_evaluation

import interp

TEXT = interp.EvalSettings(
    ["C1", "C2", "fmri", "weather", "no-mri"], limit=200, generate_limit=32, tokens=128, wordings=0
)
STUDIES = {
    "ds002748": ("ds002748", interp.EvalSettings(["C1", "C2", "C3", "C4", "C5"], mode="both", tokens=128)),
    "nhanes-depression": ("nhanes", TEXT),
    "nhanes-cognition": ("nhanes", TEXT),
}


def main():
    parser = data_parser(__doc__, "nhanes and ds002748")
    parser.add_argument("--study", action="append", choices=STUDIES, help="default: all")
    arguments = parser.parse_args()
    for name in arguments.study or STUDIES:
        folder, settings = STUDIES[name]
        keep_evaluation([SMALL, LARGER], interp.load_study(name, arguments.data / folder), settings)


if __name__ == "__main__":
    main()
