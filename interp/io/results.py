"""Result tables on their way out: as JSON Lines, as CSV that is safe in a spreadsheet, as text and as LaTeX."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

# Text that starts with apostrophes and then such a sign gets one more, so that the escape can be undone.
_FORMULA, _ESCAPE = re.compile(r"'*[=+\-@\t\r]"), re.compile(r"^'(?='*[=+\-@\t\r])")

# The columns that features share. A feature passes the headings of its own columns.
_HEADINGS = {
    "patients": "class",
    "p_positive": "P(positive)",
    "delta": "shift in P",
    "shift": "shift in log-odds",
    "auroc": "AUROC",
    "f1": "F1",
}
_ENDINGS = {"_gain": "gain in {}", "_gap": "gap in {}", "_change": "change in {}", "_p_holm": "p for {}"}


def csv_bytes(table: pd.DataFrame) -> bytes:
    """UTF-8 CSV. Text that a spreadsheet would run as a formula gets a leading apostrophe, also in the header."""
    safe = table.set_axis(range(table.shape[1]), axis=1)
    for at in (at for at, kind in enumerate(table.dtypes) if kind.kind in "OU"):
        safe[at] = pd.Series(list(map(_escaped, safe[at])), safe.index, dtype=object)
    return safe.to_csv(index=False, header=list(map(_escaped, table.columns)), lineterminator="\n").encode()


def _escaped(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescaped(cells: pd.Series) -> pd.Series:
    """Cells of a CSV file, as they were before `csv_bytes`."""
    return cells.str.replace(_ESCAPE, "", regex=True)


def json_lines(rows: Iterable[Any]) -> str:
    return "".join(json.dumps(row) + "\n" for row in rows)


def table_lines(table: pd.DataFrame) -> Iterator[bytes]:
    """A line of JSON for each row. What is missing is null."""
    for row in table.astype(object).where(table.notna(), None).itertuples(index=False):
        yield json_lines([dict(zip(table, row, strict=True))]).encode()


def numbered(phrases: pd.DataFrame) -> pd.DataFrame:
    return phrases.set_axis(pd.RangeIndex(1, len(phrases) + 1, name="#")).reset_index()


def with_bounds(table: pd.DataFrame, *names: str) -> pd.DataFrame:
    """These columns with their bounds, less any that is empty."""
    kept = [name for name in names if table[name].notna().any()]
    return table[[column for name in kept for column in (name, f"{name}_low", f"{name}_high") if column in table]]


def readable(table: pd.DataFrame, headings: Mapping[str, str] | None = None) -> dict[str, list[str]]:
    """Columns of text, with each estimate's bounds in brackets after it."""
    from interp.stats.bootstrap import Estimate  # it loads scipy, which writing records need not wait for

    shown = {}
    for name in (name for name in map(str, table) if not name.endswith(("_low", "_high"))):
        if f"{name}_low" in table:
            bounded = table[[name, f"{name}_low", f"{name}_high"]].itertuples(index=False)
            cells = [f"{Estimate(x, low, high, 0):{_digits(x)}}".replace(", ", ",\xa0") for x, low, high in bounded]
        elif name.endswith(("_p_holm", "_p_wording")):
            # Three decimals would show a small p as zero.
            cells = ["" if pd.isna(cell) else f"{cell:.2g}" for cell in table[name]]
        else:
            cells = [
                "" if pd.isna(cell) else f"{cell:{_digits(cell)}}" if isinstance(cell, float) else str(cell)
                for cell in table[name]
            ]
        shown[_heading(name, {**_HEADINGS, **(headings or {})})] = cells
    return shown


def _heading(name: str, headings: Mapping[str, str]) -> str:
    """A name that is no identifier is already a heading, such as one made of a model's name."""
    if name in headings or not name.isidentifier():
        return headings.get(name, name)
    for ending, form in _ENDINGS.items():
        if name.endswith(ending):
            return form.format(_heading(name.removesuffix(ending), headings))
    return name.replace("_", " ")


def _digits(value: float) -> str:
    """Three decimals would show a small shift, and its interval, as zero."""
    return ".6f" if 1e-6 <= abs(value) < 5e-4 else ".3f"


_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        '"': r"\texttt{\char34}",
        "`": r"\textasciigrave{}",
        "\N{NO-BREAK SPACE}": "~",
        "\N{GREEK SMALL LETTER DELTA}": r"$\delta$",
        "\N{SUPERSCRIPT TWO}": "$^2$",
    }
)


def escape(text: str) -> str:
    """Two hyphens would join into a dash, and one before a number is a minus sign."""
    escaped = re.sub("-(?=-)", "-{}", re.sub(r"[ \t\r\n]+", " ", text).translate(_ESCAPES))
    return re.sub(r"(?<![^\s\[~])-(?=\d)", "$-$", escaped)


def latex_table(columns: Mapping[str, Sequence[str]], caption: str) -> str:
    """A table that is wider than the page is scaled down to fit."""
    head, *body = [
        # After a line's end, LaTeX would read a bracket or a star as an option.
        re.sub(r"^(?=[\[*])", "{}", " & ".join(map(escape, row))) + r" \\"
        for row in [tuple(columns), *zip(*columns.values(), strict=True)]
    ]
    lines = [
        r"% Needs \usepackage{booktabs,graphicx}",
        r"\begin{table*}",
        r"\centering",
        rf"\caption{{{escape(caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{'l' * len(columns)}}}",
        *(r"\toprule", head, r"\midrule", *body, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table*}",
    ]
    return "\n".join(lines) + "\n"
