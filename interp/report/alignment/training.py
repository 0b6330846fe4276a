"""A finished training as files, beside its adapter."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from interp.alignment.folder import REPORT
from interp.alignment.pairs import HELD_OUT
from interp.alignment.settings import TERMS
from interp.alignment.training import Training
from interp.report.alignment.pairs import synthetic_caution
from interp.report.page import Section, render_page
from interp.report.versions import versions
from interp.stats.bootstrap import MIN_UNITS


def write_training(training: Training) -> dict[str, Any]:
    """Write `held_out.csv`, `report.html` and `summary.json` to the adapter's folder, and return the summary."""
    out, record = Path(training.folder), training.record
    summary = REPORT.summary(
        {
            "cautions": [*synthetic_caution(record.studies), *_cautions(training)],
            "findings": _findings(training),
            "held_out": training.estimates(),
            "model": record.model,
            "study": {
                "name": ", ".join(study.name for study in record.studies),
                "pairs": training.pairs,
                "patients": len(record.patients),
                "held_out_pairs": len(training.held_out),
            },
            "settings": record.settings,
            "versions": versions("torch", "transformers", "trl", "peft"),
        }
    )
    epochs = training.log[training.log["split"] == HELD_OUT]
    shown = (training.log if epochs.empty else epochs)[["step", "split", "loss", *TERMS, "margin", "wins"]]
    section = Section(
        "Training",
        "The loss is the weighted sum of its three terms. The margin is \N{GREEK SMALL LETTER BETA} times the gain in "
        "log-probability of the chosen reply, less that of the rejected one. Both gains are over the base model, so "
        "it starts at 0.",
        [training.plot, training.plot_margin],
        [shown.rename(columns={"wins": "share with a positive margin"})],
    )
    page = render_page("MPO training", summary, [section]).encode()
    REPORT.write(out, {"held_out.csv": training.held_out, "report.html": page}, summary)
    return summary


def _findings(training: Training) -> dict[str, str]:
    steps = training.log["step"].max()
    found = {"Training": f"{steps:,} steps on {training.pairs:,} pairs of {len(training.record.patients):,} patients."}
    if held := training.estimates():
        margins = training.held_out["margin"]
        found["Held out"] = (
            f"Over {held['margin'].n:,} patients, the margin went from 0 to {held['margin']:+.2f}. It is positive in "
            f"{(margins > 0).sum():,} of {len(margins):,} pairs. The log-probability of the chosen reply changed by "
            f"{held['chosen']:+.1f}, and that of the rejected one by {held['rejected']:+.1f}."
        )
    return found | {"Next": "A margin says nothing about diagnosis. For that, run interp align compare."}


def _cautions(training: Training) -> Iterator[str]:
    held, settings = training.estimates(), training.settings
    if settings.steps(training.pairs) <= settings.warmup_steps:
        yield "Training ended during its warm-up, below the full learning rate. Lower --warmup-steps."
    if not held:
        yield "No pair was held out, so nothing shows whether the preference carries over to other patients."
    elif held["margin"].n < MIN_UNITS:
        yield f"With fewer than {MIN_UNITS} held-out patients, the margin has no interval."
