"""Whose face an image shows, and with which expression: from a folder's file names, or from a manifest."""

import re
import unicodedata
from pathlib import Path

import pandas as pd

from interp.cohort.readers.paths import TableFile
from interp.cohort.tables import Table, fold
from interp.errors import InterpError
from interp.store.tables import unescaped

NEUTRAL = "neutral"
# Stands for every expression, or every condition, in a table of results.
ALL = "all"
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
