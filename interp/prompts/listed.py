"""Paired prompts from lists, with no study."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import partial
from itertools import chain
from numbers import Integral, Real
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import xxhash

from interp.errors import InterpError, some, suggest
from interp.prompts.images import image_digest
from interp.prompts.paired import Contrast, Origin, PairedPrompts, fitting_under, group_cautions, sample_units
from interp.prompts.prompt import Answers, Prompt
from interp.reporting.summary import Caution, Setup

PREAMBLE = "preamble"


@dataclass(frozen=True, repr=False, eq=False)
class ListedPrompts(PairedPrompts):
    """Paired prompts that are all at hand, as `paired_prompts` gives them.

    Attributes:
        table: `subject`, `label`, `key` and perhaps `group`, for every unit.
        listed: For each condition, the prompts by subject. A unit may lack some.
        fit: The share of units to fit on.
        members: The subjects that `for_conditions` has left.
        name, noun, synthetic, seed, sources: As in `PairedPrompts`.
    """

    table: pd.DataFrame
    listed: Mapping[str, Mapping[str, Prompt]]
    fit: float
    seed: int = 0
    name: str = "prompts"
    noun: str = "units"
    sources: tuple[Path, ...] = ()
    synthetic: bool = False
    members: frozenset[str] | None = None

    @property
    def conditions(self) -> list[str]:
        return list(self.listed)

    def units(self, limit: int | None = None) -> pd.DataFrame:
        return sample_units(self.table, self.seed, self.fit, limit, self.members).drop(columns="key")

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
        if not (members := everyone.intersection(*map(self._under, [names] if isinstance(names, str) else names))):
            raise InterpError(f"None of the {self.noun} has a prompt under all of these conditions.")
        return self if members == everyone else replace(self, members=members)

    def origin(self, limit: int | None) -> Origin:
        check = xxhash.xxh32_intdigest(self.table.sort_values("subject").to_json(orient="values").encode())
        facts: Any = {"class_sizes": (len(self.table),), "cohort_check": check, "narrowed": self.members is not None}
        return Origin(seed=self.seed, fit=self.fit, limit=limit, **facts)

    def fitted_by(self, origin: Origin) -> Iterable[str]:
        own = self.origin(None)
        if (origin.class_sizes, origin.cohort_check) != (own.class_sizes, own.cohort_check):
            raise InterpError(
                f"The direction was fitted on other data than this, and its file does not say on which {self.noun}. "
                "Fit it again. If none of them is among these, pass unrelated_ids=True to load_direction."
            )
        return chain.from_iterable(fitting_under(origin, self.table)["key"])

    def keys(self, units: pd.DataFrame) -> list[tuple[str, ...]]:
        return list(self.table.set_index("subject")["key"][units["subject"]])

    def cautions(self, limit: int | None = None) -> Iterator[Caution]:
        if self.synthetic:
            yield Caution("synthetic", "The data are synthetic.", grave=True)
        yield from group_cautions(self.units(limit), self.noun)

    def _setup(self, limit: int | None, conditions: Iterable[str], sample: dict[str, Any]) -> Setup:
        """A unit's prompts and answers may be private, so only what all units share is shown."""
        first, *others = self.answer_sets()
        data = {"name": self.name, self.noun: len(self.table), "check": self.origin(limit).cohort_check, **sample}
        preambles = {name: self.preamble(name) for name in conditions}
        return Setup({"data": data, "prompt": {"preambles": preambles} | ({} if others else asdict(first))})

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
            and held out, and intervals resample whole groups, of which they take 20. By default, units with the same
            prompts are a group.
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
    table = pd.DataFrame({"subject": subjects, **columns})
    table = table.astype({"label": int} if labels is not None else {}).astype({} if groups is None else {"group": str})
    return ListedPrompts(_with_keys(table, listed), listed, float(fit), int(seed), name)


def _with_keys(table: pd.DataFrame, listed: Mapping[str, Mapping[str, Prompt]]) -> pd.DataFrame:
    """A place in a list says nothing of other lists, so a unit is known by its group and by each of its prompts.

    A prompt that different units share, such as one baseline for all, tells nothing.
    """
    pixels: dict[Any, str] = {}

    def digest(prompt: Prompt) -> str:
        names = [one if isinstance(one, Path) else id(one) for one in prompt.images]
        pixels.update(
            {name: image_digest(x) for name, x in zip(names, prompt.images, strict=True) if name not in pixels}
        )
        return xxhash.xxh3_128_hexdigest(repr((prompt.user, [pixels[name] for name in names])).encode())

    own = [tuple(digest(its[unit]) for its in listed.values()) for unit in table["subject"]]
    users = Counter(one for prompts in set(own) for one in set(prompts))
    keys = [(*(one for one in prompts if users[one] == 1), "".join(sorted(prompts))) for prompts in own]
    if "group" in table:
        keys = [(*its, f"group {group}") for its, group in zip(keys, table["group"], strict=True)]
    elif len(set(own)) < len(own):
        table = table.assign(group=pd.factorize(pd.Series(own))[0])
    return table.assign(key=pd.Series(keys))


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
        if not (isinstance(start, Integral) and isinstance(end, Integral)) or not 0 <= start <= end <= len(prompt.user):
            raise InterpError(f"The span {name!r} does not lie within its prompt's text.")
    return replace(prompt, answers=answers)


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
    around = {name: (a, b + moved) for name, (a, b) in prompt.spans.items() if a <= start and end <= b}
    apart = around | {name: spans[name] for name, (a, b) in prompt.spans.items() if b <= start or a >= end}
    return replace(prompt, user=user, spans=apart | {PREAMBLE: (len(before), len(before) + len(text))})
