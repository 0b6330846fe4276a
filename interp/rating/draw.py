"""Draw a seeded sample of a run's traces, and write their sheet and its key."""

import hashlib
import json
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path

from interp.errors import InterpError, some
from interp.evaluation.run_folder import Trace, read_inputs, read_summary, read_traces
from interp.rating.key import VERSION, Group, Item, Key, item_codes
from interp.rating.workbook import blind, workbook_bytes
from interp.reporting.commit import settle
from interp.reporting.layout import Layout
from interp.store.private import writing_to

_PAPER = ["C1", "C4"]
_SHEET, _KEY = "for-raters/ratings.xlsx", "key/key.json"
DRAW = Layout("rate sheet", private=(_SHEET, _KEY), part="sheet")


@dataclass(frozen=True)
class DrawnSheet:
    """What `draw_rating_sheet` wrote.

    Attributes:
        sheet, key: The workbook for the raters, and the file to keep from them.
        traces, notes: How many replies were drawn; and which groups are short, and what was left out.
    """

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
    """Draw a sample of an evaluation's replies, as a workbook that hides their model, condition and label.

    Args:
        run: A folder that `write_evaluation` wrote, of a run with replies.
        out: The folder for `for-raters/ratings.xlsx` and `key/key.json`. By default `rating`, in the run's.
        models, conditions: Those to draw from. By default all models, and C1 and C4 if the run has both, else all.
        per_group: How many replies to draw for each model, condition and class.
        by, seed: Whether a reply's class is its "prediction" or "label"; and what settles the sample and its order.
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
    models = [models] if isinstance(models, str) else models
    conditions = [name.strip() for name in conditions.split(",")] if isinstance(conditions, str) else conditions
    sample = sample_traces(read_traces(run), classes, models, conditions, per_group=per_group, by=by, seed=seed)
    found = read_inputs(run, {(trace.subject, trace.condition) for trace in sample.traces})
    inputs = [found[trace.subject, trace.condition] for trace in sample.traces]
    # Named by its content: a lost key can be drawn again, and no other draw's key fits.
    draw = _digest(by, [trace.model_dump() for trace in sample.traces], [shown.evidence for _, shown in inputs])[:8]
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


@dataclass(frozen=True, repr=False)
class _Sample:
    """`traces` are in the sheet's order."""

    traces: list[Trace]
    groups: list[Group]
    notes: list[str]


def sample_traces(
    traces: Iterable[Trace],
    classes: tuple[str, str],
    models: Sequence[str] | None,
    conditions: Sequence[str] | None,
    *,
    per_group: int,
    by: str,
    seed: int,
) -> _Sample:
    """Each group keeps its lowest lots, so its sample depends neither on the file's order nor on the other groups."""

    def lot(purpose: str, trace: Trace) -> str:
        return _digest(purpose, seed, trace.subject, trace.model, trace.condition)

    kept: dict[tuple[str, str, int], list[tuple[str, Trace]]] = defaultdict(list)
    available: Counter[tuple[str, str, int]] = Counter()
    invalid: Counter[tuple[str, str]] = Counter()
    for trace in traces:
        invalid[trace.model, trace.condition] += trace.prediction is None
        if trace.prediction is not None:
            name = (trace.model, trace.condition, getattr(trace, by))
            available[name] += 1
            insort(kept[name], (lot("sample", trace), trace))
            del kept[name][per_group:]

    models = _choose("model", models, [model for model, _ in invalid])
    known = [condition for model, condition in invalid if model in models]
    conditions = _choose("condition", conditions or (_PAPER if set(_PAPER) <= set(known) else None), known)
    drawn, groups, notes = [], [], []
    for model, condition in product(models, conditions):
        if left_out := invalid[model, condition]:
            notes.append(f"{model}, {condition}: left out {left_out} of the replies as invalid, with no prediction.")
        for side in (0, 1):
            count = available[model, condition, side]
            drawn += [trace for _, trace in kept[model, condition, side]]
            groups.append(Group(model=model, condition=condition, side=side, available=count))
            if count < per_group:
                notes.append(
                    f"{model}, {condition}, {by} {classes[side]}: {count} of the {per_group} traces asked for."
                )
    if not drawn:
        raise InterpError("The run has no reply with a readable prediction for these models and conditions.")
    # New lots: those that won in a large group are lower, and would put that group first.
    return _Sample(sorted(drawn, key=lambda trace: lot("order", trace)), groups, notes)


def _digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def _choose(kind: str, asked: Sequence[str] | None, known: Sequence[str]) -> list[str]:
    known = list(dict.fromkeys(known))
    for name in asked or ():
        if name not in known:
            raise InterpError(f"The run has no replies for the {kind} {name!r}. It has: {some(known) or 'none'}.")
    return list(dict.fromkeys(asked or known))
