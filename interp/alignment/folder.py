"""An adapter's folder, and its record of the training: enough to resume it, and to know who was trained on."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel

from interp.alignment.pairs import Source, person
from interp.cohort.documents import read_document
from interp.cohort.sampling import subject_digest
from interp.errors import InterpError
from interp.store.private import write_private

FORMAT_VERSION = 1
NAME = "training.json"
# The configuration comes last: it is what makes the folder an adapter.
ADAPTER_FILES = ("adapter_model.safetensors", "adapter_config.json")
CHECKPOINTS, LOG = "checkpoints", "log.csv"
_FREE_TO_CHANGE = ("save_every", "gradient_checkpointing")


class Record(BaseModel):
    """`pairs` is a hash of the pairs in use, and `patients` has a digest of each id that was trained on."""

    format_version: int = FORMAT_VERSION
    command: Literal["align train"] = "align train"
    model: dict[str, Any]
    settings: dict[str, Any]
    studies: list[Source]
    pairs: str
    patients: list[str]

    def write(self, folder: Path) -> None:
        write_private(folder / NAME, (json.dumps(self.model_dump(), indent=2) + "\n").encode())


def patient_digest(subject: str) -> str:
    return subject_digest(person(subject), 0)


def read_record(folder: Path) -> Record:
    if not (folder / NAME).is_file():
        raise InterpError(
            f"{folder} has no {NAME}, so there is no telling who was trained on. Give the folder that interp align "
            "train wrote."
        )
    return read_document(folder / NAME, Record, "align train", FORMAT_VERSION)


def refuse_another_run(out: Path, record: Record, can_resume: bool) -> None:
    """Hours of training are neither replaced, nor continued as something else. transformers deletes old checkpoints."""
    present = [name for name in (*ADAPTER_FILES, CHECKPOINTS, LOG) if (out / name).exists()]
    if present and not (out / NAME).exists():
        raise InterpError(f"{out} holds {present[0]} from elsewhere, which would be lost. Choose another --out.")
    if not can_resume:
        if set(present) & set(ADAPTER_FILES):
            raise InterpError(f"{out} holds a finished adapter. To train again, choose another --out.")
        return
    earlier = read_record(out)
    differing = [
        *["pairs"] * (earlier.pairs != record.pairs),
        *["model or dtype"] * (earlier.model.get("fingerprint") != record.model["fingerprint"]),
        *(
            name
            for name, one in record.settings.items()
            if name not in _FREE_TO_CHANGE and earlier.settings.get(name) != one
        ),
    ]
    if differing:
        raise InterpError(f"{out} holds a training run that differs in: {', '.join(differing)}. Choose another --out.")


def last_checkpoint(folder: Path) -> tuple[int, Path] | None:
    """Its state is the last file that a checkpoint gets, so one that was interrupted is passed over."""
    whole = []
    for state in folder.glob("checkpoint-*/trainer_state.json"):
        with suppress(ValueError):
            whole.append((json.loads(state.read_bytes())["global_step"], state.parent))
    return max(whole, default=None)
