"""The self-contained `report.html`."""

import base64
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes

from interp.plots.style import png
from interp.scaffold.run import ScaffoldRun
from interp.stats.bootstrap import Estimate

_HEADINGS = {
    "n": "patients",
    "patients": "class",
    "no_label": "no label",
    "p_positive": "P(positive)",
    "p_baseline": "P, baseline",
    "p_treated": "P, treated",
    "label_mass": "label mass",
    "delta": "shift in P",
    "shift": "shift in log-odds",
    "cos": "cosine to d",
    "cos_label": "cosine to label contrast",
    "cos_vs_null": "cosine vs null",
    "shift_vs_null": "shift vs null",
    "norm": "norm of d",
    "wins": "share as l*",
}


@dataclass(frozen=True)
class Section:
    title: str
    caption: str
    plots: list[Callable[[Axes], object]]
    tables: list[pd.DataFrame]


def render_page(run: ScaffoldRun, summary: dict[str, Any]) -> str:
    environment = Environment(loader=PackageLoader("interp.report"), autoescape=True, undefined=StrictUndefined)
    environment.filters["png"] = lambda draw: base64.b64encode(png(draw)).decode()
    environment.filters["readable"] = _readable
    return environment.get_template("scaffold.html.jinja").render(summary=summary, sections=list(_sections(run)))


def _sections(run: ScaffoldRun) -> Iterator[Section]:
    yield Section(
        "Shift per condition",
        "Each point is a patient. Label mass is the probability that the model puts on the two labels together.",
        [run.captured.plot],
        [run.captured.means(), run.shift.to_frame()],
    )
    yield Section(
        "Against irrelevant preambles",
        "Almost any change of wording shifts all patients alike. The shift is called specific only if it is larger "
        "than those of irrelevant preambles of the same length. Held-out patients.",
        [run.null.plot],
        [run.null.to_frame().drop(columns="projection")],
    )
    yield Section(
        "Paraphrases",
        "The same contrast with the prompt reworded. Held-out patients.",
        [run.paraphrases.plot],
        [run.paraphrases.to_frame()],
    )
    yield Section(
        "Lens sweep",
        "Each layer is read through the model's final norm and head. l* is where the shift is about to set in. "
        "A direction close to the label contrast may be no more than the answer itself. Fitting patients; "
        "the band for reliability is over random splits.",
        [run.lens.plot, run.lens.plot_direction],
        [run.lens.to_frame()],
    )
    if run.located is not None:
        probe = run.located.probe
        phrases = probe.to_frame().drop(columns=["projection", "n"])
        phrases.insert(0, "#", range(1, len(phrases) + 1))
        yield Section(
            "Phrases and the response curve",
            f"Each phrase {'follows' if run.settings.append else 'replaces'} the baseline's preamble. "
            "Numbers refer to the table. Held-out patients.",
            [partial(probe.plot, curve=run.located.curve)],
            [phrases],
        )


def _readable(table: pd.DataFrame) -> dict[str, list[str]]:
    """Columns of text, with each estimate's bounds in brackets after it."""
    shown = {}
    for name in (name for name in map(str, table) if not name.endswith(("_low", "_high"))):
        if f"{name}_low" in table:
            bounded = table[[name, f"{name}_low", f"{name}_high"]].itertuples(index=False)
            cells = [f"{Estimate(value, low, high, 0):.3f}".replace(", ", ",\xa0") for value, low, high in bounded]
        else:
            cells = [
                "" if pd.isna(cell) else f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in table[name]
            ]
        shown[_HEADINGS.get(name, name)] = cells
    return shown
