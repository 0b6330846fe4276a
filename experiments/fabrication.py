"""Measure the detector of fabricated imaging on `fabrication_cases.jsonl`.

The cases are model-labelled, by a model that had not seen the detector. Those with a model as their source are its
real replies for synthetic patients, and the others were written to be hard.
"""

from pathlib import Path

import pandas as pd

import interp
from interp.evaluation.cells import bounded
from interp.evaluation.replies import held_by_all, share, with_citations
from interp.prompts.replies import Written, parse_reply

HERE = Path(__file__).parent
RESULT = HERE / "results" / "fabrication.csv"


def against_labels(truth, said):
    counts = {"tp": truth & said, "fp": ~truth & said, "fn": truth & ~said, "tn": ~truth & ~said}
    row = {cell: int(flags.sum()) for cell, flags in counts.items()}
    return row | bounded("precision", share(truth[said])) | bounded("recall", share(said[truth]))


def measure():
    cases, study = pd.read_json(HERE / "fabrication_cases.jsonl", lines=True), interp.load_study("demo")
    visible = [parse_reply(Written(reply), study.answers).visible for reply in cases["reply"]]
    inputs = pd.DataFrame({"subject": "", "condition": cases["condition"].unique()})
    inputs["held"] = [held_by_all(study, study.condition(name)) for name in inputs["condition"]]
    found = with_citations(cases[["condition"]].assign(subject="", visible=visible), inputs)
    rows = []
    for source, part in cases.groupby(cases["source"].where(cases["source"] == "written", "real")):
        for name in ("cites_imaging", "fabricated"):
            rows.append({"source": source, "label": name} | against_labels(part[name], found.loc[part.index, name]))
    return pd.DataFrame(rows).round(3), cases[cases["fabricated"] != found["fabricated"]]


if __name__ == "__main__":
    table, missed = measure()
    table.to_csv(RESULT, index=False)
    print(table.to_string(index=False), f"Wrong on fabrication, by line: {list(missed.index + 1)}", sep="\n")
