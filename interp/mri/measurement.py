"""What is known of one scan, and how the store keeps it."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import xxhash
from pydantic import BaseModel, ValidationError

from interp.store.location import is_writable, read_only
from interp.store.private import private_folder, write_atomically

FORMAT_VERSION = 1
PLOT, OVERLAY, BRAIN, REGIONS = "plot.png", "overlay.png", "brain.nii.gz", "regions.nii.gz"
IN_MNI_SPACE = "The scan was already in MNI space, so its native volumes are lost: these are of the normalised brain."


class Measurement(BaseModel, frozen=True, allow_inf_nan=False):
    """Only a scan that passed has `volumes`, in mm³ by region. `files` names its pictures and masks."""

    format_version: int = FORMAT_VERSION
    status: Literal["pass", "fail", "unreadable"]
    reason: str = ""
    space: Literal["native", "MNI", ""] = ""
    checks: dict[str, float] = {}
    volumes: dict[str, float] = {}
    files: list[str] = []
    checksum: str = ""

    @property
    def passed(self) -> bool:
        return self.status == "pass"

    def percent(self, region: str) -> float:
        return self.volumes[region] / (10 * self.checks["brain_ml"])

    def text(self) -> str:
        """A sentence for each region."""
        sentences = [
            f"{region} has a volume of {mm3:.0f} mm³, which is {self.percent(region):.2f}% of the brain."
            for region, mm3 in self.volumes.items()
        ]
        return "\n".join(([IN_MNI_SPACE] if self.space == "MNI" else []) + sentences)


@dataclass(frozen=True)
class Entry:
    """A measurement's place in the store. Its JSON file is written last, and vouches for the others."""

    store: Path
    key: str

    def path(self, name: str) -> Path:
        return self.store / f"scans-v{FORMAT_VERSION}" / f"{self.key}.{name}"

    def read(self) -> Measurement | None:
        """None if it is absent, or any part is damaged."""
        with suppress(OSError, ValidationError):
            found = Measurement.model_validate_json(self.path("json").read_bytes())
            if found == _sealed(found, {name: self.path(name).read_bytes() for name in found.files}):
                return found
        return None

    def require_writable(self) -> None:
        if not is_writable(self.path("json").parent):
            raise read_only(self.store, "a scan's measurement")

    def write(self, measurement: Measurement, files: Mapping[str, bytes]) -> Measurement:
        for folder in (self.store, self.path("json").parent):
            private_folder(folder)
        for name, data in files.items():
            write_atomically(self.path(name), data)
        whole = _sealed(measurement, files)
        write_atomically(self.path("json"), whole.model_dump_json().encode())
        return whole


def _sealed(measurement: Measurement, files: Mapping[str, bytes]) -> Measurement:
    numbers = measurement.model_dump_json(exclude={"files", "checksum"}).encode()
    checksum = xxhash.xxh3_128_hexdigest(b"".join([numbers, *files.values()]))
    return measurement.model_copy(update={"files": list(files), "checksum": checksum})
