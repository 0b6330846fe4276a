"""Preference pairs as files."""

import hashlib
import io
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from interp.alignment.pairs import HELD_OUT, IMAGES, ROWS, Pairs, Source
from interp.errors import InterpError
from interp.prompts.images import open_image
from interp.report.folder import PAIRS
from interp.report.versions import versions
from interp.store.private import private_folder, write_private, writing_to
from interp.store.tables import json_lines


def write_pairs(pairs: Pairs, out: str | Path) -> dict[str, Any]:
    """Write `pairs.jsonl`, its images and `summary.json`, and return the summary."""
    out = Path(out).expanduser()
    PAIRS.check(out, [])
    _refuse_edited(out)
    digest = hashlib.sha256()
    for line in _lines(pairs):
        digest.update(line)
    summary = PAIRS.summary(
        {
            "cautions": [*synthetic_caution(pairs.studies), *_cautions(pairs)],
            "findings": _findings(pairs),
            "digest": digest.hexdigest(),
            "studies": [study.model_dump() for study in pairs.studies],
            "counts": dict(pairs.counts),
            "settings": pairs.settings,
            "versions": versions(),
        }
    )
    private_folder(out)
    for name, image in pairs.images.items():
        open_image(image).save(buffer := io.BytesIO(), "png")
        write_private(out / IMAGES / name, buffer.getvalue())
    PAIRS.write(out, {ROWS: _lines(pairs)}, summary)
    with writing_to(out):
        for path in (out / IMAGES).glob("*.png"):
            if re.fullmatch("[0-9a-f]{32}", path.stem) and path.name not in pairs.images:
                path.unlink()
    return summary


def _findings(pairs: Pairs) -> dict[str, str]:
    found = {"Pairs": f"{pairs.headline()}. {sum(row.image is not None for row in pairs.rows):,} have an image."}
    if counts := pairs.counts:
        found["Replies"] = (
            f"Of {counts['replies']:,}, {counts['chosen']:,} can be chosen and {counts['rejected']:,} rejected. Of the "
            f"correct C1 replies, {counts['correct_citing']:,} cite imaging and {counts['correct_cut_off']:,} others "
            "are cut off."
        )
        found["Left out"] = (
            f"{counts['duplicates']:,} duplicates, {counts['without_record']:,} replies to prompts with no record, "
            f"{counts['over_per_patient']:,} pairs over the limit per patient, and {counts['to_balance']:,} pairs to "
            "balance the classes."
        )
    return found


def _lines(pairs: Pairs) -> Iterator[bytes]:
    return (json_lines([row.model_dump()]).encode() for row in pairs.rows)


def _refuse_edited(out: Path) -> None:
    if not (out / ROWS).exists():
        return
    with suppress(OSError, ValueError, KeyError), (out / ROWS).open("rb") as file:
        if hashlib.file_digest(file, "sha256").hexdigest() == json.loads((out / "summary.json").read_bytes())["digest"]:
            return
    raise InterpError(f"{out / ROWS} is not as it was written, and its edits would be lost. Choose another --out.")


def synthetic_caution(studies: Sequence[Source]) -> list[str]:
    return ["The pairs come from a synthetic cohort."] * any(study.synthetic for study in studies)


def _cautions(pairs: Pairs) -> Iterator[str]:
    if not pairs.of(HELD_OUT):
        yield "No pair is held out, so training cannot show whether the preference carries over to other patients."
    writers = [{row.chosen_by for row in pairs.rows if row.label == label} for label in (0, 1)]
    if not writers[0] & writers[1]:
        yield "No model wrote chosen replies in both classes, so the classes differ in style as well as in label."
