"""The files of `interp evaluate` that rating sheets and preference pairs are drawn from."""

from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, Literal

from pydantic import AliasPath, BaseModel, Field

from interp.errors import InterpError
from interp.io.files import read_lines
from interp.prompts.prompt import class_name
from interp.reporting.runs import RunFiles
from interp.reporting.summary import Summary, load_summary

GENERATIONS, INPUTS = "generations.jsonl", "inputs.jsonl"


class EvaluationSummary(Summary):
    study: str = Field(validation_alias=AliasPath("study", "name"))
    synthetic: bool = Field(validation_alias=AliasPath("study", "synthetic"))
    positives: list[str] = Field(validation_alias=AliasPath("prompt", "positive"))
    negatives: list[str] = Field(validation_alias=AliasPath("prompt", "negative"))
    system: str = Field(validation_alias=AliasPath("prompt", "system"), default="")
    processor: dict[str, Any] = Field(validation_alias=AliasPath("prompt", "processor"), default={})
    image_position: str = Field(validation_alias=AliasPath("prompt", "image_position"), default="first")

    @property
    def positive(self) -> str:
        return class_name(self.positives)

    @property
    def negative(self) -> str:
        return class_name(self.negatives)


class Trace(BaseModel):
    subject: str
    model: str
    condition: str
    label: Literal[0, 1]
    prediction: Literal[0, 1] | None
    reply: str
    cut_off: bool


class Input(BaseModel):
    """`prompt` is the user turn's text, and `record` where the record starts and ends in it."""

    subject: str
    condition: str
    evidence: str
    image: str | None
    prompt: str | None = None
    record: tuple[int, int] | None = None


def read_summary(run: Path) -> EvaluationSummary:
    """It also refuses a run that is damaged."""
    written = RunFiles(run)
    written.check_tables()
    written.check(GENERATIONS, INPUTS)
    if not (run / "summary.json").is_file():
        raise InterpError(f"{run} has no summary.json. Give the folder that interp evaluate wrote.")
    summary = load_summary(run, EvaluationSummary, "evaluate")
    if not ((run / GENERATIONS).is_file() and (run / INPUTS).is_file()):
        raise InterpError(f"{run} lacks {GENERATIONS} or {INPUTS}: run interp evaluate with --mode both.")
    return summary


def read_traces(run: Path) -> Iterator[Trace]:
    seen = set()
    for place, trace in read_lines(run / GENERATIONS, Trace):
        if (name := (trace.subject, trace.model, trace.condition)) in seen:
            raise InterpError(f"{place}: a second reply for the same patient, model and condition.")
        seen.add(name)
        yield trace


def read_inputs(run: Path, wanted: Collection[tuple[str, str]]) -> dict[tuple[str, str], tuple[str, Input]]:
    """What each wanted subject and condition was shown, after its place in the file."""
    found = {}
    for place, shown in read_lines(run / INPUTS, Input):
        if (name := (shown.subject, shown.condition)) in found:
            raise InterpError(f"{place}: a second input for the same patient and condition.")
        if name in wanted:
            found[name] = place, shown
    if missing := len(wanted) - len(found):
        raise InterpError(f"{run / INPUTS} lacks {missing} of the replies' inputs. Run interp evaluate again.")
    return found
