"""Extra columns, such as `value`, which a stage adds to rows and which are stored with them as Arrow arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec.structs import replace
from numpy.typing import NDArray

from fimjob.stages.rows.row_sets import RowSet


def pack_columns(columns: Mapping[str, pa.Array]) -> NDArray[np.uint8]:
    """Serialize one or more `columns` into a byte array for a blob."""
    batch = pa.RecordBatch.from_arrays(list(columns.values()), list(columns))
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    # The sink's buffer is up to twice as large as its content.
    return np.frombuffer(sink.getvalue(), np.uint8).copy()


def unpack_columns(packed: NDArray[np.uint8]) -> dict[str, pa.Array]:
    batch = pa.ipc.open_stream(pa.py_buffer(packed)).read_next_batch()
    return dict(zip(batch.schema.names, batch.columns, strict=True))


def get_extra_fields(rows: RowSet) -> list[pa.Field]:
    """Return the extra columns of `rows`. Its chunks may have others too, which are not written."""
    return list(pa.ipc.read_schema(pa.py_buffer(rows.extras))) if rows.extras else []


def with_extras[R: RowSet](rows: R, fields: Sequence[Any]) -> R:
    """Return `rows` with `fields` as the schema of its extra columns."""
    return replace(rows, extras=pa.schema(fields).serialize().to_pybytes())
