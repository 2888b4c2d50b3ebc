"""A Python caller's tables: pandas, Polars, NumPy, Spark, and whatever offers Arrow's stream interface."""

import sys
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import chain, islice
from numbers import Integral
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
lazy from pyarrow import dataset as arrow_dataset

from fimjob.errors import InvalidInput
from fimjob.io.arrow import combine_chunks, from_indices, from_numpy, to_numpy
from fimjob.io.input.files.lines import Part
from fimjob.io.input.python.objects import build_column
from fimjob.io.input.python.spark import SparkFrame
from fimjob.io.input.table import (
    SAMPLE_ROWS,
    ColumnBatch,
    InputTable,
    compute_batch_size,
    compute_sample_size,
    format_sample,
    is_list,
)
from fimjob.io.input.values import decode_column
from fimjob.messages import format_list
from fimjob.offsets import compute_offsets, split_lists
from fimjob.plan.memory import Budget
from fimjob.spec.input import Column

_ASSUMED_LIST_LENGTH = 64


def to_input_table(data: Any) -> InputTable | None:
    """Wrap `data` as an `InputTable`, or return None if it is not tabular."""
    if isinstance(data, InputTable):
        return data
    pandas = sys.modules.get("pandas")
    if pandas and isinstance(data, pandas.Series):
        data = data.to_frame("items")
    if pandas and isinstance(data, pandas.DataFrame):
        return PandasFrame(data)
    if isinstance(data, np.ndarray) and data.ndim == 2:
        return Matrix(data)
    if isinstance(data, np.ndarray) and (fields := data.dtype.names):
        return Frame(fields, len(data), lambda index, rows: _from_numpy(data[fields[index]][rows]))
    if (polars := sys.modules.get("polars")) and isinstance(data, polars.Series | polars.DataFrame | polars.LazyFrame):
        return _from_polars(polars, data.to_frame("items") if isinstance(data, polars.Series) else data)
    if isinstance(data, pa.Array | pa.ChunkedArray):
        data = pa.Table.from_arrays([pa.chunked_array([data] if isinstance(data, pa.Array) else data)], ["items"])
    if isinstance(data, pa.Table | pa.RecordBatch):
        return _from_arrow(data)
    if "pyarrow.dataset" in sys.modules and isinstance(data, arrow_dataset.Dataset | arrow_dataset.Scanner):
        return ArrowDataset(data) if isinstance(data, arrow_dataset.Dataset) else _from_arrow_stream(data.to_reader())
    if hasattr(type(data), "mapInArrow"):  # Spark and Spark Connect each have a class of their own
        return SparkFrame(data, _from_arrow)
    return _from_arrow_stream(data) if hasattr(data, "__arrow_c_stream__") else None


def concatenate_frames(data: Any) -> Any:
    """Return an iterator or list of frames, such as `pandas.read_sql(chunksize=...)` gives, as one table.

    Any other data is returned as it is, or as an equivalent iterator if its first element had to be consumed.
    """
    if not isinstance(data, Iterator | list | tuple) or hasattr(data, "__arrow_c_stream__"):
        return data
    elements = iter(data)
    first = list(islice(elements, 1))
    if first and hasattr(type(first[0]), "columns"):
        return Stream(map(_require_table, chain(first, elements)))
    return chain(first, elements) if isinstance(data, Iterator) else data


def _require_table(frame: Any) -> InputTable:
    if not hasattr(type(frame), "columns") or (table := to_input_table(frame)) is None:
        raise InvalidInput(f"each element of an iterable of frames must be a frame, but one is {frame!r:.60}")
    return table


