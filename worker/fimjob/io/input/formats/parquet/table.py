"""Parquet files, a few pages at a time however large their row groups are."""

import io
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import chain, groupby
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from fimjob.batching import BatchBuffer
from fimjob.errors import InvalidInput
from fimjob.io.arrow import concat_batches
from fimjob.io.input.files.file import File
from fimjob.io.input.files.lines import Part
from fimjob.io.input.files.streams import open_bytes
from fimjob.io.input.formats.parquet.size import (
    OVERSIZE_FACTOR,
    SMALL_OVERHEAD,
    WEIGHT_BYTES,
    DecodeCostEstimator,
    compute_row_weights,
    estimate_max_weight,
    estimate_row_bytes,
    should_keep_dictionary,
)
from fimjob.io.input.formatting import from_extension
from fimjob.io.input.table import (
    ColumnBatch,
    InputTable,
    compute_batch_size,
    compute_sample_size,
    format_sample,
    is_list,
)
from fimjob.io.scratch import Scratch
from fimjob.offsets import compute_offsets, split_lists
from fimjob.plan.memory import Budget

# Each task parses the footer into this many times its size, and has a reader for each column.
_FOOTER_MEMORY_FACTOR = 10
_READER_BYTES = 8 << 10
_MAX_ROWS = 1 << 31
_MAX_SAMPLED_COLUMNS = 1000
_SAMPLE_WEIGHT = 1 << 18
# Spark's precision. In Arrow's default unit, nanoseconds, dates outside 1677 to 2262 overflow.
_INT96_UNIT = "us"

ColumnChunks = dict[int, pq.ColumnChunkMetaData]


