"""How much memory rows take once their text is written out. Items may be long and rows may have many."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from fimjob.io.arrow import compute_string_bytes, to_numpy
from fimjob.io.output.columns import flatten_column
from fimjob.offsets import compute_offsets, split_range

Sizes = NDArray[np.int64]

# The memory limit for rows converted to Python objects.
_PYTHON_BYTES = 12 << 20


def compute_row_bytes(rows: pa.RecordBatch) -> Sizes:
    """The bytes of each row as plain Arrow values. The rows themselves may be dictionary-encoded."""
    return _estimate_row_bytes(rows, per_value=8, per_byte=1)


def count_fitting_rows(sizes: Sizes, max_bytes: int) -> int:
    """Count the leading rows that fit in `max_bytes` together. The first row always counts."""
    return min(len(sizes), max(1, int(np.searchsorted(sizes.cumsum(), max_bytes, side="right"))))


def split_table(table: pa.Table) -> Iterator[pa.Table]:
    """The table in slices that are small enough to turn into Python objects. An empty table is one slice."""
    # A value becomes an object, a tuple and a formatted text. Python may need four bytes for a character.
    sizes = [_estimate_row_bytes(batch, per_value=200, per_byte=4) for batch in table.to_batches()]
    ranges = (
        split_range(0, len(table), (compute_offsets(np.concatenate(sizes)), _PYTHON_BYTES)) if len(table) else [(0, 0)]
    )
    return (table.slice(start, end - start) for start, end in ranges)


def _estimate_row_bytes(rows: pa.RecordBatch, per_value: int, per_byte: int) -> Sizes:
    sizes = np.zeros(len(rows), np.int64)
    for column in rows.columns:
        column_bytes = per_value + per_byte * compute_string_bytes(flatten_column(column))
        if pa.types.is_list(column.type):
            offsets = to_numpy(column.offsets)
            column_bytes = np.diff(compute_offsets(column_bytes)[offsets - offsets[0]])
        sizes += column_bytes
    return sizes
