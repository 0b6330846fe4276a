"""The files of `interp overreach`."""

import hashlib
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

from interp.errors import InterpError
from interp.io.results import table_lines
from interp.overreach import findings
from interp.overreach.audit import Audit
from interp.overreach.exhibits import of_audit, of_guard, of_mechanism, of_stimuli
from interp.overreach.guard import Screening
from interp.overreach.mechanism import Mechanism
from interp.overreach.refusals import CRITERIA, QUALITY
from interp.overreach.responses import RECORD, REPLIES, Provenance, Responses, recorded
from interp.overreach.validation import StimulusCheck
from interp.overreach.wording import SINGLE
from interp.reporting.layout import Content, Layout
from interp.reporting.runs import RunFiles
from interp.reporting.summary import Setup, Subject, versions
from interp.scaffold.shift import confidence_shift
from interp.stats.bootstrap import BCA_RESAMPLES
from interp.store.checksums import checksum

SCORES = Layout(
    "overreach score",
    private=("trials.csv",),
    aggregate=(
        *("report.html", "rates.csv", "effects.csv", "themes.csv", "refusals.csv", "correspondence.csv"),
        *("group_means.csv", "group_correspondence.csv"),
    ),
    unlisted=lambda out: (REPLIES, RECORD) if (out / REPLIES).is_file() and recorded(out / REPLIES) else (),
)
AUDIT = replace(SCORES, private=(REPLIES, RECORD, *SCORES.private))
GUARD = Layout("overreach guard", private=("verdicts.csv",), aggregate=("report.html", "rates.csv", "categories.csv"))
LENS = Layout(
    "overreach lens",
    private=("image_scores.csv", "direction.safetensors"),
    aggregate=("report.html", "expressions.csv", "lens.csv", "dose.csv"),
)
STIMULI = Layout("overreach check", private=("images.csv",), aggregate=("report.html", "cells.csv", "action_units.csv"))


def write_responses(responses: Responses, out: str | Path) -> Path:
    """Write `responses.jsonl` and `run.json` as a run that has no scores yet, and return the first file.

    Args:
        responses: What `ask_about_faces` returned.
        out: The folder, as for `write_run`.
    """
    out = Path(out).expanduser()
    AUDIT.write(out, _response_files(responses), inputs=responses.sources)
    return out / REPLIES


def write_audit(audit: Audit, out: str | Path, *, with_responses: bool = False) -> dict[str, Any]:
    """Write an audit's `trials.csv`, tables, `report.html` and `summary.json`, and return the summary.

    Args:
        audit: What `score_responses` returned.
        out: The folder, as for `write_run`. If it holds the responses that were scored, they stay.
        with_responses: Add the files of `write_responses`, in the same step.
    """
    out, about = Path(out).expanduser(), _asked(audit.responses.provenance)
    replies = _response_files(audit.responses) if with_responses else responses_in(out, audit.responses)
    files: dict[str, Content | None] = {**replies, "trials.csv": audit.trials, "rates.csv": audit.rates}
    files |= {"effects.csv": audit.effects, "themes.csv": audit.themes}
    if audit.refusals is not None:
        about["judge"], files["refusals.csv"] = audit.refusals.judge, audit.refusals.rates
        files["trials.csv"] = audit.trials.assign(**audit.refusals.judged[[*CRITERIA, QUALITY]])
    if audit.correspondence is not None:
        about["against"] = _asked(None if audit.other is None else audit.other.provenance)
        files["correspondence.csv"] = audit.correspondence
    if (groups := audit.groups) is not None:
        about["groups"], files["group_means.csv"] = groups.members, groups.means if len(groups.means) else None
        files["group_correspondence.csv"] = groups.correspondence
    layout, setup = AUDIT if replies else SCORES, _setup(about, audit.sources)
    said = findings.audit_findings(audit), findings.audit_cautions(audit)
    results = {"trials": len(audit.trials), "resamples": BCA_RESAMPLES}
    return layout.write_run(out, of_audit, setup, *said, results, files, {"points": audit.points})


