"""Paired prompts: what every analysis takes. Each unit, such as a patient, has a prompt under each condition."""

import hashlib
import logging
import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Integral
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from interp.errors import InterpError
from interp.prompts.cue import Cue
from interp.prompts.phrases import Phrase, inventory
from interp.prompts.prompt import Answers, Prompt
from interp.reporting.summary import Caution, Setup, Subject, versions
from interp.stats.bootstrap import MIN_UNITS, RESAMPLES

Contrast = tuple[str, str]

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Origin:
    """How activations were obtained. `generate` is the longest free reply, or None for a forced opening.

    `class_sizes` counts a study's negative and positive patients, or holds the one count of other data's units. It is
    None or empty if that was not recorded. `cohort_check` changes with who they are. A `narrowed` sample passed over
    some, such as those with no scan. `thinking` is as the model describes it. `opening` has the opening and closing
    around the label, if they were taken from the model's own replies.
    """

    model: str = ""
    fingerprint: str = ""
    seed: int = 0
    fit: float = 1.0
    limit: int | None = None
    generate: int | None = None
    dtype: str = ""
    edits: str = ""
    class_sizes: tuple[int, ...] | None = ()
    narrowed: bool = False
    cohort_check: int = 0
    thinking: bool | None = None
    opening: tuple[str, str] | None = None


