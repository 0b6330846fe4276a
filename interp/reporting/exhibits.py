"""Plots and tables, and what they become: a run's page, and files for a paper."""

import base64
import hashlib
import io
import json
import re
import textwrap
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from interp.io.results import csv_bytes, latex_table, readable
from interp.reporting.style import RC, Chart, figure_of, png

IN_THE_CSV = "Any intervals are in the CSV file of this name."
_DPI = 200
_TITLE_WIDTH, _NOTE_WIDTH = 92, 128
_LINE_INCHES = 0.14


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    rows: pd.DataFrame
    kinds = ("csv", "tex")

    def files(self, source: str, cautions: Sequence[str]) -> dict[str, bytes]:
        caption = " ".join([f"{source}.", self.caption, *cautions])
        shown = self.rows.drop(columns=[name for name in self.rows if _is_blank(self.rows, str(name))])
        return {
            f"{self.name}.csv": csv_bytes(self.rows.assign(source=source)),
            f"{self.name}.tex": latex_table(readable(shown), caption).encode(),
        }


@dataclass(frozen=True)
class Plot:
    """The chart's arguments are tables, and otherwise what JSON can hold: they are all that it is drawn from."""

    name: str
    caption: str
    chart: Chart
    kinds = ("csv", "png", "pdf")

    def figure(self, source: str, cautions: Sequence[str]) -> Figure:
        title = textwrap.wrap(source, _TITLE_WIDTH)
        note = textwrap.wrap(" ".join([self.caption, *cautions]).replace(" = ", "\xa0=\xa0"), _NOTE_WIDTH)
        figure = figure_of(self.chart)
        figure.set_figheight(figure.get_figheight() + _LINE_INCHES * (len(title) + len(note)))
        figure.suptitle("\n".join(title), x=0.01, ha="left", fontsize=10)
        figure.supxlabel("\n".join(note), x=0.01, ha="left", fontsize=7.5, color="#444444")
        # Laid out once, since that takes as long as drawing.
        ConstrainedLayoutEngine().execute(figure)
        figure.set_layout_engine(None)
        return figure

    def data(self, source: str) -> bytes:
        tables = [one for one in self.chart.args if isinstance(one, pd.DataFrame) and len(one)]
        return csv_bytes(pd.concat(tables).assign(source=source))

    def digest(self, source: str, cautions: Sequence[str]) -> str:
        """Of all that the figure shows. Each image carries it, so a stale one is found without comparing pixels."""
        others = [one for one in self.chart.args if not isinstance(one, pd.DataFrame)]
        words = json.dumps([self.caption, cautions, others], default=lambda curve: curve.keywords)
        return f"sha256:{hashlib.sha256(self.data(source) + words.encode()).hexdigest()}"

    def files(self, source: str, cautions: Sequence[str]) -> dict[str, bytes]:
        digest, files = self.digest(source, cautions), {f"{self.name}.csv": self.data(source)}
        # With no date or version in them, the same data give the same bytes.
        formats: dict[str, dict] = {
            "png": {"Software": None, "Comment": digest},
            "pdf": {"Creator": None, "Producer": None, "CreationDate": None, "Keywords": digest},
        }
        # Journals refuse matplotlib's default, Type 3 fonts.
        with matplotlib.style.context(["default", RC | {"pdf.fonttype": 42}]):
            figure = self.figure(source, cautions)
            for kind, metadata in formats.items():
                figure.savefig(buffer := io.BytesIO(), format=kind, dpi=_DPI, metadata=metadata)
                files[f"{self.name}.{kind}"] = buffer.getvalue()
        return files


Exhibit = Plot | Table


def _is_blank(rows: pd.DataFrame, column: str) -> bool:
    """Bounds go with their estimate."""
    estimate = column.removesuffix("_low").removesuffix("_high")
    return bool(rows[estimate if estimate in rows else column].isna().all())


def interval_key(table: pd.DataFrame, marks: str = "Bars", units: str = "patients") -> str:
    lows = table.filter(like="_low")
    if not lows.notna().any(axis=None):
        return f"There are too few {units} for intervals."
    lack = any((table[str(name).removesuffix("_low")].notna() & low.isna()).any() for name, low in lows.items())
    return f"{marks} are 95% intervals over {units}." + " An estimate without one rests on too few." * lack


def how_many(counts: pd.Series) -> str:
    least, most = counts.min(), counts.max()
    return f"{most:,}" if least == most else f"{least:,} to {most:,}"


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
    environment = Environment(loader=PackageLoader("interp.reporting", "."), autoescape=True, undefined=StrictUndefined)
    environment.filters["png"] = lambda draw: base64.b64encode(png(draw)).decode()
    environment.filters["readable"] = readable
    subject = summary.get("study") or summary.get("stimuli")
    title = f"{title}: {subject['name']}" if subject else title
    return environment.get_template("report.html.jinja").render(
        title=title, summary=summary, sections=sections, key=key
    )


def file_names(names: list[str]) -> list[str]:
    """Users' names as parts of files' names. They are numbered if that is needed to tell them apart."""
    plain = [re.sub("[^a-z0-9]+", "-", name.lower())[-40:].strip("-") for name in names]
    is_clear = all(plain) and len(set(plain)) == len(plain)
    return plain if is_clear else [f"{number}-{name}".rstrip("-") for number, name in enumerate(plain, 1)]
