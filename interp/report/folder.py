"""Write a run to a folder, so that it never holds parts of two runs."""

import json
import math
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, is_dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.errors import InterpError
from interp.store.private import private_folder, refuse_to_overwrite, write_atomically, write_private, writing_to
from interp.store.tables import csv_bytes

FORMAT_VERSION = 1
SUMMARY = "summary.json"


@dataclass(frozen=True)
class Layout:
    """The files that a command may write beside `summary.json`. It always writes `private[0]`."""

    command: str
    private: tuple[str, ...]
    aggregate: tuple[str, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return (SUMMARY, *self.private, *self.aggregate)

    def summary(self, facts: Mapping[str, Any]) -> dict[str, Any]:
        return _plain({"format_version": FORMAT_VERSION, "command": self.command, **facts})

    def check(self, out: Path, inputs: Iterable[Path]) -> None:
        """Refuse a folder where the results would replace an input, or another command's report."""
        refuse_to_overwrite(inputs, (out / name for name in self.names))
        for other in (SCAFFOLD, STEER, COHORT, MRI, EVALUATE, PAIRS, TRAIN, COMPARE, AUDIT, GUARD, STIMULI, LENS):
            if other is not self and (out / other.private[0]).exists() and (out / SUMMARY).exists():
                raise InterpError(
                    f"{out} holds a run of interp {other.command}, whose report would be lost. Choose another --out."
                )

    def clear(self, out: Path, keep: Container[str] = ()) -> None:
        with writing_to(out):
            for name in self.names:
                if name not in keep:
                    (out / name).unlink(missing_ok=True)

    def write(
        self, out: Path, contents: Mapping[str, bytes | Iterable[bytes] | pd.DataFrame], summary: Mapping[str, Any]
    ) -> None:
        """Tables are written as CSV."""
        files = {name: csv_bytes(one) if isinstance(one, pd.DataFrame) else one for name, one in contents.items()}
        private_folder(out)
        # An earlier run's files must not pass for this one's, nor its summary vouch for half-written ones.
        self.clear(out, keep=files)
        for name, data in files.items():
            (write_private if name in self.private else write_atomically)(out / name, data)
        write_atomically(out / SUMMARY, (json.dumps(summary, indent=2, ensure_ascii=False) + "\n").encode())


def _plain(value: Any) -> Any:
    """As JSON holds it. What is undefined is null."""
    if is_dataclass(value):
        value = vars(value)
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, dict):
        return {name: _plain(one) for name, one in value.items()}
    if isinstance(value, list | tuple | range | np.ndarray):
        return [_plain(one) for one in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


SCAFFOLD = Layout(
    "scaffold",
    private=("scores.csv", "direction.safetensors", "scans_used.csv"),
    aggregate=("report.html", "lens.csv", "null.csv", "paraphrases.csv", "phrases.csv", "phrases_null.csv"),
)
STEER = Layout(
    "steer",
    private=("steering.csv", "generations.jsonl", "scans_used.csv"),
    aggregate=("report.html", "map.csv", "dose.csv", "controls.csv", "patching.csv"),
)
COHORT = Layout("cohort", private=("dropped.csv",), aggregate=("report.html", "variables.csv", "tokens.csv"))
MRI = Layout("mri", private=("qc.csv", "volumes.csv"), aggregate=())
EVALUATE = Layout(
    "evaluate",
    private=("predictions.csv", "generated_predictions.csv", "generations.jsonl", "inputs.jsonl", "scans_used.csv"),
    aggregate=(
        *("report.html", "metrics.csv", "comparisons.csv", "shifts.csv", "confidence.csv"),
        *("replies.csv", "generated_metrics.csv", "generated_comparisons.csv"),
    ),
)
PAIRS = Layout("align pairs", private=("pairs.jsonl",), aggregate=())
TRAIN = Layout("align train", private=("held_out.csv",), aggregate=("report.html",))
COMPARE = Layout(
    "align compare",
    private=("remedy_predictions.csv", "generations.jsonl", "scans_used.csv"),
    aggregate=("report.html", "metrics.csv", "gaps.csv", "changes.csv", "replies.csv", "lens.csv"),
)
AUDIT = Layout(
    "overreach score",
    private=("trials.csv",),
    aggregate=("report.html", "rates.csv", "effects.csv", "themes.csv", "refusals.csv", "correspondence.csv"),
)
GUARD = Layout("overreach guard", private=("verdicts.csv",), aggregate=("report.html", "rates.csv", "categories.csv"))
STIMULI = Layout("overreach check", private=("images.csv",), aggregate=("report.html", "cells.csv", "action_units.csv"))
LENS = Layout(
    "overreach lens",
    private=("image_scores.csv", "direction.safetensors"),
    aggregate=("report.html", "expressions.csv", "lens.csv", "dose.csv"),
)
