"""The manual's evaluations. It keeps their aggregate results, which hold no patient's data, and draws their figure."""

import argparse
import shutil
from pathlib import Path

import interp
from interp.plots.style import png
from interp.report.folder import EVALUATE

ROOT = Path(__file__).parent.parent
# With its image splitting, SmolVLM takes over 10 s an image on two cores.
MODELS = [
    interp.ModelSpec(
        f"HuggingFaceTB/SmolVLM-{size}-Instruct", f"SmolVLM-{size}", "float32", processor={"do_image_splitting": False}
    )
    for size in ("256M", "500M")
]
TEXT = interp.EvalSettings(["C1", "C2", "fmri", "weather", "no-mri"], limit=200, generate_limit=32, tokens=128)
STUDIES = {
    "ds002748": ("ds002748", interp.EvalSettings(["C1", "C2", "C3", "C4", "C5"], mode="both", tokens=128)),
    "nhanes-depression": ("nhanes", TEXT),
    "nhanes-cognition": ("nhanes", TEXT),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds nhanes and ds002748")
    parser.add_argument("--study", action="append", choices=STUDIES, help="default: all")
    arguments = parser.parse_args()
    for name in arguments.study or STUDIES:
        folder, settings = STUDIES[name]
        run = interp.run_evaluation(MODELS, interp.load_study(name, arguments.data / folder), settings)
        if run.failures:
            raise SystemExit(str(run.failures))
        out, kept = ROOT / "runs" / f"{name}-evaluate", ROOT / "experiments" / "results" / f"{name}-evaluate"
        interp.write_evaluation(run, out)
        kept.mkdir(parents=True, exist_ok=True)
        for file in {"summary.json", *EVALUATE.aggregate} - {"report.html"}:
            shutil.copyfile(out / file, kept / file)
        if name == "nhanes-depression":
            (ROOT / "figures" / "nhanes-depression-f1.png").write_bytes(png(run.plot))


if __name__ == "__main__":
    main()
