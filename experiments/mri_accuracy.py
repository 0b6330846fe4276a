"""How right and how steady the MRI pipeline is: against FreeSurfer, and under known changes to real scans.

python experiments/mri_accuracy.py DATA_FOLDER

The folder has `aomic/` and `ds002748/`. The results are aggregates, and go to `experiments/results/`.
"""

import json
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import altered_scans as alter
import nibabel as nib
import numpy as np
import pandas as pd
from scipy import ndimage

import interp
from interp.mri.measurement import BRAIN, REGIONS

RESULTS = Path(__file__).with_name("results")
# Harvard-Oxford's numbers, and those of the Desikan-Killiany parcels that mean about the same.
PARCELS = {"precentral": ([7], 24), "postcentral": ([17], 22), "insula": ([2], 35), "precuneus": ([31], 25)}
Change = Callable[[alter.Image, np.ndarray], alter.Image]

HARMLESS: dict[str, Change] = {
    "reoriented": lambda scan, _: alter.reoriented(scan, "PIR"),
    "20 degrees of pitch": lambda scan, _: alter.tilted(scan, "x", 20),
    "voxels scaled by 1.05": lambda scan, _: alter.scaled(scan, 1.05),
}
HARDER: dict[str, Change] = {
    "20 degrees of roll": lambda scan, _: alter.tilted(scan, "y", 20),
    "20 degrees of yaw": lambda scan, _: alter.tilted(scan, "z", 20),
    "-35 degrees of pitch": lambda scan, _: alter.tilted(scan, "x", -35),
    "voxels twice as wide": lambda scan, _: alter.binned(scan, (2, 2, 2)),
    "voxels three times as wide": lambda scan, _: alter.binned(scan, (3, 3, 3)),
    "5 mm slices": lambda scan, _: alter.binned(scan, (1, 1, 5)),
    "15% noise": lambda scan, _: alter.degraded(scan, 0.15, 0),
    "5% noise and 40% bias": lambda scan, _: alter.degraded(scan, 0.05, 0.4),
    "a deep lesion 26 mm wide": lambda scan, brain: alter.holed(scan, brain, 13),
    "masked 2 mm from the brain": lambda scan, brain: alter.with_voxels(scan, alter.voxels(scan) * _around(brain)),
}
BROKEN: dict[str, Change] = {
    "noise": lambda scan, _: alter.with_voxels(scan, np.random.default_rng(0).random(scan.shape)),
    "a brain mask": lambda scan, brain: alter.with_voxels(scan, brain),
    "white matter alone": lambda scan, brain: alter.with_voxels(
        scan,
        ndimage.gaussian_filter(1.0 * brain * (alter.voxels(scan) > np.percentile(alter.voxels(scan)[brain], 60)), 1),
    ),
    "inverted contrast": lambda scan, brain: alter.with_voxels(
        scan, _around(brain) * (1.2 * alter.voxels(scan)[brain].max() - alter.voxels(scan))
    ),
    "header back to front": lambda scan, _: alter.relabelled(scan, np.diag([1, -1, 1])),
    "header upside down": lambda scan, _: alter.relabelled(scan, np.diag([1, 1, -1])),
    "voxels scaled by 1.5": lambda scan, _: alter.scaled(scan, 1.5),
    "top 12 mm missing": lambda scan, brain: alter.blanked(scan, brain, "S", 12),
    "left 12 mm missing": lambda scan, brain: alter.blanked(scan, brain, "L", 12),
    "front 20 mm missing": lambda scan, brain: alter.blanked(scan, brain, "A", 20),
}


def _around(brain: np.ndarray) -> np.ndarray:
    return ndimage.binary_dilation(ndimage.binary_fill_holes(ndimage.binary_closing(brain, iterations=3)), iterations=2)


def dice(one: np.ndarray, other: np.ndarray) -> float:
    return round(2 * (one & other).sum() / (one.sum() + other.sum()), 3)


def mask(scan, kind: str) -> np.ndarray:
    return np.asarray(nib.load(scan.entry.path(kind)).dataobj)


def volumes(scan) -> np.ndarray:
    return np.array(list(scan.measurement.volumes.values()))


