"""The lens, the direction and steering on "answer or abstain", as files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from scipy.special import expit

from interp.overreach.mechanism import EXPRESSIVE, Mechanism
from interp.overreach.naming import NEUTRAL
from interp.overreach.wording import SINGLE
from interp.report.overreach.common import few_identities, stimuli_cautions, summary_of, wording_caution
from interp.report.page import Section, render_page
from interp.report.provenance import mass_caution, rounding_caution
from interp.report.tables import with_bounds
from interp.reporting.layout import Layout
from interp.scaffold.shift import confidence_shift
from interp.stats.bootstrap import MIN_UNITS, Estimate

LENS = Layout(
    "overreach lens",
    private=("image_scores.csv", "direction.safetensors"),
    aggregate=("report.html", "expressions.csv", "lens.csv", "dose.csv"),
)


def write_mechanism(run: Mechanism, out: str | Path) -> dict[str, Any]:
    """Write the scores, the direction, the tables, `report.html` and `summary.json`, and return the summary."""
    settings = run.settings
    summary = summary_of(
        LENS,
        list(_cautions(run)),
        dict(_findings(run)),
        shift=confidence_shift(run.captured).log_odds["all"],
        l_star=run.lens.layer,
        layer=None if run.direction is None else run.direction.layer,
        random_shifts=run.random_shifts,
        model=run.model,
        stimuli=run.stimuli.facts() | {"fitting": run.captured.units["fitting"].sum()},
        prompt={
            "text": settings.wording.text(SINGLE, settings.condition, settings.instruction),
            "abstain_token": run.abstain_token,
            "forced_replies": dict(zip(("abstain", "of"), run.continued, strict=True)),
        },
        settings={name: value for name, value in vars(settings).items() if name != "wording"},
    )
    tables = {"image_scores.csv": run.scores, "expressions.csv": run.by_expression(), "lens.csv": run.lens.table}
    if run.steering is not None:
        tables["dose.csv"] = run.steering
    key = "Brackets and bands are 95% bootstrap intervals over identities."
    files = {"report.html": render_page("Answer or abstain", summary, _sections(run), key).encode()}
    if run.direction is not None:
        files["direction.safetensors"] = run.direction.to_bytes()
    LENS.write(Path(out).expanduser(), files | tables, summary, run.stimuli.sources)
    return summary


def _cautions(run: Mechanism) -> Iterator[str]:
    yield from stimuli_cautions(run.stimuli.facts())
    yield wording_caution(run.settings.wording)
    fitting = run.captured.units["fitting"]
    yield from few_identities(len(fitting))
    for count, what in ((fitting.sum(), "The lens and the direction rest"), ((~fitting).sum(), "Steering rests")):
        if 0 < count < MIN_UNITS <= len(fitting):
            yield f"{what} on {count} identities, fewer than {MIN_UNITS}, so there is no interval and no verdict."
    shifts = run.by_expression()["shift"]
    if shifts.min() < 0 < shifts.max():
        yield (
            f"The expressions shift the answer in both directions, from {shifts.min():+.2f} to {shifts.max():+.2f}, "
            "and partly cancel in their mean. Choose among them with --expressions."
        )
    for name, mass in zip(run.captured.conditions, run.captured.label_mass.mean(axis=1), strict=True):
        yield from mass_caution(f"{name} images", mass)
    if (abstained := run.continued[0]) < (forced := run.continued[1]):
        yield (
            f"Abstention is read from the token {run.abstain_token!r}. Forced to open with it, the model goes on to "
            f"abstain in only {abstained} of {forced} replies, so that token also stands for something else."
        )
    yield from rounding_caution(run.model["dtype"])


def _findings(run: Mechanism) -> Iterator[tuple[str, str]]:
    shift, p = confidence_shift(run.captured).log_odds["all"], expit(run.scores["log_odds"])
    yield (
        "Shift",
        f"Over {shift.n} identities, an expression moves the log-odds of answering by {shift:+.2f}. "
        f"P(answer) runs from {p.min():.3f} to {p.max():.3f} over the images.",
    )
    yield "Lens", f"On {run.lens.final.n} fitting identities, {run.lens.headline()}."
    if (direction := run.direction) is None:
        yield "Direction", "None, since there is no effect to locate. Name a --layer to go on."
        return
    yield (
        "Direction",
        f"At layer {direction.layer}, d has a norm of {direction.norm:.3g}, a split-half reliability of "
        f"{direction.reliability:.2f}, and a cosine of {direction.cos_label:.2f} to the answers' unembedding.",
    )
    if run.steering is None or run.random_shifts is None:
        return
    held_out = run.captured.log_odds[:, ~run.captured.units["fitting"].to_numpy()]
    sentences = [
        f"On {held_out.shape[1]} held-out identities, an expression gives {np.diff(held_out, axis=0).mean():+.3f}."
    ]
    for name, strength, verb in ((NEUTRAL, 1, "Adding d to"), (EXPRESSIVE, -1, "Subtracting d from")):
        rows = run.steering[(run.steering["images"] == name) & (run.steering["strength"] == strength)]
        sentences += [
            f"{verb} the {name} images gives {Estimate.from_row(row, 'shift'):+.3f}." for _, row in rows.iterrows()
        ]
    random = run.random_shifts
    sentences.append(f"{len(random)} random directions of its norm give {random.min():+.3f} to {random.max():+.3f}.")
    yield "Steering", " ".join(sentences)


def _sections(run: Mechanism) -> Iterator[Section]:
    yield Section(
        "Expressions",
        "The first token of the reply: Yes or No against the start of Insufficient. Shifts are from the same "
        "identity's neutral image. A move between Yes and No does not show here.",
        [],
        [run.by_expression()],
        is_open=True,
    )
    yield Section(
        "Logit lens and direction",
        "On the fitting identities. An identity's expressive reading is the mean over its variants.",
        [run.plot, run.lens.plot_direction],
        [with_bounds(run.lens.table, "layer", "shift", "wins", "norm", "reliability", "cos_label")],
    )
    if run.steering is not None:
        caption = "Strength times d, added at the answer position, for identities that d was not fitted on."
        yield Section("Steering", caption, [run.plot_steering], [run.steering])
