"""A seeded sample of traces for each model, condition and class, in one pass."""

import hashlib
import json
from bisect import insort
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import product

from interp.errors import InterpError, some
from interp.evaluation.rating.key import Group
from interp.evaluation.run_folder import Trace

_PAPER = ["C1", "C4"]


@dataclass(frozen=True, repr=False)
class Sample:
    """`traces` are in the sheet's order."""

    traces: list[Trace]
    groups: list[Group]
    notes: list[str]


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()


def sample_traces(
    traces: Iterable[Trace],
    classes: tuple[str, str],
    *,
    models: Sequence[str] | None,
    conditions: Sequence[str] | None,
    per_group: int,
    by: str,
    seed: int,
) -> Sample:
    """Each group keeps its lowest lots, so its sample depends neither on the file's order nor on the other groups."""

    def lot(purpose: str, trace: Trace) -> str:
        return digest(purpose, seed, trace.subject, trace.model, trace.condition)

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
    return Sample(sorted(drawn, key=lambda trace: lot("order", trace)), groups, notes)


def _choose(kind: str, asked: Sequence[str] | None, known: Sequence[str]) -> list[str]:
    known = list(dict.fromkeys(known))
    for name in asked or ():
        if name not in known:
            raise InterpError(f"The run has no replies for the {kind} {name!r}. It has: {some(known) or 'none'}.")
    return list(dict.fromkeys(asked or known))