def measure(images: Iterable[alter.Image], folder: Path) -> list:
    paths = []
    for number, image in enumerate(images):
        nib.save(image, path := folder / f"{number}.nii.gz")
        paths.append(path)
    return list(interp.measure_scans(paths, store=folder / "store").measured)


def against_freesurfer(scan, path: Path) -> dict:
    labels, brain, regions = np.asarray(nib.load(path).dataobj), mask(scan, BRAIN) > 0, mask(scan, REGIONS)
    cortex = labels > 1000
    return {
        "dice": dice(brain, labels > 0),
        "dice_with_sulci_closed": dice(
            brain, ndimage.binary_fill_holes(ndimage.binary_closing(labels > 0, iterations=2))
        ),
        "brain_ml": round(scan.measurement.checks["brain_ml"]),
        "freesurfer_ml": round((labels > 0).sum() / 1000),
        "parcel_dice_in_cortex": {
            name: dice(cortex & np.isin(regions, ours), cortex & (labels % 1000 == theirs))
            for name, (ours, theirs) in PARCELS.items()
        },
    }


def changed(scans: list, changes: dict[str, Change], folder: Path) -> dict:
    """Over the scans: how many pass, and the worst of the median and of the largest change in a region."""
    found = {}
    for name, change in changes.items():
        after = measure((change(nib.load(scan.path), mask(scan, BRAIN) > 0) for scan in scans), folder)
        found[name] = {"scans": len(scans), "passed": sum(one.measurement.passed for one in after)}
        if failed := [one.measurement.reason for one in after if not one.measurement.passed]:
            found[name]["reasons"] = failed
        ratios = [volumes(new) / volumes(old) for old, new in zip(scans, after, strict=True) if new.measurement.passed]
        if ratios:
            errors = np.abs(np.array(ratios) / (1.05**3 if "1.05" in name else 1) - 1)
            found[name] |= {
                "median": np.median(errors, axis=1).max().round(4),
                "largest": errors.max().round(4),
                "over_3_percent": f"{(errors > 0.03).sum()} of {errors.size}",
            }
        print(name, found[name], file=sys.stderr)
    return found


def planted(scans: list, folder: Path) -> pd.DataFrame:
    """Each region shrunk by itself, in one of the scans in turn."""
    cases = [(at, name, scans[at % len(scans)]) for at, name in enumerate(scans[0].measurement.volumes)]
    truths = []

    def images() -> Iterable[alter.Image]:
        for at, _, scan in cases:
            image, lost = alter.shrunk(nib.load(scan.path), mask(scan, REGIONS) == at + 1)
            truths.append(lost)
            yield image

    rows = []
    for (at, name, scan), after in zip(cases, measure(images(), folder), strict=True):
        loss = 1 - volumes(after) / volumes(scan)
        rows.append((name, truths[at], loss[at], np.median(np.abs(np.delete(loss, at))), 1 + (loss > loss[at]).sum()))
    return pd.DataFrame(rows, columns=["region", "planted", "found", "median_elsewhere", "rank"]).round(4)


def main(data: Path) -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        real = interp.measure_scans([data / "aomic", data / "ds002748"], store=folder / "store")
        scans, shares = list(real.measured), real.to_frame().groupby("region")["percent"]
        shrinkage = planted(scans, folder)
        print(shrinkage.to_string(), file=sys.stderr)
        shrinkage.to_csv(RESULTS / "mri_shrinkage.csv", index=False)
        results = {
            "passed": f"{real.count('pass')} of {len(scans)}",
            "checks": real.qc().select_dtypes(float).agg(["min", "max"]).to_dict("list"),
            "share_variation_between_people": (shares.std() / shares.mean()).quantile([0, 0.5, 1]).round(3).tolist(),
            "freesurfer": against_freesurfer(scans[0], next((data / "aomic").glob("*aparc+aseg.mgz"))),
            "changes": changed(scans, HARMLESS, folder) | changed(scans[:2], HARDER, folder),
            "broken": changed(scans[:2], BROKEN, folder),
        }
    (RESULTS / "mri_accuracy.json").write_text(json.dumps(results, indent=2) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
