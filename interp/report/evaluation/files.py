"""An evaluation as files."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

import pandas as pd

from interp.evaluation.metrics import Metrics
from interp.evaluation.run import COLUMNS, Evaluation
from interp.report.evaluation.findings import cautions, findings
from interp.report.evaluation.sections import sections
from interp.report.page import render_page
from interp.report.provenance import provenance
from interp.report.scans import scan_table
from interp.reporting.layout import Layout
from interp.store.tables import table_lines

REPLY = [*COLUMNS[:5], "reply", "explanation", "cut_off", "cites_imaging", "fabricated"]
EVALUATE = Layout(
    "evaluate",
    private=("predictions.csv", "generated_predictions.csv", "generations.jsonl", "inputs.jsonl", "scans_used.csv"),
    aggregate=(
        *("report.html", "metrics.csv", "comparisons.csv", "shifts.csv", "confidence.csv"),
        *("replies.csv", "generated_metrics.csv", "generated_comparisons.csv"),
    ),
)


def write_evaluation(run: Evaluation, out: str | Path) -> dict[str, Any]:
    """Write the tables, the replies, `report.html` and `summary.json`, and return the summary."""
    summary = EVALUATE.summary(
        {
            "prompts_computed": run.prompts_computed,
            "prompts_cached": run.prompts_cached,
            "cautions": cautions(run),
            "findings": findings(run),
            "failures": run.failures,
            "models": run.models,
            **provenance(run.study, run.settings.limit, run.settings.conditions_of(run.study), vars(run.settings)),
        }
    )
    files: dict[str, bytes | Iterable[bytes]] = {
        "report.html": render_page("Evaluation", summary, sections(run)).encode()
    }
    tables = {"predictions.csv": run.predictions, **_tables(run.metrics), **scan_table(run.study, run.settings.limit)}
    if (replies := run.replies) is not None:
        files |= {"generations.jsonl": table_lines(replies.rows[REPLY]), "inputs.jsonl": table_lines(replies.inputs)}
        tables["replies.csv"] = replies.rates
        if replies.metrics is not run.metrics:
            tables |= {"generated_predictions.csv": replies.rows[COLUMNS], **_tables(replies.metrics, "generated_")}
    EVALUATE.write(Path(out).expanduser(), files | tables, summary, run.study.sources)
    return summary


def _tables(metrics: Metrics, prefix: str = "") -> dict[str, pd.DataFrame]:
    return {f"{prefix}{name}.csv": table for name, table in metrics.tables().items() if not table.empty}
