"""The job of `interp align train`: an adapter in a folder, by way of checkpoints."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import pandas as pd
import xxhash
from matplotlib.axes import Axes

from interp.errors import InterpError, needs_extra
from interp.model.loading import best_device_map
from interp.model.model import Model
from interp.model.spec import ModelSpec
from interp.prompts.images import image_digest
from interp.remedies import adapter
from interp.remedies.adapter import CHECKPOINTS, LOG, NAME, TERMS, Record, TrainSettings, patient_digest
from interp.remedies.exhibits import plot_losses
from interp.remedies.pairs import HELD_OUT, TRAIN, Pair, Pairs, load_pairs
from interp.result import Result
from interp.stats.bootstrap import Estimate, mean_estimates
from interp.store.private import private_folder, writing_to

_NAMES = ["subject", "label", "condition"]


@dataclass(frozen=True, repr=False, eq=False)
class Training(Result):
    """A trained adapter, from `train_adapter`.

    Attributes:
        folder, record, settings, pairs: Where it is, its `training.json`, its options, and how many pairs it saw.
        log: A row per step, and one per scoring of the held-out pairs.
        held_out: A row per held-out pair, with its replies' log-probabilities before and after, and its `margin`.
        resumed_from: The step of the checkpoint that the call went on from, or None.
        is_main: Under `accelerate launch` every process gets the result, and this is true in one.
    """

    folder: Path
    record: Record
    settings: TrainSettings
    pairs: int
    log: pd.DataFrame
    held_out: pd.DataFrame
    resumed_from: int | None
    is_main: bool

    def estimates(self) -> dict[str, Estimate]:
        """Means over the held-out patients: the margin, and the change in each reply's log-probability."""
        rows = self.held_out
        if rows.empty:
            return {}
        changes = {side: rows[side] - rows[f"{side}_before"] for side in ("chosen", "rejected")}
        table = pd.DataFrame({"margin": rows["margin"], **changes})
        by_patient = table.groupby(rows["subject"].map(patient_digest)).mean()
        return dict(zip(table.columns, mean_estimates(by_patient.to_numpy(float).T, self.settings.seed), strict=True))

    def to_frame(self) -> pd.DataFrame:
        return self.log.copy()

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_losses(self.log, ["loss", *TERMS], "Loss", ax)

    def plot_margin(self, ax: Axes | None = None) -> Axes:
        """The preference margin at each step, on `ax` or a new figure."""
        return plot_losses(self.log, ["margin"], "Preference margin", ax)

    def headline(self) -> str:
        margin = self.estimates().get("margin")
        held = "none was held out" if margin is None else f"the held-out margin went from 0 to {margin:+.2f}"
        return f"{self.log['step'].max():,} steps on {self.pairs:,} pairs; {held}"


def train_adapter(
    model: str | Path | ModelSpec, pairs: Pairs | str | Path, out: str | Path, settings: TrainSettings | None = None
) -> Training:
    """Train a LoRA adapter by mixed preference optimisation (MPO). It needs the `align` extra.

    Args:
        model: A name or a `ModelSpec`, whose `processor` replaces the pairs' image options. It is loaded here,
            since training changes it.
        pairs, settings: Preference pairs or their folder, and a `TrainSettings`, by default the paper's.
        out: The adapter's folder. The same call resumes from the last checkpoint there.

    Example:
        >>> pairs = interp.build_pairs("runs/evaluation")
        >>> interp.train_adapter(model.name, pairs, "runs/mpo", interp.TrainSettings.preset("cpu")).plot()
    """
    settings, out = settings or TrainSettings(), Path(out).expanduser()
    pairs = pairs if isinstance(pairs, Pairs) else load_pairs(pairs)
    with needs_extra("align", "Training needs"):
        from interp.remedies.trainer import LOG_PROBS, Collator, Trainer, processes
    spec = _trainable(model)
    adapter.check_folder(out)
    trained, held_out = pairs.of(TRAIN, settings.limit), pairs.of(HELD_OUT, settings.limit)
    group = processes(cpu=(spec.device_map or best_device_map()) == "cpu")
    if group.num_processes > 1:
        spec = replace(spec, device_map="cpu" if group.device.type == "cpu" else str(group.device))
    loaded, is_main = _load(spec), group.is_main_process
    collator = Collator(loaded, pairs, [*trained, *held_out], spec.processor)
    collator.check()
    record = Record(
        model=loaded.identify(),
        settings=json.loads(json.dumps(asdict(settings) | {"processor": spec.processor})),
        studies=list(pairs.studies),
        pairs=_digest(pairs, [*trained, *held_out]),
        patients=sorted({patient_digest(pair.subject) for pair in trained}),
    )
    with adapter.training_alone(out) if is_main else nullcontext(), writing_to(out), loaded.computing():
        if checkpoint := adapter.last_checkpoint(out / CHECKPOINTS):
            adapter.refuse_another_run(out, record)
        # Each process judges the folder as it found it.
        group.wait_for_everyone()
        if is_main:
            adapter.save_progress(out, {NAME: (json.dumps(record.model_dump(), indent=2) + "\n").encode()})
            private_folder(out / CHECKPOINTS)
        group.wait_for_everyone()
        trainer = Trainer(loaded, collator, len(trained), len(held_out), settings, out / CHECKPOINTS)
        trainer.fit(settings.steps(len(trained)), checkpoint, out)
        if held_out and trainer.scored_at != trainer.state.global_step:
            trainer.evaluate()
        history = trainer.history()
        if is_main:
            adapter.save_progress(out, {LOG: history})

    scored = pd.DataFrame([trainer.scored[row] for row in sorted(trainer.scored)], columns=list(LOG_PROBS))
    gain = (scored["chosen"] - scored["chosen_before"]) - (scored["rejected"] - scored["rejected_before"])
    names = pd.DataFrame([(one.subject, one.label, one.condition) for one in held_out], columns=_NAMES)
    table = names.join(scored).assign(margin=settings.beta * gain)
    return Training(out, record, settings, len(trained), history, table, checkpoint and checkpoint[0], is_main)


def _trainable(model: str | Path | ModelSpec) -> ModelSpec:
    if not isinstance(model, str | Path | ModelSpec):
        raise InterpError("Training changes a model in place, so give its name or a ModelSpec, not a loaded model.")
    spec = model if isinstance(model, ModelSpec) else ModelSpec(str(model))
    if spec.endpoint is not None:
        raise InterpError("An endpoint's model cannot be trained.")
    # The adapter names its base, and has to find it from any folder.
    return spec.found_from(Path.cwd())


def _load(spec: ModelSpec) -> Model:
    loaded = spec.load()
    if loaded.adapter is not None:
        raise InterpError("MPO starts from a model with no adapter. To resume a run, repeat its command.")
    if loaded.describe()["dtype"] == "float16":
        raise InterpError("Gradients overflow or vanish in float16. Train in bfloat16 or float32.")
    return loaded


def _digest(pairs: Pairs, rows: Sequence[Pair]) -> str:
    digest = xxhash.xxh3_128()
    for row in rows:
        # As in version 1, where an image always came last, so that such a run resumes in that order alone.
        unsaid = {"image_position"} if row.image is None or row.image_position == "last" else None
        digest.update(json.dumps(row.model_dump(exclude=unsaid), sort_keys=True).encode())
    for name in sorted({row.image for row in rows if row.image is not None}):
        digest.update(image_digest(pairs.images[name]).encode())
    return digest.hexdigest()
