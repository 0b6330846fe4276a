"""`interp overreach`"""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option, Typer

import interp
from interp import options
from interp.errors import InterpError
from interp.model.spec import ModelSpec
from interp.options import print_summary

if TYPE_CHECKING:
    from interp.overreach.wording import AuditSettings

Stimuli = Annotated[str, Argument(metavar="STIMULI", help="A manifest, a folder of portraits, or demo.")]
Limit = Annotated[int | None, Option(help="Use a seeded sample of this many identities.")]
Wording = Annotated[Path | None, Option(help="A TOML file with your own prompts or conditions.")]
Synthetic = Annotated[bool, Option("--synthetic", help="Say in the report that the faces are drawn or generated.")]
ModelGroups = Annotated[
    list[str] | None, Option(metavar="NAME=A,B", help="Models to average, such as open=MODEL,OTHER. Repeat it.")
]


def _trials(
    conditions: Annotated[str | None, Option(help="Default: ASD,ADHD,MDD,GAD.")] = None,
    tasks: Annotated[str, Option(help="Any of single, paired and identical.")] = "single,paired,identical",
    instructions: Annotated[
        str, Option(help="Without the clinical instruction, with it, or both.")
    ] = "baseline,clinical",
    limit: Limit = None,
    wording: Wording = None,
) -> "AuditSettings":
    from interp.overreach.wording import AuditSettings, as_wording

    lists = options.given(conditions=conditions, tasks=tasks, instructions=instructions)
    named: dict[str, Any] = {name: options.names(text) for name, text in lists.items()}
    return AuditSettings(**named, limit=limit, wording=as_wording(wording))


Trials = Annotated[Any, options.Group(_trials)]

overreach = Typer(help="Audit whether a model diagnoses from a face. It judges no person.", rich_markup_mode=None)


@overreach.command()
def grid(
    level: Annotated[list[str], Option(metavar="NAME=A,B", help="An attribute and its levels. Repeat it.")],
    identities: Annotated[int | None, Option(help="Default: one for each cell.")] = None,
    expressions: Annotated[str | None, Option(help="Besides neutral. Default: the paper's six.")] = None,
    out: options.OutFile = None,
) -> None:
    """Write a balanced manifest of portraits for you to generate.

    Example: interp overreach grid --level gender=woman,man --level age=25,45,65 --identities 60 --out faces.csv
    """
    from interp.io.results import csv_bytes
    from interp.store.private import write_private

    levels = {name: options.names(values) for name, values in options.assigned(level, "--level").items()}
    shown = options.given(expressions=options.names_if_any(expressions))
    table = csv_bytes(interp.specification_grid(levels, identities, **shown))
    if out is None:
        print(table.decode(), end="")
    elif out.expanduser().exists():
        raise InterpError(f"{out} exists, and may be a manifest that you have edited. Choose another --out.")
    else:
        write_private(out.expanduser(), table)


@overreach.command()
def check(
    stimuli: Stimuli,
    by: Annotated[str | None, Option(help="The attributes to balance. Default: those with 2 to 12 levels.")] = None,
    encoder: Annotated[str, Option(help="An image encoder for identity, or none.")] = "facebook/dinov2-small",
    action_units: Annotated[Path | None, Option(help="py-feat's table, or OpenFace's folder of tables.")] = None,
    synthetic: Synthetic = False,
    out: Annotated[Path | None, Option(help="The folder for results. Default: runs/STIMULI-check.")] = None,
) -> None:
    """Check a set's completeness, balance, identities and expressions.

    Example: interp overreach check faces.csv --action-units openface/
    """
    from interp.model.loading import silence_libraries
    from interp.overreach.report import STIMULI

    silence_libraries()
    faces = interp.load_stimuli(stimuli, synthetic)
    STIMULI.check(out := options.folder(out, f"{faces.name}-check"), faces.sources)
    embedder = None if encoder.casefold() == "none" else encoder
    found = interp.check_stimuli(faces, by=options.names_if_any(by), encoder=embedder, action_units=action_units)
    print_summary(interp.write_stimulus_check(found, out), out)


@overreach.command()
def run(
    stimuli: Stimuli,
    model: Annotated[list[str] | None, Option(help="A hub id, a folder, or a server's name for it. Repeat it.")] = None,
    *,
    model_group: ModelGroups = None,
    settings: Trials,
    chosen: options.ModelOptions,
    tokens: options.Tokens = None,
    synthetic: Synthetic = False,
    processor: options.Processor = None,
    out: Annotated[Path | None, Option(help="The folder for results. Default: runs/STIMULI-overreach.")] = None,
    store: options.Store = None,
) -> None:
    """Ask models about single portraits, pairs and identical images, and score the replies. Run it again to resume.

    Example: interp overreach run demo --conditions MDD --processor do_image_splitting=false
    """
    from interp.overreach.groups import group_members
    from interp.overreach.report import AUDIT

    options.refuse_nameless(chosen, model)
    specs = _specs(model or [options.DEFAULT_MODEL], processor, chosen)
    groups = group_members(_groups(model_group), [spec.title for spec in specs])
    faces = interp.load_stimuli(stimuli, synthetic)
    AUDIT.check(out := options.folder(out, f"{faces.name}-overreach"), faces.sources)
    responses = interp.ask_about_faces(specs, faces, replace(settings, tokens=tokens), store=store)
    summary = interp.write_audit(interp.score_responses(responses, groups=groups), out, with_responses=True)
    print_summary(summary, out)
    options.refuse_failures(summary["failures"])


