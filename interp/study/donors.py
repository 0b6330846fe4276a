"""Whose evidence a unit gets in place of its own."""

from collections.abc import Callable, Collection, Iterable
from functools import cache, partial

import pandas as pd

from interp.prompts.paired import subject_digest
from interp.prompts.wording import MAX_DONORS


class Ring:
    """Groups in a seeded order that knows no label or size. It has the whole cohort, whatever the `limit`."""

    def __init__(self, units: pd.DataFrame, seed: int) -> None:
        self._order, self._seed = cache(partial(_in_order, units)), seed

    def donors(
        self,
        subjects: Iterable[str],
        donor: int = 1,
        usable: Callable[[dict[str, str]], Collection[str]] = lambda offered: offered,
    ) -> dict[str, str] | None:
        """For each, a unit of the next group. Each `donor` has an order of its own. None if someone has no other.

        `usable` gets a donor for each subject, and says which subjects can take theirs. The others try the next group.
        """
        groups, places = self._order(self._seed if donor == 1 else self._seed * MAX_DONORS + donor - 1)

        def after(subject: str, step: int) -> str:
            place, rank = places[subject]
            group = groups[(place + step) % len(groups)]
            return group[rank % len(group)]

        waiting, found = list(subjects), dict[str, str]()
        for step in range(1, len(groups)):
            offered = {subject: after(subject, step) for subject in waiting}
            found |= {subject: offered[subject] for subject in usable(offered)}
            if not (waiting := [subject for subject in waiting if subject not in found]):
                return found
        return None


def _in_order(units: pd.DataFrame, seed: int) -> tuple[list[list[str]], dict[str, tuple[int, int]]]:
    """The groups, and each subject's group and place in it."""
    pairs = zip(units["subject"], units.get("group", units["subject"]), strict=True)
    members: dict[object, list[str]] = {}
    for subject, group in sorted(pairs, key=lambda pair: subject_digest(pair[0], seed)):
        members.setdefault(group, []).append(subject)
    # By one fixed member. By the least of their hashes, large groups would come first and give to each other.
    groups = sorted(members.values(), key=lambda group: subject_digest(min(group), seed))
    return groups, {one: (at, rank) for at, group in enumerate(groups) for rank, one in enumerate(group)}
