"""A run's summary on the terminal."""

import textwrap
from collections.abc import Mapping
from pathlib import Path
from typing import Any


def print_summary(summary: Mapping[str, Any], out: Path, file: str = "report.html") -> None:
    lines = [f"Caution: {caution}" for caution in summary["cautions"]]
    lines += [f"{topic}: {sentence}" for topic, sentence in summary["findings"].items()]
    print("\n".join(textwrap.fill(line, 100, subsequent_indent="  ") for line in lines))
    if "prompts_computed" in summary:
        print(f"Prompts: {summary['prompts_computed']} computed, {summary['prompts_cached']} from the store.")
    print(f"{Path(file).stem.capitalize()}: {out / file}")
