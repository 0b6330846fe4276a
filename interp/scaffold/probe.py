"""The phrase probe: which other preambles push the residual stream along the scaffold direction?"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from scipy.special import expit

from interp.errors import InterpError
from interp.model.model import Model
from interp.prompts.phrases import EMPTY, Phrase, inventory, irrelevant_texts, read_phrases
from interp.prompts.wording import Condition, appended
from interp.result import Result
from interp.runner.runner import Runner
from interp.scaffold.curve import ProjectionFit, ResponseCurve, fit_projection, fit_response_curve
from interp.scaffold.direction import Direction
from interp.scaffold.effects import Effects, held_out, measure_effects
from interp.scaffold.plots import plot_phrases
from interp.stats.bootstrap import Estimate, mean_estimates, plain_means
from interp.study.study import Study

PhraseSource = Sequence[Phrase | str] | str | Path | None


@dataclass(frozen=True, repr=False, eq=False)
class Probe(Result):
    """The phrases' effects, and those of irrelevant texts of their median length put in the same place."""

    layer: int
    phrases: Sequence[Phrase]
    effects: Effects
    null_texts: Sequence[str]
    null: Effects

    @property
    def cos(self) -> np.ndarray:
        """Eq. 6, per phrase."""
        return plain_means(self.effects.cos)

    @property
    def delta(self) -> np.ndarray:
        """Eq. 7, per phrase, in probability."""
        return plain_means(self.effects.delta)

    @property
    def baseline(self) -> Estimate:
        """The measured mean probability under the baseline."""
        return mean_estimates(expit(self.effects.baseline)[None], self.effects.seed)[0]

    def fit_curve(self) -> ResponseCurve:
        """As `fit_response_curve(probe.cos, probe.delta)`, but with intervals over patients."""
        return fit_response_curve(self.effects.cos, self.effects.delta, seed=self.effects.seed)

    def fit_projection(self) -> ProjectionFit:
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

    def null_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"preamble": self.null_texts}).join(self.null.means())

    def plot(self, ax: Axes | None = None, curve: ResponseCurve | None = None) -> Axes:
        return plot_phrases(self.to_frame(), self.null_frame(), curve.predict if curve else None, ax)

    def headline(self) -> str:
        return f"{len(self.phrases)} phrases on {len(self.effects.baseline)} held-out patients, at layer {self.layer}"


def resolve_phrases(source: PhraseSource) -> list[Phrase]:
    """The built-in inventory, a file's phrases or the given ones, each once and without the empty one."""
    if source is None:
        return inventory()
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
    def of(cls, source: PhraseSource, append: bool = False) -> "ProbePlan":
        if not (listed := resolve_phrases(source)):
            raise InterpError("There are no phrases to probe.")
        null_texts = irrelevant_texts(int(np.median([len(phrase.text) for phrase in listed])))
        return cls(listed if append else [*listed, EMPTY], null_texts, append)

    def conditions(self, baseline: Condition) -> list[Condition]:
        """The baseline, the phrases and then the null."""
        kept, texts = baseline.preamble * self.append, [*(phrase.text for phrase in self.phrases), *self.null_texts]
        return [baseline, *(replace(baseline, preamble=appended(kept, text)) for text in texts)]

    def probe(self, layer: int, effects: Effects) -> Probe:
        count = len(self.phrases)
        return Probe(layer, self.phrases, effects[:count], self.null_texts, effects[count:])


def probe_phrases(
    model: Model | Runner,
    study: Study,
    direction: Direction,
    phrases: PhraseSource = None,
    *,
    append: bool = False,
    positive_only: bool = False,
    store: str | Path | None = None,
    limit: int | None = None,
) -> Probe:
    """Put each phrase in place of the baseline's preamble, or after it, for patients that d was not fitted on.

    `limit` defaults to the one that the direction was fitted with.
    """
    plan = ProbePlan.of(phrases, append)
    runner = Runner.of(model, store)
    study = study.for_conditions(direction.contrast, runner.store)
    patients = held_out(study, direction.limit(limit), direction)
    if positive_only and (patients := patients[patients["label"] == 1]).empty:
        raise InterpError("No patient of the positive class is held out.")
    conditions = plan.conditions(study.condition(direction.contrast[0]))
    effects = measure_effects(runner, study, patients, conditions, direction, direction.origin.generate)
    return plan.probe(direction.layer, effects)
