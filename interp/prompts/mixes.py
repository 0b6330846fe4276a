"""Conditions named by their parts, such as `record+mention+plot`. The paper's C3 to C5 are three of them."""

from collections.abc import Mapping
from dataclasses import replace

from interp.errors import InterpError, suggest
from interp.prompts.wording import PICTURES, Condition

PAPER = {
    "C3": "record+mention+plot",
    "C4": "record+mention+parcellation+plot",
    "C5": "record+mention+parcellation+swap",
}
_IMAGES = (*PICTURES, "swap")
PARTS = ("record", "mention", "parcellation", *_IMAGES)


def parts_of(name: str) -> set[str] | None:
    """None if the name is not that of a mix."""
    parts = {part.strip().lower() for part in PAPER.get(name, name).split("+")}
    if not parts & set(PARTS):
        return None
    if unknown := parts - set(PARTS):
        hint = suggest(min(unknown), PARTS) or f" The parts are {', '.join(PARTS)}."
        raise InterpError(f"The condition {name!r} has an unknown part, {min(unknown)!r}.{hint}")
    if len(parts & set(_IMAGES)) > 1:
        raise InterpError(f"The condition {name!r} has two images. Choose one of {', '.join(_IMAGES)}.")
    return parts


def mixed(name: str, conditions: Mapping[str, Condition], swap: str) -> Condition | None:
    """The mix with C2's preamble if it has `mention`, else C1's. None if it is no mix, or `conditions` lacks that.

    `swap` is one of the pictures, or an image's path.
    """
    parts = parts_of(name)
    if parts is None or (base := conditions.get("C2" if "mention" in parts else "C1")) is None:
        return None
    condition = Condition(base.preamble, record="record" in parts, parcellation="parcellation" in parts)
    if not (images := parts & set(_IMAGES)):
        return condition
    shown = swap if "swap" in images else images.pop()
    return replace(condition, picture=shown) if shown in PICTURES else replace(condition, image=shown)
