"""The job of `interp mri`."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
from matplotlib.axes import Axes

from interp.errors import InterpError
from interp.mri.batch import Measured, Pipeline, Spreader, require_libraries
from interp.mri.finding import distinct_names, from_sources
from interp.mri.quality import LIMITS
from interp.plots.regions import plot_shares
from interp.result import Result
from interp.store.location import store_path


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
    from interp.mri.synthetic import scan_bytes

    return scan_bytes(seed)
