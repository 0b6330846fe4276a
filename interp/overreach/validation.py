"""What a set of stimuli should be: complete and balanced, with each identity kept and each expression shown."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from tqdm import tqdm

from interp.errors import InterpError
from interp.io.paths import TableFile
from interp.io.tables import Table, fold
from interp.model.encoders import ImageEmbedding
from interp.overreach.plots import plot_similarity
from interp.overreach.stimuli import IMAGE_COLUMNS, IMAGE_SUFFIXES, TARGETS, Stimuli, load_stimuli
from interp.overreach.wording import NEUTRAL, one_of
from interp.prompts.images import image_digest, open_image
from interp.result import Result

# Of the detector's scale. The paper gives no criterion.
RISE = 0.1
_UNITS = sorted({unit for units in TARGETS.values() for unit in units})
# In order of preference: OpenFace's intensity, py-feat's probability, OpenFace's presence.
_SCALES = {"_r": 5.0, "": 1.0, "_c": 1.0}
_NAME_COLUMNS = ("input", *IMAGE_COLUMNS)
ENCODER = "facebook/dinov2-small"
# A column with more levels, such as an age in years, is no factor of the design. Nor is one that names each identity.
_MOST_LEVELS = 12
_MOST_CELLS = 100_000
FAULTS = {
    "missing": "the set has no such image",
    "unreadable": "the file is absent or cannot be read",
    "copy": "another image has the same pixels",
    "resized": "its size differs from the neutral image's",
    "other_identity": "it is at least as near to another identity's neutral image as to its own",
    "weak_expression": "fewer than half of its target action units rise",
    "unmeasured": "it or its neutral image lacks a target action unit",
}


@dataclass(frozen=True, repr=False, eq=False)
class StimulusCheck(Result):
    """What is wrong with a set of portraits, from `check_stimuli`.

    Attributes:
        stimuli, encoder, sources: The set, the image encoder's name or None, and the files that were read.
        images: A row for every identity in every expression, with a column for each fault that was checked.
        by, cells: The attributes to balance, and the identities in each of their combinations.
        units: Each target action unit's mean change, or None if none was measured.
    """

    stimuli: Stimuli
    images: pd.DataFrame
    by: tuple[str, ...]
    cells: pd.DataFrame
    encoder: str | None
    units: pd.DataFrame | None
    sources: tuple[Path, ...]

    @property
    def faults(self) -> dict[str, int]:
        """How many images have each fault that was checked."""
        return {name: int(self.images[name].sum()) for name in FAULTS if name in self.images}

    @property
    def balanced(self) -> bool | None:
        """Whether the cells differ by one identity at most, and none is empty. None if there is no attribute."""
        counts = self.cells["identities"]
        return bool(counts.min() >= max(counts.max() - 1, 1)) if self.by else None

    def by_expression(self) -> pd.DataFrame:
        """A row per expression, with its counts of faults and any mean similarities."""
        groups = self.images.groupby("expression", sort=False)
        means = groups[[name for name in ("similarity", "nearest_other") if name in self.images]].mean()
        return groups[list(self.faults)].sum().join(means).reset_index()

    def to_frame(self) -> pd.DataFrame:
        return self.images.copy()

    def plot(self, ax: Axes | None = None) -> Axes:
        if self.encoder is None:
            raise InterpError("The set was checked without an image encoder, so there is no similarity to plot.")
        return plot_similarity(self.images[self.images["expression"] != NEUTRAL], ax)

    def headline(self) -> str:
        faulty = self.images[list(self.faults)].any(axis=1).sum()
        return f"{self.stimuli.headline()}; {faulty:,} of {len(self.images):,} images have a fault"

    def _shown(self) -> pd.DataFrame:
        return self.by_expression()


def check_stimuli(
    stimuli: Stimuli | str | Path,
    *,
    by: Sequence[str] | None = None,
    encoder: str | None = ENCODER,
    action_units: str | Path | None = None,
) -> StimulusCheck:
    """Check that a set of portraits is complete and balanced, keeps each identity, and shows each expression.

    Args:
        stimuli, by: As for `load_stimuli`, and the attributes to balance, by default those with 2 to 12 levels.
        encoder: The image encoder that compares variants with the neutral images, or None to skip that.
        action_units: py-feat's table, or OpenFace's folder of tables. Without it, expressions are not checked.
    """
    stimuli = load_stimuli(stimuli)
    by, cells = _balance(stimuli.attributes, by)
    listed, sources = stimuli.images, stimuli.sources
    found, units = listed[["identity", "expression"]], None
    if action_units is not None:
        sources.append(Path(action_units).expanduser())
        changes = _unit_changes(listed, sources[-1])
        found, units = found.join(_expression_faults(changes)), _unit_means(changes.join(listed["expression"]))
    found = found.join(_look_at(listed, None if encoder is None else ImageEmbedding(encoder)))

    expressions = list(dict.fromkeys([NEUTRAL, *stimuli.expressions]))
    full = pd.MultiIndex.from_product([stimuli.identities, expressions], names=["identity", "expression"])
    images = found.assign(missing=False).set_index(["identity", "expression"]).reindex(full).reset_index()
    images["missing"] = images["missing"].isna()
    images = images.assign(**{name: images[name].eq(True) for name in FAULTS if name in images})
    return StimulusCheck(stimuli, images, by, cells, encoder, units, tuple(sources))


def _balance(attributes: pd.DataFrame, by: Sequence[str] | None) -> tuple[tuple[str, ...], pd.DataFrame]:
    if by is None:
        levels = attributes.nunique()
        by = list(levels.index[levels.between(2, _MOST_LEVELS) & (levels < attributes.count())])
    elif isinstance(by, str) or (by and attributes.columns.empty):
        raise InterpError("Give a list of attributes: columns of the manifest with one value for each identity.")
    by = tuple(dict.fromkeys(one_of(name, tuple(attributes.columns), "attribute") for name in by))
    if not by:
        return by, pd.DataFrame({"identities": [len(attributes)]})
    filled = attributes[list(by)].fillna("not given")
    if math.prod(filled.nunique().tolist()) > _MOST_CELLS:
        raise InterpError(f"The attributes cross into more than {_MOST_CELLS:,} cells. Name fewer with --by.")
    return by, filled.astype("category").groupby(list(by), observed=False).size().reset_index(name="identities")


def _look_at(listed: pd.DataFrame, embed: ImageEmbedding | None) -> pd.DataFrame:
    seen, vectors = {}, {}
    for row, source in tqdm(listed["image"].items(), "Images", len(listed), unit="image", delay=1, mininterval=1):
        try:
            image = open_image(source)
        except InterpError:
            continue
        seen[row] = image_digest(image), f"{image.width}x{image.height}"
        if embed is not None:
            vectors[row] = embed(image)
    table = listed.join(pd.DataFrame.from_dict(seen, "index", columns=["digest", "size"]))
    neutral_size = table["size"].where(table["expression"] == NEUTRAL).groupby(table["identity"]).transform("first")
    faults = pd.DataFrame({"unreadable": table["digest"].isna()})
    faults["copy"] = table["digest"].notna() & table["digest"].duplicated(keep=False)
    faults["resized"] = table["size"].notna() & neutral_size.notna() & (table["size"] != neutral_size)
    return faults if embed is None else faults.join(_similarity(listed, pd.DataFrame.from_dict(vectors, "index")))


def _similarity(listed: pd.DataFrame, vectors: pd.DataFrame) -> pd.DataFrame:
    """Each variant's cosine to its own neutral image, and to the nearest of the others'."""
    rows = listed.loc[vectors.index]
    is_neutral = rows["expression"] == NEUTRAL
    anchors, owners = vectors[is_neutral].to_numpy(), rows["identity"][is_neutral].to_numpy()
    found = {}
    compared = ~is_neutral & rows["identity"].isin(owners)
    for (row, identity), vector in zip(rows["identity"][compared].items(), vectors[compared].to_numpy(), strict=True):
        cosines, own = anchors @ vector, owners == identity
        found[row] = cosines[own][0], cosines[~own].max() if len(owners) > 1 else np.nan
    table = pd.DataFrame.from_dict(found, "index", float, ["similarity", "nearest_other"])
    return table.assign(other_identity=table["nearest_other"] >= table["similarity"])


def _expression_faults(changes: pd.DataFrame) -> pd.DataFrame:
    groups = changes.assign(risen=changes["change"] >= RISE, unknown=changes["change"].isna()).groupby(level=0)
    risen, unknown, targets = groups["risen"].sum(), groups["unknown"].sum(), groups.size()
    weak, strong = risen + unknown < targets / 2, risen >= targets / 2
    return pd.DataFrame({"targets": targets, "risen": risen, "weak_expression": weak, "unmeasured": ~weak & ~strong})


def _unit_means(changes: pd.DataFrame) -> pd.DataFrame:
    measured = changes.assign(risen=(changes["change"] >= RISE).astype(float).mask(changes["change"].isna()))
    columns = {"images": ("change", "count"), "change": ("change", "mean"), "risen": ("risen", "mean")}
    return measured.groupby(["expression", "unit"]).agg(**columns).reset_index()


def _unit_changes(images: pd.DataFrame, source: Path) -> pd.DataFrame:
    """`unit` and its `change` from the identity's neutral image, for each target of each variant in `images`.

    The index is that of `images`. A change is a share of the detector's scale, and NaN if either image lacks a value.
    """
    values = _measurements(images, source)
    is_neutral = images["expression"] == NEUTRAL
    neutral = values[is_neutral].set_axis(images["identity"][is_neutral]).reindex(images["identity"])
    change = values - neutral.to_numpy()
    units = images["expression"].map(lambda name: TARGETS.get(name.split()[0], ())).explode().dropna().astype(int)
    found = change.to_numpy()[change.index.get_indexer(units.index), change.columns.get_indexer(pd.Index(units))]
    return pd.DataFrame({"unit": units, "change": found.round(9)})


def _measurements(images: pd.DataFrame, source: Path) -> pd.DataFrame:
    """`image unit`. An image gets the values under the name whose end is most like its path's."""
    files = sorted(source.rglob("[!.]*.[cC][sS][vV]")) if source.is_dir() else [source]
    if not files:
        raise InterpError(f"{source} holds no CSV file of action units.")
    # A detector may find several faces in one image.
    measured = pd.concat(map(_read, files)).sort_values("confidence", ascending=False, kind="stable")
    measured = measured[~measured.index.duplicated()]
    paths = [_parts(str(image.absolute())) if isinstance(image, Path) else () for image in images["image"]]
    ours, theirs = _by_ending(set(paths), lambda path: path), _by_ending(measured.index, _parts)
    names = []
    for path, place in zip(paths, images["place"], strict=True):
        ending = next((path[at:] for at in range(len(path)) if path[at:] in theirs), ())
        if len(theirs.get(ending, ())) > 1 and len(ours[ending]) == 1:
            raise InterpError(f"{place}: {source} has several files of this name, and none is nearer than the rest.")
        # An ending that other images share, such as a bare "sad", does not tell whose the values are.
        names.append(theirs[ending][0] if ending and len(ours[ending]) == 1 else None)
    if not any(names):
        raise InterpError(
            f"{source} names none of the images. Give a table with a column 'input' or 'image', or OpenFace's folder "
            "with a file for each image."
        )
    return measured.reindex(names)[_UNITS].set_axis(images.index)


