"""A cohort's overview as sentences and files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from interp.errors import InterpError, some
from interp.overview.overview import Overview
from interp.reporting.exhibits import Section, render_page
from interp.reporting.layout import Layout
from interp.reporting.summary import versions
from interp.study.imaging import Imaging
from interp.study.provenance import study_cautions, study_facts

COHORT = Layout("cohort", private=("dropped.csv",), aggregate=("report.html", "variables.csv", "tokens.csv"))
_NAMED = 5


def write_overview(overview: Overview, out: str | Path, cautions: Sequence[str] = ()) -> dict[str, Any]:
    """Write the tables, `report.html` and `summary.json`, and return the summary."""
    study = overview.study
    tables = {"dropped.csv": study.cohort.left_out, "variables.csv": overview.to_frame()}
    if overview.tokens is not None:
        tables["tokens.csv"] = overview.length_counts()
    summary = COHORT.summary(
        {
            "cautions": [*_cautions(overview), *cautions],
            "findings": dict(_findings(overview)),
            "positive": overview.labels.sum(),
            "negative": (1 - overview.labels).sum(),
            "leaks": study.cohort.leaks,
            "baseline": {"auroc": overview.auroc, "f1": overview.f1},
            "tokens": None if overview.tokens is None else overview.lengths().to_dict("records"),
            "study": study_facts(study),
            "settings": {"seed": study.split.seed, "folds": overview.folds, "tokenizer": overview.tokenizer},
            "versions": versions("pandas", "scikit-learn"),
        }
    )
    files = {"report.html": render_page("Cohort", summary, _sections(overview)).encode()}
    COHORT.write(Path(out).expanduser(), files | tables, summary, study.sources)
    return summary


def _cautions(overview: Overview) -> Iterator[str]:
    cohort = overview.study.cohort
    if cohort.leaks:
        yield f"No other command runs this study until it excludes or keeps {some(list(cohort.leaks))}."
    yield from study_cautions(overview.study)
    if cohort.absent:
        yield f"The data lack {some(cohort.absent)}."


def _findings(overview: Overview) -> Iterator[tuple[str, str]]:
    study, cohort, variables = overview.study, overview.study.cohort, overview.variables
    positives = int(overview.labels.sum())
    yield (
        "Classes",
        f"{len(cohort):,} patients: {positives:,} {study.answers.positive[0]} ({cohort.prevalence:.1%}) and "
        f"{len(cohort) - positives:,} {study.answers.negative[0]}.",
    )
    dropped = ", ".join(
        f"{count:,} with {reason.replace('empty', 'an empty')}" for reason, count in cohort.dropped.items()
    )
    yield "Dropped", f"{dropped}. Their ids are in dropped.csv." if dropped else "No one."

    if study.imaging is not None:
        yield "Scans", _scans(study.imaging)

    yield "Missing", _missing(variables.set_index("variable"), len(cohort))
    best = variables.set_index("variable")["auroc"].dropna().nlargest(_NAMED)
    yield (
        "Most predictive",
        "By AUROC: " + (", ".join(f"{name} {area:.2f}" for name, area in best.items()) or "none") + ".",
    )
    leaks = "; ".join(f"{name} {reason}" for name, reason in {**cohort.leaks, **cohort.kept}.items())
    yield (
        "Leaks",
        f"{leaks}." if leaks else "None found. Each variable is checked alone, and a small cohort can hide one.",
    )
    if overview.folds:
        chance = 2 * cohort.prevalence / (1 + cohort.prevalence)
        yield (
            "Baseline",
            f"Logistic regression on all variables, in {overview.folds} folds, has an AUROC of {overview.auroc:.2f} "
            f"and a positive-class F1 of {overview.f1:.2f}. Always answering positive has an F1 of {chance:.2f}.",
        )
    else:
        yield "Baseline", "None: cross-validation takes two patients of each class."
    if overview.tokens is not None:
        ranges = " and ".join(
            f"{row['median']:,.0f} ({row['min']:,.0f} to {row['max']:,.0f}) for {row['class']}"
            for row in overview.lengths().to_dict("records")
        )
        yield "Tokens", f"The median record has {ranges}. Length alone has an AUROC of {overview.length_auroc:.2f}."


def _missing(variables: pd.DataFrame, patients: int) -> str:
    missing = 1 - variables["n"] / patients
    most = ", ".join(f"{name} ({share:.1%})" for name, share in missing[missing > 0].nlargest(_NAMED).items())
    text = f"{missing.mean() if len(missing) else 0:.1%} of the values of {len(missing)} variables."
    text += f" Most often: {most}." * bool(most)
    if flags := list(variables.index[variables["kind"] == "flag"]):
        text += f" An empty cell may mean no in those that have only one value: {some(flags, _NAMED)}."
    return text


def _scans(imaging: Imaging) -> str:
    try:
        has = imaging.linked.to_numpy() == ""
    except InterpError as error:  # which stops only the conditions that need scans
        return f"They cannot be linked to patients. {error}"
    positives = imaging.cohort.patients["label"][has].sum()
    return f"{has.sum():,} patients have one, {positives:,} of them positive, before quality control."


def _sections(overview: Overview) -> Iterator[Section]:
    variables = overview.variables.sort_values("auroc", ascending=False, kind="stable")
    yield Section(
        "Predictive power",
        "Each variable's AUROC among the patients who have a value; the plot has the highest. For three or more "
        "categories it is cross-validated. Otherwise it is taken in the better direction, so chance gives a little "
        "over 0.5.",
        [overview.plot],
        [variables.drop(columns=["missing_positive", "missing_negative"])],
    )
    yield Section(
        "Missing values",
        "A missing value leaves its line out of the record, which a model can see. The plot has the variables whose "
        "classes differ most.",
        [overview.plot_missing],
        [overview.variables[["variable", "title", "n", "missing_positive", "missing_negative"]]],
    )
    if overview.tokens is not None:
        yield Section(
            "Token lengths",
            "Of the record alone, without the instructions around it.",
            [overview.plot_lengths],
            [overview.lengths().drop(columns="label").round(1).astype("str")],
            is_open=True,
        )
