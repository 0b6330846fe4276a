"""The mean of several ratios over the same clusters, such as several models' rates on one set of identities."""

import numpy as np
import pandas as pd

from interp.stats.bootstrap import BCA, DECIMALS, DEGENERATE, MIN_UNITS, NO_TRIALS, TOO_FEW, bca_bounds, cluster_counts


def mean_ratios(top: np.ndarray, bottom: np.ndarray) -> pd.DataFrame:
    """For each row of `row part cluster`, the mean over parts of its sum over that of `bottom`, `part cluster`.

    A resample draws the same clusters for every part. The columns are those of `cluster_ratios`, and `identities`
    counts the clusters of the part that has fewest. If a part has none, there is no mean.
    """
    parts, n = len(bottom), int((bottom > 0).sum(axis=1).min())
    # Parts with the same denominators add up to one ratio, so a complete design costs no more than one part.
    bottom, alike = np.unique(bottom, axis=0, return_inverse=True)
    top = np.eye(len(bottom))[alike.ravel()].T @ top
    above, below = top.sum(axis=-1, keepdims=True), bottom.sum(axis=-1, keepdims=True)
    bounds, kind = np.full((len(top), 2), np.nan), np.full(len(top), TOO_FEW if n else NO_TRIALS, dtype=object)
    with np.errstate(invalid="ignore", divide="ignore"):
        value = (above / below).sum(axis=(1, 2)) / parts
        if n >= MIN_UNITS:
            counts = cluster_counts(bottom.shape[1]).T
            draws = (np.tensordot(top, counts, 1) / (bottom @ counts)).sum(axis=1) / parts
            without_one = ((above - top) / (below - bottom)).sum(axis=1) / parts
            varies = np.ptp(without_one, axis=1) > 10**-DECIMALS
            kind[:] = np.where(varies, BCA, DEGENERATE)
            if varies.any():
                bounds[varies] = bca_bounds(value[varies], draws[varies], without_one[varies])
    return pd.DataFrame(
        {"identities": n, "value": value, "value_low": bounds[:, 0], "value_high": bounds[:, 1], "interval": kind}
    )
