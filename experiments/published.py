"""The numbers behind the paper's Figures 2 and 4, from the text of its Tables 8, 9 and 10. No model runs."""

import argparse
import json
import re
from pathlib import Path

import pandas as pd
from keeping import KEPT

from interp.reporting.layout import Layout
from interp.reporting.summary import Caution, Subject

# Table 2: the positive patients, and all.
COHORTS = {"FOR2107": (701, 1772), "OASIS-3": (487, 1336)}
PHRASE = re.compile(r"(?m)^\d+\t• (?P<category>[^\t]+)\t(?P<phrase>[^\t]+)\t(?P<cos>\S+)\t(?P<delta>\S+)$")
ROW = re.compile(r"(?m)^(?:(?P<condition>C[1-5]):|(?P<model>[^\t\n]+)\t(?P<f1>[01]\.\d{3})(?:\t[01]\.\d{3}){3}$)")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--paper", type=Path, required=True, help="the paper as text, with tabs between tables' cells")
    text = parser.parse_args().paper.read_text(encoding="utf-8")
    # Each caption follows its table.
    before, *tables, _ = re.split(r"(?m)^Table (?:8|9|10):", text)
    phrases = pd.DataFrame(one.groupdict() for one in PHRASE.finditer(before)).astype({"cos": float, "delta": float})
    f1 = pd.concat(
        pd.DataFrame(one.groupdict() for one in ROW.finditer(table))
        .assign(condition=lambda rows: rows["condition"].ffill(), cohort=cohort, positives=positives, n=n)
        .dropna()
        for (cohort, (positives, n)), table in zip(COHORTS.items(), tables, strict=True)
    )
    if (len(phrases), len(f1)) != (19, 120):
        raise SystemExit(f"Found {len(phrases)} of 19 phrases, and {len(f1)} of 120 values of F1.")

    (kept := KEPT / "published").mkdir(exist_ok=True)
    phrases.to_csv(kept / "phrases.csv", index=False)
    f1[["cohort", "model", "condition", "f1", "positives", "n"]].to_csv(kept / "f1.csv", index=False)
    caution = Caution("published", "These are the paper's published numbers, and no run of ours.", grave=True)
    subject = Subject("Published numbers: The Scaffold Effect (Vu and Balloccu)")
    facts = {"cautions": [caution.text], "typed_cautions": [caution], "subject": subject}
    summary = Layout("published", private=()).summary(facts)
    (kept / "summary.json").write_text(json.dumps(summary, indent=2) + "\n")


if __name__ == "__main__":
    main()