class ParquetTable(InputTable):
    """Tasks split the file by row groups. The file must have a `budget`."""

    def __init__(self, file: File, scratch: Scratch) -> None:
        assert file.budget is not None
        self._file = file
        self._scratch = scratch
        self._budget = file.budget
        self.source = str(file)
        self.constants = file.partition
        with open_bytes(file, scratch) as stream:
            if (footer_bytes := _FOOTER_MEMORY_FACTOR * _read_footer_size(stream)) > max(
                SMALL_OVERHEAD, file.budget.task_bytes
            ):
                file.budget.require(2 * footer_bytes, f"the footer of {file}")
            try:
                parquet = pq.ParquetFile(stream, coerce_int96_timestamp_unit=_INT96_UNIT)
            except (pa.ArrowInvalid, OSError) as error:
                raise InvalidInput(f"{file} is truncated or corrupt in its footer, at its end: {error}") from None
            self._metadata = parquet.metadata
            schema = parquet.schema_arrow
        self._fields = [field for field in schema if not field.name.startswith("__index_level_")]
        self.names = [field.name for field in self._fields]
        self._leaves: dict[str, list[int]] = {field.name: [] for field in schema}
        for leaf, path in enumerate(parquet.reader.column_paths):
            self._leaves[path[0]].append(leaf)

    @cached_property
    def sample(self) -> list[list[str]]:
        """The first rows as text. There are fewer than usual if they are very long."""
        row_count = compute_sample_size(len(self.names))
        columns: list[pa.Array] = []
        groups = [
            group_index for group_index in range(self._metadata.num_row_groups) if self._count_rows([group_index])
        ][:row_count]
        groups = next(
            (groups[:count] for count in range(len(groups)) if self._count_rows(groups[:count]) >= row_count), groups
        )
        for names in self._group_sample_columns(groups):
            batch, _ = next(self._read(names, groups, _SAMPLE_WEIGHT, self._budget, row_count))
            columns += _decode_extension_columns(batch)
            row_count = min(row_count, len(batch))
        return format_sample([column[:row_count] for column in columns])

    def _group_sample_columns(self, groups: list[int]) -> Iterator[list[str]]:
        """Yield ranges of columns whose pages fit in memory together."""
        if groups:
            names = [field.name for field in self._fields]
            sizes = [
                sum(map(DecodeCostEstimator.estimate_max_bytes, self._get_column_chunks(groups[0], [name]).values()))
                for name in names
            ]
            sizes = [max(size, SMALL_OVERHEAD // _MAX_SAMPLED_COLUMNS) for size in sizes]
            yield from (
                names[start:end]
                for start, end in split_lists(compute_offsets(np.array(sizes, np.int64)), SMALL_OVERHEAD)
            )

    def list_columns(self) -> list[int]:
        return [index for index, field in enumerate(self._fields) if is_list(field.type)]

    def estimate_overhead(self, column_count: int) -> int:
        return int(_FOOTER_MEMORY_FACTOR * self._metadata.serialized_size + _READER_BYTES * column_count)

    def count_parts(self, budget: Budget, slot_count: int) -> int:
        # A task reuses its memory from one row group to the next, so a large file gives each task several.
        max_parts = self._file.size // budget.segment_size
        return max(
            1,
            min(
                self._metadata.num_row_groups,
                max_parts,
                max(4 * slot_count, max_parts // 32 // slot_count * slot_count),
            ),
        )

    def iter_batches(self, columns: Sequence[int], part: Part, budget: Budget) -> Iterator[ColumnBatch]:
        names = [self._fields[index].name for index in columns]
        groups = part.get_range(self._metadata.num_row_groups)
        for batch, progress in self._read(names, groups, compute_batch_size(len(columns), budget), budget):
            yield ColumnBatch(dict(zip(columns, _decode_extension_columns(batch), strict=True)), progress)

    def _read(
        self, names: list[str], groups: Sequence[int], size: int, budget: Budget, sample_row_count: int = 0
    ) -> Iterator[tuple[pa.RecordBatch, float]]:
        """Yield batches whose weight is about `size`, each with the fraction of `groups` that has been read.

        A nonzero `sample_row_count` limits the rows of a batch.
        """
        with open_bytes(self._file, self._scratch) as stream:
            estimator = DecodeCostEstimator(
                stream, self._metadata, partial(self._open, stream), size, budget.task_bytes
            )
            chunks = [self._get_column_chunks(group_index, names) for group_index in groups]
            group_indices: Sequence[int] = groups
            try:
                costs = list(map(estimator.estimate_cost, groups, chunks, strict=True))
                if any(cost.required_bytes > budget.task_bytes for cost in costs):
                    # After a sample of a few columns, the job may go on to read any of them together.
                    self._require_memory(
                        [field.name for field in self._fields] if sample_row_count else names, estimator, budget
                    )
                weights = [cost.weight for cost in costs]
                # Small row groups are read several at a time.
                for start, end in split_lists(compute_offsets(np.array(weights, np.int64)), size):
                    group_indices = groups[start:end]
                    row_count = size * self._count_rows(group_indices) // max(1, sum(weights[start:end]))
                    row_count = max(1, min(row_count, sample_row_count or _MAX_ROWS))
                    batches = self._decode_row_groups(
                        stream, names, dict(zip(group_indices, chunks[start:end], strict=True)), row_count
                    )
                    slices = chain.from_iterable(self._split_batch(batch, size, budget) for batch in batches)
                    for batch in _merge_slices(slices, size) if len(group_indices) > 1 else (cut for cut, _ in slices):
                        yield batch, start / len(groups)
            except (pa.ArrowInvalid, OSError) as error:
                location = f"row group {group_indices[0] + 1}" + (
                    f" to {group_indices[-1] + 1}" if len(group_indices) > 1 else ""
                )
                raise InvalidInput(f"{self.source} is corrupt in {location}: {error}") from None

    def _require_memory(self, names: list[str], estimator: DecodeCostEstimator, budget: Budget) -> None:
        """Raise with a memory requirement that is sufficient for every row group of the file."""
        groups = range(self._metadata.num_row_groups)
        cost = max(
            (estimator.estimate_cost(group, self._get_column_chunks(group, names)) for group in groups),
            key=lambda cost: cost.required_bytes,
        )
        subject = (
            f"rows of about {cost.max_row_weight:,} values"
            if estimate_row_bytes(cost.max_row_weight)
            else "the pages and dictionaries"
        )
        budget.require(cost.required_bytes, f"{subject} in {self.source}")

    def _decode_row_groups(
        self, stream: BinaryIO, names: list[str], groups: dict[int, ColumnChunks], row_count: int
    ) -> Iterator[pa.RecordBatch]:
        def get_dictionary_paths(group_index: int) -> list[str]:
            return [chunk.path_in_schema for chunk in groups[group_index].values() if should_keep_dictionary(chunk)]

        for dictionary_paths, matching_groups in groupby(groups, get_dictionary_paths):
            reader = self._open(stream, dictionary_paths).reader
            group_indices = list(matching_groups)
            # Arrow cannot read a list's dictionaries from several row groups at once.
            for run in (
                [[group_index] for group_index in group_indices]
                if any("." in path for path in dictionary_paths)
                else [group_indices]
            ):
                for batch in reader.iter_batches(row_count, run, list(groups[run[0]]), False):
                    batch.validate(full=True)
                    yield batch if batch.schema.names == names else batch.select(names)

    def _split_batch(self, batch: pa.RecordBatch, size: int, budget: Budget) -> Iterator[tuple[pa.RecordBatch, int]]:
        """Yield slices of `batch` and their weights, sized for when their dictionaries are expanded."""
        if (weight := estimate_max_weight(batch)) <= OVERSIZE_FACTOR * size:
            yield batch, weight
            return
        weights = sum(map(compute_row_weights, batch.columns), np.zeros(len(batch), np.int64))
        max_row_weight = int(weights.max(initial=0))
        budget.require(estimate_row_bytes(max_row_weight), f"rows of about {max_row_weight:,} values in {self.source}")
        for start, end in split_lists(compute_offsets(weights), 2 * size):
            yield batch.slice(start, end - start), int(weights[start:end].sum())

    def _get_column_chunks(self, group_index: int, names: Sequence[str]) -> ColumnChunks:
        group = self._metadata.row_group(group_index)
        return {leaf: group.column(leaf) for name in names for leaf in self._leaves[name]}

    def _count_rows(self, groups: Iterable[int]) -> int:
        return sum(self._metadata.row_group(group_index).num_rows for group_index in groups)

    def _open(self, stream: BinaryIO, dictionary_paths: list[str]) -> pq.ParquetFile:
        return pq.ParquetFile(
            stream,
            metadata=self._metadata,
            read_dictionary=dictionary_paths,
            buffer_size=max(1 << 12, (1 << 20) // len(self.names)),
            pre_buffer=False,
            coerce_int96_timestamp_unit=_INT96_UNIT,
            page_checksum_verification=True,
        )


def _decode_extension_columns(batch: pa.RecordBatch) -> list[pa.Array]:
    """Decode pandas periods and intervals, which Arrow returns as storage types unless pandas has registered them."""
    columns: list[pa.Array] = batch.columns
    for index, field in enumerate(batch.schema):
        if name := (field.metadata or {}).get(b"ARROW:extension:name"):
            columns[index] = from_extension(name.decode(), field.metadata[b"ARROW:extension:metadata"], columns[index])
    return columns


def _read_footer_size(stream: BinaryIO) -> int:
    stream.seek(max(0, stream.seek(0, io.SEEK_END) - 8))
    end = stream.read(8)
    return int.from_bytes(end[:4], "little") if end[4:] == b"PAR1" else 0


def _merge_slices(slices: Iterable[tuple[pa.RecordBatch, int]], size: int) -> Iterator[pa.RecordBatch]:
    """Merge the batches of small row groups, since each batch has a fixed cost in the later stages."""
    buffer = BatchBuffer(OVERSIZE_FACTOR * size * WEIGHT_BYTES, concat_batches)
    for _, same_schema in groupby(slices, lambda weighted: weighted[0].schema):
        for batch, weight in same_schema:
            yield from buffer.add(batch, weight * WEIGHT_BYTES)
        yield from buffer.flush()
