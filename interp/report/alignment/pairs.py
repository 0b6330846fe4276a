"""Preference pairs as files."""

import hashlib
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from PIL.Image import Image

from interp.alignment.pairs import HELD_OUT, IMAGES, ROWS, Pairs, Source, load_pairs
from interp.errors import InterpError
from interp.prompts.images import open_image
from interp.report.versions import versions
from interp.reporting.layout import Content, Layout
from interp.store.tables import json_lines


def _images_in(out: Path) -> list[str]:
    try:
        return [f"{IMAGES}/{name}" for name in load_pairs(out).images]
    except InterpError:
        return []


PAIRS = Layout("align pairs", private=(ROWS,), unlisted=_images_in)


def write_pairs(pairs: Pairs, out: str | Path) -> dict[str, Any]:
    """Write `pairs.jsonl`, its images and `summary.json`, and return the summary."""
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
    files: dict[str, Content] = {f"{IMAGES}/{name}": _png(image) for name, image in pairs.images.items()}
    PAIRS.write(Path(out).expanduser(), files | {ROWS: _lines(pairs)}, summary)
    return summary


def _png(image: Path | Image) -> Iterator[bytes]:
    """Encoded only as it is written, since there may be thousands."""
    open_image(image).save(buffer := io.BytesIO(), "png")
    yield buffer.getvalue()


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


def synthetic_caution(studies: Sequence[Source]) -> list[str]:
    return ["The pairs come from a synthetic cohort."] * any(study.synthetic for study in studies)


def _cautions(pairs: Pairs) -> Iterator[str]:
    if not pairs.of(HELD_OUT):
        yield "No pair is held out, so training cannot show whether the preference carries over to other patients."
    writers = [{row.chosen_by for row in pairs.rows if row.label == label} for label in (0, 1)]
    if not writers[0] & writers[1]:
        yield "No model wrote chosen replies in both classes, so the classes differ in style as well as in label."
