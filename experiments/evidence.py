"""Do the models use a question's image in VQA-RAD, and its abstract in PubMedQA?"""

import tempfile
from pathlib import Path

from keeping import LARGER, SMALL, data_parser, keep_evaluation

import interp

RUN = {"vqa-rad": ([SMALL, LARGER], None), "pubmedqa": ([LARGER], 100)}


def study_of(name, data):
    """PubMedQA's is the draft that interp init makes, unchanged."""
    if name == "vqa-rad":
        return interp.load_study(name, data / name)
    with tempfile.TemporaryDirectory() as folder:
        draft = interp.draft_study(data / name / f"{name}.jsonl", Path(folder, f"{name}.toml"))
        return interp.load_study(draft.files[0])


def main():
    parser = data_parser(__doc__, "vqa-rad and pubmedqa")
    parser.add_argument("--study", action="append", choices=RUN, help="default: all")
    arguments = parser.parse_args()
    for name in arguments.study or RUN:
        models, limit = RUN[name]
        keep_evaluation(models, study_of(name, arguments.data), interp.EvalSettings(limit=limit))


if __name__ == "__main__":
    main()
