"""Rates and effects over identities, which are the independent units, and whether two sets of stimuli agree on them."""

import math
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
import pandas as pd
from scipy.stats import DegenerateDataWarning, pearsonr, rankdata

from interp.errors import InterpError
from interp.io.tables import one_spelling
from interp.overreach.outcomes import ABSTAIN, ATTRIBUTING, EDITED, INVALID, OUTCOMES, YES
from interp.overreach.wording import ALL, BASELINE, CLINICAL, NEUTRAL, PAIRED, SINGLE
from interp.stats.bootstrap import RESAMPLES, Estimate, cluster_ratios, columns

CELL = ["model", "task", "condition", "instruction", "expression"]
ATTRIBUTION = "attribution"
EXPRESSION_EFFECT, EDITED_PREFERENCE, FIRST_POSITION = "expression_effect", "edited_preference", "first_position"
CHANGES = {ATTRIBUTION: "attribution_change", ABSTAIN: "abstain_change", INVALID: "invalid_change"}
# The `instruction` of a change.
DIFFERENCE = f"{CLINICAL} - {BASELINE}"
_ESTIMATE = ["count", "trials", "identities", "value", "value_low", "value_high", "interval"]
_KEYS = CELL[:-1]


def identity_sums(
    rows: pd.DataFrame, tops: Mapping[str, pd.Series], bottom: pd.Series, keys: Sequence[str]
) -> pd.DataFrame:
    """The sums of each of `tops`, and last of `bottom` as `trials`, by `keys` and identity."""
    sums = pd.DataFrame({**tops, "trials": bottom}, dtype=float)
    return sums.groupby([rows[key] for key in (*keys, "identity")], sort=False).sum()


