"""The manual's examples, and the model that they name."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[2] / "docs"
MODEL = "HuggingFaceTB/SmolVLM-500M-Instruct"


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text(encoding="utf-8"), re.DOTALL)
