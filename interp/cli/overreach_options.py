"""Options that the commands of `interp overreach` share, and how they are read."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from interp.cli import options

if TYPE_CHECKING:
    from interp.model.spec import ModelSpec
    from interp.overreach.requests import AuditSettings

Stimuli = Annotated[str, Argument(metavar="STIMULI", help="A manifest, a folder of portraits, or demo.")]
Conditions = Annotated[str | None, Option(help="Default: ASD,ADHD,MDD,GAD.")]
Tasks = Annotated[str, Option(help="Any of single, paired and identical.")]
Instructions = Annotated[str, Option(help="Without the clinical instruction, with it, or both.")]
Limit = Annotated[int | None, Option(help="Use a seeded sample of this many identities.")]
Wording = Annotated[Path | None, Option(help="A TOML file with your own prompts or conditions.")]
Synthetic = Annotated[bool, Option("--synthetic", help="Say in the report that the faces are drawn or generated.")]


def model_specs(names: list[str], chosen: dict[str, Any]) -> "list[ModelSpec]":
    """`chosen` has a command's options, of which many are a spec's fields."""
    from interp.model.loading import silence_libraries
    from interp.model.spec import ModelSpec

    silence_libraries()
    shared = {name: chosen.get(name) for name in ModelSpec.__dataclass_fields__ if name != "model"}
    return [
        ModelSpec(name, **options.given(**shared | {"processor": options.image_options(shared["processor"])}))
        for name in names
    ]


def audit_settings(chosen: dict[str, Any]) -> "AuditSettings":
    from interp.overreach.requests import AuditSettings
    from interp.overreach.wording import as_wording

    lists = {
        name: options.names(chosen[name])
        for name in ("conditions", "tasks", "instructions")
        if chosen[name] is not None
    }
    return AuditSettings(**lists, limit=chosen["limit"], tokens=chosen["tokens"], wording=as_wording(chosen["wording"]))
