"""Scans through the store: a measurement is read from it, or else made in parallel and kept there."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import xxhash
from joblib import Parallel, cpu_count, delayed
from pydantic import ValidationError
from tqdm import tqdm

from interp.errors import InterpError, needs_extra
from interp.mri.measurement import FORMAT_VERSION, Measurement, measure
from interp.store import is_writable, read_only
from interp.store.checksums import checksum
from interp.store.private import private_folder, write_atomically

if TYPE_CHECKING:
    from interp.mri.atlas import Atlas

# Raise this with any change to what a scan's numbers, verdict or pictures would be.
METHOD = 1
LIBRARIES = ("nibabel", "nilearn", "SimpleITK")
_MAX_BYTES = 2**30 + 2**24
# A process takes about 1 GB.
_JOBS = 8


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

    def write(self, measurement: Measurement, files: Mapping[str, bytes]) -> Measurement:
        private_folder(self.store, self.path("json").parent)
        for name, data in files.items():
            write_atomically(self.path(name), data)
        whole = _sealed(measurement, files)
        write_atomically(self.path("json"), whole.model_dump_json().encode())
        return whole


@dataclass(frozen=True, repr=False)
class Measured:
    """`entry` finds the pictures and masks that `measurement` names."""

    path: Path
    measurement: Measurement
    entry: Entry
    cached: bool

    @property
    def file(self) -> str:
        return str(self.path).encode(errors="replace").decode()


class Spreader(Protocol):
    """Other machines that share the store, such as an `interp.Cluster`."""

    def spread(
        self, function: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any], store: Path
    ) -> Iterator[Any]: ...


@dataclass(frozen=True, repr=False, eq=False)
class Pipeline:
    """An atlas, by default Harvard-Oxford's, and how many scans to fit at once here, or else a cluster."""

    image: Path | None = None
    labels: Path | None = None
    jobs: int | None = None
    cluster: Spreader | None = None

    @cached_property
    def atlas(self) -> "Atlas":
        with needs_extra("mri", "Scans need"):
            from interp.mri.atlas import load_atlas

        return load_atlas(self.image, self.labels)

    def measure(self, paths: Sequence[Path], store: Path) -> list[Measured]:
        if self.jobs is not None and self.jobs < 1:
            raise InterpError(f"The number of jobs must be at least 1, not {self.jobs}.")
        method = f"{METHOD} {self.atlas.digest} {[version(name) for name in LIBRARIES]}"
        found: dict[Entry, Measurement] = {}
        wanted: dict[Entry, Path] = {}
        entries = []
        for path in tqdm(paths, "Finding stored scans", unit="scan", delay=2, leave=False):
            content, fault = _content(path)
            entries.append(entry := Entry(store, xxhash.xxh3_128_hexdigest(f"{method} {content or fault}".encode())))
            if fault:
                found[entry] = Measurement(status="unreadable", reason=fault)
            elif stored := entry.read():
                found[entry] = stored
            else:
                wanted.setdefault(entry, path)
        if wanted:
            done = tqdm(self._fit(wanted, store), "Fitting scans", len(wanted), unit="scan", delay=1, smoothing=0)
            found |= dict(zip(wanted, done, strict=True))
        return [
            Measured(path, found[entry], entry, cached=entry not in wanted and bool(found[entry].files))
            for path, entry in zip(paths, entries, strict=True)
        ]

    def _fit(self, wanted: dict[Entry, Path], store: Path) -> Iterator[Measurement]:
        """Each process stores its own results, so an interrupt loses only the scans under way."""
        if self.cluster is not None:
            items = [(replace(entry, store=store.absolute()), path.absolute()) for entry, path in wanted.items()]
            yield from self.cluster.spread(_measure_elsewhere, self.atlas, items, store)
            return
        jobs = min(self.jobs or min(cpu_count(), _JOBS), len(wanted))
        parallel = Parallel(jobs, return_as="generator", batch_size=1, max_nbytes=None, idle_worker_timeout=20)
        try:
            yield from parallel(delayed(_measure_into)(entry, path, self.atlas) for entry, path in wanted.items())
        except (BrokenExecutor, MemoryError):
            raise InterpError(
                "A process that fits scans was stopped, perhaps for lack of memory. Finished scans are kept: run "
                "again with fewer jobs."
            ) from None


def _measure_elsewhere(atlas: "Atlas", item: tuple[Entry, Path]) -> Measurement:
    """A scan that a node cannot see is the cluster's fault, and must not pass for an unreadable one."""
    if not item[1].is_file():
        raise InterpError("A worker cannot see the scans. Keep them in a folder that all nodes share.")
    return _measure_into(*item, atlas)


def _content(path: Path) -> tuple[str, str]:
    """A hash of the file, or why there is none."""
    try:
        if not path.is_file():
            return "", "it is a link to nothing (in a DataLad dataset, get the file first), or not a file"
        if path.stat().st_size > _MAX_BYTES:
            return "", "it is larger than the limit of 1 GB"
        return path.suffix.lower() + checksum(path).sha256, ""
    except OSError as error:
        return "", f"it cannot be opened ({error.strerror})"


def _sealed(measurement: Measurement, files: Mapping[str, bytes]) -> Measurement:
    numbers = measurement.model_dump_json(exclude={"files", "checksum"}).encode()
    digest = xxhash.xxh3_128_hexdigest(b"".join([numbers, *files.values()]))
    return measurement.model_copy(update={"files": list(files), "checksum": digest})


def _measure_into(entry: Entry, path: Path, atlas: "Atlas") -> Measurement:
    """Only a finished fit is stored. Any other fault may be the machine's, and is looked for again."""
    from interp.mri.images import one_thread, read_volume

    try:
        voxels, affine = read_volume(path)
    except InterpError as error:
        return Measurement(status="unreadable", reason=str(error))
    if not is_writable(entry.path("json").parent):
        raise read_only(entry.store, "a scan's measurement")
    try:
        with one_thread():
            return entry.write(*measure(voxels, affine, atlas))
    except (RuntimeError, ValidationError):  # ITK's only exception; a check that is not a number
        return Measurement(status="fail", reason="the fit broke down: it shows no head, or memory ran out")
