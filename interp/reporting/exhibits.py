"""A command's list of plots and tables, and what it becomes: a run's page, and files for a paper."""

import hashlib
import io
import json
import re
import textwrap
from base64 import b64encode
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import matplotlib.style
import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine

from interp.io.results import csv_bytes, latex_table, readable
from interp.reporting.runs import Run
from interp.reporting.style import RC, Chart, figure_of, png

_KEY = "Brackets and bands are 95% bootstrap intervals over {units}."
_DPI = 200
_TITLE_WIDTH, _NOTE_WIDTH = 92, 128
_LINE_INCHES = 0.14


@dataclass(frozen=True)
class Section:
    """A heading on the page. Its `text` explains what follows, and does not repeat a caption.

    One that `leads` stands at the top, under the first finding, which is then the run's answer.
    """

    title: str
    text: str = ""
    is_open: bool = False
    leads: bool = False


@dataclass(frozen=True)
class Table:
    name: str
    caption: str
    rows: pd.DataFrame
    kinds = ("csv", "tex")

    def files(self, source: str, cautions: Sequence[str], headings: Mapping[str, str]) -> dict[str, bytes]:
        latex = latex_table(readable(self.filled(), headings), " ".join([f"{source}.", self.caption, *cautions]))
        return {f"{self.name}.csv": csv_bytes(self.rows.assign(source=source)), f"{self.name}.tex": latex.encode()}

    def filled(self) -> pd.DataFrame:
        """Without the columns that are empty. Bounds go with their estimate."""
        estimates = {name: str(name).removesuffix("_low").removesuffix("_high") for name in self.rows}
        is_filled = self.rows.notna().any().to_dict()
        return self.rows[[name for name, estimate in estimates.items() if is_filled.get(estimate, is_filled[name])]]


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

    def files(self, source: str, cautions: Sequence[str], headings: Mapping[str, str]) -> dict[str, bytes]:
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
Parts = Iterator[Section | Exhibit | Chart | pd.DataFrame]


@dataclass(frozen=True)
class Report:
    """All that a command shows of a run. The page has every one of its `parts`, and `interp figures` the exhibits.

    A bare chart or data frame is for the page alone. Yield it only `if run.frames`, which a stored run lacks, so that
    figures need neither its work nor its files. `headings` name columns, and `key` says what the intervals are.
    """

    command: str
    title: str
    parts: Callable[[Run], Parts]
    headings: Mapping[str, str]
    key: str

    def exhibits(self, run: Run) -> list[Exhibit]:
        return [one for one in self.parts(run) if isinstance(one, Exhibit)]

    def headings_of(self, run: Run) -> dict[str, str]:
        return {"n": run.units, **self.headings}

    def page(self, run: Run, about: Mapping[str, Any]) -> bytes:
        """`about` is how the run was made."""
        sections: list[tuple[Section, list, list]] = []
        for one in self.parts(run):
            caption = one.caption if isinstance(one, Exhibit) else ""
            if isinstance(one, Section):
                sections.append((one, [], []))
            elif isinstance(one, Table | pd.DataFrame):
                rows = one.filled() if isinstance(one, Table) else one
                sections[-1][2].append((caption, readable(rows, self.headings_of(run))))
            else:
                sections[-1][1].append((caption, b64encode(png(one.chart if isinstance(one, Plot) else one)).decode()))
        jinja = Environment(loader=PackageLoader("interp.reporting", "."), autoescape=True, undefined=StrictUndefined)
        title = f"{self.title}: {run.summary.subject.name}" if run.summary.subject else self.title
        shown = {"title": title, "key": self.key.format(units=run.resampled), "summary": run.summary, "about": about}
        return jinja.get_template("report.html.jinja").render(shown, sections=sections).encode()


def report(
    command: str, title: str, headings: Mapping[str, str] | None = None, key: str = _KEY
) -> Callable[[Callable[[Run], Parts]], Report]:
    """Make a function in a feature's `exhibits.py` the `Report` of a command. `interp figures` looks for it there."""
    return lambda parts: Report(command, title, parts, headings or {}, key)


def interval_key(table: pd.DataFrame, units: str, marks: str = "Bars") -> str:
    lows = table.filter(like="_low")
    if not lows.notna().any(axis=None):
        return f"There are too few {units} for intervals."
    lack = any((table[str(name).removesuffix("_low")].notna() & low.isna()).any() for name, low in lows.items())
    return f"{marks} are 95% intervals over {units}." + " An estimate without one rests on too few." * lack


def how_many(counts: pd.Series) -> str:
    least, most = counts.min(), counts.max()
    return f"{most:,}" if least == most else f"{least:,} to {most:,}"


def file_names(names: list[str]) -> list[str]:
    """Users' names as parts of files' names. They are numbered if that is needed to tell them apart."""
    plain = [re.sub("[^a-z0-9]+", "-", name.lower())[-40:].strip("-") for name in names]
    is_clear = all(plain) and len(set(plain)) == len(plain)
    return plain if is_clear else [f"{number}-{name}".rstrip("-") for number, name in enumerate(plain, 1)]
