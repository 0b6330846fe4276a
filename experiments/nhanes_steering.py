"""The steering page's run: keep its aggregate results, which hold no patient's data, and draw its figures."""

import argparse
import shutil
from functools import partial
from pathlib import Path

import interp
from interp.plots.style import png
from interp.report.folder import STEER

ROOT = Path(__file__).parent.parent
NAME = "nhanes-depression-steer"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with the NHANES tables")
    study = interp.load_study("nhanes-depression", parser.parse_args().data)
    model = interp.load_model("HuggingFaceTB/SmolVLM-500M-Instruct", dtype="float32")
    captured = interp.capture(model, study, limit=100)
    direction = interp.scaffold_direction(captured, interp.logit_lens(captured).layer)
    run = interp.run_steering(model, study, direction)

    out, kept = ROOT / "runs" / NAME, ROOT / "experiments" / "results" / NAME
    interp.write_steering(run, out)
    kept.mkdir(parents=True, exist_ok=True)
    for name in ("summary.json", *STEER.aggregate):
        shutil.copyfile(out / name, kept / name)
    plots = {"controls": run.test.plot, "patching": partial(run.localisation.plot, lens_layer=run.lens.layer)}
    for name, plot in plots.items():
        (ROOT / "figures" / f"nhanes-depression-{name}.png").write_bytes(png(plot))


if __name__ == "__main__":
    main()
