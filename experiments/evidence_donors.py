"""How much the test of evidence on VQA-RAD depends on whose image a question gets, which the seed decides."""

from dataclasses import replace

import pandas as pd
from keeping import KEPT, LARGER, SMALL, WHOLE_IMAGES, data_parser

import interp

SEEDS = range(5)


def main():
    study = interp.load_study("vqa-rad", data_parser(__doc__, "vqa-rad").parse_args().data / "vqa-rad")
    tables = []
    for model in (SMALL, LARGER):
        # One runner encodes each image once, for all seeds.
        runner = interp.Runner(model.load())
        for seed in SEEDS:
            seeded = replace(study, split=study.split.model_copy(update={"seed": seed}), image_options=WHOLE_IMAGES)
            scores = interp.capture(runner, seeded, ["own", "other"]).to_frame()
            scores["group"] = scores["subject"].map(study.patients().set_index("subject")["group"])
            tables.append(interp.compute_metrics(scores).evidence.assign(model=model.name, seed=seed))
    pd.concat(tables).to_csv(KEPT / "evidence_donors.csv", index=False, float_format="%.4f")


if __name__ == "__main__":
    main()
