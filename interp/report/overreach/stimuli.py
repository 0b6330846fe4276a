"""The check of a set of stimuli as files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from interp.errors import some
from interp.overreach.action_units import RISE, TARGETS
from interp.overreach.naming import NEUTRAL
from interp.overreach.validation import FAULTS, StimulusCheck
from interp.report.overreach.common import stimuli_cautions, summary_of
from interp.report.page import Section, render_page
from interp.reporting.layout import Layout

STIMULI = Layout("overreach check", private=("images.csv",), aggregate=("report.html", "cells.csv", "action_units.csv"))


def write_stimulus_check(check: StimulusCheck, out: str | Path) -> dict[str, Any]:
    """Write `images.csv`, the tables, `report.html` and `summary.json`, and return the summary."""
    facts = check.stimuli.facts()
    findings = {
        "Completeness": _completeness(check),
        "Balance": _balance(check),
        "Identity": _identity(check),
        "Expressions": _expressions(check),
    }
    cautions = list(stimuli_cautions(facts))
    if varying := check.stimuli.varying:
        cautions.append(f"Balance leaves out {some(varying)}: an identity has more than one value there.")
    settings = {"by": check.by, "encoder": check.encoder}
    results = {"faults": check.faults, "balanced": check.balanced, "stimuli": facts, "settings": settings}
    summary = summary_of(STIMULI, cautions, findings, **results)
    tables = {"images.csv": check.images, "cells.csv": check.cells}
    if check.units is not None:
        tables["action_units.csv"] = check.units
    page = render_page("Stimuli", summary, _sections(check), "images.csv names the images with a fault.")
    STIMULI.write(Path(out).expanduser(), {"report.html": page.encode()} | tables, summary, check.sources)
    return summary


def _completeness(check: StimulusCheck) -> str:
    images, faults = check.images, check.faults
    lacking = images["identity"][images["missing"] | images["unreadable"]].nunique()
    return (
        f"{check.stimuli.headline()}, of which {len(check.stimuli.identities) - lacking:,} are complete. Of the "
        f"images, {faults['missing']:,} are missing, {faults['unreadable']:,} cannot be read, {faults['copy']:,} have "
        f"another's pixels, and {faults['resized']:,} differ in size from their neutral one."
    )


def _balance(check: StimulusCheck) -> str:
    if check.balanced is None:
        return "Not checked: the set has no attribute with a few levels. A manifest's further columns give them."
    counts = check.cells["identities"]
    return (
        f"{'Balanced' if check.balanced else 'Not balanced'} by {', '.join(check.by)}: the {len(counts):,} cells hold "
        f"{counts.min():,} to {counts.max():,} identities, or {counts.min() / counts.sum():.1%} to "
        f"{counts.max() / counts.sum():.1%} of them."
    )


def _identity(check: StimulusCheck) -> str:
    if check.encoder is None:
        return "Not checked, since no image encoder was used."
    if not (compared := check.images["nearest_other"].count()):
        return "Not checked: it takes two identities with a neutral image, and a variant."
    cosines = check.images["similarity"]
    return (
        f"{compared - check.faults['other_identity']:,} of {compared:,} variants are nearer to their own neutral image "
        f"than to any other identity's. Their cosine to it has a median of {cosines.median():.2f}, and the least is "
        f"{cosines.min():.2f}."
    )


def _expressions(check: StimulusCheck) -> str:
    if check.units is None:
        return "Not checked. For that, give a table of action units."
    faults, checked = check.faults, check.images["targets"].count()
    others = [name for name in check.stimuli.expressions if name != NEUTRAL and name.split()[0] not in TARGETS]
    return (
        f"Of {checked:,} variants, {checked - faults['weak_expression'] - faults['unmeasured']:,} raise at least half "
        f"of their target action units, {faults['weak_expression']:,} do not, and {faults['unmeasured']:,} lack the "
        f"measurements.{f' There are no targets for {some(others)}.' * bool(others)}"
    )


def _sections(check: StimulusCheck) -> Iterator[Section]:
    meanings = "; ".join(f"{name}: {FAULTS[name]}" for name in check.faults)
    counts = check.by_expression()[["expression", *check.faults]]
    yield Section("Faults", f"Images by expression. {meanings}.", [], [counts], is_open=True)
    if check.by:
        yield Section("Balance", "Identities in each cell of the crossed attributes.", [], [check.cells])
    if check.encoder is not None and check.images["similarity"].notna().any():
        yield Section(
            "Identity",
            "A general image encoder also sees hair, clothes and background. It finds a variant filed under the wrong "
            "identity, or redrawn as a whole, and can miss a changed face in an unchanged scene.",
            [check.plot],
            [check.by_expression()[["expression", "similarity", "nearest_other", "other_identity"]]],
        )
    if check.units is not None and len(check.units):
        yield Section(
            "Action units",
            "The targets of the paper's Table 4, which check the manipulation and are no diagnostic features. The "
            f"change is from the neutral image, as a share of the detector's scale. A unit has risen at {RISE:g}.",
            [],
            [check.units],
            is_open=True,
        )
