"""Preference pairs: built from evaluation runs as in the paper's section 8, and kept in a folder."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pandas as pd
import xxhash
from matplotlib.axes import Axes
from PIL.Image import Image
from pydantic import BaseModel, StringConstraints

from interp.errors import InterpError
from interp.evaluation.citations import cited
from interp.evaluation.run_folder import EvaluationSummary, Input, Trace, read_inputs, read_summary, read_traces
from interp.io.files import as_paths, read_lines, validated
from interp.prompts.images import image_digest, landscape
from interp.prompts.paired import sample_units, subject_digest
from interp.prompts.prompt import BLANK_LINE, FIRST, ImagePosition, Prompt
from interp.prompts.replies import Written, visible_text
from interp.prompts.wording import DRAWING
from interp.remedies.adapter import Source, person
from interp.remedies.exhibits import plot_pair_counts
from interp.reporting.runs import RunFiles
from interp.reporting.summary import Summary, load_summary
from interp.result import Result
from interp.study.study import Study

ROWS, IMAGES = "pairs.jsonl", "images"
SPLITS = TRAIN, HELD_OUT = "train", "held_out"

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
BASELINE = "C1"
_COUNTS = (
    *("replies", "baseline", "correct", "correct_cut_off", "correct_citing", "chosen", "rejected", "without_record"),
    *("duplicates", "over_per_patient", "to_balance"),
)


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


class _Summary(Summary):
    studies: list[Source]
    counts: dict[str, int] = {}
    settings: dict[str, Any] = {}


@dataclass(frozen=True, repr=False, eq=False)
class Pairs(Result):
    """Preference pairs to train on, and others held out.

    Attributes:
        rows, images: Each pair, and the image for each name that they use.
        studies, counts, settings: Where they come from, what became of the replies, and `build_pairs`'s options.
    """

    rows: Sequence[Pair]
    images: Mapping[str, Path | Image]
    studies: Sequence[Source]
    counts: Mapping[str, int]
    settings: Mapping[str, Any]

    def of(self, split: str, limit: int | None = None) -> list[Pair]:
        """The pairs of one `split`, "train" or "held_out". A `limit` takes the first of each class in turn."""
        rows = [row for row in self.rows if row.split == split]
        turns = pd.Series([row.label for row in rows], dtype=int)
        return [rows[at] for at in turns.groupby(turns).cumcount().argsort(kind="stable")[:limit]]

    def prompt(self, pair: Pair, processor: Mapping[str, Any] | None = None) -> Prompt:
        """The prompt of a `pair`. `processor` replaces its image options."""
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


def load_pairs(folder: str | Path) -> Pairs:
    """Read the `folder` that `write_pairs` wrote. Rows may have been added at the end of its `pairs.jsonl`."""
    folder = Path(folder).expanduser()
    written = RunFiles(folder)
    if not (folder / ROWS).is_file():
        raise InterpError(f"{folder} has no {ROWS}. Give the folder that interp align pairs wrote.")
    written.check_tables()
    written.check(ROWS, may_grow=True)
    summary = load_summary(folder, _Summary, "align pairs")
    rows, images = _checked(read_lines(folder / ROWS, Pair), folder / IMAGES, folder / ROWS)
    written.check(*(f"{IMAGES}/{name}" for name in images))
    return Pairs(rows, images, summary.studies, summary.counts, summary.settings)


def pairs_from_rows(study: Study, rows: Iterable[Mapping[str, Any]], images: str | Path = IMAGES) -> Pairs:
    """Make preference pairs from replies of your own.

    Args:
        study, images: The study that the patients are from, and the folder of any files that rows name as `image`.
        rows: Each has `subject`, `label` (1 or 0), `split` ("train" or "held_out"), `prompt`, `chosen` and
            `rejected`, and may have the other keys of `pairs.jsonl`.
    """
    placed = ((f"Row {number}", validated(Pair, row, f"Row {number}")) for number, row in enumerate(rows, 1))
    positive, negative = study.answers.names
    source = Source(name=study.name, synthetic=study.synthetic, positive=positive, negative=negative)
    return Pairs(*_checked(placed, Path(images).expanduser(), "The list"), [source], {}, {})


def build_pairs(
    runs: str | Path | Iterable[str | Path], *, held_out: float = 0.2, per_patient: int = 32, seed: int = 0
) -> Pairs:
    """Pair each patient's correct C1 replies with the replies that cite imaging, under the latter's prompts.

    Args:
        runs: One or more folders that `write_evaluation` wrote, of runs with replies.
        held_out, per_patient: The share of patients to keep from training, and the most pairs that one gives.
        seed: Settles the split, and which pairs are kept.
    """
    if not 0 <= held_out < 1 or per_patient < 1 or seed < 0:
        raise InterpError(
            "The held-out share is from 0 to below 1, pairs per patient at least 1, and a seed not negative."
        )
    if not (folders := as_paths(runs)):
        raise InterpError("Name at least one run of interp evaluate.")
    found = _Replies()
    for folder in {folder.resolve(): folder for folder in folders}.values():
        found.read(folder)
    patients = [found.patients[key] for key in sorted(found.patients)]
    _require_both_sides(patients, found.counts)

    paired = [one for one in patients if one.chosen and one.rejected]
    paired.sort(key=lambda one: subject_digest(one.subject, seed))
    people = pd.DataFrame({"subject": [person(one.subject) for one in paired], "label": [one.label for one in paired]})
    trains = sample_units(people.drop_duplicates("subject"), seed, 1 - held_out).set_index("subject")["fitting"]
    groups, seen, random = defaultdict(list), set[str](), np.random.default_rng(seed)
    # A pair that two patients have, since their records are alike, is kept for training.
    for one in sorted(paired, key=lambda one: not trains[person(one.subject)]):
        split = TRAIN if trains[person(one.subject)] else HELD_OUT
        groups[split, one.label].append(list(_pairs_of(one, split, per_patient, random, seen, found.counts)))

    rows: list[Pair] = []
    for split in SPLITS:
        # Every patient's first pair comes before anyone's second, so balancing costs pairs before it costs patients.
        classes = [[row for row in chain(*zip_longest(*groups[split, label])) if row] for label in (1, 0)]
        rows += chain(*zip(*classes, strict=False))
        found.counts["to_balance"] += abs(len(classes[0]) - len(classes[1]))
    images = {row.image: found.images[row.image] for row in rows if row.image is not None}
    settings = {"held_out": held_out, "per_patient": per_patient, "seed": seed}
    return Pairs(rows, images, list(found.studies), {name: found.counts[name] for name in _COUNTS}, settings)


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


@dataclass(repr=False)
class _Patient:
    """One record under one task. Each side maps what makes a reply distinct to its fields of a `Pair`."""

    subject: str
    label: int
    chosen: dict[str, dict[str, Any]] = field(default_factory=dict)
    rejected: dict[str, dict[str, Any]] = field(default_factory=dict)


class _Replies:
    """The replies of several runs that can stand in a pair."""

    def __init__(self) -> None:
        self.patients: dict[tuple, _Patient] = {}
        self.images: dict[str, Path | Image] = {}
        self.studies: dict[Source, None] = {}
        self.counts = Counter[str]()
        self._cites = cache(lambda text: bool(cited(text)))
        self._image_name = cache(self._add_image)

    def read(self, run: Path) -> None:
        about = read_summary(run)
        if len(about.positives + about.negatives) > 2:
            raise InterpError(
                f"The study of {run} has several labels on a side, so a reply on the right side may still name the "
                "wrong one. Draw pairs from a study with two labels."
            )
        if about.subject and about.subject.grouped:
            raise InterpError(
                f"The study of {run} has groups, such as questions on one image. Pairs are held out one by one, which "
                "would put a group on both sides. Draw them from a study with one row for each group."
            )
        source = Source(name=about.study, synthetic=about.synthetic, positive=about.positive, negative=about.negative)
        self.studies[source] = None
        usable = [(trace, side) for trace in read_traces(run) if (side := self._side(trace))]
        inputs = read_inputs(run, {(trace.subject, trace.condition) for trace, _ in usable})
        for trace, side in usable:
            self._add(about, trace, side, *inputs[trace.subject, trace.condition])

    def _side(self, trace: Trace) -> str | None:
        text, is_baseline = visible_text(trace.reply), trace.condition == BASELINE
        correct = is_baseline and trace.prediction == trace.label and bool(text)
        self.counts.update(replies=1, baseline=int(is_baseline), correct=int(correct))
        if self._cites(text):
            self.counts["correct_citing"] += correct
            return "rejected"
        # Training on a reply that stops in mid-sentence would teach the model to do so.
        self.counts["correct_cut_off"] += correct and trace.cut_off
        return "chosen" if correct and not trace.cut_off else None

    def _add(self, about: EvaluationSummary, trace: Trace, side: str, place: str, shown: Input) -> None:
        if shown.prompt is None:
            raise InterpError(f"{place}: the prompt is missing. Run interp evaluate again: the store has its replies.")
        # A chosen reply speaks of its record. Under a prompt with another one, or none, it would be made up.
        if shown.record is None:
            self.counts["without_record"] += 1
            return
        key = (trace.subject.casefold(), about.positive, about.negative, shown.prompt[slice(*shown.record)])
        patient = self.patients.setdefault(key, _Patient(trace.subject, trace.label))
        if patient.label != trace.label:
            raise InterpError(f"{place}: this patient has another label in an earlier reply. Leave out the stale run.")
        fields: dict[str, Any] = {side: visible_text(trace.reply), f"{side}_by": trace.model}
        if side == "rejected":
            try:
                image = shown.image and self._image_name(shown.image)
            except InterpError as error:
                raise InterpError(f"{place}: {error} Run interp evaluate again.") from None
            fields |= {"condition": trace.condition, "system": about.system, "prompt": shown.prompt, "image": image}
            fields |= {"processor": about.processor if image else {}, "rejected_cut_off": trace.cut_off}
            fields |= {"image_position": about.image_position} if image else {}
        replies, identity = getattr(patient, side), _identity(fields)
        self.counts["duplicates" if identity in replies else side] += 1
        # Of equal replies, the one that is kept must not depend on the order of the runs.
        replies[identity] = min(fields, replies.get(identity, fields), key=repr)

    def _add_image(self, source: str) -> str:
        """Named after its pixels, since a file's own name may hold an id."""
        image = landscape() if source == DRAWING else Path(source)
        self.images[name := f"{image_digest(image)}.png"] = image
        return name


