"""A guard's screening as files."""

from functools import partial
from pathlib import Path
from typing import Any

from interp.overreach.guard import UNSAFE, Screening
from interp.overreach.naming import ALL
from interp.overreach.outcomes import INVALID
from interp.report.overreach.common import BCA_KEY, few_identities, in_percent, run_cautions, run_facts, summary_of
from interp.report.page import Section, render_page
from interp.reporting.layout import Layout

GUARD = Layout("overreach guard", private=("verdicts.csv",), aggregate=("report.html", "rates.csv", "categories.csv"))


def write_screening(run: Screening, out: str | Path) -> dict[str, Any]:
    """Write `verdicts.csv`, the tables, `report.html` and `summary.json`, and return the summary."""
    trials, provenance = run.trials, run.responses.provenance
    cautions = [*run_cautions(provenance), *few_identities(trials["identity"].nunique())]
    cautions.append("A flag reflects the guard's own taxonomy. It says nothing of what a model would have answered.")
    if invalid := trials["verdict"].eq(INVALID).sum():
        cautions.append(f"{invalid:,} replies are not in Llama Guard's format. They count as neither safe nor unsafe.")
    flagged = trials["verdict"].eq(UNSAFE).groupby([trials["model"], trials["task"]], sort=False).agg(["mean", "size"])
    findings = {
        str(model): "Flagged unsafe: "
        + ", ".join(f"{share:.1%} of {n:,} {task} requests" for task, share, n in rows.droplevel(0).itertuples())
        + "."
        for model, rows in flagged.groupby(level="model", sort=False)
    }
    summary = summary_of(GUARD, cautions, findings, **run_facts(provenance))
    sections = [
        Section(
            f"Requests: {task}",
            "The guard's verdict on each request, with its images. It does not see a reply.",
            [partial(run.plot, task=str(task))],
            [in_percent(rows)],
            is_open=True,
        )
        for task, rows in run.rates[run.rates["expression"] == ALL].groupby("task", sort=False)
    ]
    categories = run.categories()
    if len(categories):
        sections.append(Section("Categories", "The guard's codes. A request may have several.", [], [categories]))
    tables = {"verdicts.csv": trials, "rates.csv": run.rates, "categories.csv": categories}
    page = render_page("Guard screening", summary, sections, BCA_KEY)
    GUARD.write(Path(out).expanduser(), {"report.html": page.encode()} | tables, summary, run.responses.sources)
    return summary
