"""A run's headline numbers and provenance, as they go into `summary.json`."""

from typing import Any

from interp.report.provenance import provenance
from interp.report.scaffold.findings import cautions, findings
from interp.scaffold.run import ScaffoldRun


def summarise(run: ScaffoldRun) -> dict[str, Any]:
    """Aggregates only."""
    located = run.located
    settings = vars(run.settings) | {"phrases": "built-in" if run.settings.phrases is None else "custom"}
    metrics = ("baseline", "treated", "gain")
    return {
        "layer": located.direction.layer if located else None,
        "lens_layer": run.lens.layer,
        "prompts_computed": run.prompts_computed,
        "prompts_cached": run.prompts_cached,
        "cautions": cautions(run),
        "findings": findings(run),
        "delta": run.shift.delta,
        "shift": run.shift.log_odds,
        "rounding_error": run.rounding,
        "auroc": dict(zip(metrics, run.shift.auroc, strict=False)),
        "f1": dict(zip(metrics, run.shift.f1, strict=False)),
        "specific": run.null.specific,
        "null_p_value": run.null.p_value,
        "holds_under_paraphrase": run.paraphrases.holds,
        "curve": located and {**located.curve.estimates, "mse": located.curve.mse, "loo_mse": located.curve.loo_mse},
        "projection": located and located.projection,
        "model": run.model,
        **provenance(run.study, run.settings.limit, run.shift.contrast, settings),
    }
