"""Whether a fit may become numbers. No one check is enough: a wrong fit can correlate well."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Limit:
    low: float
    high: float
    fault: str


LIMITS = {
    "affine_correlation": Limit(0.33, 1, "it does not match a T1 brain in that orientation (correlation {:.2f})"),
    "starts_agreeing": Limit(3, float("inf"), "too few starts end at the best fit ({:.0f})"),
    "correlation": Limit(0.7, 1, "the nonlinear fit is poor (correlation {:.2f})"),
    "brain_ml": Limit(600, 2200, "a brain of {:.0f} ml is implausible"),
    "tissue_share": Limit(0.68, 1, "only {:.0%} of the brain's outline is tissue, so it may be a map of one tissue"),
    "stretch": Limit(1, 1.35, "the fit stretches one axis {:.2f} times as much as another"),
    "folding": Limit(0, 0.001, "the warp folds over in {:.2%} of the brain"),
    "flat_cm2": Limit(0, 16, "it has a flat side, where something cuts the brain off"),
    "bare_ml": Limit(0, 0.8, "part of the brain is blank, perhaps from a mask"),
    "voxel_mm3": Limit(0, 65, "voxels of {:.0f} mm³ are too coarse"),
}


def faults(checks: Mapping[str, float]) -> list[str]:
    return [one.fault.format(checks[name]) for name, one in LIMITS.items() if not one.low <= checks[name] <= one.high]