class PairedPrompts(ABC):
    """What every analysis, the explorer and `to_nnsight` take as their data.

    A `Study`, `paired_prompts` and `face_prompts` give one.

    Attributes:
        name: What reports call the data.
        noun: What they call its units.
        synthetic: Whether it is made up, which reports and figures then say.
        seed: Of its split, its samples and its intervals.
        sources: The files that it was read from, which no run may write over.
    """

    name: str
    noun = "units"
    synthetic: bool
    seed: int
    sources: tuple[Path, ...]

    @property
    @abstractmethod
    def conditions(self) -> list[str]:
        """The names of its conditions. The first two are the default contrast."""

    @abstractmethod
    def units(self, limit: int | None = None) -> pd.DataFrame:
        """A row for each unit, or for a seeded sample of `limit` that is balanced by label.

        The columns are `subject`, which names it; `label`, which is 1, 0, or NaN if there are none; and `fitting`,
        which is false for those held out. Units with the same `group`, if there is that column, stay together.
        """

    @abstractmethod
    def prompts(self, units: pd.DataFrame, condition: str, *, preamble: str | None = None) -> Iterator[Prompt]:
        """The `units`' prompts under a `condition`, each with its answers. A `preamble` replaces their own."""

    @abstractmethod
    def answer_sets(self) -> list[Answers]:
        """The different answers that its units have."""

    @abstractmethod
    def preamble(self, condition: str) -> str | None:
        """The text that sets a `condition` apart, or None unless all units have the same one."""

    @abstractmethod
    def for_conditions(self, names: Iterable[str], store: str | Path | None = None) -> Self:
        """The data of those units that have a prompt under all these `names`. What that takes is kept in `store`."""

    @abstractmethod
    def origin(self, limit: int | None) -> Origin:
        """What a result records of the sample of `limit`, so that `fitted_by` can deal it again."""

    @abstractmethod
    def fitted_by(self, origin: Origin) -> Iterable[str]:
        """The `keys` of all the units that a direction with this `origin` may have been fitted on."""

    @abstractmethod
    def cautions(self, limit: int | None = None) -> Iterator[Caution]:
        """What any run on a sample of `limit` must say of the data."""

    @abstractmethod
    def _setup(self, limit: int | None, conditions: Iterable[str], sample: dict[str, Any]) -> Setup:
        """Its own part of `setup`, which holds the facts of the `sample`."""

    def setup(self, limit: int | None, conditions: Iterable[str], settings: Mapping, **models: Any) -> Setup:
        """What a report says of a run with these `settings`, on a sample of `limit` under these `conditions`.

        `models` is the summary's `model`, or its `models` if there can be several.
        """
        units = self.units(limit)
        sample = {"sampled": len(units), "sample_prevalence": units["label"].mean(), "fitting": units["fitting"].sum()}
        own, split = self._setup(limit, conditions, sample), {"seed": self.seed, "fit": self.origin(limit).fit}
        about = {**models, **own.about, "settings": {**settings, **split, "resamples": RESAMPLES}}
        about["versions"] = versions("torch", "transformers")
        # Several models may each have other units, which the captions then count.
        count, one = None if "models" in models else len(units), re.sub("ie$", "y", self.noun.removesuffix("s"))
        subject = Subject(self.name, self.synthetic, count, one, self.noun, "group" in units)
        return Setup(about, subject, self.sources, own.tables)

    @property
    def resampled(self) -> str:
        """What its intervals are over."""
        return "groups" if "group" in self.units() else self.noun

    def keys(self, units: pd.DataFrame) -> list[tuple[str, ...]]:
        """What each of `units` is known by in any data. Two units that share a key are the same, or belong together."""
        return [(subject,) for subject in units["subject"]]

    def spans(self, contrast: Contrast) -> list[str]:
        """The spans that hold the same part of the prompt on both sides of a `contrast`, and so can be patched."""
        return []

    def paraphrased(self, contrast: Contrast) -> list[Self]:
        """The data, and then the data in each other wording that it has for a `contrast`."""
        return [self]

    def cue(self, contrast: Contrast) -> Cue | None:
        """The cue behind a `contrast`, if the data can word it in many ways."""
        return None

    def phrases(self) -> list[Phrase]:
        """What the probe tries, unless it is given others."""
        return inventory()

    def with_opening(self, opening: str, closing: str) -> Self:
        """The data with this `opening` and `closing` around the answers, unless the user has chosen theirs."""
        return self

    def on(self, cluster: Any) -> Self:
        """The data, with any slow work of its own spread over a `cluster`."""
        return self

    def contrast(self, names: Sequence[str] | None) -> Contrast:
        """The `names` of two conditions, the baseline first: by default, its first two."""
        return as_contrast(self.conditions[:2] if names is None else names)

    def preambles(self, conditions: Iterable[str], needed_by: str) -> list[str]:
        """The `conditions`' preambles. An error says that they are `needed_by` some analysis, if one has none."""
        found = {name: self.preamble(name) for name in conditions}
        if lacking := [name for name, text in found.items() if text is None]:
            raise InterpError(
                f"{needed_by} puts other sentences in place of a preamble, and the prompts under {lacking[0]!r} have "
                'none, or not all the same one. Mark it in each: interp.Prompt(text, spans={"preamble": (start, end)}).'
            )
        return [text or "" for text in found.values()]

    def differs_beyond_preamble(self, contrast: Contrast) -> bool:
        """Whether the prompts on the two sides of a `contrast` would still differ with the same preamble."""
        baseline, treated = (self.prompts(self.units(), name, preamble="") for name in contrast)
        return any(one.content() != other.content() for one, other in zip(baseline, treated, strict=True))

    def slot(self, contrast: Contrast) -> str:
        """The side of a `contrast` whose preamble controls replace, so that they stand where the treated one does."""
        return contrast[0] if self.differs_beyond_preamble(contrast) else contrast[1]

    def check_prompts(self, conditions: Sequence[str], limit: int | None) -> None:
        """Raise now for unknown `conditions` or a missing image, and prepare what the sample of `limit` needs."""
        data = self.for_conditions(conditions)
        units = data.units(limit)
        for name in conditions:
            for _ in data.prompts(units, name):
                pass


def as_contrast(names: Sequence[str]) -> Contrast:
    if isinstance(names, str) or len(names) != 2 or len(set(names)) != 2:
        raise InterpError(f"A contrast is two different conditions, the baseline first; got {names!r}.")
    baseline, treated = names
    return baseline, treated


def as_paired(data: object) -> PairedPrompts:
    if not isinstance(data, PairedPrompts):
        raise InterpError(
            f"The data must come from load_study, paired_prompts or face_prompts, and this is a {type(data).__name__}."
        )
    return data


