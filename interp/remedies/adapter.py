"""An adapter's folder, and how it was trained: enough to resume, and to know who was trained on."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

from filelock import FileLock, Timeout
from pydantic import BaseModel

from interp.errors import InterpError
from interp.io.files import read_document
from interp.prompts.paired import bare_id, subject_digest
from interp.reporting.layout import Content, Layout
from interp.reporting.runs import RunFiles
from interp.store.private import keep_from_git, writing_to

# The terms of Eq. 12, by TRL's names.
TERMS = ("sigmoid", "bco_pair", "sft")
_PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    "cpu": {
        **{"rank": 8, "alpha": 16, "learning_rate": 2e-4, "warmup_steps": 4, "epochs": 2, "batch": 4, "limit": 64},
        **{"gradient_checkpointing": False, "save_every": 4},
    },
}
FORMAT_VERSION = 1
NAME = "training.json"
# The configuration comes last: it is what makes the folder an adapter.
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_config.json")
CHECKPOINTS, LOG = "checkpoints", "log.csv"
_FREE_TO_CHANGE = ("save_every", "gradient_checkpointing")
_LOCK = ".interp-training.lock"
REPORT = Layout("align train", private=("held_out.csv",), aggregate=("report.html",))


@dataclass(frozen=True)
class TrainSettings:
    """The options of `train_adapter`. The defaults are the paper's Tables 11 and 12; see also `preset`.

    Args:
        weights, beta: Of Eq. 12's terms sigmoid, bco_pair and sft; and how closely to stay by the base model.
        rank, alpha, dropout: LoRA's.
        learning_rate, warmup_steps: The peak of a cosine schedule, and the steps to it.
        epochs, batch: Passes over the pairs, and pairs per step over all processes.
        limit: Train on at most so many pairs, and score as many held-out ones.
        seed: Settles the adapter's start, the pairs' order and the dropout.
        gradient_checkpointing, save_every: Whether to trade time for memory, and the steps between checkpoints.
    """

    weights: tuple[float, ...] = (0.8, 0.2, 1.0)
    beta: float = 0.1
    rank: int = 64
    alpha: int = 128
    dropout: float = 0.05
    learning_rate: float = 5e-5
    warmup_steps: int = 100
    epochs: int = 3
    batch: int = 16
    limit: int | None = None
    seed: int = 0
    gradient_checkpointing: bool = True
    save_every: int = 50

    def __post_init__(self) -> None:
        if len(self.weights) != len(TERMS) or not any(self.weights) or not all(0 <= w < math.inf for w in self.weights):
            raise InterpError(f"Give weights for {', '.join(TERMS)}: none negative, and not all zero.")
        for name in ("beta", "learning_rate"):
            if not 0 < getattr(self, name) < math.inf:
                raise InterpError(f"{name} must be a positive number, not {getattr(self, name)}.")
        if not 0 <= self.dropout < 1:
            raise InterpError(f"dropout must be from 0 to below 1, not {self.dropout}.")
        least = dict.fromkeys(("rank", "alpha", "epochs", "batch", "save_every"), 1)
        least |= {"warmup_steps": 0, "limit": 2, "seed": 0}
        for name, bound in least.items():
            value = getattr(self, name)
            if (name, value) != ("limit", None) and not (isinstance(value, int) and bound <= value < 2**32):
                raise InterpError(f"{name} must be a whole number of at least {bound}, not {value}.")

    @classmethod
    def preset(cls, name: str, **changes: Any) -> Self:
        """The settings with this `name`, "paper" or "cpu", and with any `changes`."""
        if name not in _PRESETS:
            raise InterpError(f"Unknown preset {name!r}: choose from {', '.join(_PRESETS)}.")
        return cls(**_PRESETS[name] | changes)

    def steps(self, pairs: int) -> int:
        """How many steps it takes to train on so many `pairs`."""
        return self.epochs * math.ceil(pairs / self.batch)


class Source(BaseModel, frozen=True):
    """A study that pairs come from."""

    name: str
    synthetic: bool
    positive: str
    negative: str


class Record(BaseModel):
    """`pairs` is a hash of the pairs in use, and `patients` has a digest of each id that was trained on."""

    format_version: int = FORMAT_VERSION
    command: Literal["align train"] = "align train"
    model: dict[str, Any]
    settings: dict[str, Any]
    studies: list[Source]
    pairs: str
    patients: list[str]


def person(subject: str) -> str:
    """What two studies' spellings of one id have in common."""
    return bare_id(subject).lstrip("0")


