"""Estimates the memory for decoding Parquet, before decoding.

The stored size is no upper bound: a dictionary or a shared prefix repeats a long value in a few bits, one page may be
the entire column, and long rows may be clustered. The unit is *weight*: 1 for a number or a short string.
"""

from collections.abc import Callable, Sequence
from typing import BinaryIO, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from numpy.typing import NDArray

from fimjob.io.arrow import compute_string_bytes, to_numpy
from fimjob.io.input.formats.parquet.pages import Page, count_rows, iter_pages
from fimjob.io.input.table import is_list
from fimjob.offsets import compute_offsets
from fimjob.plan.memory import MIB

# The bytes of text that have weight 1.
WEIGHT_BYTES = 12
# A batch is sized by the mean row weight, and is split only if it exceeds its target by this factor.
OVERSIZE_FACTOR = 3
# Overhead up to this size fits in the headroom of any task.
SMALL_OVERHEAD = 16 * MIB
# A row cannot be split. Above this weight, it requires `_VALUE_BYTES` for each value.
_LONG_ROW_WEIGHT = 1 << 18
_VALUE_BYTES = 56
# Arrow's memory per list value during decoding.
_LIST_VALUE_BYTES = 24
# Writers limit a string dictionary to 1 MiB by default. A larger one is charged for its hash table and copies.
_LARGE_DICTIONARY = 2 * MIB
_SMALL_CHUNK = 64 << 10
_PROBED_ROWS = 1024
_UNLIMITED_ROWS = 1 << 62


class DecodeCost(NamedTuple):
    """The cost of decoding some columns of a row group: total and maximum row weight, and the readers' memory."""

    weight: int
    max_row_weight: int
    reader_bytes: int

    @property
    def required_bytes(self) -> int:
        """The minimum memory of a task, regardless of batch size."""
        return (self.reader_bytes * 3 // 2 if self.reader_bytes > SMALL_OVERHEAD else 0) + estimate_row_bytes(
            self.max_row_weight
        )


def should_keep_dictionary(chunk: pq.ColumnChunkMetaData) -> bool:
    """Return whether to read strings as a dictionary. A small one saves hashing; a large one is copied per batch."""
    if chunk.physical_type != "BYTE_ARRAY":
        return False
    return chunk.total_uncompressed_size < 4 * chunk.num_values + MIB and not _is_delta(chunk)


def estimate_row_bytes(weight: int) -> int:
    """Return the memory that a task needs for one row of `weight`."""
    return _VALUE_BYTES * weight if weight > _LONG_ROW_WEIGHT else 0


