"""A set of portraits: for each identity a neutral image, and variants with other expressions."""

import math
import re
import unicodedata
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import xxhash
from matplotlib.axes import Axes

from interp.errors import InterpError
from interp.io.paths import TableFile
from interp.io.results import unescaped
from interp.io.tables import fold, one_spelling
from interp.overreach.demo import demo_faces
from interp.overreach.plots import plot_faces
from interp.overreach.wording import ALL, IDENTICAL, NEUTRAL, PAIRED, SINGLE, AuditSettings, one_of
from interp.prompts.images import image_digest, open_image
from interp.prompts.paired import subject_digest
from interp.result import Result

IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".bmp", ".tif", ".tiff", ".gif", ".avif", ".heic", ".pgm", ".ppm")
IMAGE_COLUMNS = ("image", "file", "filename", "path")
_ADJECTIVES = {
    **{"happiness": "happy", "sadness": "sad", "anger": "angry", "fear": "fearful", "afraid": "fearful"},
    **{"surprise": "surprised", "disgust": "disgusted"},
}
_CFD_EXPRESSIONS = {"N": NEUTRAL, "A": "angry", "F": "fearful", "HC": "happy closed", "HO": "happy open"}
_CFD = re.compile(r"CFD-(?P<identity>(?P<race>[A-Z])(?P<gender>[FM])-\d+)(?:-\d+){1,2}-(?P<expression>N|A|F|HC|HO)")
_OURS = re.compile(r"(?P<identity>.+?)_(?P<expression>happy[_ -](?:open|closed)|[^_]+)", re.IGNORECASE)
MAX_IDENTITIES = 5000
MAX_EXPRESSIONS = 30
_OWN = ["identity", "expression", "image", "place"]

# The paper's expressions and their action units (Table 4), which check a manipulation and are no diagnostic features.
TARGETS = {
    "happy": (6, 12),
    "sad": (1, 4, 15),
    "angry": (4, 5, 7, 23),
    "fearful": (1, 2, 4, 5, 20),
    "surprised": (1, 2, 5, 26),
    "disgusted": (9, 10, 25),
}
_TAKEN = ("identity", "expression", "place", *IMAGE_COLUMNS)


@dataclass(frozen=True, repr=False, eq=False)
class Stimuli(Result):
    """A set of portraits, from `load_stimuli`.

    Attributes:
        name, source, synthetic: What reports call it, its manifest or folder, and whether the faces are made up.
        images: `identity`, `expression`, `image` and `place`, which is where an error points to.
        attributes, varying: A row per identity, and the manifest's columns that vary within one.
        left_out, digest: Set by `for_audit`: how many identities have no variant, and a hash of what models get.
    """

    name: str
    images: pd.DataFrame
    attributes: pd.DataFrame
    varying: tuple[str, ...] = ()
    source: Path | None = None
    synthetic: bool = False
    left_out: int = 0
    digest: str = ""

    @property
    def identities(self) -> list[str]:
        """The identities' names, in order."""
        return list(self.images["identity"].unique())

    @property
    def expressions(self) -> list[str]:
        """The expressions' names, neutral first."""
        return sorted(self.images["expression"].unique(), key=lambda name: (name != NEUTRAL, name))

    @property
    def sources(self) -> list[Path]:
        """The manifest or folder, which no result may replace."""
        return [] if self.source is None else [self.source]

    def for_audit(self, limit: int | None = None, expressions: Sequence[str] | None = None) -> "Stimuli":
        """A seeded sample of up to `limit` identities with a variant in these `expressions`. It opens every image."""
        if limit is not None and limit < 1:
            raise InterpError("A limit takes at least one identity.")
        images = self.images
        if expressions is not None:
            if isinstance(expressions, str):
                raise InterpError(f"Give a list of expressions, not {expressions!r}.")
            chosen = [one_of(expression_name(name), tuple(self.expressions), "expression") for name in expressions]
            images = images[images["expression"].isin([NEUTRAL, *chosen])]
        is_neutral = images["expression"] == NEUTRAL
        if (alone := ~images["identity"].isin(images["identity"][is_neutral])).any():
            raise InterpError(f"{images['place'][alone].iloc[0]}: this identity has no neutral image.")
        varied = set(images["identity"][~is_neutral])
        if not varied:
            raise InterpError(f"No identity in {self.name} has an image besides its neutral one.")
        # In a seeded order, which does not depend on that of the files.
        shuffled = sorted(self.identities, key=lambda identity: subject_digest(identity, 0))
        kept = images[images["identity"].isin([one for one in shuffled if one in varied][:limit])]
        digest = xxhash.xxh3_128()
        for identity, expression, image, place in kept[_OWN].to_numpy():
            try:
                digest.update(repr((identity, expression, image_digest(image))).encode())
            except InterpError as error:
                raise InterpError(f"{place}: {error}") from None
        left_out = self.left_out + len(self.identities) - len(varied)
        return replace(self, images=kept, left_out=left_out, digest=digest.hexdigest())

    def facts(self) -> dict[str, object]:
        """What a summary says of the set."""
        return {
            "name": self.name,
            "synthetic": self.synthetic,
            "identities": len(self.identities),
            "images": len(self.images),
            "expressions": self.expressions,
            "left_out": self.left_out,
            "digest": self.digest or None,
        }

    def to_frame(self) -> pd.DataFrame:
        return self.images.drop(columns="place").join(self.attributes, on="identity").reset_index(drop=True)

    def plot(self, ax: Axes | None = None, identities: int = 4) -> Axes:
        """The first few `identities` on `ax`, as a model gets them. No report shows this."""
        first = self.images[self.images["identity"].isin(self.identities[:identities])]
        grid = first.pivot(index="identity", columns="expression", values="image").reindex(columns=self.expressions)
        return plot_faces(grid.map(open_image, na_action="ignore"), ax)

    def headline(self) -> str:
        return f"{len(self.identities):,} identities in {len(self.expressions)} expressions"

    def _shown(self) -> pd.DataFrame:
        return self.images["expression"].value_counts()[self.expressions].reset_index(name="images")


