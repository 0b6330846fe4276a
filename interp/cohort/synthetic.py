"""The demo's cohort. Every value is synthetic: drawn from a seeded generator, and about no one."""

import numpy as np
import pandas as pd

from interp.io.tables import Table

_PATIENTS = 40


def synthetic_table() -> Table:
    """Half are cases, who tend to sleep less, rate their health lower and be out of work."""
    random = np.random.RandomState(0)  # unlike Generator, its stream is frozen across numpy versions
    case = np.arange(_PATIENTS) % 2
    health = np.clip(np.rint(random.normal(2.2 - 0.9 * case, 0.9)), 0, 3).astype(int)
    columns = {
        "id": [f"synthetic-{number:02d}" for number in range(1, _PATIENTS + 1)],
        "group": np.where(case, "case", "control"),
        "Sex": random.choice(["female", "male"], _PATIENTS),
        "General health": np.array(["poor", "fair", "good", "excellent"])[health],
        "Employed": np.where(random.rand(_PATIENTS) < 0.8 - 0.35 * case, "yes", "no"),
        "Hours of sleep": np.clip(np.rint(random.normal(7.3 - 1.3 * case, 1.1)), 3, 10).astype(int),
        "Age": random.randint(19, 76, _PATIENTS),
    }
    return Table("the synthetic cohort", pd.DataFrame(columns).astype("str"))
