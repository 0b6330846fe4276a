"""A cohort: each patient's label, and their record as text."""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from interp.cohort.evidence import Evidence
from interp.cohort.leaks import find_leaks
from interp.cohort.variables import Values
from interp.cohort.visits import Visits
from interp.errors import InterpError
from interp.io.tables import fold

NO_LABEL, ANOTHER_LABEL, EMPTY_RECORD = -1, -2, -3
_REASONS = {NO_LABEL: "no label", ANOTHER_LABEL: "another label", EMPTY_RECORD: "empty record"}
PATIENTS = "patient", "patients"
# Samples then share each record's text, where Arrow would copy it.
_SHARED_TEXT = pd.StringDtype("python", na_value=np.nan)


@dataclass(frozen=True, repr=False, eq=False)
class Cohort:
    """`patients` has `subject`, `label` (1 or 0) and `text`, sorted by id. `left_out` has `subject` and `reason`.

    If any patients belong together, `patients` also has `group`, a number. With `evidence`, they are questions.
    `leaks` and `kept` say why variables give the label away; the study has accepted those in `kept`. `absent` names
    the study's tables and variables that the data lack, and `undescribed` the variables that its codebook lacks.
    """

    patients: pd.DataFrame
    left_out: pd.DataFrame
    variables: Sequence[Values]
    leaks: Mapping[str, str]
    kept: Mapping[str, str]
    format: str = "ready-made"
    absent: Sequence[str] = ()
    undescribed: Sequence[str] = ()
    visits: Visits | None = None
    evidence: Evidence | None = None

    @classmethod
    def of(
        cls, subjects: pd.Series, labels: np.ndarray, variables: Sequence[Values], texts: list[str], keep: Sequence[str]
    ) -> Self:
        """`labels` runs over `subjects`, and is negative for those left out. The rest runs over the patients."""
        inside = labels >= 0
        patients = pd.DataFrame({"subject": subjects[inside].array, "label": labels[inside]})
        patients["text"] = pd.array(texts, dtype=_SHARED_TEXT)
        left_out = pd.DataFrame({"subject": subjects[~inside].array, "reason": [_REASONS[n] for n in labels[~inside]]})
        found, accepted = find_leaks(variables, labels[inside], patients["subject"]), set(map(fold, keep))
        kept = {name: reason for name, reason in found.items() if fold(name) in accepted}
        return cls(patients, left_out, variables, {name: found[name] for name in found if name not in kept}, kept)

    @property
    def dropped(self) -> dict[str, int]:
        """How many were left out, by reason."""
        counts = self.left_out["reason"].value_counts()
        return {reason: int(counts[reason]) for reason in _REASONS.values() if reason in counts}

    @property
    def class_sizes(self) -> tuple[int, int]:
        """How many are negative, and how many positive."""
        positive = int(self.patients["label"].sum())
        return len(self) - positive, positive

    @property
    def check(self) -> int:
        """A number that changes with any id, label or group, and is too short to give one away.

        It has up to 16 bits, and fewer in a small cohort: even to someone who knows every id and the classes' sizes,
        about 65,000 ways of labelling them fit it.
        """
        bits = min(max(math.comb(len(self), self.class_sizes[1]).bit_length() - 17, 0), 16)
        own = (self.patients[name].tolist() for name in ("label", "group") if name in self.patients)
        rows = sorted(zip(self.patients["subject"].str.casefold(), *own, strict=True))
        return int(hashlib.sha256(json.dumps(rows).encode()).hexdigest(), 16) % 2**bits

    @cached_property
    def numbers(self) -> dict[str, int]:
        """Each patient's place in order of id, by which a message can name them."""
        return {subject: number for number, subject in enumerate(self.patients["subject"], 1)}

    @property
    def words(self) -> tuple[str, str]:
        """What one of its units is called, and several."""
        return PATIENTS if self.evidence is None else ("question", "questions")

    @property
    def prevalence(self) -> float:
        return float(self.patients["label"].mean())

    def __len__(self) -> int:
        return len(self.patients)

    def __repr__(self) -> str:
        return f"Cohort({len(self)} {self.words[1]}, {self.patients['label'].sum()} positive)"


def require_both_classes(labels: np.ndarray, rule: str) -> None:
    for label, name in ((1, "positive"), (0, "negative")):
        if not (labels == label).any():
            raise InterpError(
                f"The {name} class is empty: no one with a record {rule}. Under [cohort], check what defines it."
            )