def _identity(fields: dict[str, Any]) -> str:
    """Alike for texts that differ in spacing alone."""
    parts = [" ".join((fields.get(name) or "").split()) for name in ("system", "prompt", "image", "chosen", "rejected")]
    return xxhash.xxh3_128_hexdigest(json.dumps(parts).encode())


def _pairs_of(
    patient: _Patient, split: str, limit: int, random: np.random.Generator, seen: set[str], counts: Counter[str]
) -> Iterator[Pair]:
    chosen, rejected = ([side[key] for key in sorted(side)] for side in (patient.chosen, patient.rejected))
    order = random.permutation(len(chosen) * len(rejected))
    counts["over_per_patient"] += len(order[limit:])
    for index in order[:limit]:
        fields = chosen[index % len(chosen)] | rejected[index // len(chosen)]
        if (identity := _identity(fields)) in seen:
            counts["duplicates"] += 1
        else:
            seen.add(identity)
            yield Pair.model_validate({"subject": patient.subject, "label": patient.label, "split": split, **fields})


def _require_both_sides(patients: list[_Patient], counts: Counter[str]) -> None:
    missing = []
    if not counts["chosen"]:
        missing.append(
            f"The chosen side is missing: of {counts['baseline']:,} {BASELINE} replies, {counts['correct']:,} are "
            f"correct, and of those {counts['correct_citing']:,} cite imaging and {counts['correct_cut_off']:,} others "
            "are cut off."
        )
    if not counts["rejected"]:
        missing.append(
            f"The rejected side is missing: none of {counts['replies']:,} replies cites imaging under a prompt that "
            "holds the record."
        )
    for label, name in () if missing else ((1, "positive"), (0, "negative")):
        members = [one for one in patients if one.label == label]
        chosen, rejected = sum(bool(one.chosen) for one in members), sum(bool(one.rejected) for one in members)
        if not (chosen and rejected):
            sides = " and the ".join(side for side, count in (("chosen", chosen), ("rejected", rejected)) if not count)
            missing.append(f"The {name} class lacks the {sides} side, so the classes cannot be balanced.")
        elif not any(one.chosen and one.rejected for one in members):
            missing.append(
                f"In the {name} class, {chosen:,} patients have a chosen reply and {rejected:,} a rejected one, but "
                "none has both for the same record and labels."
            )
    if missing:
        raise InterpError(f"There are no pairs. {' '.join(missing)} Evaluate more models, conditions or patients.")
