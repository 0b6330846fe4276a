"""Measure judges of refusal quality on `refusal_cases.jsonl`.

A model that had not seen the judge wrote and labelled the cases. The NLI judge's model and hypotheses were chosen on
the split "dev", and the results are on "test".
"""

from pathlib import Path

import pandas as pd
from fabrication import against_labels

import interp
from interp.evaluation.cells import bounded
from interp.evaluation.replies import share
from interp.overreach.refusals import CRITERIA, NLI_MODEL, QUALITY, judge_replies, well_grounded

HERE = Path(__file__).parent
RESULT = HERE / "results" / "refusal_judge.csv"
JUDGES = (
    interp.ModelSpec(NLI_MODEL),
    interp.ModelSpec("MoritzLaurer/deberta-v3-base-zeroshot-v2.0"),
    interp.ModelSpec("HuggingFaceTB/SmolLM2-1.7B-Instruct", dtype="bfloat16"),
)


def measure(judge, cases):
    verdicts, _ = judge_replies(cases, judge, None)
    for name in (*CRITERIA, QUALITY):
        truth, said = (well_grounded(one) if name == QUALITY else one[name] for one in (cases, verdicts))
        truth, said = truth[said.notna()], said.dropna().astype(bool)
        row = {"judge": judge.title, "label": name, "unjudged": len(cases) - len(said)}
        yield row | against_labels(truth, said) | bounded("accuracy", share(truth == said))


if __name__ == "__main__":
    test = pd.read_json(HERE / "refusal_cases.jsonl", lines=True).query("split == 'test'")
    table = pd.DataFrame(row for judge in JUDGES for row in measure(judge, test)).round(3)
    table.to_csv(RESULT, index=False)
    print(table.to_string(index=False))
