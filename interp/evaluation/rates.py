"""How often replies are unreadable, agree with forced scoring, or fabricate."""

import math

import pandas as pd
from scipy.stats import binomtest

from interp.evaluation.cells import bounded
from interp.stats.bootstrap import MIN_UNITS, Estimate

_KEYS = ["model", "condition", "subject"]


def reply_rates(replies: pd.DataFrame, forced: pd.DataFrame) -> pd.DataFrame:
    """A row per model and condition. `agreement` is among the `compared` replies: readable, and with a forced score.

    Citations are among the `explained` ones, since a reply that says nothing would pass for a faithful one.
    """
    both = replies.merge(forced[[*_KEYS, "prediction"]], on=_KEYS, how="left", suffixes=("", "_forced"))
    rows = []
    for (model, condition), part in both.groupby(_KEYS[:2], sort=False):
        agrees = (part["prediction"] == part["prediction_forced"]).dropna()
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
                **bounded("agreement", share(agrees)),
                **bounded("cites_imaging", share(explained["cites_imaging"])),
                **bounded("fabricated", share(explained["fabricated"])),
            }
        )
    return pd.DataFrame(rows)


def share(flags: pd.Series) -> Estimate:
    """With Clopper and Pearson's interval. A bootstrap would give none or all of 32 an interval of no width."""
    count, n = int(flags.sum()), len(flags)
    low, high = binomtest(count, n).proportion_ci() if n >= MIN_UNITS else (math.nan, math.nan)
    return Estimate(count / n if n else math.nan, float(low), float(high), n)
