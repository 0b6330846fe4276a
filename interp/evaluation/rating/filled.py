"""One rater's filled sheet. Messages name a cell's place and never quote it: it could hold anything."""

from pathlib import Path

import pandas as pd

from interp.cohort.readers.paths import TableFile
from interp.cohort.tables import Table, fold
from interp.errors import InterpError
from interp.evaluation.rating.key import CODE, VERSION, Key
from interp.evaluation.rating.rubric import COMMENT, ITEM, TITLES

# Programs that hold a column with blanks as floats write 3.0, or 3,0.
_RATING = r"[1-4](?:[.,]00?)?"


def read_filled(path: Path, key: Key) -> pd.DataFrame:
    """A column for each criterion, and `comment`, by item. An item whose row is not in the file is not here."""
    table, _ = TableFile(path).read(ITEM, {})
    given = pd.DataFrame({name: _column(table, title) for name, title in TITLES.items()})
    codes, filled = _column(table, ITEM).map(fold).astype("str"), given != ""
    # Rows with no code and no rating are a rater's own notes.
    parsed = codes[(codes != "") | filled.any(axis=1)].str.extract(f"^{CODE.pattern}$")
    known = parsed["item"].notna()
    for bad, cause in (
        (known & (parsed["version"] != str(VERSION)), f"the sheet is not in format version {VERSION}"),
        (known & (parsed["draw"] != key.draw), f"the item is from another draw than the key, which is for {key.draw}"),
        (~parsed["item"].isin([one.item for one in key.items]), "not an item of this key"),
        (parsed.duplicated(["item", "part"]), "the item is there twice. Give each rater's sheet as a file of its own"),
    ):
        if bad.any():
            raise table.error(ITEM, bad, cause)

    first = parsed.index[parsed["part"].isna()]
    for name, title in TITLES.items():
        if (bad := filled[name] & ~given[name].str.fullmatch(_RATING)).any():
            raise table.error(title, bad, "a rating is 1, 2, 3 or 4, or an empty cell")
        if (bad := filled[name].drop(first)).any():
            raise table.error(title, bad, "this row only continues an item. Move the rating to the item's first row")
    if not filled.any(axis=None):
        raise InterpError(f"{table.source} has no rating in any row of {', '.join(map(repr, TITLES.values()))}.")

    ratings = given.loc[first].apply(lambda cells: pd.to_numeric(cells.str[:1], errors="coerce")).astype(float)
    ratings = ratings.set_axis(pd.Index(parsed.loc[first, "item"], name="item"))
    comments = _column(table, COMMENT) if table.column(COMMENT) else pd.Series("", codes.index)
    return ratings.assign(comment=comments[comments != ""].groupby(parsed["item"]).agg("\n".join))


def _column(table: Table, title: str) -> pd.Series:
    if (name := table.column(title)) is None:
        raise InterpError(f"{table.source} has no column {title!r}. Keep the header as it was drawn.")
    return table.cells[name]
