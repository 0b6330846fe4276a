"""The self-contained `report.html`."""

import base64
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes

from interp.plots.style import png
from interp.report.tables import readable


@dataclass(frozen=True)
class Section:
    title: str
    caption: str
    plots: list[Callable[[Axes], object]]
    tables: list[pd.DataFrame]
    is_open: bool = False


def render_page(
    title: str,
    summary: dict[str, Any],
    sections: Iterable[Section],
    key: str = "Brackets and bands are 95% bootstrap intervals over patients.",
) -> str:
    environment = Environment(loader=PackageLoader("interp.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters["png"] = lambda draw: base64.b64encode(png(draw)).decode()
    environment.filters["readable"] = readable
    subject = summary.get("study") or summary.get("stimuli")
    title = f"{title}: {subject['name']}" if subject else title
    return environment.get_template("report.html.jinja").render(
        title=title, summary=summary, sections=sections, key=key
    )
