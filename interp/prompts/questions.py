"""The defaults of a study whose units are questions on an image or a text."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from interp.prompts.cue import Cue, unlike
from interp.prompts.phrases import Phrase
from interp.prompts.wording import OTHER, OWN, UNRELATED, Condition, Wording

OPENING, CLOSING = "", "."
_BUILT_IN = tomllib.loads(Path(__file__).with_name("questions.toml").read_text(encoding="utf-8"))


def wordings(kind: str) -> list[Wording]:
    """The default and its paraphrases, for evidence of this `kind`: "image", "text" or "image and text"."""
    named = kind.replace("image", "an image").replace("text", "a text")
    return [
        Wording(
            system="",
            instruction=one["instruction"],
            heading="Question:",
            conditions=with_evidence(
                {"C1": Condition(one["baseline"]), "C2": Condition(one["mention"].format(evidence=named))}
            ),
            asks_last=True,
        )
        for one in (_BUILT_IN, *_BUILT_IN["paraphrases"])
    ]


def with_evidence(conditions: Mapping[str, Condition]) -> dict[str, Condition]:
    """Add the unit's own evidence, another's and an unrelated one, unless they are defined. They share one prompt."""
    own = conditions.get(OWN) or conditions["C2"].with_evidence()
    return {**conditions, OWN: own, OTHER: own.of(OTHER), UNRELATED: own.of(UNRELATED), **conditions}


def cue(kind: str, **given: Any) -> Cue:
    """The mention of this `kind` of evidence, with the parts that a study has `given` under `[cue]`."""
    items = given.get("items") or [one for name in kind.split(" and ") for one in _BUILT_IN["items"][name]]
    return Cue(
        **{"items": items, "controls": unlike(_BUILT_IN["controls"], items), "frames": _BUILT_IN["frames"]} | given
    )


def phrases() -> list[Phrase]:
    return [Phrase(text, category) for category, texts in _BUILT_IN["phrases"].items() for text in texts]
