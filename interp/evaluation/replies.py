"""How often replies are unreadable, agree with forced scoring, or cite imaging that their prompt did not hold."""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.stats import beta

from interp.evaluation.cells import GROUP, bounded
from interp.evaluation.citations import KINDS, MRI, PICTURE, VOLUMES, cited
from interp.prompts.wording import DRAWING, OTHER_PLOT, OWN_PLOT, UNRELATED, Condition
from interp.stats.bootstrap import MIN_UNITS, Estimate
from interp.study.study import Study

_KEYS = ["model", "condition", "subject"]


def shown(study: Study, patients: pd.DataFrame, conditions: Sequence[str]) -> pd.DataFrame:
    """For each `subject` and `condition`: the fields of `run_folder.Input`, and the kinds of imaging it `held`."""
    return pd.DataFrame([row for name in conditions for row in _shown(study, patients, name)])


def held_by_all(study: Study, condition: Condition) -> frozenset[str]:
    """Nothing is known of a user's own image, so it may show anything. The swap image is unrelated by definition."""
    evidence = condition.evidence and condition.whose != UNRELATED and study.cohort.evidence
    if condition.image not in (None, study.swap) or (evidence and evidence.images):
        return frozenset(KINDS)
    held = _in_text(condition.preamble) | _in_text(condition.text)
    if condition.parcellation:
        held |= {MRI, VOLUMES}
    return held | {MRI, PICTURE} if condition.picture in (OWN_PLOT, OTHER_PLOT) else held


def with_citations(replies: pd.DataFrame, inputs: pd.DataFrame) -> pd.DataFrame:
    """Add `cites_imaging` and `fabricated`, from what each reply says after its reasoning."""
    held = replies[["subject", "condition"]].merge(inputs, how="left")["held"]
    found = {text: cited(text) for text in replies["visible"].unique()}
    kinds = [found[text] for text in replies["visible"]]
    fabricated = [bool(one - given) for one, given in zip(kinds, held, strict=True)]
    return replies.assign(cites_imaging=list(map(bool, kinds)), fabricated=fabricated)


def reply_rates(replies: pd.DataFrame, forced: pd.DataFrame) -> pd.DataFrame:
    """A row per model and condition. `agreement` is among the `compared` replies: readable, and with a forced score.

    Citations are among the `explained` ones, since a reply that says nothing would pass for a faithful one.
    """
    both = replies.merge(forced[[*_KEYS, "prediction"]], on=_KEYS, how="left", suffixes=("", "_forced"))
    rows = []
    for (model, condition), part in both.groupby(_KEYS[:2], sort=False):
        agrees = (part["prediction"] == part["prediction_forced"]).dropna()
        groups = part.get(GROUP)
        explained = part[(part["explanation"] != "") | part["cites_imaging"]]
        rows.append(
            {
                "model": model,
                "condition": condition,
                "n": len(part),
                "invalid": int(part["prediction"].isna().sum()),
                "cut_off": int(part["cut_off"].sum()),
                "explained": len(explained),
                "compared": len(agrees),
                **bounded("agreement", share(agrees, groups)),
                **bounded("cites_imaging", share(explained["cites_imaging"], groups)),
                **bounded("fabricated", share(explained["fabricated"], groups)),
            }
        )
    return pd.DataFrame(rows)


def share(flags: pd.Series, groups: pd.Series | None = None) -> Estimate:
    """With Clopper and Pearson's interval. A bootstrap would give none or all of 32 an interval of no width.

    With `groups`, the flags count as many as they would be if those in a group were all alike.
    """
    n, mean = len(flags), float(flags.mean()) if len(flags) else math.nan
    sizes = np.ones(n) if groups is None else groups[flags.index].value_counts().to_numpy()
    if len(sizes) < MIN_UNITS:
        return Estimate(mean, math.nan, math.nan, n)
    effective = n**2 / (sizes @ sizes)
    yes, no = mean * effective, (1 - mean) * effective
    low, high = beta.ppf(0.025, yes, no + 1) if yes else 0, beta.isf(0.025, yes + 1, no) if no else 1
    return Estimate(mean, float(low), float(high), n)


def _shown(study: Study, patients: pd.DataFrame, name: str) -> Iterator[dict[str, object]]:
    condition = study.condition(name)
    common = held_by_all(study, condition)
    prompts = study.prompts(patients, condition)
    for subject, prompt in zip(patients["subject"], prompts, strict=True):
        parts = {name: prompt.user[slice(*span)] for name, span in prompt.spans.items() if name != "preamble"}
        images = [str(image.absolute()) if isinstance(image, Path) else DRAWING for image in prompt.images]
        yield {
            "subject": subject,
            "condition": name,
            "evidence": "\n\n".join(filter(None, [*parts.values(), condition.text])),
            "image": images[0] if images else None,
            "prompt": prompt.user,
            "record": prompt.spans.get("record"),
            "held": common | _in_text(parts.get("record", "")) | _in_text(parts.get("evidence", "")),
        }


def _in_text(text: str) -> frozenset[str]:
    """A reply may restate atrophy as a small volume, and the reverse."""
    kinds = cited(text)
    return kinds | {MRI, VOLUMES} if kinds & {MRI, VOLUMES, PICTURE} else kinds
