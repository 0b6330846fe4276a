"""The plots and tables of a scaffold run's page."""

from collections.abc import Iterator
from functools import partial

from interp.report.page import Section
from interp.report.tables import numbered
from interp.scaffold.run import ScaffoldRun


def sections(run: ScaffoldRun) -> Iterator[Section]:
    yield Section(
        "Shift per condition",
        "Each point is a patient. Label mass is the probability that the model puts on the two labels together.",
        [run.captured.plot],
        [run.captured.means(), run.shift.to_frame()],
        is_open=True,
    )
    yield Section(
        "Against irrelevant preambles",
        "Almost any change of wording shifts all patients alike. The shift is called specific only if it is larger, "
        "in either direction, than those of irrelevant preambles of the same length. Held-out patients.",
        [run.null.plot],
        [run.null.to_frame().drop(columns="projection")],
    )
    yield Section(
        "Paraphrases",
        "The same contrast with the prompt reworded. Held-out patients.",
        [run.paraphrases.plot],
        [run.paraphrases.to_frame()],
    )
    yield Section(
        "Lens sweep",
        "Each layer is read through the model's final norm and head. l* is where the shift is about to set in. "
        "A direction close to the label contrast may be no more than the answer itself. Fitting patients; "
        "the band for reliability is over random splits.",
        [run.lens.plot, run.lens.plot_direction],
        [run.lens.to_frame()],
    )
    if run.located is not None:
        probe = run.located.probe
        phrases = numbered(probe.to_frame().drop(columns=["projection", "n"]))
        yield Section(
            "Phrases and the response curve",
            f"Each phrase {'follows' if run.settings.append else 'replaces'} the baseline's preamble. "
            "Numbers refer to the table. Held-out patients.",
            [partial(probe.plot, curve=run.located.curve)],
            [phrases],
            is_open=True,
        )
