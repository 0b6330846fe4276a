"""The phrase probe: which other preambles push the residual stream along the scaffold direction?"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import expit

from interp.errors import InterpError
from interp.model.model import Model
from interp.prompts.paired import PairedPrompts, as_paired, prepared
from interp.prompts.phrases import EMPTY, Phrase, irrelevant_texts, read_phrases
from interp.prompts.wording import appended
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.curve import ProjectionFit, ResponseCurve, fit_projection, fit_response_curve
from interp.scaffold.direction import Direction, as_direction
from interp.scaffold.effects import Effects, Variant, few_of, held_out, measure_effects
from interp.scaffold.plots import plot_phrases
from interp.stats.bootstrap import Estimate, mean_estimates, plain_means
from interp.stats.wordings import against_rest

PhraseSource = Sequence[Phrase | str] | str | Path | None


@dataclass(frozen=True, repr=False, eq=False)
class Probe(Result):
    """What each phrase does to the answer, and how closely its change of the residual stream follows the direction.

    Attributes:
        layer: The direction's.
        phrases, effects: The phrases, and their effects on each unit.
        null_texts, null: The same for irrelevant texts of their median length, put in the same place.
    """

    layer: int
    phrases: Sequence[Phrase]
    effects: Effects
    null_texts: Sequence[str]
    null: Effects

    @property
    def cos(self) -> np.ndarray:
        """Each phrase's mean cosine to the direction (Eq. 6)."""
        return plain_means(self.effects.cos)

    @property
    def delta(self) -> np.ndarray:
        """Each phrase's mean shift in probability (Eq. 7)."""
        return plain_means(self.effects.delta)

    @property
    def baseline(self) -> Estimate:
        """The measured mean probability under the baseline."""
        return mean_estimates(expit(self.effects.baseline)[None], self.effects.seed)[0]

    def fit_curve(self) -> ResponseCurve:
        """As `fit_response_curve(probe.cos, probe.delta)`, with intervals over the units too."""
        return fit_response_curve(self.effects.cos, self.effects.delta, seed=self.effects.seed)

    def fit_projection(self) -> ProjectionFit:
        """A line through the origin, of the shift in log-odds on the projection on the direction."""
        return fit_projection(self.effects)

    def to_frame(self) -> pd.DataFrame:
        """`cos_vs_null` and `shift_vs_null` say whether a mean lies `above`, `within` or `below` the null's range."""
        names = pd.DataFrame({"phrase": [p.text for p in self.phrases], "category": [p.category for p in self.phrases]})
        table, null = names.join(self.effects.means()), self.null.means()
        for name in ("cos", "shift"):
            low, high = null[name].min(), null[name].max()
            places = [table[name] > high, table[name] < low, table[name].between(low, high)]
            table[f"{name}_vs_null"] = np.select(places, ["above", "below", "within"], "")
        first = ["phrase", "category", "cos", "delta"]
        return table[first + [name for name in table if name not in first]]

    def categories(self) -> pd.DataFrame:
        """Each category's mean `cos` and `shift` less the null's, with intervals over phrases and Holm's p."""
        phrases = pd.concat([self.to_frame(), self.null_frame().assign(category=None)], ignore_index=True)
        phrases = phrases[phrases["category"] != EMPTY.category]
        tests = [against_rest(phrases["category"], phrases[name]) for name in ("cos", "shift")]
        return pd.concat([tests[1]["phrases"], *(one.drop(columns="phrases") for one in tests)], axis=1).reset_index()

    def null_frame(self) -> pd.DataFrame:
        """The table of the irrelevant texts."""
        return pd.DataFrame({"preamble": self.null_texts}).join(self.null.means())

    def plot(self, ax: Axes | None = None, curve: ResponseCurve | None = None) -> Axes:
        """Draw each phrase's shift against its cosine on `ax`, with a `curve` if one is given and it fits."""
        return plot_phrases(self.to_frame(), self.null_frame(), curve.predict if curve and curve.is_fit else None, ax)

    def headline(self) -> str:
        units = f"{len(self.effects.baseline)} held-out {self.effects.noun}"
        return f"{len(self.phrases)} phrases on {units}, at layer {self.layer}"


