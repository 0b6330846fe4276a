"""The README's run: keep its aggregate results, which hold no patient's data, and draw its figure."""

import argparse
import shutil
from functools import partial
from pathlib import Path

import interp
from interp.plots.style import png

ROOT = Path(__file__).parent.parent
AGGREGATES = ("summary.json", "lens.csv", "null.csv", "paraphrases.csv", "phrases.csv", "phrases_null.csv")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="the folder with the NHANES tables")
    study = interp.load_study("nhanes-depression", parser.parse_args().data)
    model = interp.load_model("HuggingFaceTB/SmolVLM-500M-Instruct", dtype="bfloat16")
    run = interp.run_scaffold(model, study, interp.Settings(limit=100))

    out, kept = ROOT / "runs" / study.name, ROOT / "experiments" / "results" / study.name
    interp.write_run(run, out)
    if run.located is None:
        raise SystemExit(f"There is no effect to locate, so no figure to draw. See {out}.")
    kept.mkdir(parents=True, exist_ok=True)
    for name in AGGREGATES:
        shutil.copyfile(out / name, kept / name)
    exact = interp.capture(interp.load_model(model.name, dtype="float32"), study, limit=100)
    interp.confidence_shift(exact).to_frame().to_csv(kept / "shift_float32.csv", index=False)
    interp.logit_lens(exact).to_frame().to_csv(kept / "lens_float32.csv", index=False)
    figure = png(partial(run.located.probe.plot, curve=run.located.curve))
    (ROOT / "figures" / "nhanes-depression-phrases.png").write_bytes(figure)


if __name__ == "__main__":
    main()
