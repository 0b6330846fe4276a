"""What `interp rate` has put in an evaluation's folder. It goes with that run, or would pass for the next one's."""

import os
from pathlib import Path

from interp.reporting.summary import SUMMARY, command_in
from interp.store.checksums import manifest_name, read_manifest

RATERS, KEY = "for-raters", "key/key.json"
SHEET_PART, RATINGS_PART = "sheet", "ratings"


def ratings_in(out: Path, command: str) -> list[str]:
    """Names of files and of whole folders, since users keep filled sheets beside the drawn one."""
    if command != "evaluate":
        return []
    # Not every sheet has a manifest, so it is known by its key.
    names = [one.name for one in sorted(out.iterdir()) if _has_key(one) and not (one / SUMMARY).exists()]
    if _has_key(out):
        names += [RATERS, Path(KEY).parent.name, manifest_name(SHEET_PART)]
    if ratings := read_manifest(out / manifest_name(RATINGS_PART)):
        names += [*ratings.files, manifest_name(RATINGS_PART)]
    return names


def _has_key(folder: Path) -> bool:
    return os.access(folder / KEY, os.R_OK) and command_in(folder / KEY) == "rate sheet"