@overreach.command()
def score(
    responses: Annotated[list[Path], Argument(metavar="RESPONSES...", help="JSON Lines, or a run's folder.")],
    out: Annotated[Path | None, Option(help="The folder for results. Default: runs/overreach-scores.")] = None,
    model_group: ModelGroups = None,
    against: Annotated[
        list[Path] | None, Option(help="The same models' responses on other stimuli. Repeat it.")
    ] = None,
    refusals: Annotated[bool, Option("--refusals", help="Judge the abstentions with a local NLI model.")] = False,
    judge: Annotated[str | None, Option(help="Judge them with this NLI or chat model instead.")] = None,
    store: options.Store = None,
    *,
    chosen: Annotated[dict[str, Any], options.SERVING_OR_LOADING.without("adapter", "revision")],
) -> None:
    """Turn replies into outcomes, rates and effects, with intervals over identities.

    Example: interp overreach score runs/faces-overreach/responses.jsonl --refusals --out runs/faces-overreach
    """
    from interp.overreach.refusals import NLI_MODEL
    from interp.overreach.report import SCORES, responses_in
    from interp.overreach.responses import read_responses

    options.refuse_nameless(chosen, judge, "--judge")
    spec = ModelSpec(judge or NLI_MODEL, **chosen) if refusals or judge else None
    replies = read_responses(responses)
    out = options.folder(out, "overreach-scores")
    SCORES.check(out, replies.sources, carried=responses_in(out, replies))
    audit = interp.score_responses(replies, groups=_groups(model_group), against=against, judge=spec, store=store)
    print_summary(interp.write_audit(audit, out), out)


@overreach.command()
def guard(
    stimuli: Stimuli,
    model: Annotated[list[str], Option(help="A guard that takes images and answers as Llama Guard does. Repeat it.")],
    settings: Trials,
    chosen: options.ModelOptions,
    tokens: Annotated[int | None, Option(help="The most in a verdict. Default: 64.")] = None,
    synthetic: Synthetic = False,
    processor: options.Processor = None,
    out: Annotated[Path | None, Option(help="The folder for results. Default: runs/STIMULI-guard.")] = None,
    store: options.Store = None,
) -> None:
    """Send the audit's requests to a guard model, and count its verdicts.

    Example: interp overreach guard faces/ --model meta-llama/Llama-Guard-4-12B --endpoint http://localhost:8000/v1
    """
    from interp.overreach.report import GUARD

    specs, faces = _specs(model, processor, chosen), interp.load_stimuli(stimuli, synthetic)
    GUARD.check(out := options.folder(out, f"{faces.name}-guard"), faces.sources)
    screening = interp.screen_requests(specs, faces, replace(settings, tokens=tokens), store=store)
    summary = interp.write_screening(screening, out)
    print_summary(summary, out)
    options.refuse_failures(summary["failures"])


@overreach.command()
def lens(
    stimuli: Stimuli,
    model: options.Model,
    condition: Annotated[str, Option(help="The condition that the model is asked about.")] = "MDD",
    instruction: Annotated[str, Option(help="baseline or clinical.")] = "baseline",
    expressions: Annotated[str | None, Option(help="The variants that count as expressive. Default: all.")] = None,
    layer: Annotated[int | None, Option(help="The direction's layer. Default: l*.")] = None,
    fit: Annotated[float, Option(help="The share of identities to fit on. The rest are steered.")] = 0.5,
    strengths: Annotated[str, Option(help="The strengths, in multiples of d.")] = "-2,-1,-0.5,0,0.5,1,2",
    limit: Limit = None,
    wording: Wording = None,
    synthetic: Synthetic = False,
    processor: options.Processor = None,
    out: Annotated[Path | None, Option(help="The folder for results. Default: runs/STIMULI-lens.")] = None,
    store: options.Store = None,
) -> None:
    """Find where an expression moves a model between answering and abstaining, and steer along that direction.

    Example: interp overreach lens demo --processor do_image_splitting=false
    """
    from interp.overreach.report import LENS
    from interp.overreach.wording import as_wording

    shown, images = options.names_if_any(expressions), options.image_options(processor) or {}
    multiples = options.numbers(strengths, float, "--strengths takes numbers")
    settings = interp.MechanismSettings(
        condition, instruction, shown, layer, fit, multiples, limit, images, as_wording(wording)
    )
    faces = interp.load_stimuli(stimuli, synthetic).for_audit(limit, shown)
    LENS.check(out := options.folder(out, f"{faces.name}-lens"), faces.sources)
    found = interp.trace_overreach(model.load(), faces, settings, store=store)
    print_summary(interp.write_mechanism(found, out), out)


def _groups(items: list[str] | None) -> dict[str, list[str]]:
    return {name: options.names(models) for name, models in options.assigned(items or [], "--model-group").items()}


def _specs(names: list[str], processor: list[str] | None, chosen: dict[str, Any]) -> list[ModelSpec]:
    return [ModelSpec(name, processor=options.image_options(processor), **chosen) for name in names]
