"""Means over groups of models that the user names. A group's number is over all its models, or there is none."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from interp.errors import InterpError, some, suggest
from interp.io.tables import fold, one_line
from interp.model.spec import ModelSpec
from interp.overreach import measures
from interp.overreach.measures import CELL
from interp.overreach.refusals import Refusals, quality_terms
from interp.overreach.wording import ALL
from interp.stats.mean_ratios import mean_ratios

Named = str | Path | ModelSpec
Groups = Mapping[str, Named | Iterable[Named]]
Members = dict[str, list[str]]
# The `interval` of a row that has no value, because of the models in its `lacking`.
INCOMPLETE = "incomplete"
_WHERE = CELL[1:]
_VALUES = ["value", "value_low", "value_high"]
_COLUMNS = ["group", *_WHERE, "measure", "models", "trials", "identities", *_VALUES, "interval"]
_COLUMNS += ["least", "most", "lacking"]


@dataclass(frozen=True, repr=False, eq=False)
class GroupMeans:
    """An audit's numbers for groups of models.

    Attributes:
        members: Each group's models.
        means: The rates and effects, in which each model weighs the same, and any refusal quality, which is pooled.
        correspondence: The correlation with another set of stimuli over each group's models, or None.
    """

    members: Members
    means: pd.DataFrame
    correspondence: pd.DataFrame | None

    def __repr__(self) -> str:
        return f"<GroupMeans: {some(list(self.members))}>"


def group_members(groups: Groups, models: Iterable[str]) -> Members:
    """Each group's models, spelt as in `models`. Letter case and spacing do not matter."""
    if not isinstance(groups, Mapping):
        raise InterpError('Give groups as names with their models, such as {"open": ["a", "b"]}.')
    known, members = {fold(model): model for model in models}, Members()
    for key, given in groups.items():
        if not (name := one_line(str(key))):
            raise InterpError("A group needs a name, as in open=MODEL,OTHER.")
        if fold(name) in known:
            raise InterpError(f"The group {name!r} is named like a model. Give it a name of its own.")
        if fold(name) in map(fold, members):
            raise InterpError(f"Two groups are both called {name!r}. Give each a name of its own.")
        members[name] = _models_of(name, given, known)
    return members


def group_means(
    members: Members, trials: pd.DataFrame, refusals: Refusals | None, points: pd.DataFrame | None
) -> GroupMeans:
    """Every group gets a row for whatever a model of any group has, so that the groups can be set side by side."""
    models = [model for its in members.values() for model in its]
    grouped = trials[trials["model"].isin(models)]
    if grouped.empty:
        return GroupMeans(members, pd.DataFrame(columns=_COLUMNS), None)
    sums = [(one, False) for one in (*measures.rate_sums(grouped), *measures.effect_sums(grouped))]
    if refusals is not None:
        terms = quality_terms(grouped, refusals.judged)
        sums.append((measures.identity_sums(grouped.assign(expression=ALL), *terms, CELL), True))
    conditions, tables = list(grouped["condition"].unique()), []
    for name, its in members.items():
        cells = (cell for one, pooled in sums for cell in _cells(one, its, conditions, pooled))
        tables.append(measures.sorted_cells(pd.concat(cells), grouped).assign(group=name, models=len(its)))
    means = pd.concat(tables, ignore_index=True)[_COLUMNS]
    if points is not None and points["model"].isin(models).any():
        points = points[points["model"].isin(models)]
    return GroupMeans(members, means, None if points is None else _correspondence(members, points))


def _models_of(group: str, given: Named | Iterable[Named], known: Mapping[str, str]) -> list[str]:
    listed = given if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    titles = [one.title if isinstance(one, ModelSpec) else str(one) for one in listed]
    models: list[str] = []
    for title in filter(fold, titles):
        if (model := known.get(fold(title))) is None:
            hint = suggest(title, known.values()) or f" Its models are {some(list(known.values()))}."
            raise InterpError(f"The group {group!r} names {title!r}, which is no model of this audit.{hint}")
        if model in models:
            raise InterpError(f"The group {group!r} names {model!r} twice. Each model counts once.")
        models.append(model)
    if not models:
        raise InterpError(f"The group {group!r} has no model.")
    return models


def _cells(
    sums: pd.DataFrame, models: Sequence[str], conditions: Sequence[str], pooled: bool
) -> Iterator[pd.DataFrame]:
    """A group's rows for each cell of `sums`, and for the condition `all`, in which the `conditions` weigh alike."""
    names = list(sums.columns.drop("trials"))
    for task, of_task in sums.groupby("task", sort=False):
        own = of_task.index.get_level_values("model").isin(models)
        identities = of_task.index[own].unique("identity").sort_values()
        for (instruction, expression), part in of_task.groupby(["instruction", "expression"], sort=False):
            rows = part.droplevel(["task", "instruction", "expression"])
            grid = rows.reindex(pd.MultiIndex.from_product([models, conditions, identities]))
            values = grid.to_numpy().T.reshape(len(names) + 1, len(models), len(conditions), len(identities))
            for condition in (ALL, *rows.index.unique("condition")):
                chosen = values if condition == ALL else values[:, :, [conditions.index(condition)]]
                where: dict[str, Any] = dict(zip(_WHERE, (task, condition, instruction, expression), strict=True))
                yield _mean(chosen, models, pooled).assign(measure=names, **where)


def _mean(values: np.ndarray, models: Sequence[str], pooled: bool) -> pd.DataFrame:
    """`values` is `measure model condition identity`, with the denominator last, and NaN where nothing was asked.

    A `pooled` share is among all the group's trials that count, so a model that was asked may add none.
    """
    asked = np.isfinite(values[-1]).any(axis=-1)
    top, bottom = np.nan_to_num(values[:-1]), np.nan_to_num(values[-1])
    has = (asked if pooled else bottom.any(axis=-1)).all(axis=1)
    about: dict[str, Any] = {"trials": int(bottom.sum()), "lacking": ", ".join(np.array(models)[~has])}
    if not has.all():
        empty = dict.fromkeys([*_VALUES, "least", "most"], np.nan)
        return pd.DataFrame(about | empty | {"identities": 0, "interval": INCOMPLETE}, range(len(top)))
    if pooled:
        table = mean_ratios(top.sum(axis=(1, 2))[:, None], bottom.sum(axis=(0, 1))[None])
        return table.assign(least=np.nan, most=np.nan, **about)
    each = (top.sum(axis=-1) / bottom.sum(axis=-1)).mean(axis=-1)
    table = mean_ratios(top.reshape(len(top), -1, top.shape[-1]), bottom.reshape(-1, top.shape[-1]))
    return table.assign(least=each.min(axis=1), most=each.max(axis=1), **about)


def _correspondence(members: Members, points: pd.DataFrame) -> pd.DataFrame:
    keys, tables = CELL[1:4], []
    for name, models in members.items():
        grid = points[keys].drop_duplicates().merge(pd.DataFrame({"model": models}), how="cross")
        own = grid.merge(points, how="left")
        table = measures.correspondence(own).set_index(keys)
        both = pd.concat([own, own.assign(condition=ALL)])
        absent = both[both["value"].isna()].groupby(keys)["model"].agg(lambda its: ", ".join(its.unique()))
        table["lacking"] = absent.reindex(table.index, fill_value="")
        table.loc[table["lacking"] != "", table.columns.drop(["points", "lacking"])] = np.nan
        table["points"] = both.groupby(keys)["value"].count()
        tables.append(table.reset_index().assign(group=name))
    table = pd.concat(tables, ignore_index=True)
    return table[["group", *table.columns.drop("group")]]
