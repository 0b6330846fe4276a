"""Paired prompts: the data that every analysis takes."""

import hashlib
from collections.abc import Collection

import numpy as np
import pandas as pd

from interp.errors import InterpError


def bare_id(subject: str) -> str:
    """Without letter case or BIDS's prefix."""
    return subject.casefold().removeprefix("sub-")


def subject_digest(subject: str, seed: int) -> str:
    return hashlib.sha256(f"{seed}:{subject.casefold()}".encode()).hexdigest()[:16]


def fits(rank: np.ndarray, fit: float) -> np.ndarray:
    """Deal units out in turn, so that however many come first, a share `fit` of them is on the fitting side."""
    return np.ceil(((rank + 1) * fit).round(9)) > np.ceil((rank * fit).round(9))


def sample_patients(
    patients: pd.DataFrame, seed: int, fit: float, limit: int | None = None, members: Collection[str] | None = None
) -> pd.DataFrame:
    """Add the column `fitting`, true for a share `fit` of each class, and keep at most `limit` patients.

    Each class is shuffled once and dealt out in turn. So a larger sample contains a smaller one, and no patient
    changes sides with `limit`, or when only `members` are kept. The classes are balanced for as long as the
    smaller one lasts.
    """
    if limit is not None and limit < 2:
        raise InterpError(f"A limit of {limit} is too small: it takes at least one patient of each class.")
    digests = patients["subject"].map(lambda subject: subject_digest(subject, seed))
    shuffled = patients.loc[digests.sort_values().index]
    rank = shuffled.groupby("label").cumcount()
    dealt = shuffled.assign(fitting=fits(rank.to_numpy(), fit))
    if members is not None:
        dealt = dealt[dealt["subject"].isin(members)]
    order = np.lexsort((-dealt["label"], dealt.groupby("label").cumcount()))
    return dealt.iloc[order[:limit]].sort_index().reset_index(drop=True)
