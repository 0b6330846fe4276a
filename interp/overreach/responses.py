"""Models' replies to the audit's trials, from our own run or from anyone's JSON Lines."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, StringConstraints, model_validator

from interp.cohort.documents import read_document, read_lines
from interp.cohort.tables import fold, one_spelling
from interp.errors import InterpError
from interp.overreach.naming import ALL, NEUTRAL, expression_name
from interp.overreach.stimuli import check_size
from interp.overreach.wording import CONDITIONS, IDENTICAL, PAIRED
from interp.reporting.reading import RunFiles
from interp.store.checksums import Checksum, checksum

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
    """`rows` has the columns of `TRIAL` and `response`. `sources` are the inputs, which no result may replace.

    `checksums` are those of the files that the rows were read from.
    """

    rows: pd.DataFrame
    provenance: Provenance | None = None
    sources: tuple[Path, ...] = ()
    checksums: tuple[Checksum, ...] = ()

    def __repr__(self) -> str:
        return f"<Responses: {len(self.rows):,} from {self.rows['model'].nunique()} models>"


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


def read_responses(source: Responses | str | Path | Iterable[str | Path]) -> Responses:
    """One or more files, or runs' folders. A file keeps the provenance in the `run.json` that was written with it."""
    if isinstance(source, Responses):
        return source
    paths = [Path(one).expanduser() for one in ([source] if isinstance(source, str | Path) else source)]
    paths = [path / REPLIES if path.is_dir() else path for path in paths]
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


def _read(path: Path) -> pd.DataFrame:
    rows = pd.DataFrame(row.model_dump() for _, row in read_lines(path, _Row))
    if rows.empty:
        raise InterpError(f"{path} holds no response.")
    return rows.fillna({"response": ""}).astype({"edited_position": "Int64", "response": "str"})


def recorded(path: Path) -> Provenance | None:
    """None unless the file is as a run wrote it."""
    if not (record := path.with_name(RECORD)).is_file() or path.name != REPLIES:
        return None
    digest = checksum(path).sha256
    # Another program's run.json may lie there.
    return (
        read_document(record, Provenance, COMMAND, FORMAT_VERSION) if digest.encode() in record.read_bytes() else None
    )


def _merged(records: list[Provenance | None]) -> Provenance | None:
    known = [record for record in records if record is not None]
    if any((one.stimuli["digest"], one.prompt) != (known[0].stimuli["digest"], known[0].prompt) for one in known):
        raise InterpError(
            "These runs differ in their images or wording, so their replies cannot be pooled. To compare two sets of "
            "stimuli, give one as --against."
        )
    if not known:
        return None
    models = {name: about for one in known for name, about in one.models.items()}
    failures = {name: cause for one in known for name, cause in one.failures.items() if name not in models}
    shared = {
        name: value for name, value in known[0].settings.items() if all(one.settings[name] == value for one in known)
    }
    return known[0].model_copy(update={"models": models, "failures": failures, "settings": shared})
