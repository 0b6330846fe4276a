"""Parquet."""

import pyarrow as pa
import pyarrow.parquet as pq

from interp.cohort.readers.typed import check_unpacked, from_frame, reading
from interp.cohort.tables import Table, check_cells
from interp.errors import InterpError


def read_parquet(data: bytes, source: str) -> Table:
    with reading(source, "Parquet"):
        file = pq.ParquetFile(pa.BufferReader(data))
        about = file.metadata
        check_cells(source, about.num_rows * about.num_columns)
        check_unpacked(source, sum(about.row_group(group).total_byte_size for group in range(about.num_row_groups)))
        # pandas stores an index with no name, which is no variable, under a name of this form.
        fields = [field for field in file.schema_arrow if not field.name.startswith("__index_level_")]
        for field in fields:
            if pa.types.is_nested(field.type):
                raise InterpError(
                    f"{source}, column {field.name!r}: its cells are lists or records, not values. Save the table "
                    "without it."
                )
        table = file.read([field.name for field in fields])
        table = table.cast(pa.schema([(field.name, _as_text(field.type)) for field in fields]))
        return from_frame(source, table.to_pandas(ignore_metadata=True, integer_object_nulls=True))


def _as_text(kind: pa.DataType) -> pa.DataType:
    """Some writers do not mark their text as such."""
    return pa.large_string() if pa.types.is_binary(kind) or pa.types.is_large_binary(kind) else kind
