"""From a run to a sheet and its key."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from interp.errors import InterpError
from interp.evaluation.rating.blinding import blind
from interp.evaluation.rating.key import VERSION, Item, Key, item_codes
from interp.evaluation.rating.sampling import digest, sample_traces
from interp.evaluation.rating.workbook import workbook_bytes
from interp.evaluation.run_folder import read_inputs, read_summary, read_traces
from interp.reporting.commit import settle
from interp.reporting.layout import Layout
from interp.store.private import writing_to

_SHEET, _KEY = "for-raters/ratings.xlsx", "key/key.json"
DRAW = Layout("rate sheet", private=(_SHEET, _KEY), part="sheet")


@dataclass(frozen=True)
class DrawnSheet:
    """Where the files are. `notes` name short groups and what was left out."""

    sheet: Path
    key: Path
    traces: int
    notes: tuple[str, ...]


def draw_rating_sheet(
    run: Path | str,
    out: Path | str | None = None,
    *,
    models: Sequence[str] | str | None = None,
    conditions: Sequence[str] | str | None = None,
    per_group: int = 12,
    by: str = "prediction",
    seed: int = 0,
) -> DrawnSheet:
    """Write `for-raters/ratings.xlsx` and `key/key.json` under `out`, by default the run's folder `rating`.

    `run` is a folder of `interp evaluate`. `per_group` traces are drawn for each model, condition and class, which is
    the trace's "prediction" or "label". The conditions are by default C1 and C4 if the run has both, else all.
    """
    if by not in ("prediction", "label"):
        raise InterpError(f"Traces are grouped by prediction or label, not by {by!r}.")
    if per_group < 1:
        raise InterpError(f"A group needs at least 1 trace, not {per_group}.")
    run = Path(run).expanduser()
    out = run / "rating" if out is None else Path(out).expanduser()
    sheet_file, key_file = out / _SHEET, out / _KEY
    summary = read_summary(run)
    settle(out)
    with writing_to(out):
        if present := [path for path in (sheet_file, key_file) if path.exists()]:
            raise InterpError(f"{present[0]} exists, and ratings may depend on it. Choose another --out.")
    DRAW.check(out)

    classes = (summary.negative, summary.positive)
    sample = sample_traces(
        read_traces(run),
        classes,
        models=[models] if isinstance(models, str) else models,
        conditions=[name.strip() for name in conditions.split(",")] if isinstance(conditions, str) else conditions,
        per_group=per_group,
        by=by,
        seed=seed,
    )
    found = read_inputs(run, {(trace.subject, trace.condition) for trace in sample.traces})
    inputs = [found[trace.subject, trace.condition] for trace in sample.traces]
    # Named by its content: a lost key can be drawn again, and no other draw's key fits.
    draw = digest(by, [trace.model_dump() for trace in sample.traces], [shown.evidence for _, shown in inputs])[:8]
    coded = list(zip(item_codes(draw, len(inputs)), sample.traces, strict=True))
    blinded = [blind(code, trace, *shown) for (code, trace), shown in zip(coded, inputs, strict=True)]
    key = Key(
        format_version=VERSION,
        command="rate sheet",
        draw=draw,
        study=summary.study,
        synthetic=summary.synthetic,
        classes=classes,
        by=by,  # type: ignore[arg-type]
        per_group=per_group,
        seed=seed,
        groups=sample.groups,
        items=[Item(item=code, **trace.model_dump(exclude={"reply", "cut_off"})) for code, trace in coded],
    )
    workbook = workbook_bytes(blinded, classes, summary.synthetic)
    DRAW.write(out, {_KEY: (json.dumps(key.model_dump(), indent=2) + "\n").encode(), _SHEET: workbook})
    notes = list(sample.notes)
    if cut_off := sum(trace.cut_off for trace in sample.traces):
        notes.append(f"{cut_off} of the drawn replies stopped at the token limit, and are shown as they stopped.")
    if masked := sum(item.masked for item in blinded):
        notes.append(f"The patient's id was in the text of {masked} of the traces, and is shown as [id].")
    return DrawnSheet(sheet_file, key_file, len(blinded), tuple(notes))
