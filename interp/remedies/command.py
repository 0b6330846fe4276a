"""`interp align`"""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

import interp
from interp import options
from interp.model.spec import ModelSpec
from interp.options import print_summary

align = Typer(help="Train the effect away by MPO, and compare cheaper remedies.", rich_markup_mode=None)


@align.command()
def pairs(
    runs: Annotated[list[Path], Argument(metavar="RUN...", help="Folders written by interp evaluate --mode both.")],
    out: Annotated[Path, Option(help="The folder for the pairs.")] = Path("runs/pairs"),
    held_out: Annotated[float, Option(help="The share of patients to keep from training.")] = 0.2,
    per_patient: Annotated[int, Option(help="The most pairs that one patient gives.")] = 32,
    seed: Annotated[int, Option(help="Settles the split, and which pairs are kept.")] = 0,
) -> None:
    """Pair correct C1 replies with replies that cite imaging.

    Example: interp align pairs runs/oasis3-evaluate --out runs/pairs
    """
    from interp.remedies.report import PAIRS

    PAIRS.check(out.expanduser())
    built = interp.build_pairs(runs, held_out=held_out, per_patient=per_patient, seed=seed)
    print_summary(interp.write_pairs(built, out), out, "pairs.jsonl")


@align.command()
def train(
    pairs: Annotated[Path, Argument(metavar="PAIRS", help="A folder written by interp align pairs.")],
    model: Annotated[ModelSpec, options.MODEL.without("adapter", "thinking")],
    out: Annotated[Path, Option(help="The folder for the adapter. A run that it holds is resumed.")] = Path("runs/mpo"),
    preset: Annotated[
        str, Option(help="paper, for its Tables 11 and 12, or cpu. It sets the defaults below.")
    ] = "paper",
    weights: Annotated[str | None, Option(help="Of the sigmoid, bco_pair and sft terms, such as 0.8,0.2,1.")] = None,
    beta: Annotated[float | None, Option(help="How closely to stay by the base model.")] = None,
    rank: Annotated[int | None, Option(help="LoRA's rank.")] = None,
    alpha: Annotated[int | None, Option(help="LoRA's alpha.")] = None,
    dropout: Annotated[float | None, Option(help="LoRA's dropout.")] = None,
    learning_rate: Annotated[float | None, Option(help="The peak of a cosine schedule.")] = None,
    warmup_steps: Annotated[int | None, Option(help="Steps to that peak.")] = None,
    epochs: Annotated[int | None, Option(help="Passes over the pairs.")] = None,
    batch: Annotated[int | None, Option(help="Pairs per step, over all GPUs.")] = None,
    limit: Annotated[int | None, Option(help="Train on at most this many pairs, balanced by class.")] = None,
    seed: Annotated[int | None, Option(help="Settles the adapter's start, the order and the dropout.")] = None,
    save_every: Annotated[int | None, Option(help="Steps between checkpoints.")] = None,
    processor: options.Processor = None,
) -> None:
    """Train a LoRA adapter on preference pairs.

    Example: interp align train runs/pairs --preset cpu --out runs/mpo

    On several GPUs: accelerate launch --multi_gpu -m interp align train runs/pairs --model Qwen2.5-VL-3B
    """
    changes: dict[str, object] = {
        "weights": None if weights is None else tuple(options.numbers(weights, float, "--weights takes numbers")),
        **{"beta": beta, "rank": rank, "alpha": alpha, "dropout": dropout, "learning_rate": learning_rate},
        **{"warmup_steps": warmup_steps, "epochs": epochs, "batch": batch, "limit": limit, "seed": seed},
        "save_every": save_every,
    }
    settings = interp.TrainSettings.preset(preset, **options.given(**changes))
    spec = replace(model, processor=options.image_options(processor))
    training = interp.train_adapter(spec, pairs, out, settings)
    if training.is_main:
        print_summary(interp.write_training(training), out)


@align.command()
def compare(
    study: options.StudyName,
    adapter: Annotated[str, Option(help="A folder written by interp align train.")],
    model: Annotated[str | None, Option(help="The base model. Default: the one that was trained.")] = None,
    conditions: Annotated[str | None, Option(help="The baseline first. Default: C1,C2, and C4 with scans.")] = None,
    generate_limit: Annotated[int, Option(metavar="PATIENTS", min=0, help="Replies for this many; 0 for none.")] = 40,
    tokens: options.Tokens = None,
    layer: Annotated[int | None, Option(help="Where to ablate. Default: the base model's l*.")] = None,
    same_study: Annotated[bool, Option("--same-study", help="Allow the study that the pairs came from.")] = False,
    unrelated_ids: Annotated[
        bool, Option("--unrelated-ids", help="An id that both cohorts use names two different people.")
    ] = False,
    data: options.Data = None,
    format: options.Format = None,
    limit: options.Limit = None,
    out: Annotated[Path | None, Option(help="The folder for results. Default: runs/STUDY-compare.")] = None,
    store: options.Store = None,
    *,
    loading: Annotated[dict[str, Any], options.LOADING.without("adapter")],
) -> None:
    """Put the base model, MPO, ablation and a threshold side by side, on patients who were not trained on.

    Example: interp align compare nhanes-depression --data nhanes --adapter runs/mpo --limit 400
    """
    from interp.remedies.comparison import base_of
    from interp.remedies.report import COMPARE

    names = options.names_if_any(conditions)
    settings = interp.CompareSettings(names, limit, generate_limit, tokens, layer, same_study, unrelated_ids)
    base = base_of(Path(adapter).expanduser(), model, **loading)
    loaded = interp.load_study(study, data, format=format)
    out = options.folder(out, f"{loaded.name}-compare")
    COMPARE.check(out, loaded.sources)
    run = interp.compare_remedies(adapter, loaded, settings, model=base, store=store)
    print_summary(interp.write_comparison(run, out), out)
