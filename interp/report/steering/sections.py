"""The plots and tables of a steering run's page."""

from collections.abc import Iterator
from functools import partial

import pandas as pd

from interp.report.page import Section
from interp.scaffold.steer_run import SteerRun

_HEADS = 20


def sections(run: SteerRun) -> Iterator[Section]:
    baseline, treated = run.direction.contrast
    yield Section(
        "Sufficiency, necessity and controls",
        f"Each direction has d's norm. At layer {run.direction.layer} and the answer position it is added to "
        f"{baseline}, subtracted from {treated}, or {treated}'s coordinate along it is clamped to {baseline}'s mean. "
        "A share of 1 is the whole effect. A clamp moves the stream less, the less the conditions differ along that "
        "direction. KL is of the next token, in nats. Held-out patients.",
        [run.test.plot],
        [_brief(run.test.to_frame(), "condition", "p_positive", "auroc", "label_mass")],
    )
    yield Section(
        "Dose and layer",
        f"Strength times d, added at the answer position under {run.steering.swept.condition}. In the map the same "
        "vector is added at each layer in turn, though the stream's own size varies by layer. Held-out patients.",
        [run.steering.plot_dose, run.steering.plot],
        [_brief(run.steering.dose(), "layer", "auroc")],
    )
    if (located := run.localisation) is None:
        return
    yield Section(
        "Patching by layer",
        f"One layer's activations under {baseline} are replaced by the same patient's under {treated}. At the last "
        "layer that restores everything by construction: it is a check, and no finding.",
        [partial(located.plot, lens_layer=run.lens.layer)],
        [_brief(located.rows(at=at), "head", "part") for at in ("answer", "record") if len(located.rows(at=at))],
    )
    heads = located.rows("head")
    yield Section(
        "Patching by part and by head",
        "The output of one block's attention, MLP or head, at the answer position. Each is numbered by the layer that "
        "it writes. Parts act on each other, so their shares need not add up to 1. The last table has the heads with "
        "the largest shifts.",
        [located.plot_parts, *([located.plot_heads] if len(heads) else [])],
        [
            *(_brief(located.rows(part), "at", "head", "role") for part in ("attention", "mlp")),
            _brief(heads.loc[heads["shift"].abs().nlargest(_HEADS).index], "at", "part", "role"),
        ],
    )


def _brief(table: pd.DataFrame, *dropped: str) -> pd.DataFrame:
    return table.drop(columns=["n", *dropped])
