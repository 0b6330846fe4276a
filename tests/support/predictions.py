"""Planted scores, and tables of predictions from them."""

import numpy as np
import pandas as pd
from scipy.special import expit


def table(labels, model="m", **log_odds):
    rows = [
        pd.DataFrame({"subject": [f"p{i}" for i in range(len(labels))], "model": model, "condition": name})
        .assign(label=labels, prediction=(scores > 0).astype(int), p_positive=expit(scores))
        for name, scores in log_odds.items()
    ]  # fmt: skip
    return pd.concat(rows, ignore_index=True)


def cohort(seed, n=200, prevalence=0.4):
    random = np.random.default_rng(seed)
    labels = (np.arange(n) < prevalence * n).astype(int)
    return random, labels, labels + random.normal(size=n)
