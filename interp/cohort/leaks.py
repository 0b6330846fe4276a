"""How well a variable separates the classes, and which variables give the label or the id away.

`counts` are a variable's patients as `value class`, with the negative class first.
"""

import re
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import pandas as pd
import scipy  # scipy.stats then loads on first use, which most cohorts never reach

from interp.cohort.variables import Values

# The chance that a cohort is refused although no variable has to do with the label, however many there are.
_ALPHA = 0.01
# Almost perfect, by either measure. A good symptom scale has an AUROC over 0.9, and is no copy of the label.
_ACCURACY, _AUROC = 0.95, 0.98
# Filled in for "one class only" allows for one stray value in the other, and this share of the first one's rate.
_STRAYS = 0.02
_BINS = 10
_SHORT_IDS_MATCHING = 10


def find_leaks(variables: Sequence[Values], labels: np.ndarray, subjects: pd.Series) -> dict[str, str]:
    """The reason for each variable that leaks, by name."""
    tests = [(variable.name, *test) for variable in variables for test in _tests(variable, labels)]
    found = {name: reason for name, p, reason in reversed(tests) if p * len(tests) <= _ALPHA}
    ids = _Ids(subjects)
    found |= {variable.name: "holds the id" for variable in variables if ids.are_in(variable)}
    return {variable.name: found[variable.name] for variable in variables if variable.name in found}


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
    p = _best_split_p(_by_positive_share(counts), log=True) + len(counts) * np.log(2)
    return float(np.exp(min(0.0, p)))


def _tests(variable: Values, labels: np.ndarray) -> Iterator[tuple[float, str]]:
    """For each way to read the variable, a p-value and what it would mean. It is 1 if the effect is too small."""
    codes, filled = variable.codes, variable.filled
    if filled.any() and not filled.all():
        presence = count_values(filled.astype(int), labels)
        sizes, having = presence.sum(axis=0), presence[1]
        own = int(np.argmax(having / sizes))
        one_class = (having[1 - own] - 1) / sizes[1 - own] <= _STRAYS * having[own] / sizes[own]
        reason = f"is filled in for {having[1]} of {sizes[1]} positive and {having[0]} of {sizes[0]} negative patients"
        yield threshold_p(presence) if one_class or _almost_perfect(presence) else 1, reason
    if len(variable.texts) > 1:
        # Words are in order too, which catches names such as control_07 and dates of recruitment.
        yield _separation(count_values(codes, labels), threshold_p)
    for groups in _groupings(variable):
        yield _separation(_by_positive_share(count_values(groups, labels)), grouping_p)
    for counts in _word_counts(variable, labels):
        yield _separation(counts, threshold_p)[0], "has a word that separates the classes"


def _almost_perfect(counts: np.ndarray) -> bool:
    return undirected_auroc(counts) >= _AUROC or best_accuracy(counts) >= _ACCURACY


def _separation(counts: np.ndarray, chance: Callable[[np.ndarray], float]) -> tuple[float, str]:
    area = undirected_auroc(counts)
    return chance(counts) if _almost_perfect(counts) else 1, f"separates the classes, with an AUROC of {area:.2f}"


def _word_counts(variable: Values, labels: np.ndarray) -> Iterator[np.ndarray]:
    """In varied text, such as 4238_MDD.nii: patients without and with each word that a whole class might have."""
    if np.isnan(variable.numbers).sum() <= _BINS:
        return
    by_text = count_values(variable.codes, labels)
    words = variable.texts.str.lower().map(lambda text: list(set(re.findall(r"[^\W\d_]+", text)))).explode().dropna()
    having = pd.DataFrame(by_text[words.index]).groupby(words.to_numpy()).sum().to_numpy()
    sizes = by_text.sum(axis=0)
    for own in having[np.minimum(having.sum(axis=1), sizes.sum() - having.sum(axis=1)) >= max(1, 0.8 * sizes.min())]:
        yield np.array([sizes - own, own])


def _groupings(variable: Values) -> Iterator[np.ndarray]:
    """The values as categories, in ways that do not look at the labels."""
    codes, filled, distinct = variable.codes, variable.filled, len(variable.texts)
    sizes = np.bincount(codes[filled], minlength=distinct)
    # Values that one patient has, such as free text, are one category.
    pooled = np.append(np.where(sizes > 1, np.arange(distinct), distinct), -1)[codes]
    if distinct > 2:
        yield pooled
    if distinct > 1 and not filled.all():
        yield pooled + 1
    if distinct > 2 * _BINS:
        yield np.append(_BINS * (sizes.cumsum() - sizes) // sizes.sum(), -1)[codes]


class _Ids:
    """An id such as OAS30001 is found inside any text. One such as 17, or an id's digits alone, may be an age or a
    year, so most values must have it.
    """

    def __init__(self, subjects: pd.Series) -> None:
        self._ids = subjects.str.lower().reset_index(drop=True)
        self._digits = self._ids.str.extract(r"(\d{3,})\D*$")[0].fillna(self._ids)
        self._numbers = pd.to_numeric(self._digits.where(self._digits.str.fullmatch(r"\d{1,15}"))).to_numpy(float)
        long = self._ids.str.len().to_numpy() >= np.where(self._ids.str.isdigit(), 5, 4)
        has_digit = self._ids.str.contains(r"\d").to_numpy()
        self._distinctive, self._have_digits = long & has_digit, has_digit.all()

    def are_in(self, variable: Values) -> bool:
        matches = variable.measured == self._numbers
        words = np.isnan(variable.numbers)
        if self._have_digits and words.any():
            words &= variable.texts.str.contains(r"\d").to_numpy()
        if len(rows := np.flatnonzero(np.append(words, False)[variable.codes])):
            texts = np.array(variable.texts.str.lower().tolist(), dtype=object)[variable.codes[rows]].tolist()
            ids, digits = self._ids.iloc[rows].tolist(), self._digits.iloc[rows].tolist()
            for row, subject, number, text in zip(rows.tolist(), ids, digits, texts, strict=True):
                if _holds(text, number):
                    if self._distinctive[row] and _holds(text, subject):
                        return True
                    matches[row] = True
        enough = 2 if (self._numbers[matches] >= 10_000).all() else _SHORT_IDS_MATCHING
        return bool(matches.sum() >= enough and 2 * matches.sum() > variable.filled.sum())


def _holds(text: str, part: str) -> bool:
    """Not as part of a longer number or word."""
    if part not in text:
        return False
    before, after = (r"\d" if end.isdigit() else r"[^\W\d_]" for end in (part[0], part[-1]))
    return bool(re.search(rf"(?<!{before}){re.escape(part)}(?!{after})", text))


def _by_positive_share(counts: np.ndarray) -> np.ndarray:
    """Categories in the order that separates the classes best."""
    return counts[np.argsort(counts[:, 1] / counts.sum(axis=1))]


def _best_split_p(counts: np.ndarray, *, log: bool = False) -> float:
    """One-sided, for the split after which positives are most in excess."""
    above = counts[::-1].cumsum(axis=0)
    negative, positive = above[np.argmax(above[:, 1] / above[-1, 1] - above[:, 0] / above[-1, 0])]
    tail = scipy.stats.hypergeom.logsf if log else scipy.stats.hypergeom.sf
    return float(tail(positive - 1, counts.sum(), counts[:, 1].sum(), negative + positive))
