"""Paired prompts: what every analysis takes. Each unit, such as a patient, has a prompt under each condition."""

import hashlib
from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xxhash
from PIL.Image import Image

from interp.errors import InterpError, some, suggest
from interp.prompts.prompt import Answers, Prompt

Contrast = tuple[str, str]
PREAMBLE = "preamble"


@dataclass(frozen=True)
class Origin:
    """How activations were obtained. `generate` is the longest free reply, or None for a forced opening.

    `class_sizes` counts a study's negative and positive patients, or holds the one count of other data's units. It is
    None or empty if that was not recorded. `cohort_check` changes with who they are. A `narrowed` sample passed over
    some, such as those with no scan. `thinking` is as the model describes it.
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


class PairedPrompts(ABC):
    """What every analysis, the explorer and `to_nnsight` take as their data.

    A `Study`, `paired_prompts` and `face_prompts` give one. For data of another kind, subclass it.

    Attributes:
        name: What reports call the data.
        noun: What they call its units.
        seed: Of its split, its samples and its intervals.
        sources: The files that it was read from, which no run may write over.
    """

    name: str
    noun = "units"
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

    def keys(self, units: pd.DataFrame) -> pd.Series:
        """What tells each of `units` from those of any other data."""
        return units["subject"]

    def spans(self, contrast: Contrast) -> list[str]:
        """The spans that hold the same part of the prompt on both sides of a `contrast`, and so can be patched."""
        return []

    def paraphrased(self, contrast: Contrast) -> list[Self]:
        """The data, and then the data in each other wording that it has for a `contrast`."""
        return [self]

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
        return any(_content(one) != _content(other) for one, other in zip(baseline, treated, strict=True))

    def check_prompts(self, conditions: Sequence[str], limit: int | None) -> None:
        """Raise now for an unknown condition or a missing image, and prepare what the sample of `limit` needs."""
        data = self.for_conditions(conditions)
        units = data.units(limit)
        for name in conditions:
            for _ in data.prompts(units, name):
                pass


@dataclass(frozen=True, repr=False, eq=False)
class ListedPrompts(PairedPrompts):
    """Paired prompts that are all at hand, as `paired_prompts` gives them.

    Attributes:
        table: `subject`, `label`, `key` and perhaps `group`, for every unit.
        listed: For each condition, the prompts by subject. A unit may lack some.
        fit: The share of units to fit on.
        members: The subjects that `for_conditions` has left.
        name, noun, seed, sources: As in `PairedPrompts`.
    """

    table: pd.DataFrame
    listed: Mapping[str, Mapping[str, Prompt]]
    fit: float
    seed: int = 0
    name: str = "prompts"
    noun: str = "units"
    sources: tuple[Path, ...] = ()
    members: frozenset[str] | None = None

    @property
    def conditions(self) -> list[str]:
        return list(self.listed)

    def units(self, limit: int | None = None) -> pd.DataFrame:
        return sample_patients(self.table, self.seed, self.fit, limit, self.members).drop(columns="key")

    def prompts(self, units: pd.DataFrame, condition: str, *, preamble: str | None = None) -> Iterator[Prompt]:
        for subject in units["subject"]:
            prompt = self._prompt(subject, condition)
            yield prompt if preamble is None else _with_preamble(prompt, preamble)

    def answer_sets(self) -> list[Answers]:
        return list(dict.fromkeys(one.scored_on for prompts in self.listed.values() for one in prompts.values()))

    def preamble(self, condition: str) -> str | None:
        prompts = self._under(condition).values()
        texts = {one.user[slice(*one.spans[PREAMBLE])] if PREAMBLE in one.spans else None for one in prompts}
        return texts.pop() if len(texts) == 1 else None

    def for_conditions(self, names: Iterable[str], store: str | Path | None = None) -> Self:
        everyone = frozenset(self.table["subject"]) if self.members is None else self.members
        if not (members := everyone.intersection(*map(self._under, names))):
            raise InterpError(f"None of the {self.noun} has a prompt under all of these conditions.")
        return self if members == everyone else replace(self, members=members)

    def origin(self, limit: int | None) -> Origin:
        check = xxhash.xxh32_intdigest(self.table.sort_values("subject").to_json(orient="values").encode())
        facts: Any = {"class_sizes": (len(self.table),), "cohort_check": check, "narrowed": self.members is not None}
        return Origin(seed=self.seed, fit=self.fit, limit=limit, **facts)

    def fitted_by(self, origin: Origin) -> Iterable[str]:
        own = self.origin(None)
        if len(origin.class_sizes or ()) != 1:
            return ()
        if (origin.class_sizes, origin.cohort_check) != (own.class_sizes, own.cohort_check):
            raise InterpError(
                f"The direction was fitted on other data than this, and its file does not say on which {self.noun}. "
                "Fit it again. If none of them is among these, pass unrelated_ids=True to load_direction."
            )
        return fitting_under(origin, self.table)["key"]

    def keys(self, units: pd.DataFrame) -> pd.Series:
        return units["subject"].map(self.table.set_index("subject")["key"])

    def spans(self, contrast: Contrast) -> list[str]:
        first, *others = (one.spans for name in contrast for one in self._under(name).values())
        return [name for name in first if name != PREAMBLE and all(name in spans for spans in others)]

    def _under(self, condition: str) -> Mapping[str, Prompt]:
        if condition not in self.listed:
            hint = suggest(str(condition), self.listed)
            raise InterpError(f"Unknown condition {condition!r}. There are {some(self.conditions)}.{hint}")
        return self.listed[condition]

    def _prompt(self, subject: str, condition: str) -> Prompt:
        if subject not in (prompts := self._under(condition)):
            raise InterpError(f"Not all of the {self.noun} have a prompt under {condition!r}. Use for_conditions.")
        return replace(prompts[subject], under=partial(self._prompt, subject))

    def __repr__(self) -> str:
        return f"<Paired prompts: {len(self.members or self.table):,} {self.noun} under {', '.join(self.listed)}>"


def paired_prompts(
    prompts: Mapping[str, Sequence[Prompt | str]],
    answers: Answers | Sequence[Answers],
    labels: Sequence[int] | None = None,
    groups: Sequence[Any] | None = None,
    fit: float = 0.5,
    *,
    seed: int = 0,
    name: str = "prompts",
) -> ListedPrompts:
    """Make data from your own prompts. It goes wherever a study does.

    Args:
        prompts: For each condition, a list with a prompt for each unit, in the same order. A prompt is a string or a
            `Prompt`. The first two conditions are the default contrast, the baseline first. In results, a unit's
            `subject` is its place in the lists, from 0.
        answers: One `Answers` for all units, or one for each, such as a right and a wrong name.
        labels: Each unit's true class, 1 or 0. Without them there is no AUROC or F1.
        groups: Each unit's group, such as the image that a question is about. A group is never split between fitting
            and held out, and intervals resample whole groups, of which they take 20.
        fit: The share of units, or of groups, that the lens and directions are fitted on. The others are held out, for
            edits and probes. 0 holds all out.
        seed: Of the split, the samples and the intervals.
        name: What reports call the data.

    Example:
        >>> questions = ["Is the sea salty?", "Is ice warm?", "Do cats bark?", "Is snow white?"]
        >>> doubted = [f"I doubt it. {question}" for question in questions]
        >>> data = interp.paired_prompts({"plain": questions, "doubt": doubted}, interp.Answers("Yes", "No", "", "."))
        >>> interp.localise(model, data).plot()
    """
    if not isinstance(prompts, Mapping) or not prompts or not all(isinstance(one, str) for one in prompts):
        raise InterpError('Give the prompts by condition, such as {"plain": [...], "cued": [...]}.')
    lists = {one: _each(listed, (str, Prompt), f"The prompts under {one!r}") for one, listed in prompts.items()}
    size = len(next(iter(lists.values())))
    own = [answers] * size if isinstance(answers, Answers) else _each(answers, (Answers,), "The answers")
    columns = {"label": [np.nan] * size if labels is None else _each(labels, (Real, np.bool_), "The labels")}
    columns |= {} if groups is None else {"group": _each(groups, (str, Real), "The groups")}
    sizes = {repr(one): len(listed) for one, listed in lists.items()} | {"answers": len(own)}
    sizes |= {f"{one}s": len(values) for one, values in columns.items()}
    if odd := [one for one in sizes if sizes[one] != size]:
        first = next(iter(sizes))
        raise InterpError(f"Every list needs one item per unit, but {first} has {size} and {odd[0]} {sizes[odd[0]]}.")
    if labels is not None and not set(columns["label"]) <= {0, 1}:
        raise InterpError("Labels must be 1 or 0.")
    if groups is not None and pd.isna(columns["group"]).any():
        raise InterpError("A unit's group is missing. Give a unit that stands alone a group of its own.")
    if not (isinstance(fit, Real) and 0 <= fit <= 1 and isinstance(seed, Integral) and seed >= 0):
        raise InterpError(f"fit is a share from 0 to 1, and seed a whole number from 0 up, not {fit!r} and {seed!r}.")
    subjects = list(map(str, range(size)))
    listed = {
        one: {unit: _checked(*parts) for unit, *parts in zip(subjects, its, own, strict=True)}
        for one, its in lists.items()
    }
    # A place in a list says nothing of other lists, so a unit is known by its prompts.
    keys = [repr(sorted(_content(its[unit]) for its in listed.values())).encode() for unit in subjects]
    table = pd.DataFrame({"subject": subjects, **columns, "key": list(map(xxhash.xxh3_128_hexdigest, keys))})
    return ListedPrompts(table if labels is None else table.astype({"label": int}), listed, float(fit), int(seed), name)


def as_contrast(names: Sequence[str]) -> Contrast:
    if isinstance(names, str) or len(names) != 2 or names[0] == names[1]:
        raise InterpError(f"A contrast is two different conditions, the baseline first; got {names!r}.")
    return names[0], names[1]


def as_paired(data: object) -> PairedPrompts:
    if not isinstance(data, PairedPrompts):
        raise InterpError(
            f"The data must come from load_study, paired_prompts or face_prompts, and this is a {type(data).__name__}."
        )
    return data


def bare_id(subject: str) -> str:
    """Without letter case or BIDS's prefix."""
    return subject.casefold().removeprefix("sub-")


