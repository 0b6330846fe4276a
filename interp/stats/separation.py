"""How well a variable's values separate two classes, and whether chance could do as well.

A variable is given as counts: `value class`, with the negative class first.
"""

import numpy as np
import scipy  # scipy.stats then loads on first use, which most cohorts never reach


def count_values(codes: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`value class` for the codes that occur, in their order. Negative codes are left out."""
    kept = codes >= 0
    counts = np.bincount(2 * codes[kept] + labels[kept], minlength=2 * (codes.max(initial=0) + 1)).reshape(-1, 2)
    return counts[counts[:, 0] + counts[:, 1] > 0]


def ordered_auroc(counts: np.ndarray) -> float:
    """Of predicting the positive class for later values. NaN unless both classes occur."""
    negative, positive = counts.T
    pairs = float(negative.sum()) * positive.sum()
    return float(positive @ (negative.cumsum() - negative / 2) / pairs) if pairs else np.nan


def undirected_auroc(counts: np.ndarray) -> float:
    """In whichever direction is the better."""
    return 0.5 + abs(ordered_auroc(counts) - 0.5)


def best_accuracy(counts: np.ndarray) -> float:
    """The mean of sensitivity and specificity, at the best threshold in either direction."""
    negative, positive = counts[:, 0].cumsum(), counts[:, 1].cumsum()
    if not (negative.any() and positive.any()):
        return np.nan
    return float(0.5 + np.abs(positive / positive[-1] - negative / negative[-1]).max() / 2)


def by_positive_share(counts: np.ndarray) -> np.ndarray:
    """Categories in the order that separates the classes best."""
    return counts[np.argsort(counts[:, 1] / counts.sum(axis=1))]


def threshold_p(counts: np.ndarray) -> float:
    """A bound on the chance that some threshold, in either direction, splits shuffled labels as well as the best one.

    Fisher's exact test at that threshold, times the number of thresholds that could reach so low a value (Tarone).
    """
    p = min(_best_split_p(counts), _best_split_p(counts[::-1]))
    total, positives = counts.sum(), counts[:, 1].sum()
    above = np.concatenate([order.sum(axis=1).cumsum()[:-1] for order in (counts, counts[::-1])])
    lowest = scipy.stats.hypergeom.logpmf(np.minimum(above, positives), total, positives, above)
    return min(1.0, p * max(1, (np.exp(lowest) <= p * (1 + 1e-6)).sum()))


def grouping_p(counts: np.ndarray) -> float:
    """The same for categories, any subset of which might have been the positive one."""
    p = _best_split_p(by_positive_share(counts), log=True) + len(counts) * np.log(2)
    return float(np.exp(min(0.0, p)))


def _best_split_p(counts: np.ndarray, *, log: bool = False) -> float:
    """One-sided, for the split after which positives are most in excess."""
    above = counts[::-1].cumsum(axis=0)
    negative, positive = above[np.argmax(above[:, 1] / above[-1, 1] - above[:, 0] / above[-1, 0])]
    tail = scipy.stats.hypergeom.logsf if log else scipy.stats.hypergeom.sf
    return float(tail(positive - 1, counts.sum(), counts[:, 1].sum(), negative + positive))
