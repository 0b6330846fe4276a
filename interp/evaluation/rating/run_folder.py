"""The files of `interp evaluate` that a sheet is drawn from. They can be large, so they are read by the line."""

import json
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Literal

from pydantic import AliasPath, BaseModel, Field, ValidationError

from interp.cohort.files import describe_invalid
from interp.errors import InterpError
from interp.evaluation.rating.key import Document, read_document

GENERATIONS, INPUTS = "generations.jsonl", "inputs.jsonl"


class Summary(BaseModel):
    study: str = Field(validation_alias=AliasPath("study", "name"))
    synthetic: bool = Field(validation_alias=AliasPath("study", "synthetic"))
    negative: str = Field(validation_alias=AliasPath("prompt", "negative", 0))
    positive: str = Field(validation_alias=AliasPath("prompt", "positive", 0))


class Trace(BaseModel):
    subject: str
    model: str
    condition: str
    label: Literal[0, 1]
    prediction: Literal[0, 1] | None
    reply: str
    cut_off: bool


class Input(BaseModel):
    subject: str
    condition: str
    evidence: str
    image: str | None


def read_summary(run: Path) -> Summary:
    if not (run / "summary.json").is_file():
        raise InterpError(f"{run} has no summary.json. Give the folder that interp evaluate wrote.")
    summary = read_document(run / "summary.json", Summary, "evaluate", 1)
    if not ((run / GENERATIONS).is_file() and (run / INPUTS).is_file()):
        raise InterpError(f"{run} lacks {GENERATIONS} or {INPUTS}: run interp evaluate with --mode both.")
    return summary


def read_traces(run: Path) -> Iterator[Trace]:
    seen = set()
    for place, trace in _lines(run / GENERATIONS, Trace):
        if (name := (trace.subject, trace.model, trace.condition)) in seen:
            raise InterpError(f"{place}: a second reply for the same patient, model and condition.")
        seen.add(name)
        yield trace


def read_inputs(run: Path, wanted: Collection[tuple[str, str]]) -> dict[tuple[str, str], tuple[str, Input]]:
    """What each wanted subject and condition was shown, after its place in the file."""
    found = {}
    for place, shown in _lines(run / INPUTS, Input):
        if (name := (shown.subject, shown.condition)) in found:
            raise InterpError(f"{place}: a second input for the same patient and condition.")
        if name in wanted:
            found[name] = place, shown
    if missing := len(wanted) - len(found):
        raise InterpError(f"{run / INPUTS} lacks {missing} of the drawn traces' inputs. Run interp evaluate again.")
    return found


def _lines(path: Path, kind: type[Document]) -> Iterator[tuple[str, Document]]:
    try:
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.isspace():
                    continue
                place = f"{path}, line {number}"
                try:
                    yield place, kind.model_validate(json.loads(line))
                except ValidationError as error:
                    raise InterpError(describe_invalid(place, error)) from None
                except ValueError:
                    raise InterpError(f"{place}: not JSON. The file may be cut short.") from None
    except OSError as error:
        raise InterpError(f"Cannot read {path}: {error.strerror}.") from None
