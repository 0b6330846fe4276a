"""A set of portraits: for each identity a neutral image, and variants with other expressions."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd
import xxhash
from matplotlib.axes import Axes

from interp.errors import InterpError
from interp.io.paths import TableFile
from interp.io.results import unescaped
from interp.io.tables import Table, fold, one_spelling
from interp.overreach.demo import demo_faces
from interp.overreach.plots import plot_faces
from interp.overreach.wording import ALL, NEUTRAL, one_of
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


def expression_name(text: str) -> str:
    """`Happy (open)` and `happy_open` are `happy open`, and `Anger` is `angry`."""
    name = fold(re.sub(r"[_()-]", " ", text))
    return _ADJECTIVES.get(name, name)


def list_folder(folder: Path) -> pd.DataFrame:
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


def list_manifest(path: Path) -> pd.DataFrame:
    """`identity`, `expression`, `image` and `place`, and the other columns. A row is an image, or an identity."""
    table = TableFile(path).read("identity", {})[0]
    cells = table.cells.apply(unescaped)
    cells = cells.rename(columns=lambda name: fold(str(name))).drop(columns="place", errors="ignore")
    if cells.empty:
        raise InterpError(f"{path} lists no image.")
    image = next((name for name in IMAGE_COLUMNS if name in cells), None)
    shown = [
        name for name in cells.columns.drop("identity") if cells[name].str.lower().str.endswith(IMAGE_SUFFIXES).any()
    ]
    if "expression" in cells and image is not None:
        cells = cells.assign(image=cells[image]).drop(columns=list(IMAGE_COLUMNS[1:]), errors="ignore")
    elif NEUTRAL in shown and not {"expression", "image"} & set(cells):
        others = [name for name in cells if name not in shown]
        cells = cells.melt(others, shown, var_name="expression", value_name="image", ignore_index=False)
        cells = cells[cells["image"] != ""].sort_index(kind="stable")
    else:
        raise InterpError(f"{path} needs the columns 'expression' and 'image', or one of files for each expression.")
    _refuse_empty(table, cells)
    files = [path.parent / name.replace("\\", "/") for name in cells["image"]]
    return cells.assign(image=pd.Series(files).to_numpy(), place=cells.index.map(table.place)).reset_index(drop=True)


def _refuse_empty(table: Table, cells: pd.DataFrame) -> None:
    for name in ("identity", "expression", "image"):
        if (empty := cells[name] == "").any():
            raise table.error(name, empty, "it is empty")


MAX_IDENTITIES = 5000
MAX_EXPRESSIONS = 30
_OWN = ["identity", "expression", "image", "place"]


@dataclass(frozen=True, repr=False, eq=False)
class Stimuli(Result):
    """`images` has `identity`, `expression`, `image` and `place`, which is where an error points to.

    `attributes` has a row per identity, and `varying` names a manifest's other columns. `for_audit` sets `left_out`,
    the identities with no variant, and `digest`, a hash of what models get.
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
        return list(self.images["identity"].unique())

    @property
    def expressions(self) -> list[str]:
        return sorted(self.images["expression"].unique(), key=lambda name: (name != NEUTRAL, name))

    @property
    def sources(self) -> list[Path]:
        return [] if self.source is None else [self.source]

    def shuffled(self) -> list[str]:
        """The identities in a seeded order, which does not depend on that of the files."""
        return sorted(self.identities, key=lambda identity: subject_digest(identity, 0))

    def for_audit(self, limit: int | None = None, expressions: Sequence[str] | None = None) -> "Stimuli":
        """The identities that have a variant, or a seeded sample of them. Every image is opened once, as a check."""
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
        kept = images[images["identity"].isin([one for one in self.shuffled() if one in varied][:limit])]
        digest = xxhash.xxh3_128()
        for identity, expression, image, place in kept[_OWN].to_numpy():
            try:
                digest.update(repr((identity, expression, image_digest(image))).encode())
            except InterpError as error:
                raise InterpError(f"{place}: {error}") from None
        left_out = self.left_out + len(self.identities) - len(varied)
        return replace(self, images=kept, left_out=left_out, digest=digest.hexdigest())

    def facts(self) -> dict[str, object]:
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
        """The first few identities, as a model gets them. No report shows this."""
        first = self.images[self.images["identity"].isin(self.identities[:identities])]
        grid = first.pivot(index="identity", columns="expression", values="image").reindex(columns=self.expressions)
        return plot_faces(grid.map(open_image, na_action="ignore"), ax)

    def headline(self) -> str:
        return f"{len(self.identities):,} identities in {len(self.expressions)} expressions"

    def _shown(self) -> pd.DataFrame:
        return self.images["expression"].value_counts()[self.expressions].reset_index(name="images")


def load_stimuli(source: "str | Path | Stimuli", synthetic: bool = False) -> Stimuli:
    """A manifest, a folder of images, or "demo" for faces that we draw. Reports say if a set is `synthetic`."""
    if isinstance(source, Stimuli):
        return replace(source, synthetic=source.synthetic or synthetic)
    path = Path(source).expanduser()
    if source == "demo" and not path.exists():
        return replace(_stimuli("demo", demo_faces()), synthetic=True)
    if not path.exists():
        raise InterpError(f"There is no manifest or folder of images at {path}.")
    name, listed = (path.resolve().name, list_folder(path)) if path.is_dir() else (path.stem, list_manifest(path))
    return replace(_stimuli(name, listed), source=path, synthetic=synthetic)


def _stimuli(name: str, listed: pd.DataFrame) -> Stimuli:
    listed = listed.assign(
        identity=one_spelling(listed["identity"]), expression=listed["expression"].map(expression_name)
    )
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


def check_size(name: str, rows: pd.DataFrame) -> None:
    for column, what, most in (
        ("identity", "identities", MAX_IDENTITIES),
        ("expression", "expressions", MAX_EXPRESSIONS),
    ):
        if rows[column].nunique() > most:
            raise InterpError(f"{name} has more than the limit of {most:,} {what}.")