def prepared(
    data: object, conditions: Iterable[str], store: Path | None, origin: Origin | None = None
) -> PairedPrompts:
    """The data for these conditions, scored as they were for the direction with this `origin`."""
    paired = as_paired(data).for_conditions(conditions, store)
    paired = paired.with_opening(*origin.opening) if origin and origin.opening else paired
    warn_of_openings(paired, [origin] if origin else [])
    return paired


def warn_of_openings(data: PairedPrompts, origins: Iterable[Origin]) -> None:
    if any(origin.opening != data.origin(None).opening for origin in origins):
        log.warning(
            "The direction was fitted after another opening than these prompts have. interp scaffold takes the model's "
            "own, as does study = interp.own_opening(model, study)."
        )


def group_cautions(units: pd.DataFrame, noun: str) -> Iterator[Caution]:
    if "group" in units:
        text = f"The {len(units):,} {noun} form {units['group'].nunique():,} groups, each of which is fitted on or held"
        yield Caution(
            "groups", f"{text} out whole. An interval resamples whole groups, and takes at least {MIN_UNITS}."
        )


def bare_id(subject: str) -> str:
    """Without letter case or BIDS's prefix."""
    return subject.casefold().removeprefix("sub-")


def subject_digest(subject: str, seed: int) -> str:
    return hashlib.sha256(f"{seed}:{subject.casefold()}".encode()).hexdigest()[:16]


def sample_units(
    units: pd.DataFrame, seed: int, fit: float, limit: int | None = None, members: Collection[str] | None = None
) -> pd.DataFrame:
    """Add the column `fitting`, true for a share `fit` of each class, and keep at most `limit` units.

    Each class is shuffled once and dealt out in turn, whatever the order of the rows. So a larger sample contains a
    smaller one, and no unit changes sides with `limit`, or when only `members` are kept. The classes are balanced for
    as long as the smaller one lasts.

    With a column `group`, whole groups are dealt, each in the class of most of its units. Within a class, a sample
    takes one unit from every group before a second from any, since it is the groups that narrow an interval.
    """
    if not (limit is None or isinstance(limit, Integral)):
        raise InterpError(f"A limit is a whole number, not {limit!r}.")
    if limit is not None and limit < 2:
        raise InterpError(f"A limit of {limit} is too small: it takes at least two, one of each class if it has any.")
    shuffled = units.loc[units["subject"].map(lambda subject: subject_digest(subject, seed)).sort_values().index]
    group = pd.factorize(shuffled.get("group", shuffled["subject"]))[0]
    if "group" in units:
        # By its first unit, a large group would tend to come early.
        group = np.random.default_rng(seed).permutation(group.max() + 1)[group]
    label = shuffled["label"].fillna(0)
    side = label.groupby(group).transform("mean").round()
    rank = pd.Series(group, side.index).groupby(side).rank("dense") - 1
    # However many come first, a share `fit` of them is on the fitting side.
    dealt = shuffled.assign(fitting=np.ceil(((rank + 1) * fit).round(9)) > np.ceil((rank * fit).round(9)))
    # A class starts with the groups that are dealt with it, so that the two classes draw on different ones.
    places = pd.DataFrame({"label": label, "is_away": side != label, "group": group})
    if members is not None:
        is_kept = dealt["subject"].isin(members)
        dealt, places = dealt[is_kept], places[is_kept].copy()
    places["turn"] = places.groupby(["label", "group"]).cumcount()
    in_class = places.sort_values(["turn", "is_away", "group"]).groupby("label").cumcount()[places.index]
    order = np.lexsort((-places["label"], in_class))
    return dealt.iloc[order[:limit]].sort_index().reset_index(drop=True)


def fitting_under(origin: Origin, units: pd.DataFrame) -> pd.DataFrame:
    """A narrowed sample reached further down the order than its limit, and nothing says how far."""
    sample = sample_units(units, origin.seed, origin.fit, None if origin.narrowed else origin.limit)
    return sample[sample["fitting"]]
