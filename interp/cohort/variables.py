"""A record's variable, across the cohort."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd


@dataclass(frozen=True, repr=False, eq=False)
class Values:
    """`codes` has each patient's position in `texts`, or -1. `numbers` is NaN where a text is no measurement.

    Texts are in order: numbers by size, then words by the alphabet.
    """

    name: str
    title: str
    codes: np.ndarray
    texts: pd.Series
    numbers: np.ndarray

    @classmethod
    def of(cls, name: str, title: str, chosen: np.ndarray, values: pd.DataFrame) -> Self:
        """From rows of `values`, which has `text` and `number`. Those that no patient has are left out."""
        used = np.flatnonzero(np.bincount(chosen[chosen >= 0]))
        numbers = values["number"].to_numpy(float)
        words = np.isnan(numbers[used])
        by_text = values["text"].iloc[used[words]].argsort().to_numpy()
        order = np.concatenate([used[~words][numbers[used[~words]].argsort()], used[words][by_text]])
        rank = np.full(len(values) + 1, -1, np.int32)
        rank[order] = np.arange(len(order))
        return cls(name, title, rank[chosen], values["text"].iloc[order].reset_index(drop=True), numbers[order])

    @property
    def filled(self) -> np.ndarray:
        return self.codes >= 0

    @property
    def measured(self) -> np.ndarray:
        """Each patient's number, or NaN."""
        return np.append(self.numbers, np.nan)[self.codes]

    @property
    def is_number(self) -> bool:
        return bool(2 * np.isfinite(self.measured).sum() > self.filled.sum())
