"""What an adapter's folder says about its training: enough to resume it, and to know who was trained on."""

import json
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
