"""A fast path for JSON Lines whose objects are flat, have the same keys, and contain only integers and strings."""

from collections.abc import Mapping, Sequence

import msgspec
import numpy as np
import pyarrow as pa

from fimjob.io import arrays
from fimjob.io.arrow import from_string_buffers
from fimjob.io.input.values import try_cast_to_integers
from fimjob.kernels.read.json import copy_values, find_values
from fimjob.kernels.read.text import PADDING
from fimjob.offsets import compute_offsets
from fimjob.spec.input import Column


def parse_flat_columns(
    lines: bytearray, names: Sequence[Column], types: Mapping[int, pa.DataType]
) -> dict[int, pa.Array] | None:
    """Parse the columns in `types`, or return None if any line or value needs the general parser."""
    if not set(types.values()) <= {pa.string(), pa.int64()}:
        return None
    keys = [msgspec.json.encode(name) + b":" for name in names]
    key_ends = compute_offsets(np.array(list(map(len, keys))), np.int32)
    text = np.frombuffer(lines + PADDING, np.uint8)
    spans = arrays.empty(len(text) // 2, np.int32)  # a value with its key takes five bytes or more
    if (span_count := find_values(text, key_ends, np.frombuffer(b"".join(keys) + PADDING, np.uint8), spans)) <= 0:
        return None
    columns = {}
    step = 2 * len(names)
    for index, data_type in types.items():
        column_spans = spans[2 * index : span_count]
        size = int(column_spans[1::step].sum() - column_spans[::step].sum())
        ends = np.empty(span_count // step + 1, np.int32)
        cells = np.empty(size + len(PADDING), np.uint8)
        if not copy_values(text, column_spans, step, data_type == pa.string(), ends, cells):
            return None
        column = from_string_buffers(ends, cells[: ends[-1]])
        columns[index] = column if data_type == pa.string() else try_cast_to_integers(column)
        if columns[index].type != data_type:
            return None
    return columns
