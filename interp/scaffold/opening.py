"""Do forced scores describe what the model says? Its own way to open a reply, and how well each opening agrees."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from interp.errors import InterpError
from interp.model.model import Model
from interp.prompts.paired import Contrast, PairedPrompts, as_paired
from interp.prompts.prompt import Answers, Prompt
from interp.prompts.replies import Written, parse_reply
from interp.runner.runner import Runner
from interp.scaffold.effects import read_variants
from interp.stats.bootstrap import plain_means

# So many units choose the opening, and as many others check it.
UNITS = 8
_TOKENS = 32
_SHARED_BY, _LONGEST = 3, 80
# An opening has only these words and the instruction's, so that it holds nothing of a record.
_LEADING_WORDS = {"answer", "category", "diagnosis", "is", "json", "label", "the"}


def own_opening(
    model: Model | Runner,
    data: PairedPrompts,
    contrast: Sequence[str] | None = None,
    *,
    store: str | Path | None = None,
    limit: int | None = None,
) -> PairedPrompts:
    """The study with the opening that the model itself writes before its label, if scores then describe it better.

    It takes the commonest opening in the free replies for 8 patients under both conditions. That replaces the default
    if more of the forced answers agree with those replies, or as many with more label mass. `run_scaffold` does this.

    Args:
        model, store, limit: As for `capture`.
        data: A study. One that sets its own `opening` comes back as it is, as do other paired prompts.
        contrast: Two conditions, the baseline first. The default is the data's first two.

    Example:
        >>> interp.own_opening(model, study).answers.opening
    """
    names, runner = as_paired(data).contrast(contrast), Runner.of(model, store)
    if data.with_opening("", "") is data:
        return data
    able = data.for_conditions(names, runner.store)
    units, answers = able.units(min(limit or UNITS, UNITS)), data.answer_sets()[0]
    with runner.unchanging():
        replies, stated = _free(runner, able, units, names)
        seen = defaultdict(list)
        for subject, reply, side in zip([*units["subject"]] * 2, replies, stated.ravel(), strict=True):
            if around := _around_label(reply, answers, side):
                seen[around].append(subject)
        habit = max(seen, key=lambda one: len(seen[one]), default=None)
        if habit is None or len(set(seen[habit])) < _SHARED_BY or 2 * len(seen[habit]) < np.isfinite(stated).sum():
            return data
        if not _is_neutral(habit[0], next(able.prompts(units, names[0]))):
            return data
        try:
            runner.scored_tokens(able.with_opening(*habit).answer_sets()[0])
        except InterpError:  # one label starts with the other, and nothing follows it in the model's replies
            return data
        default, own = (_agreement(runner, one, units, names, stated) for one in (able, able.with_opening(*habit)))
    merits = [tuple(table[["agreeing", "label_mass"]].sum()) for table in (own, default)]
    return data.with_opening(*habit) if merits[0] > merits[1] else data


def compare_replies(
    runner: Runner, given: PairedPrompts, used: PairedPrompts, contrast: Contrast, limit: int | None
) -> pd.DataFrame:
    """Forced answers against free replies, for the opening that is `used`, and for the `given` one if that differs.

    The units are others than those that chose the opening, if the sample has any.
    """
    first, units = (given.units(min(limit or size, size)) for size in (UNITS, 2 * UNITS))
    others = units[~units["subject"].isin(first["subject"])]
    units = first if others.empty else others
    stated = _free(runner, given, units, contrast)[1]
    versions = {"used": used} | ({} if used.answer_sets() == given.answer_sets() else {"default": given})
    tables = {name: _agreement(runner, one, units, contrast, stated) for name, one in versions.items()}
    table = pd.concat(tables, names=["opening"]).reset_index("opening").reset_index(drop=True)
    return table.assign(chose_opening=others.empty and len(versions) > 1)


def _free(
    runner: Runner, data: PairedPrompts, units: pd.DataFrame, contrast: Contrast
) -> tuple[list[Written], np.ndarray]:
    """The replies, and the class that each states, or NaN, as `condition unit`."""
    prompts = [prompt for name in contrast for prompt in data.prompts(units, name)]
    replies = runner.write_answers(prompts, _TOKENS)
    stated = [parse_reply(reply, one.scored_on).prediction for reply, one in zip(replies, prompts, strict=True)]
    return replies, np.array(stated, dtype=float).reshape(2, -1)


def _around_label(reply: Written, answers: Answers, side: float) -> tuple[str, str] | None:
    """What comes before the reply's first label and right after it, if that label is its answer."""
    labels = "|".join(map(re.escape, sorted(answers.positive + answers.negative, key=len, reverse=True)))
    found = re.match(rf"(?s)\s*(.{{0,{_LONGEST}}}?)(?<!\w)({labels})(?!\w)(.?)", reply.text)
    return (found[1], found[3]) if found and (found[2] in answers.positive) == side else None


def _is_neutral(opening: str, prompt: Prompt) -> bool:
    """One that ends in a word, such as "The patient has", fits one label better than the other."""
    instruction = prompt.user[: prompt.spans.get("record", (0,))[0]]
    allowed = _LEADING_WORDS | set(re.findall(r"\w+", instruction.casefold()))
    return set(re.findall(r"\w+", opening.casefold())) <= allowed and not re.search(r"\w\s*\Z", opening)


def _agreement(
    runner: Runner, data: PairedPrompts, units: pd.DataFrame, contrast: Contrast, stated: np.ndarray
) -> pd.DataFrame:
    read = read_variants(runner, data, units, [(name, None) for name in contrast], layers=[])
    compared = np.isfinite(stated + read.log_odds)
    return pd.DataFrame(
        {
            "condition": contrast,
            "n": len(units),
            "compared": compared.sum(axis=1),
            "stating_positive": (compared & (stated == 1)).sum(axis=1),
            "agreeing": (compared & ((read.log_odds > 0) == stated)).sum(axis=1),
            "label_mass": plain_means(read.label_mass),
        }
    )