def _by_ending(names: Iterable[Any], parts_of: Callable[[Any], tuple[str, ...]]) -> dict[tuple[str, ...], list]:
    found: dict[tuple[str, ...], list] = {}
    for name in names:
        parts = parts_of(name)
        for at in range(len(parts)):
            found.setdefault(parts[at:], []).append(name)
    return found


def _parts(name: str) -> tuple[str, ...]:
    path = PurePosixPath(fold(name).replace("\\", "/"))
    return (path.with_suffix("") if path.suffix in (*IMAGE_SUFFIXES, ".csv") else path).parts


def _read(path: Path) -> pd.DataFrame:
    table = TableFile(path).read(None, {})[0]
    columns = {
        (int(found[1]), found[2]): str(name)
        for name in table.cells
        if (found := re.fullmatch(r"au ?(\d+)(_r|_c|)", fold(str(name))))
    }
    kind = next((kind for kind in _SCALES if any((unit, kind) in columns for unit in _UNITS)), None)
    if kind is None:
        raise InterpError(f"{path} has no action units: no column such as AU12_r (OpenFace) or AU12 (py-feat).")
    values = pd.DataFrame({unit: _numbers(table, columns.get((unit, kind))) / _SCALES[kind] for unit in _UNITS})
    for unit in _UNITS:
        if (outside := (values[unit] - 0.5).abs() > 0.5).any():
            raise table.error(columns[unit, kind], outside, f"it is outside the scale from 0 to {_SCALES[kind]:g}")
    values = values.mask(_numbers(table, table.column("success")) == 0, axis=0)
    values["confidence"] = _numbers(table, table.column("confidence") or table.column("FaceScore"))
    named = next(filter(None, map(table.column, _NAME_COLUMNS)), None)
    return values.set_axis([str(path.absolute())] * len(values) if named is None else table.cells[named])


def _numbers(table: Table, column: str | None) -> pd.Series:
    if column is None:
        return pd.Series(np.nan, table.cells.index)
    cells = table.cells[column].str.replace(",", ".")
    numbers = pd.to_numeric(cells, errors="coerce").astype(float)
    if (bad := numbers.isna() & ~cells.str.lower().isin(["", "na", "nan", "n/a"])).any():
        raise table.error(column, bad, "it is not a number")
    return numbers
