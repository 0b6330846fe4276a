"""Measure many scans: from the store where they are in it, and otherwise in parallel."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from dataclasses import dataclass, replace
from functools import cached_property
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import pandas as pd
import xxhash
from joblib import Parallel, cpu_count, delayed
from matplotlib.axes import Axes
from tqdm import tqdm

from interp.errors import InterpError
from interp.mri.finding import distinct_names, from_sources
from interp.mri.measurement import Entry, Measurement, measure_into
from interp.mri.quality import LIMITS
from interp.reporting.style import BLUE, canvas
from interp.result import Result
from interp.store import store_path

if TYPE_CHECKING:
    from interp.mri.atlas import Atlas


def plot_shares(volumes: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """A point for each scan and region."""
    with canvas(ax) as ax:
        ax.scatter(pd.factorize(volumes["region"])[0] + 1, volumes["percent"], s=9, color=BLUE, alpha=0.6, lw=0)
        ax.set(xlabel="Region, in the atlas's order", ylabel="Share of the brain (%)", ylim=(0, None))
        return ax


# Raise this with any change to what a scan's numbers, verdict or pictures would be.
METHOD = 1
LIBRARIES = ("nibabel", "nilearn", "SimpleITK")
MAX_BYTES = 2**30 + 2**24
# A process takes about 1 GB.
_JOBS = 8


class Spreader(Protocol):
    """Other machines that share the store, such as an `interp.Cluster`."""

    def spread(
        self, function: Callable[[Any, Any], Any], shared: Any, items: Sequence[Any], store: Path
    ) -> Iterator[Any]: ...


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


def require_libraries() -> None:
    if not all(map(find_spec, LIBRARIES)):
        raise InterpError('Scans need the mri extra: pip install ".[mri]" in the checkout.')


@dataclass(frozen=True, repr=False, eq=False)
class Pipeline:
    """An atlas, by default Harvard-Oxford's, and how many scans to fit at once here, or else a cluster."""

    image: Path | None = None
    labels: Path | None = None
    jobs: int | None = None
    cluster: Spreader | None = None

    @cached_property
    def atlas(self) -> "Atlas":
        require_libraries()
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
            yield from parallel(delayed(measure_into)(entry, path, self.atlas) for entry, path in wanted.items())
        except (BrokenExecutor, MemoryError):
            raise InterpError(
                "A process that fits scans was stopped, perhaps for lack of memory. Finished scans are kept: run "
                "again with fewer jobs."
            ) from None


def _measure_elsewhere(atlas: "Atlas", item: tuple[Entry, Path]) -> Measurement:
    """A scan that a node cannot see is the cluster's fault, and must not pass for an unreadable one."""

    if not item[1].is_file():
        raise InterpError("A worker cannot see the scans. Keep them in a folder that all nodes share.")
    return measure_into(*item, atlas)


def _content(path: Path) -> tuple[str, str]:
    """A hash of the file, or why there is none."""
    try:
        if not path.is_file():
            return "", "it is a link to nothing (in a DataLad dataset, get the file first), or not a file"
        if path.stat().st_size > MAX_BYTES:
            return "", "it is larger than the limit of 1 GB"
        with path.open("rb") as file:
            return path.suffix.lower() + hashlib.file_digest(file, "sha256").hexdigest(), ""
    except OSError as error:
        return "", f"it cannot be opened ({error.strerror})"


@dataclass(frozen=True, repr=False, eq=False)
class Scans(Result):
    """Sequences run over the scans. `sources` are the files that were read, the atlas's among them."""

    atlas: str
    names: Sequence[str]
    measured: Sequence[Measured]
    sources: Sequence[Path]

    def to_frame(self) -> pd.DataFrame:
        """A row for each region of each scan that passed."""
        rows = [
            (name, region, round(mm3, 1), round(one.percent(region), 4), one.space)
            for name, one in zip(self.names, (each.measurement for each in self.measured), strict=True)
            for region, mm3 in one.volumes.items()
        ]
        return pd.DataFrame(rows, columns=["scan", "region", "volume_mm3", "percent", "space"])

    def qc(self) -> pd.DataFrame:
        """A row for each scan. `number` is what the contact sheet and messages call it."""
        found = [each.measurement for each in self.measured]
        verdicts = {name: [getattr(one, name) for one in found] for name in ("status", "reason", "space")}
        checks = pd.DataFrame([one.checks for one in found], columns=list(LIMITS), dtype=float).round(4)
        table = pd.DataFrame({"scan": self.names, "number": range(1, len(found) + 1), **verdicts}).join(checks)
        return table.assign(file=[each.file for each in self.measured])

    def count(self, status: str) -> int:
        return sum(each.measurement.status == status for each in self.measured)

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_shares(self.to_frame(), ax)

    def headline(self) -> str:
        return f"{self.count('pass')} of {len(self.names)} scans passed quality control"

    def _shown(self) -> pd.DataFrame:
        return self.to_frame().groupby("region", sort=False)[["volume_mm3", "percent"]].median().reset_index()


def measure_scans(
    sources: str | Path | Sequence[str | Path],
    *,
    atlas: str | Path | None = None,
    labels: str | Path | None = None,
    store: str | Path | None = None,
    jobs: int | None = None,
    cluster: Spreader | None = None,
) -> Scans:
    """Fit and measure T1 scans, given as files or folders. One that fails, or cannot be read, stops no other."""
    given = [Path(one).expanduser() for one in ([sources] if isinstance(sources, str | Path) else sources)]
    if not (paths := from_sources(given)):
        raise InterpError("Name at least one scan, or a folder of them.")
    own = [None if one is None else Path(one).expanduser() for one in (atlas, labels)]
    pipeline = Pipeline(own[0], own[1], jobs, cluster)
    measured = pipeline.measure(paths, store_path(store))
    return Scans(pipeline.atlas.name, distinct_names(paths), measured, [*paths, *filter(None, own)])


def synthetic_scan(seed: int) -> bytes:
    """A T1 scan of no one, as the content of a .nii.gz file: the template under a seeded warp."""
    require_libraries()
    from interp.mri.template import scan_bytes

    return scan_bytes(seed)
