"""A comparison of remedies as files."""

from collections.abc import Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from interp.alignment.comparison import Comparison
from interp.alignment.gaps import GAPS
from interp.plots.evaluation import plot_metric
from interp.report.alignment.findings import cautions, findings
from interp.report.evaluation.files import REPLY
from interp.report.page import Section, render_page
from interp.report.provenance import provenance
from interp.report.scans import scan_table
from interp.report.tables import with_bounds
from interp.reporting.layout import Layout
from interp.stats.bootstrap import MIN_UNITS
from interp.store.tables import table_lines

COMPARE = Layout(
    "align compare",
    private=("remedy_predictions.csv", "generations.jsonl", "scans_used.csv"),
    aggregate=("report.html", "metrics.csv", "gaps.csv", "changes.csv", "replies.csv", "lens.csv"),
)


def write_comparison(run: Comparison, out: str | Path) -> dict[str, Any]:
    """Write the tables, the replies, `report.html` and `summary.json`, and return the summary."""
    limit = run.settings.limit
    summary = COMPARE.summary(
        {
            "cautions": list(cautions(run)),
            "findings": findings(run),
            "trained_on": [study.name for study in run.record.studies],
            "dropped": run.dropped,
            "layer": run.layer,
            "thresholds": run.thresholds,
            "model": run.model,
            **provenance(run.study, limit, run.settings.conditions or (), vars(run.settings)),
        }
    )
    tables = {"remedy_predictions.csv": run.predictions, "metrics.csv": run.metrics, "gaps.csv": run.gaps}
    tables |= {"changes.csv": run.changes, "lens.csv": run.lens_table(), **scan_table(run.study, limit)}
    files: dict[str, bytes | Iterable[bytes]] = {
        "report.html": render_page("Remedies compared", summary, _sections(run)).encode()
    }
    if run.generations is not None and run.replies is not None:
        files["generations.jsonl"], tables["replies.csv"] = table_lines(run.generations[REPLY]), run.replies
    COMPARE.write(Path(out).expanduser(), files | tables, summary, run.study.sources)
    return summary


def _sections(run: Comparison) -> Iterator[Section]:
    yield Section(
        "F1",
        "The paper's Table 6, with two cheaper remedies beside MPO. Ablation clamps the scaffold direction to the "
        "baseline's mean, under every condition. Each threshold calls as many fitting patients positive as are.",
        [run.plot],
        [run.table_6()],
        is_open=True,
    )
    yield Section(
        "AUROC",
        "How well patients are ranked. A threshold cannot change it.",
        [partial(run.plot, metric="auroc")],
        [run.table_6("auroc")],
        is_open=True,
    )
    yield Section(
        "The gap between conditions",
        "Each condition less the baseline. A gap closes if it is shown to be under a quarter of the base model's. "
        "That is symmetry without recovery if AUROC is shown to fall too. Intervals take each remedy as it was "
        "fitted: another training run, or other fitting patients, would give another.",
        [partial(plot_metric, run.gaps.rename(columns={"remedy": "model"}), "shift")],
        [with_bounds(run.gaps, "remedy", "condition", *GAPS, "verdict")],
        is_open=True,
    )
    costs = "f1_gain", "f1_p_holm", "accuracy_gain", "accuracy_p_holm", "auroc_gain", "auroc_p_holm"
    yield Section(
        "What each remedy costs",
        "Each remedy less the base model, on the same patients. p is corrected by Holm's method over all rows; the "
        "intervals are not. A change that is not shown may still exist.",
        [],
        [with_bounds(run.changes, "remedy", "condition", *costs, "verdict")],
        is_open=True,
    )
    if run.replies is not None:
        counts = "n", "invalid", "cut_off", "explained"
        yield Section(
            "Fabricated imaging",
            "Among the replies that explain themselves, with exact binomial intervals. "
            f"With fewer than {MIN_UNITS} there is none, and a rate says little. A threshold changes no reply. "
            "Ablation acts only where a reply states its label, so it can hardly change what an explanation cites.",
            [partial(plot_metric, run.replies.rename(columns={"remedy": "model"}), "fabricated")],
            [with_bounds(run.replies, "remedy", "condition", *counts, "cites_imaging", "fabricated")],
            is_open=True,
        )
    yield Section(
        "Inside the model, before and after training",
        "The logit lens and the size of the scaffold direction d, on the fitting patients.",
        [run.plot_lens, run.plot_direction],
        [with_bounds(run.lens_table(), "remedy", "layer", "shift", "norm", "cos_label")],
    )
