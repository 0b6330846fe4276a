"""A run's replies as files, which share a folder with their scores."""

import hashlib
from dataclasses import replace
from pathlib import Path

from interp.errors import InterpError
from interp.overreach.responses import RECORD, REPLIES, Responses, recorded
from interp.reporting.layout import Content, Layout
from interp.reporting.reading import RunFiles
from interp.store.checksums import checksum
from interp.store.tables import table_lines

SCORES = Layout(
    "overreach score",
    private=("trials.csv",),
    aggregate=("report.html", "rates.csv", "effects.csv", "themes.csv", "refusals.csv", "correspondence.csv"),
    unlisted=lambda out: (REPLIES, RECORD) if (out / REPLIES).is_file() and recorded(out / REPLIES) else (),
)
AUDIT = replace(SCORES, private=(REPLIES, RECORD, *SCORES.private))


def write_responses(responses: Responses, out: str | Path) -> Path:
    """Write `responses.jsonl` and `run.json` as a run that has no scores yet, and return the first file."""
    out = Path(out).expanduser()
    AUDIT.write(out, response_files(responses), inputs=responses.sources)
    return out / REPLIES


def response_files(responses: Responses) -> dict[str, Content]:
    lines, digest = list(table_lines(responses.rows)), hashlib.sha256()
    if responses.provenance is None:
        return {REPLIES: lines}
    for line in lines:
        digest.update(line)
    record = responses.provenance.model_copy(update={"digest": digest.hexdigest()})
    return {REPLIES: lines, RECORD: record.model_dump_json(indent=2).encode() + b"\n"}


def responses_in(out: Path, scored: Responses) -> dict[str, Content]:
    """The files of a run's responses in `out`, which stay there with new scores. They must be among those `scored`."""
    is_listed, present = REPLIES in RunFiles(out), [name for name in (REPLIES, RECORD) if (out / name).exists()]
    if REPLIES not in present or not (is_listed or RECORD in present):
        return {}
    if checksum(out / REPLIES) not in scored.checksums:
        raise InterpError(f"{out} holds another run's responses, whose report would be lost. Choose another --out.")
    return {name: out / name for name in present}
