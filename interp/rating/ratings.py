"""From filled sheets to the paper's Table 4, and the raters' agreement."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from interp.errors import InterpError
from interp.io.files import read_bytes
from interp.rating.key import Key, read_key
from interp.rating.workbook import TITLES, read_filled
from interp.reporting.layout import Content, Layout
from interp.reporting.style import BLUE, GREEN, ORANGE, canvas, png
from interp.result import Result
from interp.stats.agreement import exact_agreement, ordinal_alpha
from interp.stats.bootstrap import Estimate, columns


def plot_ratings(table: pd.DataFrame, criteria: Mapping[str, str], ax: Axes | None = None) -> Axes:
    """A row for each group. `criteria` gives the title of each stem of the columns `_mean` and `_sd`."""
    named = ["condition", "class"] if table["model"].nunique() == 1 else ["model", "condition", "class"]
    labels = [f"{', '.join(row[named])} (n = {row['n']})" for _, row in table.iterrows()]
    rows = np.arange(len(table))
    with canvas(ax) as ax:
        styles = zip(criteria.items(), (-0.2, 0, 0.2), (BLUE, ORANGE, GREEN), "osD", strict=True)
        for (name, title), offset, color, marker in styles:
            ax.errorbar(
                table[f"{name}_mean"], rows + offset, xerr=table[f"{name}_sd"], fmt=marker, color=color, label=title
            )
        ax.set_yticks(rows, labels)
        ax.set(xlabel="Rating (mean ± standard deviation)", xticks=[1, 2, 3, 4], ylim=(len(table) - 0.5, -0.5))
        ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=3, columnspacing=1)
        return ax


_NAMES = list(TITLES)


@dataclass(frozen=True, repr=False, eq=False)
class Ratings(Result):
    """`table` has a row per group and `agreement` one per criterion. `traces` has one per trace and rater, with ids."""

    table: pd.DataFrame
    agreement: pd.DataFrame
    traces: pd.DataFrame
    notes: tuple[str, ...]
    sheets: tuple[Path, ...]

    def to_frame(self) -> pd.DataFrame:
        return self.table.copy()

    def plot(self, ax: Axes | None = None) -> Axes:
        return plot_ratings(self.table, TITLES, ax)

    def headline(self) -> str:
        rated = f"{self.table['n'].sum()} of {self.table['drawn'].sum()} traces rated"
        if len(self.sheets) == 1:
            return f"{rated} by one rater, so agreement is undefined"
        alphas = (
            f"{TITLES[row['criterion']].lower()} {Estimate(*row[['alpha', 'alpha_low', 'alpha_high', 'n']]):.2f}"
            for _, row in self.agreement.iterrows()
        )
        return f"{rated} by {len(self.sheets)} raters; ordinal alpha: {', '.join(alphas)}"


def read_ratings(sheets: Iterable[Path | str] | Path | str, key: Path | str) -> Ratings:
    """Read one filled sheet per rater, with the key that `draw_rating_sheet` wrote beside it."""
    paths = tuple(Path(one).expanduser() for one in ([sheets] if isinstance(sheets, str | Path) else sheets))
    if not paths:
        raise InterpError("Give at least one filled sheet.")
    drawn = read_key(Path(key).expanduser())
    _refuse_copies(paths)
    items = pd.DataFrame([one.model_dump() for one in drawn.items]).set_index("item")
    filled = [read_filled(path, drawn) for path in paths]
    aligned = [one.reindex(items.index) for one in filled]
    traces = pd.concat([items.assign(rater=number).join(one) for number, one in enumerate(aligned, 1)])
    values = np.stack([one[_NAMES].to_numpy(float) for one in aligned], axis=-1)
    notes = _notes(drawn, paths, values, [len(items) - len(one) for one in filled])
    # Raters are averaged first: a trace that three people rated is still one trace.
    means = items.join(traces.groupby("item")[_NAMES].mean())
    traces = traces.reset_index().astype(dict.fromkeys(_NAMES, "Int64"))
    return Ratings(_table(drawn, means), _agreement(values), traces, tuple(notes), paths)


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
    criteria = list(values.swapaxes(0, 1))
    alphas = [ordinal_alpha(one) for one in criteria]
    return pd.DataFrame(
        {
            "criterion": _NAMES,
            "raters": [np.isfinite(one).any(axis=0).sum() for one in criteria],
            "n": [alpha.n for alpha in alphas],
            **columns("alpha", alphas),
            "exact_agreement": [exact_agreement(one) for one in criteria],
            "blank": [np.isnan(one).sum() for one in criteria],
        }
    )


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


_TRACES, _AGGREGATE = "rated_traces.csv", ("table4.csv", "table4.png", "agreement.csv")


def _known_by_header(out: Path) -> tuple[str, ...]:
    is_ours = (out / _TRACES).is_file() and (out / _TRACES).read_bytes().startswith(b"item,subject,model,condition,")
    return (_TRACES, *_AGGREGATE) if is_ours else ()


RATINGS = Layout("rate read", (_TRACES,), _AGGREGATE, part="ratings", unlisted=_known_by_header)


def write_ratings(ratings: Ratings, out: Path | str) -> None:
    """No file is called summary.json or ratings.csv: `out` may be the run's folder, or hold an exported sheet."""
    contents: list[Content] = [ratings.traces, ratings.table, png(ratings.plot), ratings.agreement]
    RATINGS.write(Path(out).expanduser(), dict(zip(RATINGS.names, contents, strict=True)), inputs=ratings.sheets)