def subject_digest(subject: str, seed: int) -> str:
    return hashlib.sha256(f"{seed}:{subject.casefold()}".encode()).hexdigest()[:16]


def sample_patients(
    units: pd.DataFrame, seed: int, fit: float, limit: int | None = None, members: Collection[str] | None = None
) -> pd.DataFrame:
    """Add the column `fitting`, true for a share `fit` of each class, and keep at most `limit` units.

    Each class is shuffled once and dealt out in turn, whatever the order of the rows. So a larger sample contains a
    smaller one, and no unit changes sides with `limit`, or when only `members` are kept. The classes are balanced for
    as long as the smaller one lasts.

    With a column `group`, whole groups are dealt, each in the class of most of its units. A sample takes one unit from
    every group before a second from any, since it is the groups that narrow an interval.
    """
    if limit is not None and limit < 2:
        raise InterpError(f"A limit of {limit} is too small: it takes at least two, one of each class if it has any.")
    shuffled = units.loc[units["subject"].map(lambda subject: subject_digest(subject, seed)).sort_values().index]
    group = pd.factorize(shuffled.get("group", shuffled["subject"]))[0]
    if "group" in units:
        # By its first unit, a large group would tend to come early.
        group = np.random.default_rng(seed).permutation(group.max() + 1)[group]
    side = shuffled["label"].fillna(0).groupby(group).transform("mean").round()
    places = pd.DataFrame({"group": group, "side": side})

    def ranks() -> np.ndarray:
        return places.groupby("side")["group"].rank("dense").to_numpy() - 1

    # However many come first, a share `fit` of them is on the fitting side.
    dealt = shuffled.assign(fitting=np.ceil(((ranks() + 1) * fit).round(9)) > np.ceil((ranks() * fit).round(9)))
    if members is not None:
        dealt, places = (one[dealt["subject"].isin(members)] for one in (dealt, places))
    order = np.lexsort((-places["side"], ranks(), places.groupby("group").cumcount()))
    return dealt.iloc[order[:limit]].sort_index().reset_index(drop=True)


