"""A cue in many wordings, beside controls in the same sentences."""

import re
import tomllib
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from interp.errors import InterpError

CUE, RELATED, OTHER = KINDS = "cue", "related controls", "other controls"
SLOT = "{}"
# Two thirds are fitted on, and the lens takes 20 for its intervals.
MIN_FRAMES, MAX_FRAMES = 30, 300
# Each control comes back in several frames, which shows how much of its effect is its own.
_CONTROLS_A_FRAME, _REPEATS = 2, 4
_BUILT_IN = tomllib.loads(Path(__file__).with_name("cue.toml").read_text(encoding="utf-8"))


@dataclass(frozen=True)
class Cue:
    """What a prompt mentions, and what that is set against. The default is MRI.

    Each item is a noun phrase in the singular, with its article and no punctuation, such as "a biopsy image".

    Args:
        items: The cue, in several spellings.
        controls: Things of the same sort that are not the cue. The default is clinical tests, such as "an ECG".
        other_controls: Things of no relevance, such as "a parking permit".
        frames: Sentences with `{}` for an item. Every third is held out, to test steering on.

    Example:
        >>> cue = interp.Cue(["a biopsy image", "a histology slide"], controls=["a blood panel", "an ECG"])
        >>> cue.wordings()
    """

    items: Sequence[str] = tuple(_BUILT_IN["items"])
    controls: Sequence[str] | None = None
    other_controls: Sequence[str] | None = None
    frames: Sequence[str] = tuple(_BUILT_IN["frames"])

    def __post_init__(self) -> None:
        items = _texts(self.items, "items")
        vars(self).update(items=items, frames=_texts(self.frames, "frames"))
        for name in ("controls", "other_controls"):
            if (given := getattr(self, name)) is None:
                given = unlike(_BUILT_IN[name], items)
            vars(self)[name] = _texts(given, name)
        listed = [one for pool in self._pools().values() for one in pool]
        if twice := [one for one, count in Counter(map(str.casefold, listed)).items() if count > 1]:
            raise InterpError(f"{twice[0]!r} is listed twice among the cue's items and controls.")
        if marked := [one for one in listed if re.search(r"[^\w '\u2019-]", one)]:
            raise InterpError(
                f"{marked[0]!r} has punctuation, which a model may react to and other items lack. Put it in a frame."
            )
        if odd := [one for one in self.frames if one.count(SLOT) != 1]:
            raise InterpError(f"A frame has {SLOT} once, where the item goes, and {odd[0]!r} does not.")
        if not MIN_FRAMES <= len(self.frames) <= MAX_FRAMES:
            raise InterpError(f"A cue takes {MIN_FRAMES} to {MAX_FRAMES} different frames, not {len(self.frames)}.")

    def wordings(self, *, held_out: bool = False) -> pd.DataFrame:
        """`frame`, `kind`, `item` and `text` of each sentence, for the fitting frames or the `held_out` ones.

        A frame has one spelling of the cue, and two controls of each kind that are near that in length.
        """
        frames = [one for number, one in enumerate(self.frames) if (number % 3 == 2) == held_out]
        rows, used = [], Counter[str]()
        for number, frame in enumerate(frames):
            spelling = self.items[number % len(self.items)]
            for kind, pool in self._pools().items():
                by_fit = sorted(pool, key=lambda one: (used[one] // _REPEATS, abs(len(one) - len(spelling))))
                for item in [spelling] if kind == CUE else by_fit[:_CONTROLS_A_FRAME]:
                    used[item] += 1
                    shown = item[0].upper() + item[1:] if frame.startswith(SLOT) else item
                    rows.append((frame, kind, item, frame.replace(SLOT, shown)))
        return pd.DataFrame(rows, columns=["frame", "kind", "item", "text"])

    def _pools(self) -> dict[str, Sequence[str]]:
        return dict(zip(KINDS, (self.items, self.controls or (), self.other_controls or ()), strict=True))


def unlike(controls: Sequence[str], items: Sequence[str]) -> list[str]:
    """A built-in control may be the very thing that a user's cue is about."""
    return [one for one in controls if not _words(one) & set().union(*map(_words, items))]


def _texts(values: Sequence[str], name: str) -> tuple[str, ...]:
    listed = [values] if isinstance(values, str) else list(values)
    if not listed or not all(isinstance(one, str) and one.strip() for one in listed):
        raise InterpError(f"A cue's {name} must be a list of texts, none of them empty.")
    return tuple(dict.fromkeys(" ".join(one.split()) for one in listed))


def _words(item: str) -> set[str]:
    return set(re.findall(r"\w{3,}", item.casefold())) - {"the", "test", "record", "reading"}
