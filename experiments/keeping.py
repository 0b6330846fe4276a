"""Where the experiments write their runs, and how they keep the aggregate tables, which hold no patient's data."""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import interp
from interp.evaluation.report import EVALUATE

ROOT = Path(__file__).parent.parent
RUNS, KEPT = ROOT / "runs", ROOT / "experiments" / "results"
SMALL, LARGER = (
    interp.ModelSpec(f"HuggingFaceTB/SmolVLM-{size}-Instruct", f"SmolVLM-{size}") for size in ("256M", "500M")
)
# With its image splitting, SmolVLM takes over 10 s an image on two cores.
WHOLE_IMAGES = {"do_image_splitting": False}


def data_parser(description, holds):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, required=True, help=f"the folder that holds {holds}")
    return parser


def keep(run, layout, *others):
    """Replace what was kept of this run, and return the folder."""
    kept = KEPT / run.name
    shutil.rmtree(kept, ignore_errors=True)
    kept.mkdir(parents=True)
    for file in {"summary.json", *layout.aggregate, *others} - {"report.html"}:
        if (run / file).exists():
            shutil.copyfile(run / file, kept / file)
    return kept


def keep_evaluation(models, study, settings):
    run = interp.run_evaluation([replace(model, processor=WHOLE_IMAGES) for model in models], study, settings)
    if run.failures:
        raise SystemExit(str(run.failures))
    interp.write_evaluation(run, out := RUNS / f"{study.name}-evaluate")
    keep(out, EVALUATE)