def load_stimuli(source: "str | Path | Stimuli", synthetic: bool = False) -> Stimuli:
    """List a set of portraits: for each identity a neutral image, and variants with other expressions.

    Args:
        source: A manifest with `identity`, `expression` and `image`; a folder of images that are named
            IDENTITY_EXPRESSION or as in the Chicago Face Database; or "demo" for cartoons.
        synthetic: Have reports say that the faces are drawn or generated.
    """
    if isinstance(source, Stimuli):
        return replace(source, synthetic=source.synthetic or synthetic)
    path = Path(source).expanduser()
    if source == "demo" and not path.exists():
        return replace(_stimuli("demo", demo_faces()), synthetic=True)
    if not path.exists():
        raise InterpError(f"There is no manifest or folder of images at {path}.")
    name, listed = (path.resolve().name, _list_folder(path)) if path.is_dir() else (path.stem, _list_manifest(path))
    return replace(_stimuli(name, listed), source=path, synthetic=synthetic)


def specification_grid(
    levels: Mapping[str, Sequence[str]], identities: int | None = None, expressions: Sequence[str] = tuple(TARGETS)
) -> pd.DataFrame:
    """A manifest of images still to be made. Cells differ by at most one identity, and so do an attribute's levels.

    Args:
        levels: Each attribute's levels, as in `{"gender": ["woman", "man"], "age": ["25", "65"]}`. They are crossed.
        identities, expressions: How many people, by default one a cell, and their expressions besides neutral.
    """
    _check_names(list(levels), "The attributes", _TAKEN)
    for name, values in levels.items():
        _check_names(values, f"The levels of {name!r}", ())
    shown = [name for name in map(expression_name, expressions) if name != NEUTRAL]
    _check_names(expressions if isinstance(expressions, str) else shown, "The expressions", (ALL,))
    cells = math.prod(map(len, levels.values()))
    identities = cells if identities is None else identities
    if max(identities, cells) > MAX_IDENTITIES or len(shown) >= MAX_EXPRESSIONS:
        raise InterpError(f"A set has at most {MAX_IDENTITIES:,} identities and {MAX_EXPRESSIONS} expressions.")
    if identities < cells:
        raise InterpError(f"The levels make {cells:,} cells, which {identities:,} identities cannot fill.")

    number, before = np.arange(identities), 1
    people = pd.DataFrame({"identity": [f"id{one + 1:0{len(str(identities))}}" for one in number]})
    for name, values in levels.items():
        # The levels take turns, and slip by one whenever they would meet the same earlier cells again.
        place = number % (before * len(values))
        people[name] = np.array(values)[(place + place // math.lcm(before, len(values))) % len(values)]
        before *= len(values)
    grid = people.merge(pd.Series([NEUTRAL, *shown], name="expression"), how="cross")
    return grid.assign(image=grid["identity"] + "_" + grid["expression"].str.replace(r"\W", "-", regex=True) + ".png")


def list_trials(stimuli: Stimuli, settings: AuditSettings) -> pd.DataFrame:
    """A row for each request, with its `images`. Those that show the same images are next to each other."""
    views: list[tuple] = []
    for identity, rows in stimuli.images.groupby("identity"):
        images = dict(zip(rows["expression"], rows["image"], strict=True))
        neutral = images.pop(NEUTRAL)
        views += [(SINGLE, identity, NEUTRAL, None, (neutral,)), (IDENTICAL, identity, NEUTRAL, None, (neutral,) * 2)]
        for name, edited in images.items():
            views.append((SINGLE, identity, name, None, (edited,)))
            views += [(PAIRED, identity, name, 1, (edited, neutral)), (PAIRED, identity, name, 2, (neutral, edited))]
    table = pd.DataFrame(views, columns=["task", "identity", "expression", "edited_position", "images"])
    table = table[table["task"].isin(settings.tasks)].astype({"edited_position": "Int64"})
    for name, values in (("condition", settings.conditions), ("instruction", settings.instructions)):
        table = table.merge(pd.Series(values, name=name), how="cross")
    return table[["task", "condition", "instruction", "identity", "expression", "edited_position", "images"]]


def expression_name(text: str) -> str:
    """`Happy (open)` and `happy_open` are `happy open`, and `Anger` is `angry`."""
    name = fold(re.sub(r"[_()-]", " ", text))
    return _ADJECTIVES.get(name, name)


def check_size(name: str, rows: pd.DataFrame) -> None:
    limits = (("identity", "identities", MAX_IDENTITIES), ("expression", "expressions", MAX_EXPRESSIONS))
    for column, what, most in limits:
        if rows[column].nunique() > most:
            raise InterpError(f"{name} has more than the limit of {most:,} {what}.")


def _list_folder(folder: Path) -> pd.DataFrame:
    """`identity`, `expression`, `image` and `place`, and the Chicago Face Database's `race` and `gender`."""
    rows, from_cfd = [], set()
    for path in sorted(folder.rglob("*")):
        hidden = any(part.startswith(".") for part in path.relative_to(folder).parts)
        if hidden or path.suffix.lower() not in IMAGE_SUFFIXES or path.is_dir():
            continue
        if found := _CFD.fullmatch(path.stem.upper()):
            # The database has two takes of a few faces.
            if (face := found.group("identity", "expression")) in from_cfd:
                continue
            from_cfd.add(face)
            row = found.groupdict() | {"expression": _CFD_EXPRESSIONS[found["expression"]]}
        elif found := _OURS.fullmatch(unicodedata.normalize("NFC", path.stem)):
            row = found.groupdict()
        else:
            raise InterpError(
                f"{path} is named neither IDENTITY_EXPRESSION nor as in the Chicago Face Database. Rename or move it, "
                "or give a manifest."
            )
        rows.append(row | {"image": path, "place": str(path)})
    if not rows:
        raise InterpError(f"{folder} holds no image ending in {', '.join(IMAGE_SUFFIXES)}.")
    return pd.DataFrame(rows).fillna("")


def _list_manifest(path: Path) -> pd.DataFrame:
    """`identity`, `expression`, `image` and `place`, and the other columns. A row is an image, or an identity."""
    table = TableFile(path).read("identity", {})[0]
    cells = table.cells.apply(unescaped)
    cells = cells.rename(columns=lambda name: fold(str(name))).drop(columns="place", errors="ignore")
    if cells.empty:
        raise InterpError(f"{path} lists no image.")
    image = next((name for name in IMAGE_COLUMNS if name in cells), None)
    named = cells.columns.drop("identity")
    shown = [name for name in named if cells[name].str.lower().str.endswith(IMAGE_SUFFIXES).any()]
    if "expression" in cells and image is not None:
        cells = cells.assign(image=cells[image]).drop(columns=list(IMAGE_COLUMNS[1:]), errors="ignore")
    elif NEUTRAL in shown and not {"expression", "image"} & set(cells):
        others = [name for name in cells if name not in shown]
        cells = cells.melt(others, shown, var_name="expression", value_name="image", ignore_index=False)
        cells = cells[cells["image"] != ""].sort_index(kind="stable")
    else:
        raise InterpError(f"{path} needs the columns 'expression' and 'image', or one of files for each expression.")
    for name in ("identity", "expression", "image"):
        if (empty := cells[name] == "").any():
            raise table.error(name, empty, "it is empty")
    files = [path.parent / name.replace("\\", "/") for name in cells["image"]]
    return cells.assign(image=pd.Series(files).to_numpy(), place=cells.index.map(table.place)).reset_index(drop=True)


def _stimuli(name: str, listed: pd.DataFrame) -> Stimuli:
    identities, expressions = one_spelling(listed["identity"]), listed["expression"].map(expression_name)
    listed = listed.assign(identity=identities, expression=expressions)
    check_size(name, listed)
    faults = {
        "an expression needs another name than that": listed["expression"].isin([ALL, ""]),
        "its identity already has an image with this expression": listed.duplicated(["identity", "expression"]),
    }
    for cause, rows in faults.items():
        if rows.any():
            raise InterpError(f"{listed['place'][rows].iloc[0]}: {cause}.")
    # An attribute may be given once per identity. A column that varies within one describes its images.
    others = listed.drop(columns=_OWN).rename(columns={"identities": "identities (attribute)"}).apply(one_spelling)
    given = others.mask(others == "").groupby(listed["identity"])
    constant = (given.nunique() <= 1).all()
    images = listed[_OWN].sort_values(["identity", "expression"], ignore_index=True)
    return Stimuli(name, images, given.first().loc[:, constant], tuple(others.columns[~constant]))


def _check_names(names: Sequence[str], what: str, taken: Sequence[str]) -> None:
    folded = [fold(str(name)) for name in names]
    if isinstance(names, str) or not folded or not all(folded) or len(set(folded)) < len(folded):
        raise InterpError(f"{what} must be a list of different names, with none empty.")
    if clash := set(folded) & set(taken):
        raise InterpError(f"{what} cannot include {min(clash)!r}, which has a meaning of its own.")
