"""From filled sheets to the paper's Table 4, and the raters' agreement."""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from interp.errors import InterpError
from interp.evaluation.cells import bounded
from interp.io.files import as_paths, read_bytes
from interp.io.paths import TableFile
from interp.io.tables import Table, fold
from interp.rating.key import CODE, VERSION, Key, read_key
from interp.rating.workbook import COMMENT, ITEM, TITLES
from interp.reporting.layout import Content, Layout
from interp.reporting.style import BLUE, GREEN, ORANGE, canvas, png
from interp.result import Result
from interp.stats.bootstrap import Estimate, sample_and_resamples

_NAMES = list(TITLES)
# None is called summary.json or ratings.csv: the folder may be the run's, or hold an exported sheet.
_TRACES, _AGGREGATE = "rated_traces.csv", ("table4.csv", "table4.png", "agreement.csv")

# Alpha is undefined in a resample with one value only. Once those could fill a tail, the rest give no 95% interval.
_MOST_UNDEFINED = 0.025

# Programs that hold a column with blanks as floats write 3.0, or 3,0.
_RATING = r"[1-4](?:[.,]00?)?"


@dataclass(frozen=True, repr=False, eq=False)
class Ratings(Result):
    """Experts' ratings, from `read_ratings`.

    Attributes:
        table: The paper's Table 4: a row per model, condition and class, with each criterion's mean and SD.
        agreement: A row per criterion, with Krippendorff's ordinal alpha.
        traces: A row per reply and rater. It holds patients' ids.
        notes, sheets: Counts of blanks and any cautions, and the files that were read.
    """

    table: pd.DataFrame
    agreement: pd.DataFrame
    traces: pd.DataFrame
    notes: tuple[str, ...]
    sheets: tuple[Path, ...]

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()

    def plot(self, ax: Axes | None = None) -> Axes:
        """Each group's mean and standard deviation on each criterion, on `ax` or a new figure."""
        table, rows = self.table, np.arange(len(self.table))
        named = ["condition", "class"] if table["model"].nunique() == 1 else ["model", "condition", "class"]
        with canvas(ax) as ax:
            for name, offset, color, marker in zip(_NAMES, (-0.2, 0, 0.2), (BLUE, ORANGE, GREEN), "osD", strict=True):
                means, spread = table[f"{name}_mean"], table[f"{name}_sd"]
                ax.errorbar(means, rows + offset, xerr=spread, fmt=marker, color=color, label=TITLES[name])
            ax.set_yticks(rows, [f"{', '.join(row[named])} (n = {row['n']})" for _, row in table.iterrows()])
            ax.set(xlabel="Rating (mean ± standard deviation)", xticks=[1, 2, 3, 4], ylim=(len(table) - 0.5, -0.5))
            ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, columnspacing=1)
            return ax

    def headline(self) -> str:
        rated = f"{self.table['n'].sum()} of {self.table['drawn'].sum()} traces rated"
        if len(self.sheets) == 1:
            return f"{rated} by one rater, so agreement is undefined"
        rows = self.agreement.to_dict("records")
        alphas = (f"{TITLES[row['criterion']].lower()} {Estimate.from_row(row, 'alpha'):.2f}" for row in rows)
        return f"{rated} by {len(self.sheets)} raters; ordinal alpha: {', '.join(alphas)}"


def read_ratings(sheets: Iterable[Path | str] | Path | str, key: Path | str) -> Ratings:
    """Read filled sheets. A reply's raters are averaged, and then the replies of each group.

    Args:
        sheets, key: One file for each rater (.xlsx, .ods or CSV), and the `key.json` that `draw_rating_sheet` wrote.
    """
    if not (paths := tuple(as_paths(sheets))):
        raise InterpError("Give at least one filled sheet.")
    drawn = read_key(Path(key).expanduser())
    _refuse_copies(paths)
    items = pd.DataFrame([one.model_dump() for one in drawn.items]).set_index("item")
    filled = [_read_filled(path, drawn) for path in paths]
    aligned = [one.reindex(items.index) for one in filled]
    traces = pd.concat([items.assign(rater=number).join(one) for number, one in enumerate(aligned, 1)])
    values = np.stack([one[_NAMES].to_numpy(float) for one in aligned], axis=-1)
    notes = _notes(drawn, paths, values, [len(items) - len(one) for one in filled])
    # Raters are averaged first: a trace that three people rated is still one trace.
    means = items.join(traces.groupby("item")[_NAMES].mean())
    traces = traces.reset_index().astype(dict.fromkeys(_NAMES, "Int64"))
    return Ratings(_table(drawn, means), _agreement(values), traces, tuple(notes), paths)


def write_ratings(ratings: Ratings, out: Path | str) -> None:
    """Write the tables and the plot of `ratings` into the folder `out`, which may be the run's own."""
    contents: list[Content] = [ratings.traces, ratings.table, png(ratings.plot), ratings.agreement]
    RATINGS.write(Path(out).expanduser(), dict(zip(RATINGS.names, contents, strict=True)), inputs=ratings.sheets)


