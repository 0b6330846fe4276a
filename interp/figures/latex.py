"""A table of text as LaTeX, for the packages booktabs and graphicx."""

import re
from collections.abc import Mapping, Sequence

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