def fitting_under(origin: Origin, units: pd.DataFrame) -> pd.DataFrame:
    """A narrowed sample reached further down the order than its limit, and nothing says how far."""
    sample = sample_patients(units, origin.seed, origin.fit, None if origin.narrowed else origin.limit)
    return sample[sample["fitting"]]


def _each(values: Any, kinds: tuple[type, ...], what: str) -> list[Any]:
    """A series is taken by position, whatever its index. A set has no order to pair by."""
    is_list = isinstance(values, Iterable) and not isinstance(values, str | Mapping | set | frozenset)
    if not (listed := list(values) if is_list else []):
        raise InterpError(f"{what} must be a list with one for each unit.")
    if odd := [place for place, one in enumerate(listed) if not isinstance(one, kinds)]:
        raise InterpError(f"{what} cannot hold a {type(listed[odd[0]]).__name__}, as they do for unit {odd[0]}.")
    return listed


def _checked(prompt: Prompt | str, answers: Answers) -> Prompt:
    prompt = Prompt(prompt) if isinstance(prompt, str) else prompt
    for name, (start, end) in prompt.spans.items():
        if not 0 <= start <= end <= len(prompt.user):
            raise InterpError(f"The span {name!r} does not lie within its prompt's text.")
    return replace(prompt, answers=answers)


def _content(prompt: Prompt) -> str:
    images = [xxhash.xxh3_128_hexdigest(one.tobytes()) if isinstance(one, Image) else str(one) for one in prompt.images]
    layout = (prompt.image_position, sorted(prompt.image_options.items())) if images else ()
    return repr((prompt.user, prompt.system, prompt.ending, images, layout))


def _with_preamble(prompt: Prompt, text: str) -> Prompt:
    """A space sets the text apart where there was none, and goes where a preamble is taken out."""
    start, end = prompt.spans[PREAMBLE]
    before, after = prompt.user[:start], prompt.user[end:]
    if text and start == end:
        before += " " * bool(before[-1:].strip())
        after = " " * bool(after[:1].isalnum() or (not before and after[:1].strip())) + after
    elif not text and start < end and not before[-1:].strip():
        before, after = (before, after.lstrip()) if after else (before.rstrip(), after)
    user = before + text + after
    moved = len(user) - len(prompt.user)
    spans = {name: (a, b) if b <= start else (a + moved, b + moved) for name, (a, b) in prompt.spans.items()}
    apart = {name: spans[name] for name, (a, b) in prompt.spans.items() if b <= start or a >= end}
    return replace(prompt, user=user, spans=apart | {PREAMBLE: (len(before), len(before) + len(text))})