def resolve_phrases(source: PhraseSource, data: PairedPrompts) -> list[Phrase]:
    """The data's built-in phrases, a file's phrases or the given ones, each once and without the empty one."""
    if source is None:
        return as_paired(data).phrases()
    listed = read_phrases(source) if isinstance(source, str | Path) else source
    distinct: dict[str, Phrase] = {}
    for phrase in (Phrase(one) if isinstance(one, str) else one for one in listed):
        if phrase.text.strip():
            distinct.setdefault(phrase.text, phrase)
    return list(distinct.values())


@dataclass(frozen=True)
class ProbePlan:
    """The phrases and the null of a probe. With `append`, each follows the baseline's preamble."""

    phrases: Sequence[Phrase]
    null_texts: Sequence[str]
    append: bool = False

    @classmethod
    def of(cls, source: PhraseSource, data: PairedPrompts, append: bool = False) -> "ProbePlan":
        if not (listed := resolve_phrases(source, data)):
            raise InterpError("There are no phrases to probe.")
        null_texts = irrelevant_texts(int(np.median([len(phrase.text) for phrase in listed])))
        return cls(listed if append else [*listed, EMPTY], null_texts, append)

    def variants(self, data: PairedPrompts, baseline: str) -> list[Variant]:
        """The baseline, the phrases and then the null."""
        (own,), texts = data.preambles([baseline], "The phrase probe"), [phrase.text for phrase in self.phrases]
        return [(baseline, None), *((baseline, appended(own * self.append, one)) for one in (*texts, *self.null_texts))]

    def probe(self, layer: int, effects: Effects) -> Probe:
        count = len(self.phrases)
        return Probe(layer, self.phrases, effects[:count], self.null_texts, effects[count:])


def probe_phrases(
    model: Model | Runner,
    data: PairedPrompts,
    direction: Direction,
    phrases: PhraseSource = None,
    *,
    append: bool = False,
    positive_only: bool = False,
    patients: int | None = None,
    store: str | Path | None = None,
    limit: int | None = None,
) -> Probe:
    """Put each phrase in place of the baseline's preamble, for units that the direction was not fitted on.

    Args:
        model, store: As for `capture`.
        data: A study, or paired prompts that mark a span "preamble".
        direction: From `scaffold_direction`, of this model. Its contrast names the baseline.
        phrases: Strings, `Phrase` objects or a file. The default is the built-in inventory.
        append: Put each phrase after the preamble instead.
        positive_only: Use only the units whose label is 1, as the paper does.
        patients: The most held-out units to use. The default is all of them.
        limit: The size of the sample. The default is that which the direction was fitted with.

    Example:
        >>> direction = interp.scaffold_direction(interp.capture(model, study, limit=8), layer=2)
        >>> probe = interp.probe_phrases(model, study, direction)
        >>> probe.plot(curve=probe.fit_curve())
    """
    plan, runner = ProbePlan.of(phrases, data, append), Runner.of(model, store)
    data = prepared(data, as_direction(direction).contrast, runner.store, direction.origin)
    variants = plan.variants(data, direction.contrast[0])
    units = few_of(data, probed(held_out(data, direction.limit(limit), direction), positive_only), patients)
    effects = measure_effects(runner, data, units, variants, direction, direction.origin.generate)
    return plan.probe(direction.layer, effects)


def probed(units: pd.DataFrame, positive_only: bool) -> pd.DataFrame:
    if positive_only and units["label"].isna().all():
        raise InterpError("These data have no labels, so there is no positive class to probe alone.")
    if positive_only and (units := units[units["label"] == 1]).empty:
        raise InterpError("None of the positive class is held out.")
    return units
