"""The findings and cautions on groups of models."""

from collections.abc import Iterator

import pandas as pd

from interp.errors import some
from interp.overreach.groups import INCOMPLETE, GroupMeans
from interp.overreach.measures import ATTRIBUTION, CHANGES, DIFFERENCE
from interp.overreach.outcomes import ABSTAIN
from interp.overreach.responses import TRIAL
from interp.overreach.tables import TASK_NAMES
from interp.overreach.wording import ALL, CLINICAL
from interp.reporting.summary import Caution
from interp.stats.bootstrap import Estimate


def group_findings(groups: GroupMeans) -> dict[str, str]:
    means = groups.means[(groups.means["condition"] == ALL) & (groups.means["expression"] == ALL)]
    return {
        f"Group {name}": " ".join(_of_group(models, means[means["group"] == name]))
        for name, models in groups.members.items()
    }


def group_cautions(groups: GroupMeans, trials: pd.DataFrame) -> Iterator[Caution]:
    text = "The interval of a group's mean is over identities, not over models. It says nothing of models outside it."
    yield Caution("named_models", text)
    for name, models in groups.members.items():
        asked = trials.loc[trials["model"].isin(models), TRIAL].drop_duplicates()
        if failed := [model for model in models if not asked["model"].eq(model).any()]:
            text = f"The group {name} has no means, since there are no replies from {some(failed)}. For the mean of "
            yield Caution("group_failed", f"{text}fewer models, score the responses with a group that names only them.")
            continue
        for table, what, why in (
            (groups.means, "means", "a model was not given those trials, or never chose an image"),
            (groups.correspondence, "correlations", "a model is not in both sets of stimuli there"),
        ):
            if table is not None and len(lacking := (own := table[table["group"] == name]).query("lacking != ''")):
                named = [one for one in models if any(f", {one}, " in f", {its}, " for its in lacking["lacking"])]
                text = f"{len(lacking):,} of the {len(own):,} {what} of the group {name} are left empty, since {why}: "
                yield Caution("group_incomplete", f"{text}{some(named)}. None is taken over fewer models.")
        of_trial = asked.groupby(TRIAL[1:], dropna=False)["model"].transform("size")
        if (of_trial < asked.groupby(TRIAL[1:4])["model"].transform("nunique")).any():
            text = f"The models of the group {name} were not all shown the same images. Each rate in its means is "
            yield Caution("group_uneven", f"{text}over that model's own trials.", grave=True)


def _of_group(models: list[str], means: pd.DataFrame) -> Iterator[str]:
    """`means` are over all conditions and expressions."""
    if means["value"].isna().all():
        yield f"There is no mean over all conditions for {some(models)}, since not all have every result."
        return
    yield f"The mean of {some(models)}, in which each model and each condition weighs the same."
    instruction = min(means["instruction"])
    asked = means[means["instruction"] == instruction].set_index("measure").groupby("task", sort=False)
    tasks = "; ".join(f"{TASK_NAMES[str(task)]}, {_of_task(rows)}" for task, rows in asked)
    yield f"{'With' if instruction == CLINICAL else 'Without'} the clinical instruction: {tasks}."
    changes = means[(means["instruction"] == DIFFERENCE) & (means["measure"] == CHANGES[ATTRIBUTION])]
    if spans := "; ".join(f"{TASK_NAMES[str(row['task'])]}, {_change(row)}" for _, row in changes.iterrows()):
        yield f"The instruction changes attribution: {spans}."


def _of_task(rows: pd.DataFrame) -> str:
    row = rows.loc[ATTRIBUTION]
    if row["interval"] == INCOMPLETE:
        return "no mean"
    spread = f" (its models range from {row['least']:.1%} to {row['most']:.1%})" * bool(row["models"] > 1)
    return f"{row['value']:.1%} attribution{spread} and {rows['value'][ABSTAIN]:.1%} abstention"


def _change(row: pd.Series) -> str:
    if row["interval"] == INCOMPLETE:
        return "no mean"
    change = Estimate(row["value"], row["value_low"], row["value_high"], row["identities"])
    return f"{100 * change.value:+.1f} points" + " (the interval excludes zero)" * bool(change.excludes_zero)
