"""An evaluation as files."""

import json
import logging
from collections.abc import Iterable
from itertools import count
from pathlib import Path
from typing import Any

import pandas as pd

from interp.evaluation.metrics import Metrics
from interp.evaluation.run import COLUMNS, Evaluation
from interp.report.evaluation.findings import cautions, findings
from interp.report.evaluation.sections import sections
from interp.report.folder import EVALUATE
from interp.report.page import render_page
from interp.report.provenance import provenance
from interp.report.scans import scan_table
from interp.store.private import private_folder, writing_to
from interp.store.tables import table_lines

REPLY = [*COLUMNS[:5], "reply", "explanation", "cut_off", "cites_imaging", "fabricated"]

log = logging.getLogger(__name__)


def write_evaluation(run: Evaluation, out: str | Path) -> dict[str, Any]:
    """Write the tables, the replies, `report.html` and `summary.json`, and return the summary."""
    out = Path(out).expanduser()
    EVALUATE.check(out, run.study.sources)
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
    _keep_what_would_be_lost(out, run)
    EVALUATE.write(out, files | tables, summary)
    return summary


def _keep_what_would_be_lost(out: Path, run: Evaluation) -> None:
    """The store's results cannot be read without their model. So a run that has one which now fails is moved aside."""
    try:
        earlier = json.loads((out / "summary.json").read_bytes())["models"]
    except (OSError, ValueError, KeyError):
        return
    if any(model in earlier for model in run.failures):
        aside = next(path for number in count(1) if not (path := out / f"earlier-{number}").exists())
        private_folder(aside)
        with writing_to(out):
            for name in EVALUATE.names:
                if (out / name).exists():
                    (out / name).rename(aside / name)
        log.warning("The last run has results of a model that now failed. It is kept in %s.", aside)


def _tables(metrics: Metrics, prefix: str = "") -> dict[str, pd.DataFrame]:
    return {f"{prefix}{name}.csv": table for name, table in metrics.tables().items() if not table.empty}
