"""Write a run to a folder."""

import json
from pathlib import Path
from typing import Any

import pandas as pd

from interp.report.page import render_page
from interp.report.summary import summarise
from interp.scaffold.run import ScaffoldRun, Settings
from interp.store.private import private_folder, refuse_to_overwrite, write_atomically, write_private, writing_to
from interp.store.tables import csv_bytes
from interp.study.study import Study

_FILES = ("scores.csv", "lens.csv", "null.csv", "paraphrases.csv", "report.html", "summary.json")
_LOCATED_FILES = ("phrases.csv", "phrases_null.csv", "direction.safetensors")


def write_run(run: ScaffoldRun, out: str | Path) -> dict[str, Any]:
    """Write the tables, the direction, `report.html` and `summary.json`, and return the summary."""
    out = Path(out).expanduser()
    check_inputs_survive(run.study, run.settings, out)
    summary = summarise(run)
    page = render_page(run, summary)
    tables: dict[str, pd.DataFrame] = {
        "lens.csv": run.lens.to_frame(),
        "null.csv": run.null.to_frame(),
        "paraphrases.csv": run.paraphrases.to_frame(),
    }
    private_folder(out)
    # An earlier run's direction must not pass for this one's, nor its summary vouch for half-written files.
    with writing_to(out):
        for name in ("summary.json", *(() if run.located else _LOCATED_FILES)):
            (out / name).unlink(missing_ok=True)
    if run.located is not None:
        tables |= {"phrases.csv": run.located.probe.to_frame(), "phrases_null.csv": run.located.probe.null_frame()}
        run.located.direction.save(out / "direction.safetensors")
    write_private(out / "scores.csv", csv_bytes(run.captured.to_frame()))
    for name, table in tables.items():
        write_atomically(out / name, csv_bytes(table))
    write_atomically(out / "report.html", page.encode())
    write_atomically(out / "summary.json", (json.dumps(summary, indent=2, ensure_ascii=False) + "\n").encode())
    return summary


def check_inputs_survive(study: Study, settings: Settings, out: Path) -> None:
    phrases = [Path(settings.phrases)] if isinstance(settings.phrases, str | Path) else []
    refuse_to_overwrite([*study.sources, *phrases], (out / name for name in (*_FILES, *_LOCATED_FILES)))
