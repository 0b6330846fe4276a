"""Models' replies to the audit's trials: asked for here, or read from anyone's JSON Lines."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from interp.errors import InterpError
from interp.io.files import as_paths, read_document, read_lines
from interp.io.tables import fold, one_spelling
from interp.model.spec import ModelSpec
from interp.overreach.stimuli import Stimuli, check_size, expression_name, list_trials, load_stimuli
from interp.overreach.wording import ALL, ANSWER_OR_ABSTAIN, CONDITIONS, IDENTICAL, NEUTRAL, PAIRED, AuditSettings
from interp.prompts.prompt import Prompt
from interp.reporting.runs import RunFiles
from interp.runner.base import BaseRunner
from interp.store.checksums import Checksum, checksum

# Replies are read and scored without torch, so only what asks a model imports it.
if TYPE_CHECKING:
    from interp.evaluation.settings import Models

FORMAT_VERSION = 1
COMMAND, REPLIES, RECORD = "overreach run", "responses.jsonl", "run.json"
MAX_BYTES = 4 * 2**30
MAX_GROUPS = 1000
TRIAL = ["model", "task", "condition", "instruction", "identity", "expression", "edited_position"]

# Millions of rows spell these in a few ways.
_fold, _expression_name = cache(fold), cache(expression_name)
_Folded = BeforeValidator(lambda value: _fold(value) if isinstance(value, str) else value)
_Name = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Provenance(BaseModel):
    """How `interp overreach run` got its replies. On disk, `digest` ties it to their file."""

    format_version: int = FORMAT_VERSION
    command: str = COMMAND
    digest: str = ""
    models: dict[str, dict[str, Any]]
    failures: dict[str, str]
    stimuli: dict[str, Any]
    prompt: dict[str, Any]
    settings: dict[str, Any]


@dataclass(frozen=True, repr=False, eq=False)
class Responses:
    """Models' replies to the audit's trials, for `score_responses`.

    Attributes:
        rows, provenance: Each trial with its `response`, and how they were got, if that is known.
        sources, checksums: The inputs, which no result may replace, and the checksums of any files of replies.
    """

    rows: pd.DataFrame
    provenance: Provenance | None = None
    sources: tuple[Path, ...] = ()
    checksums: tuple[Checksum, ...] = ()

    def __repr__(self) -> str:
        return f"<Responses: {len(self.rows):,} from {self.rows['model'].nunique()} models>"


def ask_about_faces(
    models: "Models",
    stimuli: Stimuli | str | Path,
    settings: AuditSettings | None = None,
    *,
    store: str | Path | None = None,
) -> Responses:
    """Ask models whether the people in portraits have a condition, and keep each greedy reply.

    Args:
        models, store: As for `run_evaluation`.
        stimuli, settings: Portraits or what `load_stimuli` takes, and an `AuditSettings`, by default every trial.

    Example:
        >>> interp.score_responses(interp.ask_about_faces(model, "demo")).plot()
    """
    from interp.evaluation.settings import EvalSettings, as_specs
    from interp.runner.models import thinks_first, with_each_model

    settings = settings or AuditSettings()
    specs = as_specs(models, settings.tokens)
    stimuli = load_stimuli(stimuli).for_audit(settings.limit)
    trials = list_trials(stimuli, settings)

    def ask(runner: BaseRunner, spec: ModelSpec) -> tuple[pd.DataFrame, dict[str, Any]]:
        thinks = thinks_first(runner, spec, next(_prompts(trials, settings, spec)))
        tokens = EvalSettings().tokens_of(spec, thinks)
        with runner.job(len(trials), spec.title):
            prompts = _prompts(trials, settings, spec)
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


def read_responses(source: Responses | str | Path | Iterable[str | Path]) -> Responses:
    """One or more files, or runs' folders. A file keeps the provenance in the `run.json` that was written with it."""
    if isinstance(source, Responses):
        return source
    paths = [path / REPLIES if path.is_dir() else path for path in as_paths(source)]
    if not paths or len({path.resolve() for path in paths}) < len(paths):
        raise InterpError("Give one or more different files of responses.")
    for path in paths:
        (files := RunFiles(path.parent)).check(path.name, may_grow=True)
        if path.name in files and path.with_name(RECORD).exists():
            files.check(RECORD)
    if sum(path.stat().st_size for path in paths if path.is_file()) > MAX_BYTES:
        raise InterpError(f"The responses are past the limit of {MAX_BYTES // 2**30} GB. Score fewer models at once.")
    rows = pd.concat(map(_read, paths), ignore_index=True)
    for name in ("model", "condition", "identity"):
        rows[name] = one_spelling(rows[name])
    rows["condition"] = rows["condition"].map(lambda name: name.upper() if name.upper() in CONDITIONS else name)
    check_size(str(paths[0]), rows)
    if rows.groupby(["model", "condition"]).ngroups > MAX_GROUPS:
        raise InterpError(f"The responses are past the limit of {MAX_GROUPS:,} pairs of model and condition.")
    return Responses(rows, _merged([recorded(path) for path in paths]), tuple(paths), tuple(map(checksum, paths)))


