"""A steering run as files."""

from pathlib import Path
from typing import Any

from interp.report.page import render_page
from interp.report.provenance import provenance
from interp.report.scans import scan_table
from interp.report.steering.findings import cautions, findings
from interp.report.steering.sections import sections
from interp.reporting.layout import Layout
from interp.scaffold.steer_run import SteerRun
from interp.store.tables import table_lines

STEER = Layout(
    "steer",
    private=("steering.csv", "generations.jsonl", "scans_used.csv"),
    aggregate=("report.html", "map.csv", "dose.csv", "controls.csv", "patching.csv"),
)


def write_steering(run: SteerRun, out: str | Path) -> dict[str, Any]:
    """Write the tables, the sample generations, `report.html` and `summary.json`, and return the summary."""
    summary = _summarise(run)
    files = {"report.html": render_page("Steering", summary, sections(run)).encode()}
    tables = {
        "steering.csv": run.steering.to_frame(),
        "map.csv": run.steering.means(),
        "dose.csv": run.steering.dose(),
        "controls.csv": run.test.to_frame(),
        **scan_table(run.study, run.direction.limit(run.settings.limit)),
    }
    if run.localisation is not None:
        tables["patching.csv"] = run.localisation.to_frame()
    if run.generations is not None:
        files["generations.jsonl"] = b"".join(table_lines(run.generations))
    STEER.write(Path(out).expanduser(), files | tables, summary, run.study.sources)
    return summary


def _summarise(run: SteerRun) -> dict[str, Any]:
    """Aggregates only."""
    direction, located, condition = run.direction, run.localisation, run.steering.swept.condition
    limit = direction.limit(run.settings.limit)
    about = {name: getattr(direction, name) for name in ("contrast", "method", "norm", "origin")}
    settings = vars(run.settings) | {"condition": condition, "limit": limit, "direction": about}
    settings |= {"layers": run.steering.layers, "strengths": run.steering.dose()["strength"].tolist()}
    return STEER.summary(
        {
            "layer": direction.layer,
            "lens_layer": run.lens.layer,
            "causal_layer": located and located.layer,
            "prompts_computed": run.prompts_computed,
            "prompts_cached": run.prompts_cached,
            "cautions": cautions(run),
            "findings": findings(run),
            "effect": run.test.effect,
            "sufficiency": run.test.sufficiency,
            "necessity": run.test.necessity,
            "baseline_coordinate": run.test.target,
            "slope": run.steering.slope,
            "last_layer_check": located and located.check,
            "model": run.model,
            **provenance(run.study, limit, [*direction.contrast, condition], settings),
        }
    )
