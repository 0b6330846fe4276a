"""What the binary formats share: their cells have types, and their libraries' errors may quote data."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from interp.cohort.tables import Table, column_names
from interp.errors import InterpError

MAX_UNPACKED = 2**30


def spell(value: Any) -> str:
    """A cell as text. Floats get the 15 digits that a double holds for certain, as in a spreadsheet."""
    if isinstance(value, float):
        return str(int(value)) if value.is_integer() and abs(value) <= 2**53 else f"{value:.15g}"
    return str(value).strip()


def from_frame(source: str, frame: pd.DataFrame) -> Table:
    columns = []
    for _, cells in frame.items():
        codes, distinct = pd.factorize(cells)
        values = np.asarray(distinct) if distinct.dtype in ("float32", "float16") else distinct.tolist()
        columns.append(pd.array([*map(spell, values), ""], dtype="str")[codes])
    names = column_names(source, list(map(str, frame.columns)))
    text = pd.DataFrame(dict(zip(names, columns, strict=True)), index=pd.RangeIndex(1, len(frame) + 1))
    return Table(source, text[(text != "").any(axis=1)], unit="row")


def check_unpacked(source: str, size: int) -> None:
    if size > MAX_UNPACKED:
        raise InterpError(f"{source} unpacks to more than the limit of {MAX_UNPACKED // 2**30} GB.")


@contextmanager
def reading(source: str, kind: str) -> Iterator[None]:
    try:
        yield
    except InterpError:
        raise
    except Exception as error:  # the libraries share no base class
        # ReadStat's messages are fixed sentences.
        cause = str(error) if type(error).__name__ == "ReadstatError" else type(error).__name__
        raise InterpError(
            f"Cannot read {source} as {kind} ({cause}): it is of another kind, cut short, damaged or encrypted."
        ) from None
