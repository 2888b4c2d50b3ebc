"""Converts between Arrow, numpy and Python through buffers, because Arrow's own conversions import pandas."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
lazy import pyarrow.compute as pc

from fimjob.batching import coalesce_batches


def from_numpy(values: NDArray[Any], valid: NDArray[np.bool_] | None = None) -> pa.Array:
    """Numbers, without a copy, or booleans. The array is null where `valid` is false."""
    data = np.packbits(values, bitorder="little") if values.dtype == bool else np.ascontiguousarray(values)
    validity = None if valid is None else pa.py_buffer(np.packbits(valid, bitorder="little"))
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, pa.py_buffer(data)])


def from_indices(indices: NDArray[Any]) -> pa.Array:
    """Indices with null for -1. If there is none, the array has no validity bitmap, which would slow `take` down."""
    return from_numpy(indices, indices >= 0 if indices.min(initial=0) < 0 else None)


def to_numpy(array: pa.Array, null: float = 0) -> NDArray[Any]:
    """Numbers or booleans, with `null` for each null. It may be a view: do not change it."""
    start, end = array.offset, array.offset + len(array)
    data = array.buffers()[1] or b""
    if pa.types.is_boolean(array.type):
        values = np.unpackbits(np.frombuffer(data, np.uint8), count=end, bitorder="little")[start:].view(bool)
    else:
        values = np.frombuffer(data, to_numpy_dtype(array.type), end)[start:]
    return np.where(to_numpy(array.is_valid()), values, values.dtype.type(null)) if array.null_count else values


def to_numpy_dtype(numeric_type: pa.DataType) -> np.dtype[Any]:
    type_code = "f" if pa.types.is_floating(numeric_type) else "i" if pa.types.is_signed_integer(numeric_type) else "u"
    return np.dtype(f"{type_code}{numeric_type.bit_width // 8}")


def from_texts(texts: Sequence[str]) -> pa.Array:
    encoded = list(map(str.encode, texts))
    offsets = np.zeros(len(texts) + 1, np.int32)
    np.cumsum(np.fromiter(map(len, encoded), np.int32, len(texts)), out=offsets[1:])
    return from_string_buffers(offsets, b"".join(encoded))


def from_string_buffers(offsets: NDArray[np.int32], text: bytes | bytearray | NDArray[np.uint8]) -> pa.Array:
    return pa.Array.from_buffers(pa.string(), len(offsets) - 1, [None, pa.py_buffer(offsets), pa.py_buffer(text)])


def to_string_buffers(texts: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.uint8]]:
    """Return the offsets and the UTF-8 data of a string array, as views."""
    _, offsets, text = texts.buffers()
    if not len(texts):
        return np.zeros(1, np.int32), np.zeros(0, np.uint8)
    return np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset), np.frombuffer(text or b"", np.uint8)


def take(array: pa.Array, rows: NDArray[Any]) -> pa.Array:
    """The rows that positions or a boolean mask select, of an array or a record batch."""
    return array.filter(from_numpy(rows)) if rows.dtype == bool else array.take(from_numpy(rows))


def combine_chunks(column: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(column, pa.ChunkedArray):
        return column
    return column.chunk(0) if column.num_chunks == 1 else pa.concat_arrays(column.chunks or [pa.nulls(0, column.type)])


def compact_dictionary(column: pa.DictionaryArray) -> pa.DictionaryArray:
    """The column with only the dictionary entries that it uses. The time does not depend on the unused ones."""
    used = column.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, column.dictionary.take(used.dictionary), safe=False)


def concat_batches(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    """`pa.concat_batches`, but a single batch is not copied."""
    return pa.concat_batches(batches) if len(batches) > 1 else batches[0]


def coalesce_record_batches(batches: Iterable[pa.RecordBatch], max_bytes: int) -> Iterator[pa.RecordBatch]:
    """Concatenate consecutive non-empty batches up to `max_bytes`, their dictionaries included."""
    return coalesce_batches(filter(len, batches), max_bytes, lambda batch: batch.nbytes, concat_batches)


def compute_string_bytes(values: pa.Array) -> NDArray[np.int64]:
    """Return the decoded byte length of each value. Numbers count as 0."""
    value_type = values.type
    if value_type == pa.string():
        offsets = to_string_buffers(values)[0]
        return (offsets[1:] - offsets[:-1]).astype(np.int64)
    if isinstance(value_type, pa.BaseExtensionType):
        return compute_string_bytes(values.storage)
    if pa.types.is_dictionary(value_type):
        return np.append(compute_string_bytes(values.dictionary), 0).take(
            to_numpy(values.indices.cast(pa.int32()), null=-1)
        )
    if value_type in (pa.string_view(), pa.binary_view()):
        values = values.cast(pa.large_binary())
    if values.type in (pa.large_string(), pa.binary(), pa.large_binary()):
        return to_numpy(pc.binary_length(values)).astype(np.int64)
    return np.full(len(values), value_type.byte_width if pa.types.is_fixed_size_binary(value_type) else 0, np.int64)