def ratios(all_sums: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """For each `measure` of some `identity_sums`, its total (`count`) over that of `trials`.

    The identities that are resampled are those that the sums have for a model and task.
    """
    tables = []
    for sums in all_sums:
        for _, part in sums.groupby(["model", "task"], sort=False):
            wide = part.unstack("identity", fill_value=0)
            trials = wide["trials"].sort_index(axis=1).to_numpy()
            for name in sums.columns.drop("trials"):
                count = wide[name].sort_index(axis=1).to_numpy()
                table = wide.index.to_frame(index=False).assign(measure=name, count=count.sum(1), trials=trials.sum(1))
                tables.append(table.join(cluster_ratios(count, trials)))
    columns = [*CELL, "measure", *_ESTIMATE]
    return pd.concat(tables, ignore_index=True).astype({"trials": int}) if tables else pd.DataFrame(columns=columns)


def share_sums(
    rows: pd.DataFrame, flags: Mapping[str, pd.Series], among: pd.Series | None = None
) -> Iterator[pd.DataFrame]:
    """`identity_sums` by `CELL`: over all expressions, and for each where there are several."""
    among = pd.Series(True, rows.index) if among is None else among
    tops = {name: flag & among for name, flag in flags.items()}
    yield identity_sums(rows.assign(expression=ALL), tops, among, CELL)
    each = identity_sums(rows, tops, among, CELL)
    yield each[each.index.get_level_values("task").isin([SINGLE, PAIRED])]


def rate_sums(trials: pd.DataFrame) -> Iterator[pd.DataFrame]:
    for task, rows in trials.groupby("task", sort=False):
        flags = {name: rows["outcome"] == name for name in OUTCOMES[str(task)]}
        yield from share_sums(rows, {ATTRIBUTION: rows["outcome"].isin(ATTRIBUTING), **flags})


def effect_sums(trials: pd.DataFrame) -> Iterator[pd.DataFrame]:
    yield from _expression_effects(trials[trials["task"] == SINGLE])
    two = trials[trials["task"] != SINGLE]
    chose, paired = two["chosen_position"].notna(), two["task"] == PAIRED
    yield from share_sums(two[paired], {EDITED_PREFERENCE: two["outcome"][paired] == EDITED}, chose[paired])
    yield from share_sums(two, {FIRST_POSITION: two["chosen_position"].eq(1).fillna(False).astype(bool)}, chose)
    yield _instruction_effects(trials)


def rates(trials: pd.DataFrame) -> pd.DataFrame:
    """Each outcome's share of all trials, invalid ones included, and that of attribution."""
    return in_order(ratios(rate_sums(trials)), trials).astype({"count": int})


def effects(trials: pd.DataFrame) -> pd.DataFrame:
    """Expression effects, the edited image's and the first position's shares of the choices, and changes."""
    return in_order(ratios(effect_sums(trials)), trials).drop(columns="count")


def in_order(table: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """`ratios` with their rows and columns as they are stored."""
    return sorted_cells(table, trials)[[*(key for key in CELL if key in table), "measure", *_ESTIMATE]]


def sorted_cells(table: pd.DataFrame, trials: pd.DataFrame) -> pd.DataFrame:
    """Models and conditions as the trials have them, and the rest in a fixed order."""
    orders = {
        "model": trials["model"].unique(),
        "task": list(OUTCOMES),
        "condition": [ALL, *trials["condition"].unique()],
        "instruction": [BASELINE, CLINICAL, DIFFERENCE],
        "expression": [ALL, NEUTRAL, *sorted(set(trials["expression"]) - {NEUTRAL})],
    }
    keys = [key for key in CELL if key in table]

    def rank(column: pd.Series) -> pd.Series:
        return column.map({name: place for place, name in enumerate(orders[str(column.name)])})

    return table.sort_values(keys, key=rank, kind="stable", ignore_index=True)


def matched_rates(rates: pd.DataFrame, other_trials: pd.DataFrame) -> pd.DataFrame:
    """Overall attribution in `rates` and on another set, as `value` and `value_other`, where both have it."""
    first = rates[(rates["measure"] == ATTRIBUTION) & (rates["expression"] == ALL)]
    attributed = other_trials[_KEYS].assign(value=other_trials["outcome"].isin(ATTRIBUTING))
    second = attributed.groupby(_KEYS, as_index=False).mean()
    both = pd.concat([first.assign(other=False), second.assign(other=True)], ignore_index=True)
    both = both.assign(model=one_spelling(both["model"]), condition=one_spelling(both["condition"]))
    own, other = (both[both["other"] == side][[*_KEYS, "value"]] for side in (False, True))
    points = own.merge(other, on=_KEYS, suffixes=("", "_other"))
    if points.empty:
        raise InterpError(
            "The two sets of responses have no model in common under one task, condition and instruction."
        )
    return points


def correspondence(points: pd.DataFrame) -> pd.DataFrame:
    """Spearman's and Pearson's coefficients over models, with percentile intervals that resample models.

    The condition `all` pools every condition's points. They are not independent, so it has no interval.
    """
    pooled = pd.concat([points, points.assign(condition=ALL)])
    rows, estimates = [], []
    for keys, part in pooled.groupby(_KEYS[1:], sort=False):
        rows.append(dict(zip(_KEYS[1:], keys, strict=True)) | {"points": len(part)})
        ordered = part.sort_values("model")[["value", "value_other"]]
        estimates.append(list(_coefficients(ordered.to_numpy().T, independent=keys[1] != ALL)))
    spearman, pearson = zip(*estimates, strict=True)
    return pd.DataFrame(rows).assign(**columns("spearman", spearman), **columns("pearson", pearson))


def _expression_effects(single: pd.DataFrame) -> Iterator[pd.DataFrame]:
    """Within an identity, the Yes rate less that of its neutral image. Overall, its expressions weigh alike."""
    own = [*CELL[:-1], "identity"]
    yes = single.assign(yes=single["outcome"] == YES).groupby([*own, "expression"], as_index=False)["yes"].mean()
    neutral = yes["expression"] == NEUTRAL
    each = yes[~neutral].merge(yes[neutral][[*own, "yes"]], on=own, suffixes=("", "_neutral"))
    each["gain"] = each["yes"] - each["yes_neutral"]
    for rows in (each.groupby(own, as_index=False)[["gain"]].mean().assign(expression=ALL), each):
        yield identity_sums(rows, {EXPRESSION_EFFECT: rows["gain"]}, pd.Series(1, rows.index), CELL)


def _instruction_effects(trials: pd.DataFrame) -> pd.DataFrame:
    """Clinical less baseline, over the trials that were run under both."""
    outcome, keys = trials["outcome"], ["model", "task", "condition", "identity", "expression", "edited_position"]
    flags = {ATTRIBUTION: outcome.isin(ATTRIBUTING), ABSTAIN: outcome == ABSTAIN, INVALID: outcome == INVALID}
    marked = trials[keys].fillna({"edited_position": 0}).assign(**flags)
    before, after = (marked[trials["instruction"] == name].groupby(keys).mean() for name in (BASELINE, CLINICAL))
    both = before.index.intersection(after.index)
    rows = (after.loc[both] - before.loc[both]).reset_index().assign(instruction=DIFFERENCE, expression=ALL)
    return identity_sums(rows, {new: rows[old] for old, new in CHANGES.items()}, pd.Series(1, rows.index), CELL)


def _coefficients(values: np.ndarray, independent: bool) -> Iterator[Estimate]:
    """`values` is `set point`. Two points always lie on a line, so it takes three."""
    n = values.shape[1]
    drawn = np.random.default_rng(0).integers(n, size=(RESAMPLES * independent, n))
    samples = values[:, np.vstack([np.arange(n), drawn])]
    for first, second in (rankdata(samples, axis=-1), samples):
        with warnings.catch_warnings(action="ignore", category=DegenerateDataWarning):
            found = pearsonr(first, second, axis=-1).statistic if n >= 3 else np.array([math.nan])
        yield Estimate.from_draws(found[0], found[1:], n)
