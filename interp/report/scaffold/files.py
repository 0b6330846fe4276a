"""A scaffold run as files."""

from pathlib import Path
from typing import Any

from interp.report.page import render_page
from interp.report.scaffold.sections import sections
from interp.report.scaffold.summary import summarise
from interp.report.scans import scan_table
from interp.reporting.layout import Layout
from interp.scaffold.run import ScaffoldRun, Settings
from interp.study.study import Study

SCAFFOLD = Layout(
    "scaffold",
    private=("scores.csv", "direction.safetensors", "scans_used.csv"),
    aggregate=("report.html", "lens.csv", "null.csv", "paraphrases.csv", "phrases.csv", "phrases_null.csv"),
    single=("direction.safetensors",),
)


def write_run(run: ScaffoldRun, out: str | Path) -> dict[str, Any]:
    """Write the tables, the direction, `report.html` and `summary.json`, and return the summary."""
    summary = SCAFFOLD.summary(summarise(run))
    files = {"report.html": render_page("Scaffold effect", summary, sections(run)).encode()}
    tables = {
        "scores.csv": run.captured.to_frame(),
        "lens.csv": run.lens.to_frame(),
        "null.csv": run.null.to_frame(),
        "paraphrases.csv": run.paraphrases.to_frame(),
        **scan_table(run.study, run.settings.limit),
    }
    if run.located is not None:
        tables |= {"phrases.csv": run.located.probe.to_frame(), "phrases_null.csv": run.located.probe.null_frame()}
        files["direction.safetensors"] = run.located.direction.to_bytes()
    SCAFFOLD.write(Path(out).expanduser(), files | tables, summary, inputs_of(run.study, run.settings))
    return summary


def inputs_of(study: Study, settings: Settings) -> list[Path]:
    phrases = [Path(settings.phrases).expanduser()] if isinstance(settings.phrases, str | Path) else []
    return [*study.sources, *phrases]
