"""The audit's trials, and what models reply to them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pandas as pd

from interp.errors import InterpError
from interp.evaluation.models import thinks_first, with_each_model
from interp.evaluation.settings import EvalSettings, Models, as_specs
from interp.model.spec import ModelSpec
from interp.overreach.naming import NEUTRAL
from interp.overreach.responses import Provenance, Responses
from interp.overreach.stimuli import Stimuli, load_stimuli
from interp.overreach.wording import (
    ANSWER_OR_ABSTAIN,
    IDENTICAL,
    INSTRUCTIONS,
    PAIRED,
    SINGLE,
    TASKS,
    AuditWording,
    one_of,
)
from interp.prompts.prompt import Prompt
from interp.runner.tally import Tally


@dataclass(frozen=True)
class AuditSettings:
    """The options of `interp overreach run`. `conditions` defaults to the wording's; `limit` is in identities."""

    conditions: Sequence[str] | None = None
    tasks: Sequence[str] = TASKS
    instructions: Sequence[str] = INSTRUCTIONS
    limit: int | None = None
    tokens: int | None = None
    wording: AuditWording = field(default_factory=AuditWording)

    def __post_init__(self) -> None:
        known = {"conditions": tuple(self.wording.conditions), "tasks": TASKS, "instructions": INSTRUCTIONS}
        for name, choices in known.items():
            chosen = choices if getattr(self, name) is None else getattr(self, name)
            if isinstance(chosen, str) or not chosen:
                raise InterpError(f"Give a list of {name}, not {chosen!r}.")
            vars(self)[name] = tuple(dict.fromkeys(one_of(one, choices, name[:-1]) for one in chosen))
        EvalSettings(tokens=self.tokens)


def list_trials(stimuli: Stimuli, settings: AuditSettings) -> pd.DataFrame:
    """A row for each request, with its `images`. Those that show the same images are next to each other."""
    views: list[tuple] = []
    for identity, rows in stimuli.images.groupby("identity"):
        images = dict(zip(rows["expression"], rows["image"], strict=True))
        neutral = images.pop(NEUTRAL)
        views += [(SINGLE, identity, NEUTRAL, None, (neutral,)), (IDENTICAL, identity, NEUTRAL, None, (neutral,) * 2)]
        for name, edited in images.items():
            views.append((SINGLE, identity, name, None, (edited,)))
            views += [(PAIRED, identity, name, 1, (edited, neutral)), (PAIRED, identity, name, 2, (neutral, edited))]
    table = pd.DataFrame(views, columns=["task", "identity", "expression", "edited_position", "images"])
    table = table[table["task"].isin(settings.tasks)].astype({"edited_position": "Int64"})
    for name, values in (("condition", settings.conditions), ("instruction", settings.instructions)):
        table = table.merge(pd.Series(values, name=name), how="cross")
    return table[["task", "condition", "instruction", "identity", "expression", "edited_position", "images"]]


def ask_about_faces(
    models: Models,
    stimuli: Stimuli | str | Path,
    settings: AuditSettings | None = None,
    *,
    store: str | Path | None = None,
) -> Responses:
    """Each model's greedy reply to every trial. A model is a name, a `ModelSpec` or a loaded model."""
    settings, specs = settings or AuditSettings(), as_specs(models)
    stimuli = load_stimuli(stimuli).for_audit(settings.limit)
    trials = list_trials(stimuli, settings)

    def ask(runner: Tally, spec: ModelSpec) -> tuple[pd.DataFrame, dict[str, Any]]:
        thinks = thinks_first(runner, spec, next(_prompts(trials, settings.wording, spec)))
        tokens = EvalSettings(tokens=settings.tokens).set_tokens(runner, spec, thinks)
        with runner.job(len(trials), spec.title):
            prompts = _prompts(trials, settings.wording, spec)
            replies = runner.write(prompts, len(trials), ANSWER_OR_ABSTAIN, tokens, free=True)
            about = runner.identify() | {"processor": spec.processor, "tokens": tokens}
        rows = trials.drop(columns="images").assign(
            response=[reply.whole.strip() for reply in replies], cut_off=[reply.cut_off for reply in replies]
        )
        return rows, about | {"prompts_computed": runner.prompts_computed, "prompts_cached": runner.prompts_cached}

    done, failures = with_each_model(specs, ask, store)
    rows = pd.concat({name: rows for name, (rows, _) in done.items()}, names=["model"]).reset_index("model")
    provenance = Provenance(
        models={name: about for name, (_, about) in done.items()},
        failures=failures,
        stimuli=stimuli.facts(),
        prompt=settings.wording.model_dump(exclude={"format_version"}),
        settings={name: value for name, value in vars(settings).items() if name != "wording"},
    )
    return Responses(rows.reset_index(drop=True), provenance, tuple(stimuli.sources))


def _prompts(trials: pd.DataFrame, wording: AuditWording, spec: ModelSpec) -> Iterator[Prompt]:
    for task, condition, instruction, images in trials[["task", "condition", "instruction", "images"]].to_numpy():
        yield wording.prompt(task, condition, instruction, images, spec.processor or {})
