"""Stores batches of columns in scratch, and loads them."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import pairwise, repeat
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from fimjob.io import arrays
from fimjob.io.arrow import compute_string_bytes, from_numpy, to_numpy
from fimjob.io.input.runs import RunColumns
from fimjob.io.narrowing import widen_integers
from fimjob.io.scratch import Arrays, Blob
from fimjob.stages.read.columns import (
    KeyRange,
    cast_integers,
    concat_column,
    drop_unused_values,
    is_dictionary,
    is_non_null_integer,
    merge_dictionaries,
    narrow_columns,
)
from fimjob.stages.task import ExecutionContext, TaskContext

# Peak bytes per distinct string in Arrow's hash table, including resizing.
HASHED_TEXT_BYTES = 80


class SpilledBatch(Struct, frozen=True, array_like=True):
    """Stored columns of equal length, each canonical or a dictionary of canonical values. Key columns come first.

    After `narrow_columns`, `types` has the original types that `load_batch` restores, which takes `saved_bytes` more.
    `spans` has the value ranges of the leading columns, where known.

    After `store_runs`, the blob's first `run_array_count` arrays have the lengths of `run_count` runs, and their
    `run_column_count` columns. Expanding those takes `repeated_bytes` more.
    """

    blob: Blob
    row_count: int
    has_text: bool
    types: tuple[str, ...] = ()
    saved_bytes: int = 0
    has_dictionary: bool = False
    spans: tuple[KeyRange | None, ...] = ()
    run_array_count: int = 0
    run_column_count: int = 0
    run_count: int = 0
    repeated_bytes: int = 0

    @property
    def size(self) -> int:
        """The bytes of the loaded columns."""
        return self.blob.size + self.saved_bytes + self.repeated_bytes


# Completes a batch's descriptor once its blob is stored, without a reference to its columns.
type _Describe = Callable[[Blob], SpilledBatch]


def estimate_grouping_cost(batches: Sequence[SpilledBatch]) -> int:
    """Estimate the memory for grouping `batches`. If any batch has text keys, all keys are hashed as text."""
    row_bytes = HASHED_TEXT_BYTES if any(batch.has_text for batch in batches) else 24
    return sum(5 * batch.size // 2 + row_bytes * batch.row_count for batch in batches)


def store_batch(context: TaskContext, *columns: pa.Array, types: tuple[str, ...] = ()) -> SpilledBatch:
    stored = _serialize_columns(columns)
    blob = context.scratch.put(*(stored if len(stored) == 1 else (array.copy() for array in stored)))
    return _describe_batch(columns, types)(blob)


def store_batches(
    context: TaskContext, batches: Iterable[Sequence[pa.Array]], types: tuple[str, ...]
) -> list[SpilledBatch]:
    """Store several batches, which may share files. Only a few of them are in memory at once."""
    return _store_all(context, ((_serialize_columns(columns), _describe_batch(columns, types)) for columns in batches))


def store_runs(context: TaskContext, runs: RunColumns, offsets: Sequence[int]) -> list[SpilledBatch]:
    """Like `store_batches`, for the ranges of `runs` between `offsets`. The columns are narrowed, and keep their runs.

    Only `load_runs` does not expand those.
    """
    lengths = [] if runs.lengths is None else [from_numpy(runs.lengths)]
    columns, types = narrow_columns([*lengths, *runs.run_columns, *runs.row_columns])
    row_index = len(columns) - len(runs.row_columns)
    narrow = RunColumns(runs.lengths, columns[:row_index], columns[row_index:])
    return _store_all(context, (_serialize_runs(_slice_runs(narrow, *bounds), types) for bounds in pairwise(offsets)))


def _slice_runs(runs: RunColumns, start: int, end: int) -> RunColumns:
    """Return the runs `start` to `end`. A dictionary loses its unused values, unless the slice has most of the rows."""
    sliced = runs.slice_runs(start, end)
    *values, items = sliced.row_columns
    if not is_dictionary(items) or 2 * len(items) > len(runs.row_columns[-1]):
        return sliced
    return sliced._replace(row_columns=[*values, drop_unused_values(items)])


def _store_all(context: TaskContext, batches: Iterable[tuple[Arrays, _Describe]]) -> list[SpilledBatch]:
    descriptors = []

    def iter_arrays() -> Iterator[Arrays]:
        for stored, describe in batches:
            context.check()
            descriptors.append(describe)
            yield stored

    return [descriptors[index](blob) for index, blob in enumerate(context.scratch.put_all(iter_arrays()))]


def _serialize_runs(runs: RunColumns, types: tuple[str, ...]) -> tuple[Arrays, _Describe]:
    """Serialize narrowed `runs`. If they have lengths, their first run column has those too."""
    columns = runs.run_columns + runs.row_columns
    describe = _describe_batch(columns, types)
    if runs.lengths is None:
        return _serialize_columns(columns), describe
    run_arrays = _serialize_columns(runs.run_columns)
    layout = {
        "run_array_count": len(run_arrays),
        "run_column_count": len(runs.run_columns) - 1,
        "run_count": len(runs.lengths),
        "repeated_bytes": sum(map(_count_repeated_bytes, runs.run_columns[1:], types[1:], repeat(runs.lengths))),
    }
    return run_arrays + _serialize_columns(runs.row_columns), lambda blob: replace(describe(blob), **layout)


def _count_repeated_bytes(column: pa.Array, dtype: str, lengths: NDArray[np.int32]) -> int:
    """Return how many bytes `column` grows by as `dtype`, if set, when its values are repeated `lengths` times."""
    if column.type == pa.string():
        return int((compute_string_bytes(column) + 4) @ (lengths - 1))
    width = np.dtype(dtype).itemsize if dtype else column.type.byte_width
    return int(width * (lengths.sum() - len(lengths)))


def _serialize_columns(columns: Sequence[pa.Array]) -> Arrays:
    """Serialize multiple non-null integer columns as NumPy arrays, which is faster, and others as one Arrow stream."""
    return (
        tuple(map(to_numpy, columns))
        if len(columns) > 1 and all(map(is_non_null_integer, columns))
        else (pack_arrays(*columns),)
    )


def _describe_batch(columns: Sequence[pa.Array], types: tuple[str, ...]) -> _Describe:
    row_count = len(columns[-1])
    has_text = any(column.type == pa.string() for column in columns)
    has_dictionary = any(map(is_dictionary, columns))
    saved_bytes = sum(
        len(column) * (np.dtype(dtype).itemsize - column.type.byte_width)
        for column, dtype in zip(columns, types, strict=False)
        if dtype
    )
    return lambda blob: SpilledBatch(blob, row_count, has_text, types, saved_bytes, has_dictionary)


def pack_arrays(*columns: pa.Array) -> NDArray[np.uint8]:
    """Serialize `columns` as one Arrow stream, which `unpack_arrays` reads without copying."""
    batch = pa.RecordBatch.from_arrays(list(columns), [""] * len(columns))
    stored = np.empty(_write_stream(batch, pa.MockOutputStream()), np.uint8)
    _write_stream(batch, pa.FixedSizeBufferWriter(pa.py_buffer(stored)))
    return stored


def _write_stream(batch: pa.RecordBatch, sink: pa.NativeFile) -> int:
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return int(sink.tell())


def load_batch(context: ExecutionContext, batch: SpilledBatch) -> list[pa.Array]:
    return list(map(_restore_type, *_load_rows(context, batch), strict=True))


def _restore_type(column: pa.Array, dtype: str) -> pa.Array:
    return cast_integers(column, dtype) if dtype else column


def load_concatenated(context: ExecutionContext, batches: Sequence[SpilledBatch]) -> list[pa.Array]:
    """Load and concatenate `batches`."""
    return _concat_stored([_load_rows(context, batch) for batch in batches], [], should_widen=True).columns


def load_runs(context: ExecutionContext, batches: Sequence[SpilledBatch], row_column_count: int) -> RunColumns:
    """Load and concatenate `batches`, keeping the runs of all but their last `row_column_count` columns."""
    stored = [_load_stored(context, batch) for batch in batches]
    has_runs = any(batch.run_array_count for batch in batches)
    for batch, (columns, types) in zip(batches, stored, strict=True):
        if has_runs and not batch.run_array_count:
            columns.insert(0, from_numpy(np.ones(batch.row_count, np.int32)))
            types.insert(0, "")
    columns = _concat_stored(stored, [], should_widen=True).columns
    lengths = to_numpy(columns.pop(0)) if has_runs else None
    return RunColumns(lengths, columns[:-row_column_count], columns[-row_column_count:])


def load_narrowed(
    context: ExecutionContext, batches: Sequence[SpilledBatch], shared: SpilledBatch | None
) -> tuple[list[pa.Array], tuple[str, ...]]:
    """Load and concatenate `batches`, in the form that `narrow_columns` returns.

    With `shared`, a dictionary-encoded last column becomes codes into `shared`.
    """
    stored = [_load_rows(context, batch) for batch in batches]
    columns, stored_types = _concat_stored(stored, load_batch(context, shared) if shared else [], should_widen=False)
    del stored
    columns, types = narrow_columns(columns)
    return columns, tuple(
        stored_type or loaded_type for stored_type, loaded_type in zip(stored_types, types, strict=True)
    )


class _StoredColumns(NamedTuple):
    """Columns, and the original type of each that is narrowed."""

    columns: list[pa.Array]
    types: list[str]


def _load_stored(context: ExecutionContext, batch: SpilledBatch) -> _StoredColumns:
    """Load the columns as they are stored. If the batch has runs, the first column has their lengths."""
    stored = context.scratch.get(batch.blob)
    parts = filter(None, (stored[: batch.run_array_count], stored[batch.run_array_count :]))
    columns = [column for part in parts for column in unpack_arrays(*part)]
    return _StoredColumns(columns, list(batch.types or [""] * len(columns)))


def _load_rows(context: ExecutionContext, batch: SpilledBatch) -> _StoredColumns:
    """Load the columns, each with one value for each row."""
    columns, types = stored = _load_stored(context, batch)
    if not batch.run_array_count:
        return stored
    lengths = widen_integers(to_numpy(columns[0]), np.int32)
    end = batch.run_column_count + 1
    return _StoredColumns(RunColumns(lengths, columns[1:end], columns[end:]).expand(), types[1:])


def _concat_stored(stored: Sequence[_StoredColumns], shared: list[pa.Array], should_widen: bool) -> _StoredColumns:
    """Concatenate `stored`. `shared` is empty, or has the dictionary for the last column."""
    columns = []
    types = [""] * len(stored[0].columns)
    for index, parts in enumerate(zip(*(batch.columns for batch in stored), strict=True)):
        original_types = [batch.types[index] for batch in stored]
        if all(map(is_non_null_integer, parts)):
            numbers = list(map(to_numpy, parts))
            wide = np.result_type(*{dtype or array.dtype for dtype, array in zip(original_types, numbers, strict=True)})
            common = (
                wide
                if should_widen
                else min(np.result_type(*{array.dtype for array in numbers}), wide, key=lambda dtype: dtype.itemsize)
            )
            columns.append(from_numpy(np.concatenate(numbers, out=arrays.empty(sum(map(len, parts)), common.type))))
            types[index] = "" if common == wide else wide.name
        elif is_dictionary(parts[0]) and shared and index == len(types) - 1:
            columns.append(from_numpy(merge_dictionaries(parts, shared).codes))
        else:
            columns.append(concat_column(list(map(_restore_type, parts, original_types, strict=True))))
    return _StoredColumns(columns, types)


def unpack_arrays(*stored: NDArray[Any]) -> list[pa.Array]:
    if len(stored) > 1:
        return list(map(from_numpy, stored))
    return list(pa.ipc.open_stream(pa.py_buffer(stored[0])).read_next_batch().columns)