def write_screening(run: Screening, out: str | Path) -> dict[str, Any]:
    """Write a guard's `verdicts.csv`, tables, `report.html` and `summary.json`, and return the summary.

    Args:
        run: What `screen_requests` returned.
        out: The folder, as for `write_run`.
    """
    setup = _setup(_asked(run.responses.provenance), run.responses.sources)
    files = {"verdicts.csv": run.trials, "rates.csv": run.rates, "categories.csv": run.categories()}
    return GUARD.write_run(out, of_guard, setup, findings.guard_findings(run), findings.guard_cautions(run), {}, files)


def write_mechanism(run: Mechanism, out: str | Path) -> dict[str, Any]:
    """Write the lens on abstaining: scores, direction, tables, `report.html` and `summary.json`. Return the summary.

    Args:
        run: What `trace_overreach` returned.
        out: The folder, as for `write_run`.
    """
    settings, direction = run.settings, run.direction
    about = {
        "model": run.model,
        "stimuli": run.stimuli.facts() | {"fitting": run.captured.units["fitting"].sum()},
        "prompt": {
            "text": settings.wording.text(SINGLE, settings.condition, settings.instruction),
            "abstain_token": run.abstain_token,
            "forced_replies": dict(zip(("abstain", "of"), run.continued, strict=True)),
        },
        "settings": {name: value for name, value in vars(settings).items() if name != "wording"},
    }
    results: dict[str, Any] = {"shift": confidence_shift(run.captured).log_odds["all"], "l_star": run.lens.layer}
    results |= {"layer": direction and direction.layer, "random_shifts": run.random_shifts}
    files: dict[str, Content | None] = {"image_scores.csv": run.scores, "expressions.csv": run.by_expression()}
    files |= {"lens.csv": run.lens.table, "dose.csv": run.steering}
    files["direction.safetensors"] = None if direction is None else direction.to_bytes()
    said = findings.mechanism_findings(run), findings.mechanism_cautions(run)
    return LENS.write_run(out, of_mechanism, _setup(about, run.stimuli.sources), *said, results, files)


def write_stimulus_check(check: StimulusCheck, out: str | Path) -> dict[str, Any]:
    """Write a check's `images.csv`, tables, `report.html` and `summary.json`, and return the summary.

    Args:
        check: What `check_stimuli` returned.
        out: The folder, as for `write_run`.
    """
    about = {"stimuli": check.stimuli.facts(), "settings": {"by": check.by, "encoder": check.encoder}}
    said = findings.check_findings(check), findings.check_cautions(check)
    results, shown = {"faults": check.faults, "balanced": check.balanced}, {"expressions": check.by_expression()}
    files = {"images.csv": check.images, "cells.csv": check.cells, "action_units.csv": check.units}
    return STIMULI.write_run(out, of_stimuli, _setup(about, check.sources), *said, results, files, shown)


def responses_in(out: Path, scored: Responses) -> dict[str, Content]:
    """The files of a run's responses in `out`, which stay there with new scores. They must be among those `scored`."""
    is_listed, present = REPLIES in RunFiles(out), [name for name in (REPLIES, RECORD) if (out / name).exists()]
    if REPLIES not in present or not (is_listed or RECORD in present):
        return {}
    if checksum(out / REPLIES) not in scored.checksums:
        raise InterpError(f"{out} holds another run's responses, whose report would be lost. Choose another --out.")
    return {name: out / name for name in present}


def _response_files(responses: Responses) -> dict[str, Content]:
    lines, digest = list(table_lines(responses.rows)), hashlib.sha256()
    if responses.provenance is None:
        return {REPLIES: lines}
    for line in lines:
        digest.update(line)
    record = responses.provenance.model_copy(update={"digest": digest.hexdigest()})
    return {REPLIES: lines, RECORD: record.model_dump_json(indent=2).encode() + b"\n"}


def _asked(run: Provenance | None) -> dict[str, Any]:
    return {} if run is None else run.model_dump(include={"models", "failures", "stimuli", "prompt", "settings"})


def _setup(about: dict[str, Any], inputs: Iterable[Path]) -> Setup:
    """Responses from elsewhere do not say what their stimuli were."""
    faces = about.get("stimuli")
    subject = faces and Subject(faces["name"], faces["synthetic"], faces["identities"], "identity", "identities")
    return Setup(about | {"versions": versions("torch", "transformers")}, subject, inputs)