class DecodeCostEstimator(NamedTuple):
    """Estimates the cost of row groups for a task of `task_bytes` that reads batches of `batch_weight`.

    `open` returns a reader that keeps the columns with the specified paths as dictionaries.
    """

    stream: BinaryIO
    metadata: pq.FileMetaData
    open: Callable[[list[str]], pq.ParquetFile]
    batch_weight: int
    task_bytes: int

    def estimate_cost(self, group: int, chunks: dict[int, pq.ColumnChunkMetaData]) -> DecodeCost:
        """Estimate the cost of `chunks`, keyed by leaf column. Read page headers only if the footer is inconclusive."""
        row_count = max(1, self.metadata.row_group(group).num_rows)
        may_not_fit = 3 * sum(map(self.estimate_max_bytes, chunks.values())) > 2 * max(self.task_bytes, SMALL_OVERHEAD)
        weight = stored_weight = reader_bytes = max_row_weight = 0
        for leaf, chunk in chunks.items():
            stored_weight += (chunk_weight := max(chunk.num_values, chunk.total_uncompressed_size // WEIGHT_BYTES))
            if may_not_fit and self.estimate_max_bytes(chunk) > _SMALL_CHUNK:
                chunk_pages = list(iter_pages(self.stream, chunk))
                reader_bytes += (chunk_reader_bytes := _estimate_reader_bytes(chunk_pages, chunk))
                if chunk_reader_bytes > SMALL_OVERHEAD and chunk_reader_bytes * 3 // 2 > self.task_bytes:
                    # The job will be rejected. The page is too large to inspect, so assume that it is one long list.
                    max_row_weight = max(
                        max_row_weight, *(page.value_count * _is_nested(chunk) for page in chunk_pages)
                    )
                    continue
                span, chunk_max_row_weight = self._find_heaviest_rows(chunk_pages, leaf, chunk)
                chunk_weight = max(chunk_weight, row_count * self.batch_weight // span)
                max_row_weight = max(max_row_weight, chunk_max_row_weight)
            if estimate_row_bytes(max_row_weight) <= self.task_bytes and (
                width := self._measure_expanded_width(group, leaf, chunk)
            ):
                chunk_weight = max(chunk_weight, chunk.num_values * width // (WEIGHT_BYTES * OVERSIZE_FACTOR))
                max_row_weight = max(max_row_weight, width // WEIGHT_BYTES)
            weight += chunk_weight
        return DecodeCost(weight, max(max_row_weight, stored_weight // row_count), reader_bytes)

    @staticmethod
    def estimate_max_bytes(chunk: pq.ColumnChunkMetaData) -> int:
        """Return an upper bound, from the footer, on the bytes of the chunk's pages and unexpanded values."""
        copies = 8 if chunk.physical_type == "BYTE_ARRAY" else 2
        list_bytes = chunk.num_values * _LIST_VALUE_BYTES if _is_nested(chunk) else 0
        return int(chunk.total_compressed_size + copies * chunk.total_uncompressed_size + list_bytes)

    def _measure_expanded_width(self, group: int, leaf: int, chunk: pq.ColumnChunkMetaData) -> int:
        """Return the byte length of the longest value that decoding may repeat."""
        if (data_type := chunk.physical_type) == "FIXED_LEN_BYTE_ARRAY":
            return int(self.metadata.schema.column(leaf).length)
        if data_type != "BYTE_ARRAY" or should_keep_dictionary(chunk):
            return 0
        # Reading one value loads the whole dictionary. Values that share prefixes must all be read to find the
        # longest, in batches that grow while the values stay short.
        shares_prefixes = "DELTA_BYTE_ARRAY" in chunk.encodings
        if not shares_prefixes and not any("DICTIONARY" in encoding for encoding in chunk.encodings):
            return 0
        reader = self.open([] if _is_delta(chunk) else [chunk.path_in_schema]).reader
        max_bytes = 0
        for batch in reader.iter_batches(1, [group], [leaf], False):
            max_bytes = max(max_bytes, _get_max_text_bytes(batch.column(0)))
            if max_bytes and not _is_delta(chunk):
                break
            reader.set_batch_size(max(1, min(4 * len(batch), _PROBED_ROWS, MIB * len(batch) // max(1, batch.nbytes))))
        return max_bytes

    def _find_heaviest_rows(
        self, chunk_pages: Sequence[Page], leaf: int, chunk: pq.ColumnChunkMetaData
    ) -> tuple[int, int]:
        """Return the minimum row count of any page range that exceeds a batch's weight, and the maximum list weight."""
        if not (data_pages := [page for page in chunk_pages if not page.is_dictionary]):
            return _UNLIMITED_ROWS, 0
        row_counts = [page.value_count for page in data_pages]
        max_row_weight = 0
        carried_weight = 0
        weights = np.array(
            [max(page.value_count, page.uncompressed_bytes // WEIGHT_BYTES) for page in data_pages], np.int64
        )
        if (
            weights.sum() > OVERSIZE_FACTOR * self.batch_weight
            and self.metadata.schema.column(leaf).max_repetition_level == 1
        ):
            for page_index, page in enumerate(data_pages):
                row_counts[page_index], run = count_rows(
                    self.stream, page, chunk.compression, page.value_count > 4 * _LONG_ROW_WEIGHT
                )
                run = run * int(weights[page_index]) // max(1, page.value_count)
                max_row_weight = max(max_row_weight, carried_weight + run)
                carried_weight = run if row_counts[page_index] else carried_weight + run
        rows_before = compute_offsets(np.array(row_counts, np.int64))
        weight_before = compute_offsets(weights)
        ends = np.searchsorted(
            weight_before, weight_before + OVERSIZE_FACTOR * self.batch_weight + max_row_weight, "right"
        )
        starts = np.flatnonzero(ends < len(weight_before))
        return max(
            1, int((rows_before[ends[starts]] - rows_before[starts]).min(initial=_UNLIMITED_ROWS))
        ), max_row_weight


def _is_nested(chunk: pq.ColumnChunkMetaData) -> bool:
    return "." in chunk.path_in_schema


def _is_delta(chunk: pq.ColumnChunkMetaData) -> bool:
    return not {"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"}.isdisjoint(chunk.encodings)


def _estimate_reader_bytes(chunk_pages: Sequence[Page], chunk: pq.ColumnChunkMetaData) -> int:
    """Return a column reader's memory: its largest page, compressed and decompressed, and its dictionary."""
    reader_bytes = max((page.compressed_bytes + page.uncompressed_bytes for page in chunk_pages), default=0)
    for page in (page for page in chunk_pages if page.is_dictionary):
        is_hashed = chunk.physical_type == "BYTE_ARRAY" and page.uncompressed_bytes > _LARGE_DICTIONARY
        reader_bytes += 4 * page.uncompressed_bytes + 96 * page.value_count if is_hashed else page.uncompressed_bytes
    return reader_bytes


def _get_max_text_bytes(column: pa.Array) -> int:
    """Return the maximum byte length of the strings in `column` or its dictionary."""
    while is_list(column.type) or pa.types.is_struct(column.type):
        column = column.values if is_list(column.type) else column.field(0)
    return int(
        compute_string_bytes(column.dictionary if pa.types.is_dictionary(column.type) else column).max(initial=0)
    )


def estimate_max_weight(batch: pa.RecordBatch) -> int:
    """Return a cheap upper bound on the sum of `compute_row_weights` over all columns."""
    weight = len(batch) * batch.num_columns
    for index, data_type in enumerate(batch.schema.types):
        if not pa.types.is_primitive(data_type):
            values = batch.column(index).values if is_list(data_type) else batch.column(index)
            text = len(values) * _get_max_text_bytes(values) if pa.types.is_dictionary(values.type) else values.nbytes
            weight += max(len(batch), len(values), text // WEIGHT_BYTES) - len(batch)
    return int(weight)


def compute_row_weights(column: pa.Array) -> NDArray[np.int64]:
    if not is_list(column.type):
        return np.maximum(1, compute_string_bytes(column) // WEIGHT_BYTES)
    offsets = compute_offsets(to_numpy(pc.list_value_length(column)).astype(np.int64))
    values = column.flatten()
    is_number = pa.types.is_primitive(values.type)
    return np.maximum(1, np.diff(offsets if is_number else compute_offsets(compute_row_weights(values))[offsets]))
