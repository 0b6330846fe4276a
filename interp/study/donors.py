"""Whose evidence a unit gets in place of its own."""

from collections.abc import Callable, Collection, Iterable

import pandas as pd

from interp.prompts.paired import subject_digest


class Ring:
    """Groups in a seeded order that knows no label or size. It has the whole cohort, whatever the `limit`."""

    def __init__(self, units: pd.DataFrame, seed: int) -> None:
        pairs = zip(units["subject"], units.get("group", units["subject"]), strict=True)
        groups: dict[object, list[str]] = {}
        for subject, group in sorted(pairs, key=lambda pair: subject_digest(pair[0], seed)):
            groups.setdefault(group, []).append(subject)
        # By one fixed member. By the least of their hashes, large groups would come first and give to each other.
        self._groups = sorted(groups.values(), key=lambda members: subject_digest(min(members), seed))
        self._places = {one: (at, rank) for at, group in enumerate(self._groups) for rank, one in enumerate(group)}

    def donors(
        self, subjects: Iterable[str], usable: Callable[[dict[str, str]], Collection[str]] = lambda offered: offered
    ) -> dict[str, str] | None:
        """For each, a unit of the next group. None if there is no other for someone.

        `usable` gets a donor for each subject, and says which subjects can take theirs. The others try the next group.
        """
        waiting, found = list(subjects), dict[str, str]()
        for step in range(1, len(self._groups)):
            offered = {subject: self._after(subject, step) for subject in waiting}
            found |= {subject: offered[subject] for subject in usable(offered)}
            if not (waiting := [subject for subject in waiting if subject not in found]):
                return found
        return None

    def _after(self, subject: str, step: int) -> str:
        place, rank = self._places[subject]
        group = self._groups[(place + step) % len(self._groups)]
        return group[rank % len(group)]
