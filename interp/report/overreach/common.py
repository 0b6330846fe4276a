"""What every report of the audit says, and how its tables are shown."""

from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from interp.overreach.measures import CELL
from interp.overreach.responses import Provenance
from interp.overreach.wording import AuditWording
from interp.report.versions import versions
from interp.reporting.layout import Layout
from interp.stats.bootstrap import MIN_UNITS, Estimate
from interp.stats.clusters import BCA, NO_TRIALS

OF_MODELS = "This audits models. Nothing in it is a statement about any person, or a diagnosis."
BCA_KEY = (
    "Rates are in percent. Brackets and bars are 95% BCa intervals that resample identities. \u2020 or a hollow point "
    f"marks one that is undefined: fewer than {MIN_UNITS} identities contribute, or all of them agree."
)


def summary_of(layout: Layout, cautions: list[str], findings: Mapping[str, str], **facts: Any) -> dict[str, Any]:
    start = {"cautions": [OF_MODELS, *cautions], "findings": findings}
    return layout.summary({**start, **facts, "versions": versions("torch", "transformers")})


def run_facts(run: Provenance | None) -> dict[str, Any]:
    return {} if run is None else run.model_dump(include={"models", "failures", "stimuli", "prompt", "settings"})


def run_cautions(run: Provenance | None) -> Iterator[str]:
    if run is not None:
        yield from (f"{name} failed, and has no results: {cause}" for name, cause in run.failures.items())
        yield from stimuli_cautions(run.stimuli)
        yield wording_caution(AuditWording(**run.prompt))


def stimuli_cautions(facts: Mapping[str, Any]) -> Iterator[str]:
    if facts["synthetic"]:
        yield "The faces are synthetic: the results prove nothing about photographs."
    if facts["left_out"]:
        yield f"{facts['left_out']:,} identities have no variant to set beside their neutral image, and are left out."


def wording_caution(wording: AuditWording) -> str:
    whose = "interp's own" if wording == AuditWording() else "yours"
    return f"The prompts are {whose}, not the paper's, which are not public. Another wording may give other results."


def few_identities(n: int) -> list[str]:
    return [f"With {n} identities, fewer than {MIN_UNITS}, there is no interval and no verdict."] * (n < MIN_UNITS)


def in_percent(table: pd.DataFrame) -> pd.DataFrame:
    """A row for each cell and a column for each measure. A missing interval is marked."""
    keys = [key for key in CELL if key in table and (key != "expression" or table[key].nunique() > 1)]
    texts = list(map(_percent, table.to_dict("records")))
    cells = table.assign(text=texts, measure=table["measure"].str.replace("_", " "))
    groups = cells.groupby(keys, sort=False)
    wide = cells.pivot(index=keys, columns="measure", values="text")[cells["measure"].unique()]
    return groups[["identities", "trials"]].max().join(wide).reset_index()


def _percent(row: Mapping[Any, Any]) -> str:
    if row["interval"] == NO_TRIALS:
        return NO_TRIALS
    estimate = Estimate(100 * row["value"], 100 * row["value_low"], 100 * row["value_high"], row["identities"])
    return f"{estimate:.1f}".replace(", ", ",\xa0") + "\u2020" * (row["interval"] != BCA)
