"""Tables whose cells may hold lists, records or images: Parquet, JSON and JSON Lines."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import xxhash

from interp.errors import InterpError
from interp.io.binary import check_unpacked, from_frame, reading, spell
from interp.io.codebook import Codebook, Variable
from interp.io.tables import Table, check_cells, fold

# Hugging Face's data sets store an image as a record of these.
_IMAGE = {"bytes", "path"}
_DEEPEST = 8
_OBJECT_LINES = re.compile(r"\s*\{[^\n]*\}[^\S\n]*\n\s*\S")


def read_parquet(data: bytes, source: str) -> tuple[Table, Codebook]:
    with reading(source, "Parquet"):
        file = pq.ParquetFile(pa.BufferReader(data))
        about = file.metadata
        check_cells(source, about.num_rows * about.num_columns)
        check_unpacked(source, sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups)))
        # pandas stores an index with no name, which is no variable, under a name of this form.
        table = file.read([name for name in file.schema_arrow.names if not name.startswith("__index_level_")])
        cells, parts = _Cells(), []
        for name, column in zip(table.column_names, table.columns, strict=True):
            if pa.types.is_nested(column.type) or column.type in (pa.binary(), pa.large_binary()):
                parts.append(cells.frame({name: value} for value in column.to_pylist()))
            else:
                parts.append(pa.table({name: column}).to_pandas(integer_object_nulls=True))
        read = replace(from_frame(source, pd.concat(parts, axis=1)), images=cells.images)
        return read, _class_names(file.schema_arrow.metadata or {})


def read_json(text: str, source: str) -> Table:
    """A list of rows, also as the one list in an object; rows by their ids; or columns, as pandas saves them.

    Or a row on each line, whatever the file's name: Hugging Face's data sets save that as `.json` too.
    """
    if _OBJECT_LINES.match(text := text.replace("\r\n", "\n").replace("\r", "\n")):
        return _read_lines(text, source)
    content = _parsed(text, source)
    if isinstance(content, dict):
        lists = [one for one in content.values() if _are_rows(one)]
        if len(lists) == 1:
            content = lists[0]
        elif _are_rows(inner := list(content.values())):
            if all(key.isdigit() for one in inner for key in one):
                places = dict.fromkeys(key for one in inner for key in one)
                content = [{name: column.get(place) for name, column in content.items()} for place in places]
            else:
                content = [{"id": key, **row} for key, row in content.items()]
    if not _are_rows(content):
        raise InterpError(f"{source} holds no table. Save it as one list, with an object for each row.")
    return _from_rows(source, dict(enumerate(content, 1)), "row")


def _read_lines(text: str, source: str) -> Table:
    lines = {number: line for number, line in enumerate(text.split("\n"), 1) if line.strip()}
    rows = {number: _parsed(line, source, number) for number, line in lines.items()}
    if odd := [number for number, row in rows.items() if not isinstance(row, dict)]:
        raise InterpError(f"{source}, line {odd[0]}: each line must be one whole object.")
    return _from_rows(source, rows, "line")


class _Cells:
    """Makes text of any cell. A record becomes columns such as `context.text`, and an image a key of `images`."""

    def __init__(self) -> None:
        self.images: dict[str, bytes] = {}

    def frame(self, rows: Iterable[Mapping[str, Any]]) -> pd.DataFrame:
        frame = pd.DataFrame([dict(self._flat(row)) for row in rows], dtype=object)
        # An absent record leaves an empty column of its own name.
        parents = {str(name).rpartition(".")[0] for name in frame}
        return frame.drop(columns=[name for name in parents if name in frame and not frame[name].any()])

    def _flat(self, record: Mapping[str, Any], prefix: str = "", depth: int = 0) -> Iterable[tuple[str, str]]:
        for name, value in record.items():
            if isinstance(value, dict) and set(value) != _IMAGE and depth < _DEEPEST:
                yield from self._flat(value, f"{prefix}{name}.", depth + 1)
            else:
                yield f"{prefix}{name}", self._text(value)

    def _text(self, value: Any) -> str:
        if isinstance(value, dict) and set(value) == _IMAGE:
            return self._image(value["bytes"]) if isinstance(value["bytes"], bytes) else self._text(value["path"])
        if isinstance(value, bytes):
            # Some writers do not mark their text as such.
            with suppress(UnicodeDecodeError):
                return value.decode().strip()
            return self._image(value)
        if isinstance(value, list):
            items = list(filter(None, map(self._text, value)))
            return ("\n" if any(one.endswith(".") for one in items) else "; ").join(items)
        if isinstance(value, dict):
            return json.dumps(value, ensure_ascii=False, default=self._text)
        return "" if pd.isna(value) else spell(value)

    def _image(self, data: bytes) -> str:
        self.images[key := f"image-{xxhash.xxh3_128_hexdigest(data)}"] = data
        return key


def _from_rows(source: str, rows: Mapping[int, dict[str, Any]], unit: str) -> Table:
    check_cells(source, len(rows) * len(set().union(*rows.values())))
    table, places = from_frame(source, _Cells().frame(rows.values())), pd.Index(list(rows), dtype=int)
    return Table(source, table.cells.set_axis(places[table.cells.index - 1]), unit=unit)


def _parsed(text: str, source: str, line: int | None = None) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise InterpError(f"{source} is nested too deeply to be a table.") from None
    except ValueError as error:
        place = line or getattr(error, "lineno", 1)
        raise InterpError(f"{source}, line {place}: not valid JSON ({getattr(error, 'msg', 'too long')}).") from None


def _are_rows(content: Any) -> bool:
    return isinstance(content, list) and bool(content) and all(isinstance(one, dict) for one in content)


def _class_names(metadata: Mapping[bytes, bytes]) -> Codebook:
    """Hugging Face's classes are numbers, and 0 may well be yes. Their names are beside the table. -1 is no label."""
    features = json.loads(metadata.get(b"huggingface", "{}")).get("info", {}).get("features", {})
    return {
        fold(name): Variable.model_validate({"Levels": {str(n): x for n, x in enumerate(one["names"])}, "Missing": -1})
        for name, one in features.items()
        if isinstance(one, dict) and one.get("_type") == "ClassLabel" and one.get("names")
    }