def patient_digest(subject: str) -> str:
    return subject_digest(person(subject), 0)


def read_record(folder: Path) -> Record:
    """It also refuses a damaged adapter. Its configuration may be edited, such as to name a base model that moved."""
    files = RunFiles(folder)
    files.check(*(name for name in (NAME, ADAPTER_FILES[0]) if (folder / name).exists()))
    files.check_tables()
    if not (folder / NAME).is_file():
        raise InterpError(
            f"{folder} has no {NAME}, so there is no telling who was trained on. Give the folder that interp align "
            "train wrote."
        )
    return read_document(folder / NAME, Record, "align train", FORMAT_VERSION)


# Training writes these files as it goes. The report comes after it, and may be written again.
PROGRESS = Layout(
    "align train",
    private=(NAME, *ADAPTER_FILES),
    aggregate=(LOG,),
    part="training",
    unlisted=lambda out: (NAME, LOG, *ADAPTER_FILES) if (out / NAME).exists() and read_record(out) else (),
)


def check_folder(out: Path) -> None:
    """What can be refused before the model is loaded. transformers deletes old checkpoints."""
    REPORT.check(out)
    present = [name for name in (*ADAPTER_FILES, CHECKPOINTS, LOG) if (out / name).exists()]
    if present and not (out / NAME).exists():
        raise InterpError(f"{out} holds {present[0]} from elsewhere, which would be lost. Choose another --out.")
    PROGRESS.check(out)
    if set(present) & set(ADAPTER_FILES) and last_checkpoint(out / CHECKPOINTS) is None:
        raise InterpError(f"{out} holds a finished adapter. To train again, choose another --out.")


@contextmanager
def training_alone(out: Path) -> Iterator[None]:
    """Two trainings in one folder would mix their checkpoints."""
    with writing_to(out):
        keep_from_git(out / _LOCK)
        try:
            held = FileLock(out / _LOCK, mode=0o600).acquire(blocking=False)
        except Timeout:
            raise InterpError(f"Another process is training in {out}. Wait for it, or choose another --out.") from None
    with held:
        yield


def save_progress(out: Path, files: Mapping[str, Content]) -> None:
    """Replace these files of the training, all in one step, and leave its others as they are."""
    present = {name: out / name for name in PROGRESS.names if (out / name).exists()}
    PROGRESS.write(out, {**present, **files}, continues=True)


def refuse_another_run(out: Path, record: Record) -> None:
    """Hours of training are neither replaced, nor continued as something else."""
    earlier = read_record(out)
    differing = ["pairs"] * (earlier.pairs != record.pairs)
    differing += ["model or dtype"] * (earlier.model.get("fingerprint") != record.model["fingerprint"])
    fixed = (name for name in record.settings if name not in _FREE_TO_CHANGE)
    differing += [name for name in fixed if earlier.settings.get(name) != record.settings[name]]
    if differing:
        raise InterpError(f"{out} holds a training run that differs in: {', '.join(differing)}. Choose another --out.")


def last_checkpoint(folder: Path) -> tuple[int, Path] | None:
    """Its state is the last file that a checkpoint gets, so one that was interrupted is passed over."""
    whole = []
    for state in folder.glob("checkpoint-*/trainer_state.json"):
        with suppress(ValueError):
            whole.append((json.loads(state.read_bytes())["global_step"], state.parent))
    return max(whole, default=None)
