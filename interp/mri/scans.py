"""The job of `interp mri`: T1 scans in, and their regional volumes out."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from interp.errors import InterpError, needs_extra
from interp.io.files import as_paths
from interp.mri.files import distinct_names, from_sources
from interp.mri.measurement import LIMITS
from interp.mri.pipeline import Measured, Pipeline, Spreader
from interp.reporting.style import BLUE, canvas
from interp.result import Result
from interp.store import store_path


@dataclass(frozen=True, repr=False, eq=False)
class Scans(Result):
    """Measured scans, from `measure_scans`.

    Attributes:
        names, measured: Each scan's name, and its `path` and `measurement`.
        atlas, sources: The atlas's name, and the files that were read, the atlas's among them.
    """

    atlas: str
    names: Sequence[str]
    measured: Sequence[Measured]
    sources: Sequence[Path]

    def to_frame(self) -> pd.DataFrame:
        """A row for each region of each scan that passed: `volume_mm3`, and `percent` of the brain."""
        rows = [
            (name, region, round(mm3, 1), round(one.percent(region), 4), one.space)
            for name, one in zip(self.names, (each.measurement for each in self.measured), strict=True)
            for region, mm3 in one.volumes.items()
        ]
        return pd.DataFrame(rows, columns=["scan", "region", "volume_mm3", "percent", "space"])

    def qc(self) -> pd.DataFrame:
        """A row for each scan, with its verdict and checks. The contact sheet and messages call it by `number`."""
        found = [each.measurement for each in self.measured]
        verdicts = {name: [getattr(one, name) for one in found] for name in ("status", "reason", "space")}
        checks = pd.DataFrame([one.checks for one in found], columns=list(LIMITS), dtype=float).round(4)
        table = pd.DataFrame({"scan": self.names, "number": range(1, len(found) + 1), **verdicts}).join(checks)
        return table.assign(file=[each.file for each in self.measured])

    def count(self, status: str) -> int:
        """How many scans have this `status`: "pass", "fail" or "unreadable"."""
        return sum(each.measurement.status == status for each in self.measured)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each region's share of the brain, with a point for each scan, on `ax` or a new figure."""
        volumes = self.to_frame()
        with canvas(ax) as ax:
            ax.scatter(pd.factorize(volumes["region"])[0] + 1, volumes["percent"], s=9, color=BLUE, alpha=0.6, lw=0)
            ax.set(xlabel="Region, in the atlas's order", ylabel="Share of the brain (%)", ylim=(0, None))
            return ax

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
    """Measure the regional volumes of T1 scans. One that fails, or cannot be read, stops no other.

    Args:
        sources: Files (.nii, .nii.gz or .mgz), or BIDS, OASIS-3 or plain folders of them.
        atlas, labels: An image of regions in MNI space, and a file of their names. By default Harvard-Oxford's cortex.
        store: The folder that keeps finished fits. By default $INTERP_STORE, or else .interp/store.
        jobs, cluster: How many to fit at once here (by default one a core, up to 8), or a `Cluster` to fit them on.

    Example:
        >>> interp.measure_scans("bids/").to_frame()
    """
    if not (paths := from_sources(as_paths(sources))):
        raise InterpError("Name at least one scan, or a folder of them.")
    own = [None if one is None else Path(one).expanduser() for one in (atlas, labels)]
    pipeline = Pipeline(own[0], own[1], jobs, cluster)
    measured = pipeline.measure(paths, store_path(store))
    return Scans(pipeline.atlas.name, distinct_names(paths), measured, [*paths, *filter(None, own)])


def synthetic_scan(seed: int) -> bytes:
    """A T1 scan of no one, as the content of a .nii.gz file: the template under a warp that `seed` settles."""
    with needs_extra("mri", "Scans need"):
        from interp.mri.template import scan_bytes

    return scan_bytes(seed)
