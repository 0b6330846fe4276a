"""Preference pairs, and the folder that holds them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import pandas as pd
from matplotlib.axes import Axes
from PIL.Image import Image
from pydantic import BaseModel, StringConstraints

from interp.cohort.documents import read_document, read_lines, validated
from interp.cohort.sampling import bare_id
from interp.errors import InterpError
from interp.plots.alignment import plot_pair_counts
from interp.prompts.prompt import BLANK_LINE, FIRST, ImagePosition, Prompt
from interp.prompts.replies import Written
from interp.reporting.reading import RunFiles
from interp.result import Result
from interp.study.study import Study

FORMAT_VERSION = 1
ROWS, IMAGES = "pairs.jsonl", "images"
SPLITS = TRAIN, HELD_OUT = "train", "held_out"

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Pair(BaseModel, frozen=True, extra="forbid"):
    """Two replies to one prompt. `image` is a file in the folder's `images`, and `processor` has its options."""

    subject: Text
    label: Literal[0, 1]
    split: Literal["train", "held_out"]
    condition: str = ""
    system: str = ""
    prompt: Annotated[str, StringConstraints(pattern=r"\S")]
    image: Annotated[str, StringConstraints(pattern=r"^[^/\\:]+$")] | None = None
    processor: dict[str, Any] = {}
    image_position: ImagePosition = FIRST
    chosen: Text
    rejected: Text
    rejected_cut_off: bool = False
    chosen_by: str = ""
    rejected_by: str = ""

    @property
    def replies(self) -> tuple[Written, Written]:
        return Written(self.chosen), Written(self.rejected, self.rejected_cut_off)

    def __repr_args__(self) -> list[tuple[str, Any]]:
        """A pair holds a record, and reprs end up in logs."""
        return [("split", self.split), ("condition", self.condition)]


class Source(BaseModel, frozen=True):
    """A study that pairs come from."""

    name: str
    synthetic: bool
    positive: str
    negative: str


class _Summary(BaseModel):
    studies: list[Source]
    counts: dict[str, int] = {}
    settings: dict[str, Any] = {}


@dataclass(frozen=True, repr=False, eq=False)
class Pairs(Result):
    """`images` has the image for each name that `rows` use. `counts` says what became of the replies."""

    rows: Sequence[Pair]
    images: Mapping[str, Path | Image]
    studies: Sequence[Source]
    counts: Mapping[str, int]
    settings: Mapping[str, Any]

    def of(self, split: str, limit: int | None = None) -> list[Pair]:
        """One side's pairs. A limit takes the first of each class in turn."""
        rows = [row for row in self.rows if row.split == split]
        turns = pd.Series([row.label for row in rows], dtype=int)
        return [rows[at] for at in turns.groupby(turns).cumcount().argsort(kind="stable")[:limit]]

    def prompt(self, pair: Pair, processor: Mapping[str, Any] | None = None) -> Prompt:
        images = () if pair.image is None else (self.images[pair.image],)
        options = pair.processor if processor is None else processor
        return Prompt(pair.prompt, pair.system, images, options, image_position=pair.image_position, ending=BLANK_LINE)

    def to_frame(self) -> pd.DataFrame:
        return pd.DataFrame([row.model_dump() for row in self.rows])

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_pair_counts(self._shown(), ax)

    def headline(self) -> str:
        sides = [(len(rows), len({row.subject for row in rows})) for rows in map(self.of, SPLITS)]
        return "{:,} pairs of {:,} patients to train on, and {:,} of {:,} others held out".format(*sides[0], *sides[1])

    def _shown(self) -> pd.DataFrame:
        groups = self.to_frame().groupby(["split", "condition", "label"], sort=False)
        return groups.agg(pairs=("subject", "size"), n=("subject", "nunique"), images=("image", "count")).reset_index()


def person(subject: str) -> str:
    """What two studies' spellings of one id have in common."""
    return bare_id(subject).lstrip("0")


def load_pairs(folder: str | Path) -> Pairs:
    """Read what `interp align pairs` wrote. Rows may have been added at the end of its `pairs.jsonl`."""
    folder = Path(folder).expanduser()
    written = RunFiles(folder)
    if not (folder / ROWS).is_file():
        raise InterpError(f"{folder} has no {ROWS}. Give the folder that interp align pairs wrote.")
    written.check_tables()
    written.check(ROWS, may_grow=True)
    summary = read_document(folder / "summary.json", _Summary, "align pairs", FORMAT_VERSION)
    rows, images = _checked(read_lines(folder / ROWS, Pair), folder / IMAGES, folder / ROWS)
    written.check(*(f"{IMAGES}/{name}" for name in images))
    return Pairs(rows, images, summary.studies, summary.counts, summary.settings)


def pairs_from_rows(study: Study, rows: Iterable[Mapping[str, Any]], images: str | Path = IMAGES) -> Pairs:
    """Pairs of your own for a study's patients, each with the keys of `pairs.jsonl`. `images` is their folder."""
    placed = ((f"Row {number}", validated(Pair, row, f"Row {number}")) for number, row in enumerate(rows, 1))
    positive, negative = study.answers.positive[0], study.answers.negative[0]
    source = Source(name=study.name, synthetic=study.synthetic, positive=positive, negative=negative)
    return Pairs(*_checked(placed, Path(images).expanduser(), "The list"), [source], {}, {})


def _checked(placed: Iterable[tuple[str, Pair]], folder: Path, source: Path | str) -> tuple[list[Pair], dict]:
    """The pairs, and their images in `folder` by name."""
    rows, images, sides = [], {}, dict[str, str]()
    for place, row in placed:
        if sides.setdefault(person(row.subject), row.split) != row.split:
            raise InterpError(f"{place}: this patient has pairs both to train on and held out.")
        if row.chosen == row.rejected:
            raise InterpError(f"{place}: the chosen and the rejected reply are the same.")
        if row.image is not None:
            images[row.image] = folder / row.image
            if not images[row.image].is_file():
                raise InterpError(f"{place}: its image is not in {folder}.")
        rows.append(row)
    if TRAIN not in sides.values():
        raise InterpError(f"{source} has no pair to train on.")
    return rows, images