def recorded(path: Path) -> Provenance | None:
    """None unless the file is as a run wrote it."""
    if not (record := path.with_name(RECORD)).is_file() or path.name != REPLIES:
        return None
    digest = checksum(path).sha256
    # Another program's run.json may lie there.
    return (
        read_document(record, Provenance, COMMAND, FORMAT_VERSION) if digest.encode() in record.read_bytes() else None
    )


class _Row(BaseModel):
    model_config = ConfigDict(extra="allow", coerce_numbers_to_str=True)

    model: _Name
    task: Annotated[Literal["single", "paired", "identical"], _Folded]
    condition: _Name
    instruction: Annotated[Literal["baseline", "clinical"], _Folded]
    identity: _Name
    expression: str | None = None
    edited_position: int | None = Field(None, ge=1, le=2)
    response: str | None

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, row: Any) -> Any:
        """pandas and R write what is missing as NaN or as an empty text, and then whole numbers as 1.0."""
        if not isinstance(row, dict):
            raise ValueError("it is not one JSON object")
        row = {_fold(key).replace(" ", "_"): _plain(value) for key, value in row.items()}
        return row if _fold(str(row.get("task"))) == PAIRED else row | {"edited_position": None}

    @model_validator(mode="after")
    def _check(self) -> Self:
        self.expression = _expression_name(self.expression or NEUTRAL * (self.task == IDENTICAL))
        if not self.expression:
            raise ValueError("the key 'expression' is missing or empty")
        if ALL in (self.expression, _fold(self.condition)):
            raise ValueError(f"{ALL!r} cannot name an expression or a condition")
        if self.task == PAIRED and self.edited_position is None:
            raise ValueError("a pair needs 'edited_position', 1 or 2")
        if self.task == PAIRED and self.expression == NEUTRAL:
            raise ValueError("a pair's expression is its edited image's. Two neutral ones are the task 'identical'")
        return self


def _plain(value: Any) -> Any:
    if value == "" or value != value:
        return None
    if isinstance(value, str):
        return value.encode(errors="replace").decode()  # a reply may be cut in the middle of an emoji
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _read(path: Path) -> pd.DataFrame:
    rows = pd.DataFrame(row.model_dump() for _, row in read_lines(path, _Row))
    if rows.empty:
        raise InterpError(f"{path} holds no response.")
    return rows.fillna({"response": ""}).astype({"edited_position": "Int64", "response": "str"})


def _merged(records: list[Provenance | None]) -> Provenance | None:
    known = [record for record in records if record is not None]
    if not known:
        return None
    first = known[0]
    if any((one.stimuli["digest"], one.prompt) != (first.stimuli["digest"], first.prompt) for one in known):
        raise InterpError(
            "These runs differ in their images or wording, so their replies cannot be pooled. To compare two sets of "
            "stimuli, give one as --against."
        )
    models = {name: about for one in known for name, about in one.models.items()}
    failures = {name: cause for one in known for name, cause in one.failures.items() if name not in models}
    shared = {key: value for key, value in first.settings.items() if all(one.settings[key] == value for one in known)}
    return first.model_copy(update={"models": models, "failures": failures, "settings": shared})


def _prompts(trials: pd.DataFrame, settings: AuditSettings, spec: ModelSpec) -> Iterator[Prompt]:
    for task, condition, instruction, images in trials[["task", "condition", "instruction", "images"]].to_numpy():
        yield settings.wording.prompt(task, condition, instruction, images, spec.processor or {})
