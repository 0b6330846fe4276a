"""A cohort's overview as sentences and files."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from interp.errors import InterpError, some
from interp.overview.exhibits import of_cohort
from interp.overview.overview import Overview
from interp.reporting.layout import Layout
from interp.reporting.summary import Caution, Setup, Subject, versions
from interp.stats.classification import chance_levels
from interp.study.imaging import Imaging
from interp.study.provenance import study_facts

COHORT = Layout("cohort", private=("dropped.csv",), aggregate=("report.html", "variables.csv", "tokens.csv"))
_NAMED = 5


def write_overview(overview: Overview, out: str | Path, cautions: Sequence[str] = ()) -> dict[str, Any]:
    """Write an overview's tables, `report.html` and `summary.json`, and return the summary.

    Args:
        overview: What `describe_cohort` returned.
        out: The folder, as for `write_run`.
        cautions: Sentences of your own, which follow the report's cautions.
    """
    study, has_tokens = overview.study, overview.tokens is not None
    settings = {"seed": study.split.seed, "folds": overview.folds, "tokenizer": overview.tokenizer}
    about = {"study": study_facts(study), "settings": settings, "versions": versions("pandas", "scikit-learn")}
    setup = Setup(about, Subject(study.name, study.synthetic, len(study.cohort), *study.cohort.words), study.sources)
    results = {
        "positive": overview.labels.sum(),
        "negative": (1 - overview.labels).sum(),
        "leaks": study.cohort.leaks,
        "baseline": {"auroc": overview.auroc, "f1": overview.f1},
        "tokens": overview.lengths().to_dict("records") if has_tokens else None,
    }
    counts = overview.length_counts() if has_tokens else None
    files = {"dropped.csv": study.cohort.left_out, "variables.csv": overview.to_frame(), "tokens.csv": counts}
    notes = [*_cautions(overview), *(Caution("note", text) for text in cautions)]
    return COHORT.write_run(out, of_cohort, setup, _findings(overview), notes, results, files)


def _cautions(overview: Overview) -> Iterator[Caution]:
    cohort = overview.study.cohort
    if leaks := list(cohort.leaks):
        yield Caution("stopped", f"No other command runs this study until it excludes or keeps {some(leaks)}.")
    yield from overview.study.cautions()
    if cohort.absent:
        yield Caution("absent", f"The data lack {some(cohort.absent)}.")


def _findings(overview: Overview) -> dict[str, str]:
    study, cohort, variables = overview.study, overview.study.cohort, overview.variables.set_index("variable")
    positives = int(overview.labels.sum())
    dropped = ", ".join(f"{n:,} with {reason.replace('empty', 'an empty')}" for reason, n in cohort.dropped.items())
    best = ", ".join(f"{name} {area:.2f}" for name, area in variables["auroc"].dropna().nlargest(_NAMED).items())
    leaks = "; ".join(f"{name} {reason}" for name, reason in {**cohort.leaks, **cohort.kept}.items())
    found = {
        "Classes": f"{len(cohort):,} {study.noun}: {positives:,} {study.answers.names[0]} ({cohort.prevalence:.1%}) "
        f"and {len(cohort) - positives:,} {study.answers.names[1]}.",
        "Dropped": f"{dropped}. Their ids are in dropped.csv." if dropped else "No one.",
        "Scans": "" if study.imaging is None else _scans(study.imaging),
        "Missing": _missing(variables, len(cohort)),
        "Most predictive": f"By AUROC: {best or 'none'}.",
        "Leaks": f"{leaks or 'None found. Each variable is checked alone, and a small cohort can hide one'}.",
        "Baseline": _baseline(overview),
        "Tokens": "" if overview.tokens is None else _lengths(overview),
    }
    return {topic: text for topic, text in found.items() if text}


def _baseline(overview: Overview) -> str:
    if not overview.folds:
        return f"None: cross-validation takes two {overview.study.resampled} of each class."
    chance = chance_levels(overview.study.cohort.prevalence)["f1_always"]
    return (
        f"Logistic regression on all variables, in {overview.folds} folds, has an AUROC of {overview.auroc:.2f} "
        f"and a positive-class F1 of {overview.f1:.2f}. Always answering positive has an F1 of {chance:.2f}."
    )


def _lengths(overview: Overview) -> str:
    rows = overview.lengths().to_dict("records")
    ranges = " and ".join("{median:,.0f} ({min:,.0f} to {max:,.0f}) for {class}".format_map(row) for row in rows)
    return f"The median record has {ranges}. Length alone has an AUROC of {overview.length_auroc:.2f}."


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