def _known_by_header(out: Path) -> tuple[str, ...]:
    is_ours = (out / _TRACES).is_file() and (out / _TRACES).read_bytes().startswith(b"item,subject,model,condition,")
    return (_TRACES, *_AGGREGATE) if is_ours else ()


RATINGS = Layout("rate read", (_TRACES,), _AGGREGATE, part="ratings", unlisted=_known_by_header)


def ordinal_alpha(ratings: np.ndarray, seed: int = 0) -> Estimate:
    """Krippendorff's alpha of `unit rater`, over the units with two ratings or more. NaN if those are all one value."""
    tallies = _tallies(ratings)
    if tallies.shape[1] < 2:
        return Estimate(math.nan, math.nan, math.nan, len(tallies))
    counts = sample_and_resamples(len(tallies), seed)
    # Pairs of a rating with itself stay in: they lie on the diagonal, where the distance is zero.
    pairs = np.einsum("uc,uk,u->uck", tallies, tallies, 1 / (tallies.sum(axis=1) - 1))
    totals = counts @ tallies
    # The ordinal distance is that between mid-ranks, so each resample has its own.
    ranks = totals.cumsum(axis=1) - totals / 2
    distances = (ranks[:, :, None] - ranks[:, None, :]) ** 2
    observed = (np.tensordot(counts, pairs, 1) * distances).sum(axis=(1, 2))
    expected = np.einsum("rc,rk,rck->r", totals, totals, distances) / (totals.sum(axis=1) - 1)
    with np.errstate(invalid="ignore"):
        alphas = 1 - observed / expected
    if np.isnan(alphas[1:]).mean() > _MOST_UNDEFINED:
        return Estimate(float(alphas[0]), math.nan, math.nan, len(tallies))
    return Estimate.from_draws(alphas[0], alphas[1:], len(tallies))


def exact_agreement(ratings: np.ndarray) -> float:
    """The share of a unit's pairs of ratings that are equal, averaged over the units that have a pair."""
    tallies = _tallies(ratings)
    given = tallies.sum(axis=1)
    return float(np.mean((tallies * (tallies - 1)).sum(axis=1) / (given * (given - 1)))) if len(given) else math.nan


def _refuse_copies(paths: Sequence[Path]) -> None:
    seen: dict[bytes, Path] = {}
    for path in paths:
        if (data := read_bytes(path)) in seen:
            raise InterpError(f"{path} is the same file as {seen[data]}, or a copy of it. Give one sheet per rater.")
        seen[data] = path


def _table(key: Key, means: pd.DataFrame) -> pd.DataFrame:
    """A group with no traces keeps its row."""
    rows = []
    for group in key.groups:
        inside = (means[["model", "condition", key.by]] == [group.model, group.condition, group.side]).all(axis=1)
        scores = means.loc[inside, _NAMES]
        row = {"model": group.model, "condition": group.condition, "class": key.classes[group.side]}
        numbers = {"n": scores.notna().any(axis=1).sum()}
        for name in _NAMES:
            numbers |= {f"{name}_mean": scores[name].mean(), f"{name}_sd": scores[name].std(ddof=1)}
        counts = {f"{name}_n": scores[name].count() for name in _NAMES}
        rows.append({**row, **numbers, **counts, "drawn": len(scores), "class_by": key.by})
    return pd.DataFrame(rows)


def _agreement(values: np.ndarray) -> pd.DataFrame:
    """`values` is `item criterion rater`."""
    rows = []
    for name, ratings in zip(_NAMES, values.swapaxes(0, 1), strict=True):
        alpha, raters = ordinal_alpha(ratings), np.isfinite(ratings).any(axis=0).sum()
        row = {"criterion": name, "raters": raters, "n": alpha.n, **bounded("alpha", alpha)}
        rows.append(row | {"exact_agreement": exact_agreement(ratings), "blank": np.isnan(ratings).sum()})
    return pd.DataFrame(rows)


def _notes(key: Key, paths: Sequence[Path], values: np.ndarray, absent: Sequence[int]) -> Iterator[str]:
    if key.synthetic:
        yield "The study's records are synthetic."
    raters = list(zip(paths, np.moveaxis(values, -1, 0), strict=True))
    for number, ((path, own), missing) in enumerate(zip(raters, absent, strict=True), 1):
        gone = f", with no row for {missing} of the items" if missing else ""
        yield f"Rater {number}, {path}: {np.isnan(own).sum()} of {own.size} ratings blank{gone}."
    for (first, one), (second, other) in combinations(raters, 2):
        if np.array_equal(one, other, equal_nan=True):
            yield f"Caution: {first} and {second} agree in every cell. If they are one rater's, give only one."
    blank = np.isnan(values)
    if (blank.any(axis=-1) & ~blank.all(axis=-1)).any():
        yield "Caution: some traces were rated by fewer raters than others, so a strict rater weighs unevenly."


def _tallies(ratings: np.ndarray) -> np.ndarray:
    """`unit value`: how many raters gave each value, in rising order, for the units with two ratings or more."""
    paired = ratings[np.isfinite(ratings).sum(axis=1) > 1]
    return (paired[:, :, None] == np.unique(paired[np.isfinite(paired)])).sum(axis=1)


def _read_filled(path: Path, key: Key) -> pd.DataFrame:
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
