"""Ratings as files."""

from pathlib import Path

from interp.evaluation.rating.ratings import Ratings
from interp.plots.style import png
from interp.reporting.layout import Content, Layout

_TRACES, _AGGREGATE = "rated_traces.csv", ("table4.csv", "table4.png", "agreement.csv")


def _known_by_header(out: Path) -> tuple[str, ...]:
    is_ours = (out / _TRACES).is_file() and (out / _TRACES).read_bytes().startswith(b"item,subject,model,condition,")
    return (_TRACES, *_AGGREGATE) if is_ours else ()


RATINGS = Layout("rate read", (_TRACES,), _AGGREGATE, part="ratings", unlisted=_known_by_header)


def write_ratings(ratings: Ratings, out: Path | str) -> None:
    """No file is called summary.json or ratings.csv: `out` may be the run's folder, or hold an exported sheet."""
    contents: list[Content] = [ratings.traces, ratings.table, png(ratings.plot), ratings.agreement]
    RATINGS.write(Path(out).expanduser(), dict(zip(RATINGS.names, contents, strict=True)), inputs=ratings.sheets)