class Frame(InputTable):
    """Sliceable columns. `read_column(index, rows)` converts one slice, so the frame is never copied entirely."""

    def __init__(self, names: Sequence[Column], row_count: int, read_column: Callable[[int, slice], Any]) -> None:
        self.names = names
        self._row_count = row_count
        self._read_column = read_column

    @cached_property
    def sample(self) -> list[list[str]]:
        rows = slice(compute_sample_size(len(self.names)))
        return format_sample([combine_chunks(self._read_column(index, rows)) for index in range(len(self.names))])

    def list_columns(self) -> list[int]:
        return [index for index in range(len(self.names)) if is_list(self._read_column(index, slice(SAMPLE_ROWS)).type)]

    def count_parts(self, budget: Budget, slot_count: int) -> int:
        return max(1, min(slot_count, self._row_count >> 15))

    def iter_batches(self, columns: Sequence[int], part: Part, budget: Budget) -> Iterator[ColumnBatch]:
        rows = part.get_range(self._row_count)
        size = compute_batch_size(len(columns), budget)
        # Converting a list of unknown length costs memory, so the steps start small and follow the lengths seen.
        start = rows.start
        step = max(1, min(8192, size // len(columns)))
        while start < rows.stop:
            end = min(start + step, rows.stop)
            sliced = {index: self._read_column(index, slice(start, end)) for index in columns}
            lengths = [
                to_numpy(combine_chunks(pc.list_value_length(column)))
                for column in sliced.values()
                if is_list(column.type)
            ]
            offsets = compute_offsets(np.sum(lengths, axis=0)) if lengths else None
            for first, last in [(0, end - start)] if offsets is None else split_lists(offsets, size):
                progress = (start + first - rows.start) / len(rows)
                yield ColumnBatch(
                    {index: combine_chunks(column[first:last]) for index, column in sliced.items()}, progress
                )
            value_count = (end - start) * len(columns) + (0 if offsets is None else int(offsets[-1]))
            start, step = end, max(1, (end - start) * size // value_count)


class Matrix(Frame):
    """A two-dimensional NumPy array."""

    def __init__(self, data: NDArray[Any]) -> None:
        super().__init__(range(data.shape[1]), len(data), lambda index, rows: _from_numpy(data[rows, index]))
        self._data = data

    def iter_matrices(self, columns: Sequence[int], part: Part, budget: Budget) -> Iterator[NDArray[Any]] | None:
        if self._data.dtype.kind not in "biuf":
            return None
        return (
            self._data[cells] for cells in _iter_batch_indices(self, columns, part.get_range(self._row_count), budget)
        )


class PandasFrame(Frame):
    """A DataFrame, whose column names keep their type."""

    has_typed_names = True

    def __init__(self, data: Any) -> None:
        names = [int(name) if isinstance(name, Integral) else str(name) for name in data.columns]
        columns = [column.array for _, column in data.items()]
        super().__init__(names, len(data), lambda index, rows: _from_pandas(columns[index][rows]))
        self._data = data

    def iter_matrices(self, columns: Sequence[int], part: Part, budget: Budget) -> Iterator[NDArray[Any]] | None:
        dtype, *other_dtypes = set(self._data.dtypes.iloc[columns])
        if other_dtypes or not isinstance(dtype, np.dtype) or dtype.kind not in "biuf":
            return None
        return (
            self._data.iloc[rows].iloc[:, column_selector].to_numpy()
            for rows, column_selector in _iter_batch_indices(self, columns, part.get_range(self._row_count), budget)
        )


def _iter_batch_indices(
    table: InputTable, columns: Sequence[int], rows: range, budget: Budget
) -> Iterator[tuple[slice, Any]]:
    """Yield the rows and columns of each batch. If all columns are read, a slice selects them without a copy."""
    column_selector = slice(None) if len(columns) == len(table.names) else np.array(columns)
    step = max(1, compute_batch_size(len(columns), budget) // len(columns))
    return ((slice(start, min(start + step, rows.stop)), column_selector) for start in rows[::step])


class Stream(InputTable):
    """One or more tables with the same columns, which can be iterated once. The first with rows gives the sample."""

    def __init__(self, chunks: Iterator[InputTable]) -> None:
        self._chunks = chunks
        self._first = next(chunks)
        self.names = self._first.names
        self.has_typed_names = self._first.has_typed_names
        if not self._first.sample:
            self._first = next((chunk for chunk in chunks if chunk.sample), self._first)
        self.sample = self._first.sample

    def list_columns(self) -> list[int]:
        return self._first.list_columns()

    def iter_batches(self, columns: Sequence[int], part: Part, budget: Budget) -> Iterator[ColumnBatch]:
        for chunk in chain([self._first], self._chunks):
            if list(chunk.names) != list(self.names):
                raise InvalidInput(
                    f"the frames differ in their columns: {format_list(self.names)} and {format_list(chunk.names)}"
                )
            yield from (batch._replace(progress=0.0) for batch in chunk.iter_batches(columns, part, budget))


class ArrowDataset(InputTable):
    """A `pyarrow.dataset.Dataset`, of which only the requested columns are scanned."""

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset
        self.names = dataset.schema.names

    @cached_property
    def sample(self) -> list[list[str]]:
        batches = self._scan(self.names, compute_sample_size(len(self.names)))
        return next((_from_arrow(batch).sample for batch in batches if len(batch)), [])

    def list_columns(self) -> list[int]:
        return [index for index, field in enumerate(self._dataset.schema) if is_list(field.type)]

    def iter_batches(self, columns: Sequence[int], part: Part, budget: Budget) -> Iterator[ColumnBatch]:
        # Arrow cannot size a batch by bytes, so one with lists gets few rows.
        values_per_row = len(columns) + _ASSUMED_LIST_LENGTH * len(set(self.list_columns()).intersection(columns))
        row_count = max(1, compute_batch_size(len(columns), budget) // values_per_row)
        for batch in self._scan([self.names[index] for index in columns], row_count):
            for arrays, _ in _from_arrow(batch).iter_batches(range(len(columns)), Part(), budget):
                yield ColumnBatch(dict(zip(columns, arrays.values(), strict=True)), 0.0)

    def _scan(self, names: Sequence[Column], row_count: int) -> Iterator[pa.RecordBatch]:
        """Scan with minimal read-ahead, because Arrow's defaults buffer several entire files."""
        is_parquet = isinstance(getattr(self._dataset, "format", None), arrow_dataset.ParquetFileFormat)
        yield from self._dataset.to_batches(
            list(names),
            batch_size=row_count,
            batch_readahead=1,
            fragment_readahead=1,
            fragment_scan_options=arrow_dataset.ParquetFragmentScanOptions(pre_buffer=False) if is_parquet else None,
            use_threads=False,
        )


def _from_arrow_stream(data: Any) -> InputTable:
    reader = pa.RecordBatchReader.from_stream(data)
    empty = pa.RecordBatch.from_arrays([pa.nulls(0, field.type) for field in reader.schema], reader.schema.names)
    return Stream(map(_from_arrow, chain([empty], reader)))


def _from_arrow(data: pa.Table | pa.RecordBatch) -> InputTable:
    arrays = data.columns
    return Frame(data.column_names, len(data), lambda index, rows: arrays[index][rows])


def _from_polars(polars: Any, frame: Any) -> InputTable:
    """Wrap a Polars frame. 128-bit integers are read as text, because Arrow does not support them."""

    def get_readable_type(dtype: Any) -> Any:
        if isinstance(dtype, polars.List):
            return polars.List(get_readable_type(dtype.inner))
        return polars.String if dtype.is_integer() and str(dtype).endswith("128") else dtype

    cast_types = {
        name: get_readable_type(dtype)
        for name, dtype in frame.collect_schema().items()
        if get_readable_type(dtype) != dtype
    }
    if isinstance(frame, polars.LazyFrame):
        return _from_arrow_stream(frame.cast(cast_types).collect_batches())

    def read_column(index: int, rows: slice) -> pa.Array:
        cells = frame.to_series(index)[rows]
        if cells.dtype == polars.Object:
            return build_column(cells.to_list())
        return (cells.cast(cast_types[cells.name]) if cells.name in cast_types else cells).to_arrow()

    return Frame(frame.columns, len(frame), read_column)


def _from_numpy(values: np.ndarray) -> pa.Array:
    if values.dtype.kind in "biuf":
        return from_numpy(values.astype(values.dtype.newbyteorder("="), copy=False))
    if values.dtype.kind in "Mm" and np.datetime_data(values.dtype)[0] == "ns":  # Python would make integers of these
        return pa.array(values)
    return build_column((values.astype(str) if values.dtype.kind == "S" else values).tolist())


def _from_pandas(values: Any) -> Any:
    if hasattr(values, "to_dense"):
        return _from_numpy(values.to_dense())
    if type(values).__name__ == "NumpyExtensionArray":
        return _from_numpy(np.asarray(values))
    if type(values).__name__ == "Categorical":  # Arrow would drop the type of categories that are periods or intervals
        categories = decode_column(combine_chunks(_from_pandas(values.categories.array)))
        return pa.DictionaryArray.from_arrays(from_indices(values.codes), categories, safe=False)
    try:
        return pa.array(values, from_pandas=True)
    except (pa.ArrowInvalid, pa.ArrowTypeError) as error:
        raise InvalidInput(f"cannot read a column of type {values.dtype}: {error}") from None
